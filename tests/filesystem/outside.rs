//! Changes made beneath the mount show in it: with events, after too many, and without any.

use crate::support::{Run, Scratch, eventually};
use crate::{mounted, program, python};

/// Fills every cache, changes everything from outside during `unseen()`, and waits for the two sides to agree.
const EVERY_KIND_OF_CHANGE: &str = "
from contextlib import nullcontext
def view(top):
    def describe(path):
        s = os.lstat(path)
        content = os.readlink(path) if stat.S_ISLNK(s.st_mode) else read(path) if stat.S_ISREG(s.st_mode) else None
        return s.st_ino, s.st_mode, s.st_nlink, s.st_size, s.st_mtime_ns, content
    try: return {(d[len(top):], n): describe(d + '/' + n) for d, a, b in os.walk(top + 'top') for n in a + b}
    except FileNotFoundError: return None
def check(unseen=nullcontext):
    os.makedirs('top/a/b/moves'); os.mkdir('top/a/b/goes')
    inside, real = 'top/a/b/', REAL + 'top/a/b/'
    for name in 'grows shrinks same replaced deleted mode held moves/x becomes'.split(): write(inside + name, 'before')
    os.symlink('old', inside + 'link')
    held = os.open(inside + 'held', os.O_RDONLY)
    assert view('') == view(REAL) and not os.path.exists(inside + 'new') and os.pread(held, 9, 0) == b'before'
    with unseen():
        write(real + 'grows', ' and after', 'a'); os.truncate(real + 'shrinks', 1); write(real + 'same', 'AFTER!', 'r+')
        write(real + 'temp', 'another'); os.rename(real + 'temp', real + 'replaced')
        os.unlink(real + 'deleted'); os.chmod(real + 'mode', 0o600); write(real + 'new', 'new')
        os.unlink(real + 'link'); os.symlink('new', real + 'link')
        os.rename(real + 'moves', real + '../moved'); os.rmdir(real + 'goes')
        os.unlink(real + 'becomes'); os.mkdir(real + 'becomes'); write(real + 'held', 'AFTER!', 'r+')
    soon(lambda: os.pread(held, 9, 0) == b'AFTER!')
    soon(lambda: os.path.exists(inside + 'new') and not os.path.exists(inside + 'deleted'))
    soon(lambda: os.stat(inside + 'grows').st_size == 16)
    try: soon(lambda: view('') == view(REAL))
    except AssertionError: sys.exit(f'{set(view(str()).items()) ^ set(view(REAL).items())}')
";

#[test]
fn every_kind_of_change_shows() {
    mounted(&format!("{EVERY_KIND_OF_CHANGE}check()"));
}

#[test]
fn changes_show_when_their_events_were_lost() {
    let s = Scratch::new();
    let guard = s.mount(&[]);
    let script = "
from contextlib import contextmanager
@contextmanager
def flooded():
    guard = int(os.environ['GUARD'])
    os.kill(guard, signal.SIGSTOP)
    try:
        threads = f'/proc/{guard}/task/'
        soon(lambda: all('(stopped)' in read(threads + thread + '/status') for thread in os.listdir(threads)))
        # Equal events in a row would be merged.
        for n in range(int(read('/proc/sys/fs/inotify/max_queued_events')) + 1): os.utime(REAL + 'ab'[n % 2])
        yield
    finally: os.kill(guard, signal.SIGCONT)
write('a', ''); write('b', '')
check(flooded)";
    python(&s, &format!("{EVERY_KIND_OF_CHANGE}{script}")).env("GUARD", guard.process.pid().to_string()).run().ok();
}

