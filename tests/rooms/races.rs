//! Operations that arrive while a restore moves their files.

use crate::support::{LIMIT, Run};
use crate::{assert_store_is_whole, python, scratch};

/// Swaps the two directories, and opens the file that is then `b/first`.
const SWAP: &str = "
def swap():
    os.rename('a', 'c'); os.rename('b', 'a'); os.rename('c', 'b')
    return os.open('b/first', os.O_WRONLY | os.O_APPEND), os.open('b', os.O_RDONLY)
";

#[test]
fn a_write_during_a_restore_is_recorded_under_the_name_that_it_lands_on() {
    let s = scratch();
    s.write("a/first", "first\n").write("b/second", "second\n");
    let (before, _guard) = (s.tree(), s.mount(&[]));
    let script = "
for _ in range(15):
    file, directory = swap()
    restore, count = sw('restore', 'start'), 0
    while restore.poll() is None:
        count += 1
        os.write(file, b'more\\n')
        if count % 20 == 0: os.mkdir(str(count), dir_fd=directory)
    assert restore.returncode == 0
    os.write(file, b'last\\n')
    assert open('a/first').read().endswith('last\\n') and os.listdir('b') == ['second']
    assert sw('restore', 'start').wait() == 0
    assert open('a/first').read() == 'first\\n' and os.listdir('a') == ['first']";
    python(&s, &format!("{SWAP}{script}")).run().ok();
    s.tree().assert_same(&before);
    assert_store_is_whole(&s);
}

#[test]
fn a_write_is_refused_from_the_moment_that_a_restore_gives_its_file_a_forbidden_name() {
    let script = "
file, _ = swap()
assert sw('amend', '--forbid', 'a/first').wait() == 0
restore = sw('restore', 'start')
try:
    while True:
        is_over = restore.poll() is not None
        os.write(file, b'more\\n')
        assert not is_over, 'the write was let through'
except PermissionError: assert restore.wait() == 0";
    for _ in 0..5 {
        let s = scratch();
        s.write("a/first", "first\n").write("b/second", "second\n");
        let (before, _guard) = (s.tree(), s.mount(&[]));
        python(&s, &format!("{SWAP}{script}")).run().ok();
        s.tree().assert_same(&before);
        assert_store_is_whole(&s);
    }
}

#[test]
fn random_operations_from_several_threads_agree_with_a_model() {
    let setting = |name, default: u64| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let first = setting("ROOMS_SEED", 1);
    for seed in first..first + setting("ROOMS_CASES", 2) {
        let s = scratch();
        let model = |step: &str| python(&s, include_str!("model.py")).args([step, &seed.to_string()]).start();
        model("prepare").wait().ok();
        let _guard = s.mount(&[]);
        let output = model("run").wait_within(LIMIT * 3);
        assert!(output.code == 0, "ROOMS_SEED={seed}\n{}{}", output.stdout, output.stderr);
        assert_store_is_whole(&s);
    }
}
