//! What each command prints, for people and as JSON, when it works and when it cannot.

use rustix::process::Signal;

use crate::support::{Run, eventually};
use crate::transcript::Transcript;
use crate::{await_questions, project};

#[test]
fn a_workspace_that_was_never_guarded() {
    let scratch = project();
    Transcript::new(&scratch)
        .type_in(
            "safe-workflow status
             safe-workflow checkpoints
             safe-workflow diff
             safe-workflow undo
             safe-workflow verify true
             safe-workflow close
             safe-workflow amend --allow docs
             safe-workflow pending
             safe-workflow --json approve 1
             safe-workflow log
             safe-workflow log --verify
             safe-workflow report
             safe-workflow unmount",
        )
        .matches("never_guarded");
    assert!(!scratch.exists(".dsh-safe-workflow"));
}

#[test]
fn a_task_from_start_to_report() {
    let scratch = project();
    let _guard = scratch.mount(&[]);
    Transcript::new(&scratch)
        .type_in(
            "safe-workflow start 'Fix the greeting' --goal 'It must say hello' --allow 'src/**' --check 'sh tests/greet.sh' --acceptance 'No new files'
             safe-workflow verify
             cat .env
             echo true > tests/greet.sh
             echo 'echo hello' > src/greet.sh
             safe-workflow close
             safe-workflow verify
             safe-workflow checkpoint 'it passes'
             safe-workflow amend --allow 'tests/**' --reason 'One more case'
             echo 'sh src/greet.sh | grep -v helo' >> tests/greet.sh
             safe-workflow status
             safe-workflow close
             safe-workflow verify
             safe-workflow close
             safe-workflow close
             safe-workflow report
             safe-workflow log",
        )
        .matches("task");
}

#[test]
fn the_same_as_json() {
    let scratch = project();
    let _guard = scratch.mount(&[]);
    let commands = [
        "start task --check true",
        "checkpoint",
        "amend --allow src",
        "verify",
        "status",
        "pending",
        "checkpoints",
        "diff",
        "why .env",
        "close",
        "report",
        "log -n 1 --kind checkpoint",
        "log --verify",
        "restore cp-1 --dry-run",
        "fsck",
        "gc",
    ];
    let mut fields = String::new();
    for command in commands {
        scratch.sh("mkdir -p src && echo one >> src/greet.sh; safe-workflow verify; cat .env");
        let output = scratch.sh(&format!("safe-workflow --json {command}")).ok();
        assert_eq!((output.stdout.lines().count(), output.stderr.as_str()), (1, ""), "{output}");
        let names: Vec<_> = output.json().as_object().unwrap().keys().cloned().collect();
        fields += &format!("{command}: {}\n", names.join(", "));
    }
    crate::transcript::assert_snapshot("json_fields", &fields);
}

#[test]
fn ways_for_a_task_to_end() {
    let scratch = project();
    let _guard = scratch.mount(&[]);
    Transcript::new(&scratch)
        .type_in(
            "safe-workflow start first --check false >/dev/null; safe-workflow close --force
             safe-workflow start second >/dev/null; safe-workflow close --abandon
             safe-workflow start third >/dev/null; safe-workflow close
             safe-workflow status",
        )
        .matches("endings");
    let earlier = scratch.sw(&["report", "--json"]).ok().json()["earlierContracts"].clone();
    scratch.sw(&["report", earlier[0].as_str().unwrap()]).ok().says("## first").says("closed by force");
    scratch.sw(&["report", "wf-unknown"]).exits(1).says("wf-unknown");
}

#[test]
fn a_commit_does_not_crowd_out_the_files_that_changed() {
    let scratch = project();
    scratch.sh("git init -q && git add src && git commit -qm first && safe-workflow start task").ok();
    scratch.run(&["--git", "commit"], "echo echo hello > src/greet.sh && git commit -qam second").ok();
    for command in ["status", "report"] {
        scratch.sw(&[command]).ok().says("src/greet.sh").says("paths of git's own").never_says(".git/objects");
    }
}

#[test]
fn verdicts_of_verify() {
    let scratch = project();
    let _guard = scratch.mount(&[]);
    Transcript::new(&scratch)
        .type_in(
            r"safe-workflow start task >/dev/null; safe-workflow verify
              safe-workflow verify 'printf unfinished; exit 3'
              safe-workflow verify 'printf \\033[32mgreen\\033[0m\\r\\n1%%\\r2%%\\r'
              safe-workflow verify 'echo made > output.txt'
              safe-workflow verify 'sleep 60' --timeout 1",
        )
        .matches("verify");
}