#[test]
fn changes_show_when_no_watch_is_to_be_had() {
    for (limit, value) in [("max_inotify_watches", 2), ("max_inotify_instances", 0)] {
        let s = Scratch::new();
        // The limit is the new user namespace's own.
        let script = format!(
            r#"echo {value} > /proc/sys/user/{limit} && cd / && safe-workflow mount -C "$1" || exit
            (cd "$1" && timeout 50 python3 -I -c "$2"); status=$?
            safe-workflow unmount -C "$1"; exit $status"#
        );
        let mut command = s.command("unshare");
        command.args(["--user", "--map-root-user", "--mount", "sh", "-c", &script, "sh"]).arg(&s.ws);
        command.arg(program(&format!("{EVERY_KIND_OF_CHANGE}check()"))).env("REAL", &s.real).run().ok();
    }
}

/// As with virtiofs, inotify accepts a watch there, and says nothing of a change at the far end.
#[test]
fn changes_show_in_a_workspace_that_is_itself_on_fuse() {
    let s = Scratch::new();
    let mut lower = s.command("bindfs");
    lower.args(["-f", "-o", "entry_timeout=0,attr_timeout=0"]).arg(&s.real).arg(&s.ws).current_dir("/");
    let _lower = lower.start();
    eventually("bindfs serves", || s.sh("mountpoint -q .").code == 0);
    let _guard = s.mount(&[]);
    python(&s, &format!("{EVERY_KIND_OF_CHANGE}check()")).run().ok();
}

#[test]
fn opening_a_file_never_gives_what_it_held_before() {
    mounted(
        "
write('a', '')
for n in range(500):
    text = str(n) * (n % 7 + 1)
    if n % 3: write(REAL + 'a', text)
    else: write(REAL + 'b', text); os.rename(REAL + 'b', REAL + 'a')
    assert read('a') == text, n",
    );
}

/// The kernel and the watchers are told of each edit meanwhile, which must not leave the kernel with an old size.
#[test]
fn a_file_that_was_just_written_outside_is_never_read_short() {
    mounted(
        "
write('a', '')
for n in range(10000):
    text = str(n) * (n % 7 + 1) * (1 if n % 10 else 9000)
    write(REAL + 'a', text)
    file = os.open('a', os.O_RDONLY)
    assert (seen := os.read(file, 1 << 20).decode()).startswith(text), (len(seen), len(text))
    os.close(file)",
    );
}

#[test]
fn a_change_right_beside_our_own_is_not_taken_for_its_echo() {
    mounted(
        "
for n in range(40):
    name = str(n)
    write(name, 'ours'); os.stat(name)
    if n % 2:
        os.unlink(REAL + name)
        soon(lambda: not os.path.exists(name))
    else:
        write(REAL + name, 'theirs', 'a')
        soon(lambda: os.stat(name).st_size == 10)",
    );
}

#[test]
fn a_working_directory_follows_a_move_from_outside() {
    mounted(
        "
os.makedirs('a/b'); write('a/b/file', 'x'); os.chdir('a/b')
os.utime(REAL + 'a/b'); os.rename(REAL + 'a', REAL + 'c')
def can_write():
    try: write('new', 'y')
    except OSError: return False
    return True
soon(can_write)
assert read(REAL + 'c/b/new') == 'y' and read('file') == 'x'
soon(lambda: os.getcwd().endswith('/c/b'))",
    );
}

#[test]
fn random_work_on_both_sides_ends_in_agreement() {
    mounted(include_str!("chaos.py"));
}

/// The guard looks moved directories up through its own mount, and may be killed in the middle of that.
#[test]
fn a_guard_that_is_killed_while_following_moves_dies() {
    let s = Scratch::new();
    s.mkdir("0");
    (0..300).for_each(|n| drop(s.mkdir(format!("0/{n}"))));
    let script = "
for turn in range(9999):
    os.mkdir(REAL + str(turn + 1))
    for n in range(300): os.rename(f'{REAL}{turn}/{n}', f'{REAL}{turn + 1}/{n}')
    if turn == 5: print('moving', flush=True)";
    let guard = s.mount(&[]);
    s.sh("ls 0").ok();
    let mut mover = python(&s, script).current_dir(&s.base).start();
    mover.wait_for("moving");
    guard.kill();
    assert_eq!(rustix::fs::statfs(&s.ws).err(), Some(rustix::io::Errno::NOTCONN));
}
