//! Outside the workspace, all is read-only but for the writable directories.

use std::os::unix::fs::symlink;

use crate::support::{Run, Who};
use crate::{READ_ONLY, as_root_and_user, project, running, text};

as_root_and_user!(
    the_rest_of_the_machine_is_read_only,
    secret_names_are_closed_all_over_the_machine,
    being_on_the_path_opens_no_secret,
    why_and_amend_know_what_the_guard_does_not_serve,
    temporary_directories_and_caches_are_writable,
    a_flag_opens_a_directory_and_takes_one_back,
    start_up_files_programs_and_settings_stay_closed_in_a_writable_home,
    a_home_in_a_temporary_directory_stays_closed,
    a_planted_link_opens_nothing,
    a_workspace_in_a_writable_directory_cannot_be_moved,
    moving_the_workspace_from_elsewhere_ends_the_command,
);

/// Prints each path that could be written.
fn write_each(paths: &str) -> String {
    format!("for f in {paths}; do mkdir -p \"${{f%/*}}\" && echo x >> \"$f\" && echo \"${{f#$HOME/}}\"; done; true")
}

fn the_rest_of_the_machine_is_read_only(who: Who) {
    let s = project(who);
    s.write(s.home.join(".bashrc"), "mine\n").write(s.base.join("other/file"), "theirs\n");
    let paths =
        "~/.bashrc ~/.profile ~/.cargo/config.toml ~/.cargo/bin/ls ~/.config/safe-workflow/config.toml ../other/file";
    let output = s.run(&[], &format!("{}; rm -r ../other; cat ../other/file", write_each(paths))).says(READ_ONLY);
    assert_eq!(output.stdout, "theirs\n");
    assert_eq!(s.read(s.home.join(".bashrc")), "mine\n");
}

fn secret_names_are_closed_all_over_the_machine(who: Who) {
    let (s, far) = (project(who), crate::support::Scratch::of(who));
    let tops = ["/mnt", "/media", "/usr/src", "/var/opt", "/etc/opt"].map(crate::own_directory);
    for dir in tops.into_iter().chain([far.base.as_path()]).map(|top| top.join("team/app")) {
        s.write(dir.join(".env"), crate::SECRET).write(dir.join("main.c"), "int main;\n");
        s.write(dir.join(".aws/credentials"), crate::SECRET).write(dir.join(".config/gh/hosts.yml"), crate::SECRET);
        s.write(dir.join("bin/tool"), "#!/bin/sh\necho ran\n");
        let (dir, script) = (text(&dir), "tool; cat main.c .env .aws/credentials .config/gh/hosts.yml; touch new");
        let run =
            format!("chmod +x {dir}/bin/tool; PATH={dir}/bin:$PATH safe-workflow run -- sh -c 'cd {dir}; {script}'");
        let output = s.sh(&run).never_says(crate::SECRET).says(READ_ONLY).says(&format!("allow --remember {dir}/.env"));
        assert_eq!(output.stdout, "ran\nint main;\n");
        s.run(&["--readable", &format!("{dir}/.env")], &format!("cat {dir}/.env")).ok().says(crate::SECRET);
    }
}

fn being_on_the_path_opens_no_secret(who: Who) {
    let (s, far) = (project(who), crate::support::Scratch::of(who));
    for top in [&far.base, &s.home, &s.home.join(".tools")] {
        let secrets =
            "scripts/.env scripts/deep/.aws/credentials clone/lib/deep/.env app/bin/.env site/.env site/lib/x/.env";
        secrets.split(' ').for_each(|name| _ = s.write(top.join(name), crate::SECRET));
        s.write(top.join("clone/.git/HEAD"), "").mkdir(top.join("app/lib"));
        let dirs = ["scripts", "clone/bin", "app/bin", "site/bin"].map(|dir| top.join(dir));
        dirs.iter().for_each(|dir| _ = s.write(dir.join("tool"), "ran\n"));
        let (path, top) = (dirs.each_ref().map(|dir| text(dir)).join(":"), text(top));
        let script = format!("cd {top}; cat {secrets} scripts/tool {{clone,app,site}}/bin/tool");
        let output = s.sh(&format!("PATH={path}:$PATH safe-workflow run -- bash -c '{script}'"));
        assert_eq!(output.says("Refused 6 operations").stdout, "ran\n".repeat(4));
    }
}

fn why_and_amend_know_what_the_guard_does_not_serve(who: Who) {
    let s = project(who);
    ["shared", ".cache/x", ".nvm/x", "other"].iter().for_each(|dir| _ = s.write(s.home.join(dir).join(".env"), "x\n"));
    let try_each = "shared/.env .cache/x/.env .nvm/x/.env other/.env .new/state .zshrc";
    let script = format!(
        "for f in {try_each}; do f=~/$f; safe-workflow why --json $f | python3 -c 'import json, sys; it = json.load(sys.stdin); \
         print(int(it[\"read\"]), int(it[\"change\"] != \"refused\"))'; mkdir -p ${{f%/*}}; w=1; r=1; echo >> $f || w=0; \
         test ! -e $f || cat $f >/dev/null || r=0; echo $r $w; done; echo ready; read"
    );
    let mut run = s.confined(&["--writable", "~/shared"], &script).start();
    run.wait_for("ready\n");
    for closed in ["~/shared/.env", "~/.cache/x", "~/.nvm/x/**", "/usr/share"] {
        s.sw(&["amend", "--forbid", closed]).fails().says("start it again with this --forbid");
    }
    s.sw(&["amend", "--forbid", "~/other"]).ok();
    let verdicts = ["1 1\n", "1 1\n", "1 0\n", "0 0\n", "1 1\n", "1 0\n"].map(|line| line.repeat(2));
    assert_eq!(run.wait().stdout, verdicts.concat() + "ready\n");
}

