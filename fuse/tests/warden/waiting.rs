//! Who waits for whom: for an exclusion, for a slow change, and for the warden's slow work.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use safe_workflow_fs::WsPath;

use crate::rig::{Rig, eventually};

fn paths<const N: usize>(paths: [&str; N]) -> [WsPath; N] {
    paths.map(|path| WsPath::new(path).unwrap())
}

/// How many requests wait on threads of their own. Other tests' mounts are in other mount namespaces.
fn waiting() -> usize {
    let namespace = fs::read_link("/proc/thread-self/ns/mnt").unwrap();
    let is_waiting = |task: &std::path::PathBuf| {
        fs::read_to_string(task.join("comm")).is_ok_and(|name| name == "fs-waiting\n")
            && fs::read_link(task.join("ns/mnt")).is_ok_and(|own| own == namespace)
    };
    fs::read_dir("/proc/self/task").unwrap().flatten().map(|task| task.path()).filter(is_waiting).count()
}

#[test]
fn a_held_write_lands_under_the_name_that_its_file_has_by_then() {
    let rig = Rig::new(&["a/f", "b/g", "lone", "gone"]);
    let mut script = rig.start(
        "
files = [os.open(name, os.O_WRONLY) for name in ('a/f', 'lone', 'gone')]
d = os.open('b', os.O_RDONLY)
pause()
for f in files: os.write(f, b'x')
os.mkdir('made', dir_fd=d)",
    );
    let mut exclusion = None;
    script.at_pause(|| exclusion.insert(rig.mount.caches().exclude()).extend(paths(["a", "b", "lone", "new", "gone"])));
    eventually(|| waiting() == 1);
    assert_eq!(rig.asked(), [""; 0]);
    fs::create_dir_all(rig.real.join("new/er")).unwrap();
    fs::remove_file(rig.real.join("gone")).unwrap();
    for [from, to] in [["a", "new/a"], ["b", "a"], ["new/a", "b"], ["lone", "new/er/lone"]].map(paths) {
        fs::rename(rig.real.join(from.as_path()), rig.real.join(to.as_path())).unwrap();
        exclusion.as_ref().unwrap().moved(&to);
    }
    drop(exclusion);
    script.finish();
    let expected = ["Write(0..1) [b/f]", "Write(0..1) [new/er/lone]", "Write(0..1) []", "create a/made Directory"];
    assert_eq!(rig.asked(), expected);
}

#[test]
fn more_held_requests_than_threads_leave_other_paths_free() {
    let rig = Rig::new(&["top/held/file", "top/free/file", "spare/file"]);
    rig.run("os.stat('top/held/file'); os.stat('top/free/file'); os.listdir('spare')");
    let exclusion = rig.mount.caches().exclude();
    exclusion.extend(paths(["top/held"]));
    let mut held = rig.start(
        "
import threading
threads = [threading.Thread(target=lambda: open('top/held/file').close()) for _ in range(40)]
threads.append(threading.Thread(target=os.rename, args=('top', 'moved')))
for thread in threads[:40]: thread.start()
pause()
threads[40].start()",
    );
    held.at_pause(|| eventually(|| waiting() == 40));
    eventually(|| waiting() == 41);
    rig.run("open('top/free/file', 'w').write('x'); os.rename('spare/file', 'spare/other')");
    assert_eq!(
        rig.asked(),
        ["Truncate(0) [top/free/file]", "Write(0..1) [top/free/file]", "rename spare/file spare/other"]
    );
    drop(exclusion);
    held.finish();
    assert_eq!(rig.asked(), ["rename top moved"]);
}

#[test]
fn a_slow_change_holds_up_its_own_file_and_an_exclusion_of_it_and_nothing_else() {
    let rig = Rig::new(&["d/slow", "d/other"]);
    let brake = rig.spy.brake.lock();
    let slow = rig.start("os.truncate('d/slow', 1)");
    eventually(|| rig.asked() == ["Truncate(1) [d/slow]"]);
    let mut reader = rig.start("f = open('d/slow'); pause(); assert f.read() == 'd'");
    eventually(|| waiting() == 1);
    rig.run("os.rename('d/other', 'd/new'); open('d/new', 'w').write('x'); os.unlink('d/new')");
    let exclusion = rig.mount.caches().exclude();
    exclusion.extend(paths(["d/other"]));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            exclusion.extend(paths(["d"]));
            assert_eq!(rig.read("d/slow"), "d");
        });
        std::thread::sleep(std::time::Duration::from_millis(50));
        drop(brake);
    });
    drop(exclusion);
    // The kernel takes the new size only as the `truncate` returns, and pads a read with zeros until then.
    reader.at_pause(|| slow.finish());
    reader.finish();
}

#[test]
fn the_wardens_slow_work_holds_nothing_and_the_request_is_resolved_again() {
    let rig = Rig::new(&["d/slow"]);
    rig.spy.puts_off.store(true, SeqCst);
    let brake = rig.spy.brake.lock();
    let slow = rig.start("os.write(os.open('d/slow', os.O_WRONLY), b'new')");
    eventually(|| rig.asked() == ["Write(0..3) [d/slow]"]);
    rig.run("os.rename('d', 'e')");
    drop(brake);
    slow.finish();
    assert_eq!(rig.asked(), ["rename d e", "Write(0..3) [e/slow]", "kept Some([110, 101, 119])"]);
    assert_eq!(rig.read("e/slow"), "newlow");
}
