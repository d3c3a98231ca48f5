//! Files of another owner or group, as a container leaves them.

use crate::support::{Run, Scratch, Who};
use crate::{as_root_and_user, clone_of, narrow};

as_root_and_user!(foreign_files_change_just_as_without_the_guard);

fn project(who: Who) -> Scratch {
    let s = clone_of(who, &[("src/a", "")]);
    let script = format!(
        "cd src && mkdir open shut && for f in shared theirs doomed renamed grouped open/a shut/a; do echo old > $f; done
         chown -R 4242:4243 shared theirs doomed renamed open shut && chown {}:4243 grouped && chmod 666 shared && chmod 777 open",
        who.id()
    );
    s.command_as(Who::Root, "bash").args(["-ec", &script]).run().ok();
    s
}

fn foreign_files_change_just_as_without_the_guard(who: Who) {
    let script = "cd src; for step in 'echo new >> shared' 'echo new >> theirs' 'echo new > grouped' 'chmod 600 grouped' \
        'chmod 600 shared' 'rm -f doomed' 'mv renamed moved' 'rm -f open/a' 'touch open/b' 'rm -f shut/a' 'sed -i s/old/new/ theirs'
        do (eval \"$step\") 2> /dev/null; echo \"$step: $?\"; done";
    let (plain, guarded) = (project(who), project(who));
    let expected = plain.sh(script).ok().says("rm -f doomed: 0").stdout;
    assert_eq!(narrow(&guarded, &[], script).ok().stdout, expected);
    guarded.tree().without(".git").assert_same(&plain.tree().without(".git"));

    guarded.sw(&["restore", "start"]).ok();
    for file in ["shared", "theirs", "doomed", "renamed", "grouped", "open/a", "shut/a"] {
        assert_eq!(guarded.read(format!("src/{file}")), "old\n", "{file}");
    }
}