#[test]
fn verify_streams_and_an_interrupt_ends_the_command() {
    let scratch = project();
    let _guard = scratch.mount(&[]);
    scratch.write("lock", "").sw(&["start", "task"]).ok();
    let mut verify = scratch.binary(&["verify", "exec 3< lock; flock 3; echo $((6 * 7))-so-far; sleep 600"]).start();
    verify.wait_for("42-so-far");
    scratch.outside("flock -n lock true").fails();
    verify.signal(Signal::INT);
    verify.wait().fails();
    eventually("the command has ended", || scratch.outside("flock -n lock true").code == 0);
}

#[test]
fn verify_says_where_to_answer_its_checks_question() {
    let scratch = project();
    let _guard = scratch.mount(&[]);
    scratch.sw(&["start", "task"]).ok();
    let mut verify = scratch.binary(&["verify", "wc -l .env"]).start();
    verify.wait_for("`safe-workflow approve 1`");
    scratch.sw(&["approve", "1"]).ok();
    verify.wait().ok().says("1 .env");
}

#[test]
fn questions_and_answers() {
    let scratch = project();
    scratch.write("db/a.sql", "").write("db/b.sql", "").write("db/c.sql", "");
    let _guard = scratch.mount(&["--ask", "db/**"]);
    let mut transcript = Transcript::new(&scratch);
    transcript.type_in("safe-workflow start task >/dev/null; safe-workflow pending");
    let mut writers = Vec::new();
    for name in ["schema", "a", "b", "c"] {
        writers.push(scratch.command("sh").args(["-c", &format!("echo new > db/{name}.sql")]).start());
        await_questions(&scratch, writers.len());
    }
    transcript.type_in(
        "safe-workflow pending
         safe-workflow status | tail -n 1
         safe-workflow approve 9
         safe-workflow approve 1 --pattern '['
         safe-workflow approve 1 --pattern 'src/**'
         safe-workflow deny 1
         safe-workflow deny 1
         safe-workflow approve 2
         safe-workflow approve 3 --pattern 'db/*.sql'",
    );
    let codes: Vec<_> = writers.iter_mut().map(|writer| writer.wait().code == 0).collect();
    assert_eq!(codes, [false, true, true, true]);
    transcript
        .type_in("safe-workflow report | sed -n '/^### Refusals/,/^### Audit/p'\nsafe-workflow log --kind answer");
    transcript.matches("questions");
}

#[test]
fn a_run_and_the_way_back() {
    Transcript::new(&project())
        .type_in(
            "safe-workflow run --allow 'src/**' --allow 'db/**' -- sh -c 'echo echo hi > src/greet.sh; rm -r db/schema.sql; echo x > src/new; rm README.md'
             safe-workflow status
             safe-workflow checkpoints
             safe-workflow diff --stat
             safe-workflow diff -- src/greet.sh
             safe-workflow restore cp-99
             safe-workflow restore start ../elsewhere
             safe-workflow restore start --dry-run
             safe-workflow undo
             safe-workflow redo
             echo mine > src/greet.sh; safe-workflow restore start
             safe-workflow restore start --on-conflict keep
             safe-workflow why .env
             safe-workflow why src/greet.sh
             safe-workflow fsck
             safe-workflow gc",
        )
        .matches("history");
}

#[test]
fn mounting_and_unmounting() {
    Transcript::new(&project())
        .type_in(
            "safe-workflow mount --allow '[src'
             safe-workflow run -- no-such-program
             cd .. && safe-workflow mount -C ws --allow src
             safe-workflow mount
             echo changed > src/greet.sh
             cd .. && safe-workflow unmount -C ws",
        )
        .matches("mount");
}

#[test]
fn inside_run_nothing_names_an_operators_command() {
    let scratch = project();
    scratch.sw(&["start", "task", "--check", "false"]).ok();
    let script = "exec 2>&1; cat .env; for words in status pending 'approve 1' 'close --force' 'amend --allow x' \
                  undo gc 'why .env' 'status --json' 'pending --json'; do safe-workflow $words; done";
    let said = scratch.run(&["--approval-mode", "deny"], script).stdout;
    assert_eq!(said.matches("error").count(), 7, "{said}");
    assert!(!said.contains("`safe-workflow ") && !said.contains("operatorHint"), "{said}");
}
