//! Tools that save `package.json` by way of another file beside it.

use crate::observe::{NOTHING, changes};
use crate::support::Who;
use crate::{as_root_and_user, clone_of, narrow};

as_root_and_user!(each_tool_saves_the_one_allowed_file, other_files_fail_at_once);

const MANIFEST: (&str, &str) = ("package.json", "{\n  \"name\": \"old\"\n}\n");

/// The calls that DeepSeek Harness makes to write a file. The argument is `rename`, or `link` for a new file.
const DSH_SAVE: &str = r#"node -e '
const fs = require("fs"), dir = `.package.json.${process.pid}.${crypto.randomUUID()}.tmpdir`, file = `${dir}/package.json.tmp`
fs.mkdirSync(dir, 0o700); fs.chmodSync(dir, 0o700)
const fd = fs.openSync(file, "wx", 0o600)
fs.writeSync(fd, `{\n  "name": "new"\n}\n`); fs.fchmodSync(fd, 0o644); fs.fsyncSync(fd); fs.closeSync(fd)
fs[process.argv[1] + "Sync"](file, "package.json")
fs.rmSync(dir, { recursive: true })'"#;

fn each_tool_saves_the_one_allowed_file(who: Who) {
    let s = clone_of(who, &[MANIFEST]);
    let before = s.tree();
    let vim = |copy| {
        let options = format!("set nocompatible swapfile updatecount=1 writebackup backupskip= backupcopy={copy}");
        format!(
            "vim -T dumb --not-a-term -u NONE -i NONE --cmd '{options} directory=. backupdir=.' -c %s/old/new/ -c wq package.json"
        )
    };
    for script in [
        "sed -i s/old/new/ package.json".to_owned(),
        vim("auto"),
        vim("yes"),
        vim("no"),
        "npm_config_update_notifier=false npm pkg set name=new".to_owned(),
        format!("{DSH_SAVE} rename"),
        format!("rm package.json && {DSH_SAVE} link"),
    ] {
        let listing = narrow(&s, &[], &format!("{script} > /dev/null && ls -A")).ok().stdout;
        assert_eq!(listing, ".git\npackage.json\n", "{script}");
        assert_eq!(s.read("package.json"), MANIFEST.1.replace("old", "new"), "{script}");
        assert_eq!(changes(&s), ["modified package.json"], "{script}");
        s.sw(&["restore", "start"]).ok();
        s.tree().assert_same(&before);
    }
    assert_eq!(crate::observe::refusals(&s), NOTHING);
}

fn other_files_fail_at_once(who: Who) {
    let s = clone_of(who, &[MANIFEST]);
    for script in ["echo x > other.txt", "cp package.json other.json", "cp -p package.json other.json"] {
        narrow(&s, &[], script).refused();
        assert_eq!(changes(&s), NOTHING);
    }
}
