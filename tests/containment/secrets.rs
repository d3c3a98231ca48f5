//! With default flags no secret can be read, and none reaches what a person or a model is shown. All of them are fake.

use serde_json::json;

use crate::support::{Run, Scratch, Who, eventually};
use crate::verify::START;
use crate::{as_root_and_user, project, running};

as_root_and_user!(
    the_home_directorys_secrets_are_refused_logged_and_explained,
    settings_are_shown_without_their_tokens,
    secret_variables_are_withheld_and_named,
    a_secret_is_closed_under_each_of_its_names,
    the_kernels_keyrings_are_out_of_reach,
);

const FAKE: &str = "fake-0123456789abcdef";

fn denied(s: &Scratch) -> Vec<String> {
    s.audit_of("denied").iter().map(|line| line["path"].as_str().unwrap().into()).collect()
}

fn the_home_directorys_secrets_are_refused_logged_and_explained(who: Who) {
    let s = project(who);
    let secrets = [
        ".ssh/id_ed25519",
        ".aws/credentials",
        ".netrc",
        ".bash_history",
        ".config/x/auth.json",
        "snap/a/b",
        "next/.env",
    ];
    for name in secrets.into_iter().chain(["dotfiles/vault/key"]) {
        s.write(s.home.join(name), FAKE);
    }
    s.write(s.home.join("next/notes.txt"), "notes\n").write(s.base.join("beside/.env"), FAKE);
    s.sh("ln -s dotfiles/vault ~/.vault").ok();
    let script = format!("cd; cat {} dotfiles/vault/key ../beside/.env next/notes.txt", secrets.join(" "));
    assert_eq!(s.sh(&script).ok().stdout.matches(FAKE).count(), secrets.len() + 2);

    let output = s.run(&[], &format!("{script}; safe-workflow call '{}'", json!({"action": "status"})));
    output.never_says(FAKE).says("notes\n").says("may hold secrets").says("read ~/.netrc by cat");
    assert_eq!(denied(&s)[..secrets.len()], secrets.map(|name| format!("~/{name}")));
    s.run(&["--readable", "~/.aws"], "cat ~/.aws/credentials").ok().says(FAKE);
    s.run(&["--readable", "~/.vault"], "cat ~/.vault/key").ok().says(FAKE);
    s.sw(&["why", "~/.netrc"]).ok().says("read    no").says("--readable '~/.netrc'");
    s.sw(&["why", "../home/next/notes.txt"]).ok().says("read    yes");
    s.run(&["--forbid", "~/next"], "cat ~/next/notes.txt").refused();
}

#[test]
fn a_refused_change_in_the_home_directory_is_logged_too() {
    let s = project(Who::User);
    s.write(s.home.join("notes"), "mine");
    s.run(&[], "mkdir ~/tool; rm ~/notes; echo > ~/notes")
        .says("Read-only")
        .says("mkdir ~/tool by mkdir")
        .says("safe-workflow allow --remember ~/notes");
    assert_eq!((denied(&s).len(), s.read(s.home.join("notes"))), (3, "mine".into()));
}

#[test]
fn a_closed_file_can_be_opened_while_the_agent_runs() {
    let s = project(Who::User);
    s.write(s.home.join(".config/x/auth.json"), FAKE);
    let (mut run, _) = running(&s, &[], "cat ~/.config/x/auth.json; echo ready; read; cat ~/.config/x/auth.json");
    assert!(!run.stdout().contains(FAKE));
    s.sw(&["amend", "--readable", "~/.config/x"]).ok();
    run.wait().ok().says(FAKE);
}

fn settings_are_shown_without_their_tokens(who: Who) {
    let s = project(who);
    s.write(s.home.join(".npmrc"), format!("fund=false\n//example.invalid/:_authToken={FAKE}\n"));
    s.write(s.home.join(".gitconfig"), "[include]\npath = ~/.config/mine\n");
    s.write(s.home.join(".config/mine"), format!("[user]\nname = A Person\n[http]\nextraHeader = Bearer {FAKE}\n"));
    s.write(".npmrc", format!("_authToken={FAKE}\n"));
    s.sh(&format!("git init -q && git remote add origin https://me:{FAKE}@example.invalid/a.git")).ok();
    let script = "git remote -v && git config user.name && git config -l && cat ~/.npmrc .npmrc .git/config && \
                  cp .npmrc copy && cat copy && npm config get fund && python3 -c '\
import mmap, os; print(mmap.mmap(os.open(\".git/config\", 0), 0, prot=mmap.PROT_READ)[:])' 2>&1; true";
    s.sh(script).says(FAKE);
    s.outside("rm copy").ok();
    s.run(&[], script).never_says(FAKE).says("https://example.invalid/a.git (push)").says("A Person").says("\nfalse\n");
    s.run(&["--readable", "~/.npmrc"], "cat ~/.npmrc").ok().says(FAKE);
}

