//! Every change reaches the warden first, truly described, and a refusal leaves nothing behind.

use std::sync::atomic::Ordering::SeqCst;

use crate::rig::Rig;

/// Each call, and how the warden hears of it. `f` is open on the file `a`.
const CHANGES: [(&str, &str); 17] = [
    ("os.pwrite(f, b'xy', 3)", "Write(3..5) [a]"),
    ("os.posix_fallocate(f, 4, 100)", "Write(4..104) [a]"),
    ("os.copy_file_range(os.open('d/b', 0), f, 999, 1, 7)", "Write(7..9) [a]"),
    ("os.ftruncate(f, 2)", "Truncate(2) [a]"),
    ("os.open('a', os.O_RDONLY | os.O_TRUNC)", "Truncate(0) [a]"),
    ("os.chmod('a', 0o600)", "Attributes [a]"),
    ("os.chown('a', 1, 1)", "Attributes [a]"),
    ("os.utime('.')", "Attributes [.]"),
    ("os.setxattr('a', 'user.x', b'1')", "Attributes [a]"),
    ("os.open('d/new', os.O_CREAT)", "create d/new File"),
    ("os.mkdir('e')", "create e Directory"),
    ("os.mkfifo('p')", "create p Fifo"),
    ("os.symlink('a', 's')", "create s Symlink"),
    ("os.link('a', 'l')", "link [a] l"),
    ("rename(b'a', b'd', 2)", "exchange a d taken"),
    ("os.rename('c', 'x')", "rename c x"),
    ("os.unlink('z')", "remove z [z]"),
];

#[test]
fn each_change_is_described() {
    let rig = Rig::new(&["a", "d/b", "c", "z"]);
    rig.run(&format!("f = os.open('a', os.O_RDWR)\n{}", CHANGES.map(|(call, _)| call).join("\n")));
    assert_eq!(rig.asked(), CHANGES.map(|(_, heard)| heard));
}

#[test]
fn a_refusal_changes_nothing_on_disk_or_in_the_cache() {
    let rig = Rig::new(&["a", "d/b", "c", "z"]);
    rig.spy.refusing.store(true, SeqCst);
    let attempts = CHANGES.map(|(call, _)| format!("fails(errno.EPERM, lambda: {call})")).join("\n");
    rig.run(&format!(
        "
def state(top):
    paths = [top + '.'] + sorted(os.path.join(d, n) for d, a, b in os.walk(top) for n in a + b)
    return [(p[len(top):], os.lstat(p)[:7], os.lstat(p).st_ctime_ns) for p in paths]
before = state(REAL), state('./')
f = os.open('a', os.O_RDWR)
{attempts}
assert (state(REAL), state('./')) == before
assert os.pread(f, 99, 0) == b'a'"
    ));
    assert_eq!(rig.asked().len(), CHANGES.len());
}

#[test]
fn an_open_file_is_known_by_its_present_names() {
    let rig = Rig::new(&["d/a"]);
    rig.run(
        "
f = os.open('d/a', os.O_WRONLY)
os.rename('d', 'e'); os.pwrite(f, b'1', 0)
os.link('e/a', 'b'); os.pwrite(f, b'2', 0)
os.unlink('e/a'); os.pwrite(f, b'3', 0)
os.unlink(REAL + 'b'); os.pwrite(f, b'4', 0)
assert os.fstat(f).st_size == 3",
    );
    let expected = [
        "rename d e",
        "Write(0..1) [e/a]",
        "link [e/a] b",
        "Write(0..1) [b e/a]",
        "remove e/a [b e/a] open",
        "Write(0..1) [b]",
        "Write(0..1) []",
    ];
    assert_eq!(rig.asked(), expected);
}

#[test]
fn an_append_is_described_by_the_real_end_of_the_file() {
    let rig = Rig::new(&["a"]);
    rig.run(
        "
f = os.open('a', os.O_RDWR | os.O_APPEND)
os.write(os.open(REAL + 'a', os.O_WRONLY | os.O_APPEND), b'out')
os.write(f, b'in')",
    );
    assert_eq!(rig.asked(), ["Write(4..6) [a]"]);
    assert_eq!(rig.read("a"), "aoutin");
}

#[test]
fn a_nameless_file_is_created_when_it_is_linked() {
    let rig = Rig::new(&[]);
    rig.run(
        "
f = os.open('.', os.O_TMPFILE | os.O_RDWR)
os.write(f, b'x')
assert libc.linkat(-100, b'/proc/self/fd/%d' % f, -100, b'a', 0x400) == 0
os.write(f, b'y')
os.fsync(f)",
    );
    assert_eq!(rig.asked(), ["Write(0..1) []", "link [] a", "Write(1..2) [a]", "sync"]);
    assert_eq!(rig.read("a"), "xy");
}

#[test]
fn creating_what_appeared_outside_is_an_open() {
    let rig = Rig::new(&[]);
    rig.run(
        "
for n in range(200):
    name = str(n)
    assert not os.path.exists(name)
    with open(REAL + name, 'w') as outside: outside.write('theirs')
    f = os.open(name, os.O_CREAT | os.O_RDWR)
    assert os.read(f, 99) == b'theirs'",
    );
    assert_eq!(rig.asked(), [""; 0]);
}

#[test]
fn a_whiteout_is_not_made() {
    let rig = Rig::new(&["a"]);
    rig.run("fails(errno.EINVAL, rename, b'a', b'b', 4)");
    assert_eq!(rig.asked(), [""; 0]);
}

#[test]
fn a_hidden_name_cannot_be_found_or_replaced_even_if_the_warden_agrees() {
    let rig = Rig::new(&["a", "hidden"]);
    rig.run(
        "
assert os.listdir() == ['a']
fails(errno.ENOENT, os.stat, 'hidden')
fails(errno.EPERM, open, 'hidden', 'w')
fails(errno.EPERM, os.rename, 'a', 'hidden')",
    );
    assert_eq!(rig.asked(), ["create hidden File", "rename a hidden"]);
    assert_eq!(rig.read("hidden"), "hidden");
}

#[test]
fn a_directory_that_became_a_symlink_is_not_followed() {
    let rig = Rig::new(&["d/a"]);
    rig.run(
        "
d = os.open('d', os.O_RDONLY)
os.rename(REAL + 'd', REAL + '../elsewhere')
os.symlink('../elsewhere', REAL + 'd')
fails(errno.ESTALE, lambda: os.open('new', os.O_CREAT, dir_fd=d))
fails(errno.ESTALE, lambda: os.unlink('a', dir_fd=d))
assert os.listdir(REAL + '../elsewhere') == ['a']",
    );
    assert_eq!(rig.asked(), [""; 0]);
}
