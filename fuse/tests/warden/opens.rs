//! Opens that wait for an answer, and the mount's own life.

use std::sync::atomic::Ordering::SeqCst;

use safe_workflow_fuse::Resume;

use crate::rig::{Rig, eventually};

#[test]
fn waiting_opens_hold_no_thread_and_get_their_own_answers() {
    let rig = Rig::new(&["ask", "other"]);
    let waiting = rig.start(
        "
from concurrent.futures import ThreadPoolExecutor
def attempt(_):
    try: return open('ask').read()
    except PermissionError: return 'no'
assert sorted(ThreadPoolExecutor(30).map(attempt, range(30))) == ['ask'] * 10 + ['no'] * 20",
    );
    eventually(|| rig.spy.waiters.lock().len() == 30);
    rig.run("os.rename('other', 'moved'); assert open('moved').read() == 'other'");
    for (index, waiter) in rig.spy.waiters.lock().drain(..).enumerate() {
        match index % 3 {
            0 => waiter(Resume::Admit),
            1 => waiter(Resume::Refuse),
            _ => drop(waiter),
        }
    }
    waiting.finish();
}

#[test]
fn a_signal_withdraws_the_question_and_a_late_yes_does_nothing() {
    let rig = Rig::new(&["ask"]);
    let mut waiting = rig.start("open('ask', 'w')");
    eventually(|| rig.spy.waiters.lock().len() == 1);
    waiting.child.kill().unwrap();
    waiting.child.wait().unwrap();
    eventually(|| rig.spy.withdrawn.load(SeqCst) == 1);
    rig.spy.waiters.lock().pop().unwrap()(Resume::Admit);
    rig.run("assert os.stat('ask').st_size == 3");
    assert_eq!(rig.asked(), [""; 0]);
}

#[test]
fn a_fifo_in_a_files_place_blocks_nobody() {
    Rig::new(&[]).run(
        "
for n in range(50):
    name = str(n)
    open(name, 'w').close()
    held = os.open(name, os.O_PATH)
    os.mkfifo(REAL + 'fifo')
    os.rename(REAL + 'fifo', REAL + name)
    try: assert open('/proc/self/fd/%d' % held).read() == ''
    except OSError as error: assert error.errno in (errno.ESTALE, errno.EIO), error",
    );
}

#[test]
fn the_table_lists_the_mount_until_it_ends() {
    let rig = Rig::new(&["a"]);
    let listed = safe_workflow_fuse::mounted_at(&rig.at).unwrap();
    assert_eq!(listed.source.to_str(), Some("a, source"));
    assert!(!safe_workflow_fuse::clear_dead(&rig.at).unwrap());

    let mut inside =
        rig.start("[os.listxattr('a') for _ in range(99)]; pause(); fails(errno.ENOTCONN, open, 'b', 'w')");
    inside.at_pause(|| {
        rig.mount.unmount().unwrap();
        rig.mount.wait();
    });
    inside.finish();
    assert_eq!(safe_workflow_fuse::mounted_at(&rig.at), None);
    eventually(|| std::sync::Arc::strong_count(&rig.spy) == 1);
}