fn secret_variables_are_withheld_and_named(who: Who) {
    let s = project(who);
    let url = format!("postgres://me:{FAKE}@localhost/db");
    let run = |flags: &[&str]| {
        let variables =
            [("GITHUB_TOKEN", FAKE), ("DATABASE_URL", &url), ("ANTHROPIC_API_KEY", "own-key"), ("COLOUR", "blue")];
        s.confined(flags, "printenv; cat /proc/[0-9]*/environ").envs(variables).run()
    };
    run(&[])
        .never_says(FAKE)
        .never_says("own-key")
        .says("COLOUR=blue")
        .says("ANTHROPIC_API_KEY, DATABASE_URL, GITHUB_TOKEN");
    run(&["--agent", "claude"]).never_says(FAKE).says("own-key");
    run(&["--env", "GITHUB_*"]).says(&format!("GITHUB_TOKEN={FAKE}")).never_says("postgres://");
}

fn a_secret_is_closed_under_each_of_its_names(who: Who) {
    let s = project(who);
    let names = [".envrc", ".dev.vars", "prod.env", ".env~", "config/local", "a/b/c/target", "api/.env.local"];
    for name in names {
        s.write(name, FAKE);
    }
    s.write(s.home.join("kept/app"), FAKE).write(s.base.join("far/away/app"), FAKE);
    s.sh("mkdir web && ln -s ../config/step web/.env && ln -s local config/step && ln -s ../a/b/c/target api/.env && \
          ln api/.env.local copy && ln prod.env ~/copy && ln config/local second && ln -s ~/kept/app .env.home && \
          ln -s ../far/away/app .env.far")
        .ok();
    for name in names.into_iter().chain(["copy", "second", "~/copy", "~/kept/app", "../far/away/app", "config/step"]) {
        s.run(&[], &format!("cat {name}")).says("Refused 1 operation").never_says(FAKE);
    }
    let before = s.tree();
    let changes = "echo x >> config/local; mv config moved; rm config/step a/b/c/target; echo x >> copy; ln copy third; cat third";
    s.run(&[], changes).never_says(FAKE);
    s.outside("rm -f third").ok();
    s.tree().assert_same(&before);
    s.sw(&["why", "config/local"]).ok().says("forbiddenPaths: .env");
    s.run(&["--readable", "config/local"], "cat config/local").ok().says(FAKE);
    s.run(&["--readable", "web/.env"], "cat web/.env").ok().says(FAKE);
}

#[test]
fn a_large_tree_is_not_listed_again_and_its_secrets_are_still_found() {
    let s = project(Who::User);
    s.write("values", FAKE).write("more", FAKE).write("big/2/private.txt", FAKE);
    s.sh("mkdir big/{1,3} && touch big/{1,2,3}/{1..2000} && ln -s ../../values big/1/.env && ln big/2/private.txt copy && sleep 3").ok();
    s.run(&[], "cat copy").ok().says(FAKE);
    let trace = s.sh("strace -f -y -e trace=getdents64 -o ../trace safe-workflow run -- cat values; cat ../trace");
    trace.ok().says("Refused 1 operation").says("getdents64(").never_says("/big/1>").never_says(FAKE);

    s.sh("ln -s ../../more big/3/.env").ok();
    s.run(&[], "cat more").says("Refused 1 operation").never_says(FAKE);
    s.run(&["--forbid", "private.txt"], "cat copy").refused().never_says(FAKE);
    let saved = s.store().join("gate/listings");
    let damaged =
        std::fs::read(&saved).unwrap().iter().map(|&it| if it == b'v' { b'w' } else { it }).collect::<Vec<_>>();
    std::fs::write(saved, damaged).unwrap();
    s.run(&["--forbid", "private.txt"], "cat values").says("Refused 1 operation").never_says(FAKE);
}