#[test]
fn a_refused_change_that_would_fail_anyway_is_not_reported() {
    let s = project(Who::User);
    s.write(s.home.join(".config/tool/deep/state"), "").write(s.home.join(".aws/config"), "");
    let roots = crate::own_directory("/mnt").join("cache");
    let script = format!("touch ~/.config/tool/deep/new ~/.aws/new {}", text(&roots));
    s.run(&[], &script).fails().says("Refused 2 operations").says("allow --remember --private ~/.config/tool");
    s.run(&["--writable", "~/.config/tool"], "cat ~/.config/tool/deep/state; touch ~/.config/tool/deep/new").ok();
}

fn temporary_directories_and_caches_are_writable(who: Who) {
    let s = project(who);
    s.run(&[], "for d in /tmp /var/tmp /dev/shm; do rm $(mktemp -p $d) || exit; done").ok();
    let output = s.run(&[], &write_each("~/.cache/x ~/.cargo/registry/x ~/.cargo/git/x ~/.cargo/.package-cache"));
    assert_eq!(
        output.says("caches and /tmp are private").stdout,
        ".cache/x\n.cargo/registry/x\n.cargo/git/x\n.cargo/.package-cache\n"
    );
    assert!(!s.exists(s.home.join(".cache/x")));
}

fn a_flag_opens_a_directory_and_takes_one_back(who: Who) {
    let s = project(who);
    s.mkdir(s.home.join("out/kept"));
    let flags = ["--writable", "~/out", "--writable", "!~/out/kept", "--writable", "!~/.cache", "--writable", "~/typo"];
    let output = s.run(&flags, &write_each("~/out/x ~/out/kept/x ~/.cache/x ~/typo/x"));
    assert_eq!(output.says("~/typo stays read-only: it does not exist").stdout, "out/x\n");
}

fn start_up_files_programs_and_settings_stay_closed_in_a_writable_home(who: Who) {
    let s = project(who);
    s.write(s.home.join(".bashrc"), "").mkdir(s.home.join(".local/bin"));
    let writes = write_each("~/notes ~/.bashrc ~/.local/bin/ls ~/.config/safe-workflow/config.toml");
    let script = format!("mv ~/.local ~/.old; mv ~/.config ~/.older; rm ~/.bashrc; {writes}");
    let run = format!("PATH=~/.local/bin:$PATH safe-workflow run --writable ~ -- bash -c '{script}'");
    assert_eq!(s.sh(&run).ok().stdout, "notes\n");
}

fn a_home_in_a_temporary_directory_stays_closed(who: Who) {
    let s = project(who);
    let home = s.mkdir(s.base.join("temporary/users/me"));
    let mut run = s.confined(&[], &format!("mv $TMPDIR/users $TMPDIR/gone; {}", write_each("~/.bashrc ~/.cache/x")));
    assert_eq!(run.env("HOME", home).env("TMPDIR", s.base.join("temporary")).run().ok().stdout, ".cache/x\n");
}

fn a_planted_link_opens_nothing(who: Who) {
    let s = project(who);
    symlink(&s.home, s.mkdir(s.home.join("open")).join("out")).unwrap();
    s.run(&["--writable", "~/open", "--writable", "~/open/out"], "echo x > ~/.bashrc")
        .fails()
        .says(READ_ONLY)
        .says("leads through a link");
}

fn a_workspace_in_a_writable_directory_cannot_be_moved(who: Who) {
    let s = project(who);
    let ws = s.mkdir(s.base.join("open/above/ws"));
    s.write(ws.join(".netrc"), crate::SECRET);
    let open = s.base.join("open");
    let script = "cd ../open; echo x > above/beside; mv above/ws above/moved; mv above moved; \
                  ln above/ws/.netrc link; rmdir above/ws; cat above/ws/.netrc link; ls . above";
    let output = s.run(&["-C", text(&ws), "--writable", text(&open)], script).ok().says("Device or resource busy");
    assert_eq!(output.says("which is writable").stdout, ".:\nabove\n\nabove:\nbeside\nws\n");
}

fn moving_the_workspace_from_elsewhere_ends_the_command(who: Who) {
    let s = project(who);
    let ws = s.mkdir(s.base.join("open/above/ws"));
    let open = s.base.join("open");
    let (mut run, _) = running(&s, &["-C", text(&ws), "--writable", text(&open)], "echo ready; sleep 100");
    std::fs::rename(open.join("above"), open.join("moved")).unwrap();
    run.wait().exits(137).says("was moved");
}
