//! How work grows with the number of changes, the size of the tree and its depth. Work is counted, never timed.

use crate::support::Run;
use crate::{assert_store_is_whole, python, scratch};

/// The system calls and the peak KiB of memory that `diff` and `report` take for so many changed files.
fn cost_of_reading(files: u64) -> [(u64, u64); 2] {
    let s = scratch();
    let write = |text: &str| {
        let file =
            format!("os.makedirs(str(n // 100), exist_ok=True); open(f'{{n // 100}}/{{n}}', 'w').write('{text}')");
        python(&s, &format!("for n in range({files}): {file}")).run().ok();
    };
    write("old");
    let guard = s.mount(&[]);
    s.sw(&["start", "Change every file"]).ok();
    write("new");
    guard.stop();
    ["diff", "report"].map(|command| {
        let script = format!(
            "import resource
assert sw('{command}').wait() == 0
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
traced = subprocess.run('strace -fc -U calls safe-workflow {command}'.split(), capture_output=True, check=True)
print(traced.stderr.split()[-2].decode())"
        );
        let output = python(&s, &script).run().ok().stdout;
        let numbers: Vec<u64> = output.lines().map(|line| line.parse().unwrap()).collect();
        (numbers[1], numbers[0])
    })
}

#[test]
fn diff_and_report_grow_in_step_with_the_changes() {
    for ((calls, memory), (more_calls, more_memory)) in cost_of_reading(200).into_iter().zip(cost_of_reading(2000)) {
        assert!(more_calls > calls && more_calls <= calls * 12, "{calls} calls grew to {more_calls}");
        // That is 1.5 KiB for each change, beside the buffers that fill once.
        assert!(more_memory.saturating_sub(memory) < 1800 * 3 / 2 + 3072, "{memory} KiB grew to {more_memory}");
    }
}

#[test]
fn hard_links_do_not_make_each_status_walk_the_tree() {
    let s = scratch();
    s.write("inside", "text").write("shared", "text").write("deep/er/bystander", "");
    s.outside("ln inside deep/er/unseen && ln shared beyond").ok();
    // The other name of `shared` lies outside a workspace that is one level down.
    s.outside("mkdir ws && mv inside shared deep ws").ok();
    let script = "ln inside again && echo more >> again && mv shared moved && sleep 0.1 && safe-workflow status &&
        echo warm >&2 && for n in {1..10}; do date > other && safe-workflow status || exit; done";
    let output = s.confined(&[], script).current_dir(s.ws.join("ws")).env("SAFE_WORKFLOW_LOG", "debug").run().ok();
    let (first, later) = output.stderr.split_once("warm\n").unwrap();
    let scans = |log: &str| log.matches("looked for hard links").count();
    assert!(scans(first) > 0 && scans(later) == 0, "{} scans, then {}", scans(first), scans(later));
}

#[test]
fn a_chain_of_directories_ends_at_the_stated_depth_and_can_be_removed_and_restored() {
    let s = scratch();
    let _guard = s.mount(&[]);
    let script = "
for _ in range(1024): os.mkdir('d'); os.chdir('d')
open('file', 'w').write('deep')
try: os.mkdir('d')
except OSError as error: sys.exit(error.errno)";
    python(&s, script).run().exits(libc::ENAMETOOLONG);
    let taken = s.sw(&["checkpoint", "--json"]).ok().json();
    s.sh("rm -r d").ok();
    assert!(!s.exists("d"));
    s.sw(&["restore", taken["checkpoint"]["id"].as_str().unwrap()]).ok();
    assert_eq!(s.read("d/".repeat(1024) + "file"), "deep");
    assert_store_is_whole(&s);
}