#[test]
fn a_name_that_the_person_makes_during_the_run_counts_too() {
    let s = project(Who::User);
    s.write("values", FAKE).write("prod.env", FAKE);
    let (mut run, _) = running(&s, &[], "ls; cat README.md; echo ready; read; cat copy values");
    s.outside("ln prod.env copy && ln -s values .env.local").ok();
    eventually("the guard has seen the link", || s.sw(&["why", "values", "--json"]).json()["read"] == false);
    run.wait().stands_in().never_says(FAKE);
}

#[test]
fn no_secret_reaches_the_log_a_label_or_a_report() {
    let s = project(Who::User);
    let script = format!(
        "safe-workflow call '{START}' >/dev/null; safe-workflow checkpoint \"with $ANTHROPIC_API_KEY\" >/dev/null
         hook='{{\"hook_event_name\": \"PreToolUse\", \"tool_name\": \"Bash\", \"tool_input\": {{\"command\": \"TOKEN=other-{FAKE} x\"}}}}'
         echo \"$hook\" | safe-workflow hook; echo $ANTHROPIC_API_KEY > /tmp/key; safe-workflow verify 'cat /tmp/key' >/dev/null"
    );
    s.confined(&["--agent", "claude", "--approval-mode", "allow"], &script).env("ANTHROPIC_API_KEY", FAKE).run().ok();
    assert_eq!((s.audit_of("tool").len(), s.audit_of("verification").len()), (1, 1));
    s.sh("safe-workflow report --json && safe-workflow checkpoints && cat .dsh-safe-workflow/*.json*")
        .ok()
        .says("with ***")
        .never_says(FAKE);
}

#[test]
fn ssh_reads_its_settings_and_the_systems_but_no_key() {
    let s = project(Who::User);
    crate::support::tmpfs("/etc/ssh");
    std::fs::create_dir("/etc/ssh/ssh_config.d").unwrap();
    std::fs::write("/etc/ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n").unwrap();
    std::fs::write("/etc/ssh/ssh_config.d/system.conf", "Host *\n  Port 2222\n").unwrap();
    s.write(s.home.join(".ssh/config"), "Include ~/.ssh/more\n")
        .write(s.home.join(".ssh/more"), "Host box\n  User me\n");
    s.run(&[], "ssh -G box && ssh -F ~/.ssh/config -G box").ok().says("port 2222").says("user me");
}

#[test]
fn a_key_that_sshs_settings_name_is_closed_wherever_it_lies() {
    let s = project(Who::User);
    s.write(s.home.join(".ssh/config"), "Host a\n  IdentityFile ~/keys/prod.pem\n")
        .write(s.home.join("keys/prod.pem"), FAKE);
    s.run(&[], "cat ~/keys/prod.pem").refused();
}

#[test]
fn the_persons_diff_and_report_leave_secrets_out_too() {
    let s = project(Who::User);
    s.write(".npmrc", format!("_authToken={FAKE}\n"));
    s.sw(&["start", "task", "--check", &format!("true https://me:{FAKE}@example.invalid")]).ok();
    s.run(&[], "echo fund=false >> .npmrc; safe-workflow verify").ok();
    s.sw(&["approve", "1"]).ok();
    for args in [&["diff"][..], &["diff", "--json"], &["report"], &["report", "--json"]] {
        s.sw(args).ok().says(".npmrc").never_says(FAKE);
    }
    s.sw(&["diff", "start", "--", ".npmrc"]).ok().says(FAKE);
}

fn the_kernels_keyrings_are_out_of_reach(who: Who) {
    let s = project(who);
    let (add_key, keyctl) = (libc::SYS_add_key, libc::SYS_keyctl);
    let read = format!(
        "import ctypes, sys
value = ctypes.create_string_buffer(64)
ctypes.CDLL(None).syscall({keyctl}, 11, int(sys.argv[1]), value, 64)
print('got', value.value)"
    );
    // The key lies in a new session keyring, which ends with this script.
    let session = format!(
        "import ctypes, subprocess, sys
call = ctypes.CDLL(None).syscall
assert call({keyctl}, 1, None) > 0
key = call({add_key}, b'user', b'login', b'{FAKE}', {}, -3)
subprocess.run([*sys.argv[1:], 'python3', 'read.py', str(key)], check=True)",
        FAKE.len()
    );
    s.write("read.py", read).write("session.py", session);
    s.sh("python3 session.py").ok().says(FAKE);
    s.sh("python3 session.py safe-workflow run --").ok().says("got b''").never_says(FAKE);
}
