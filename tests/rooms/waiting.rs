//! A small write does not wait for long work on other files. Each test finds a write that began and ended while that
//! work was visibly half done.

use crate::support::Run;
use crate::{python, scratch};

/// `is_half_done` must hold both before and after three writes in a row.
const WRITE_DURING: &str = "
def write_during(work, is_half_done):
    in_a_row = most = 0
    while work.poll() is None:
        began_inside = is_half_done()
        with open('small', 'w') as file: file.write('x')
        in_a_row = in_a_row + 1 if began_inside and is_half_done() else 0
        most = max(most, in_a_row)
    assert work.returncode == 0
    return most >= 3
";

#[test]
fn during_the_truncation_and_the_restore_of_a_large_file() {
    let s = scratch();
    s.write("small", "").outside("yes | head -c 256M > large && cksum large > ~/sum").ok();
    let _guard = s.mount(&[]);
    let script = "
def used(): return sum((disk.f_blocks - disk.f_bfree) * disk.f_frsize for disk in map(os.statvfs, (REAL, os.environ['HOME'])))
size = os.stat('large').st_size
def is_between(base): return lambda: 0.05 < (used() - base) / size < 0.95
# The space in use grows while the pre-image is copied, and the file is still whole then.
is_copying = is_between(used())
cut = subprocess.Popen(['truncate', '-s0', 'large'])
assert write_during(cut, lambda: is_copying() and os.stat(REAL + 'large').st_size == size), 'truncation'
is_filling = is_between(used())
assert write_during(sw('restore', 'start', 'large'), is_filling), 'restore'";
    python(&s, &format!("{WRITE_DURING}{script}")).run().ok();
    s.sh("cksum large | cmp - ~/sum").ok();
}

#[test]
fn during_a_diff_or_a_status_of_many_changes() {
    let s = scratch();
    s.write("small", "").outside("mkdir many && cd many && for n in {1..1000}; do echo before > $n; done").ok();
    let _guard = s.mount(&[]);
    // A changed file of the same size has to be read. inotify tells how many of them the guard has opened so far.
    let script = "
import ctypes, fcntl, struct, termios
libc = ctypes.CDLL(None)
for command in ('diff', 'status'):
    for n in range(1, 1001):
        with open(f'many/{n}', 'w') as file: file.write(command.ljust(6) + '\\n')
    events = libc.inotify_init()
    assert libc.inotify_add_watch(events, (REAL + 'many').encode(), 0x20) > 0
    def opened(): return struct.unpack('i', fcntl.ioctl(events, termios.FIONREAD, b'    '))[0] // 32
    assert write_during(sw(command), lambda: 20 < opened() < 980), (command, opened())
    os.close(events)";
    python(&s, &format!("{WRITE_DURING}{script}")).run().ok();
}
