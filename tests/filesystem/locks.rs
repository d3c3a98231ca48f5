//! Advisory locks, on one side of the mount and across it.

use crate::{as_in_a_plain_directory, mounted};

const LOCKS: &str = "
EX, SH, NB, UN = fcntl.LOCK_EX, fcntl.LOCK_SH, fcntl.LOCK_NB, fcntl.LOCK_UN
write('f', 'x' * 100)
def opened(side='', flags=os.O_RDWR): return os.open(side + 'f', flags)
def is_free(lock, side, *span):
    def probe():
        try: lock(opened(side), EX | NB, *span)
        except BlockingIOError: os._exit(1)
    return os.waitpid(spawn(probe), 0)[1] == 0
";

#[test]
fn locks_exclude_in_both_directions() {
    mounted(&format!(
        "{LOCKS}
for lock in (fcntl.flock, fcntl.lockf):
    for holder, other in (('', REAL), (REAL, ''), ('', '')):
        f = opened(holder)
        lock(f, EX)
        assert not is_free(lock, other)
        lock(f, UN)
        assert is_free(lock, other)
        soon(lambda: is_free(lock, holder))
        lock(f, SH)
        os.close(f)
        soon(lambda: is_free(lock, other))"
    ));
}

#[test]
fn record_locks_keep_their_posix_rules() {
    as_in_a_plain_directory(&format!(
        "{LOCKS}
reader, f = opened(flags=os.O_RDONLY), opened()
fcntl.lockf(reader, SH, 10, 0)
fcntl.lockf(f, EX, 10, 20)
fcntl.lockf(opened(), EX | NB, 5, 22)
fcntl.lockf(f, UN, 2, 24)
print([is_free(fcntl.lockf, '', 1, at) for at in (0, 10, 20, 24, 26)])
holder = os.getpid()
def ask():
    answer = fcntl.fcntl(opened(), fcntl.F_GETLK, struct.pack('hhqqi4x', fcntl.F_WRLCK, 0, 5, 1, 0))
    assert struct.unpack('hhqqi4x', answer) == (fcntl.F_RDLCK, 0, 0, 10, holder), struct.unpack('hhqqi4x', answer)
elsewhere(ask)
os.close(opened(flags=os.O_RDONLY))
assert is_free(fcntl.lockf, '')"
    ));
}

#[test]
fn a_lock_is_free_the_moment_its_file_is_closed() {
    as_in_a_plain_directory(&format!(
        "{LOCKS}
whole = struct.pack('hhqqi4x', fcntl.F_WRLCK, 0, 0, 0, 0)
for lock in (lambda f: fcntl.flock(f, EX | NB), lambda f: fcntl.fcntl(f, fcntl.F_OFD_SETLK, whole)):
    for _ in range(300):
        f = opened(); lock(f); os.close(f)"
    ));
}

#[test]
fn waiters_hold_up_nothing_and_can_be_killed() {
    mounted(&format!(
        "{LOCKS}
for lock in (fcntl.flock, fcntl.lockf):
    for side in ('', REAL):
        f = opened(side)
        lock(f, EX)
        waiters = [spawn(lambda: lock(opened(), EX)) for _ in range(20)]
        time.sleep(0.1)
        write('other', 'work goes on')
        assert all(os.waitpid(waiter, os.WNOHANG) == (0, 0) for waiter in waiters)
        for waiter in waiters[:10]:
            os.kill(waiter, signal.SIGTERM)
            assert os.waitpid(waiter, 0)[1] == signal.SIGTERM
        lock(f, UN)
        for waiter in waiters[10:]: join(waiter)
        os.close(f)"
    ));
}

#[test]
fn a_counter_under_a_lock_loses_no_step_across_the_mount() {
    mounted(&format!(
        "{LOCKS}
for lock in (fcntl.flock, fcntl.lockf):
    write('f', '0000')
    def count(side):
        f = opened(side)
        for _ in range(150):
            lock(f, EX)
            os.pwrite(f, b'%04d' % (int(os.pread(f, 4, 0)) + 1), 0)
            lock(f, UN)
            time.sleep(0.001)
    for child in [spawn(lambda: count(side)) for side in ('', '', REAL)]: join(child)
    assert read(REAL + 'f') == '0450'"
    ));
}
