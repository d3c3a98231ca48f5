//! System calls that the conformance suites leave out.

use crate::support::{Run, Scratch, Who, tmpfs};
use crate::{as_in_a_plain_directory, as_root_and_user, python};

#[test]
fn a_file_without_a_name_works_and_can_get_one() {
    as_in_a_plain_directory(
        "
f = os.open('.', os.O_TMPFILE | os.O_RDWR, 0o640)
os.write(f, b'made')
assert os.fstat(f).st_nlink == 0 and os.listdir() == []
c('linkat', -100, b'/proc/self/fd/%d' % f, -100, b'named', 0x400)
assert read('named') == 'made' and os.fstat(f).st_nlink == 1",
    );
}

#[test]
fn a_deleted_or_replaced_file_lives_while_it_is_open() {
    as_in_a_plain_directory(
        "
for size in (3, 3 << 20):
    for flags in (os.O_RDONLY, os.O_RDWR):
        for remove in (lambda: os.unlink('a'), lambda: (write('b', 'new'), os.rename('b', 'a'))):
            write('a', 'x' * size)
            if os.path.ismount('.'): subprocess.check_output(['safe-workflow', 'checkpoint'])
            f = os.open('a', flags)
            remove()
            assert os.fstat(f).st_nlink == 0 and os.pread(f, 2, size - 1) == b'x'
            if flags == os.O_RDWR:
                os.ftruncate(f, 1); os.pwrite(f, b'y', 1); os.fchmod(f, 0o600)
                assert read('/proc/self/fd/%d' % f) == 'xy'
            os.close(f)",
    );
}

#[test]
fn a_removed_working_directory_is_empty() {
    as_in_a_plain_directory(
        "
top = os.getcwd()
os.mkdir('d'); os.chdir('d'); os.rmdir(top + '/d'); os.mkdir(top + '/d'); write(top + '/d/new', '')
assert os.listdir() == [] and os.stat('.').st_nlink == 0
fails(errno.ENOENT, write, 'a', '')",
    );
}

#[test]
fn rename_can_refuse_to_replace_and_can_exchange() {
    as_in_a_plain_directory(
        "
write('a', 'A'); os.mkdir('d'); write('d/b', 'B')
fails(errno.EEXIST, c, 'renameat2', -100, b'a', -100, b'd/b', 1)
fails(errno.ENOENT, c, 'renameat2', -100, b'a', -100, b'none', 2)
c('renameat2', -100, b'a', -100, b'd', 2)
c('renameat2', -100, b'a/b', -100, b'c', 1)
assert (read('d'), read('c'), os.listdir('a')) == ('A', 'B', [])",
    );
}

#[test]
fn hard_links_are_one_file() {
    as_in_a_plain_directory(
        "
write('a', 'one'); os.link('a', 'b'); read('b')
write('a', ' two', 'a'); os.chmod('a', 0o600)
assert read('b') == 'one two' and os.stat('a') == os.stat('b') and os.stat('b').st_nlink == 2
os.unlink('a')
assert os.stat('b').st_nlink == 1",
    );
}

#[test]
fn holes_are_made_found_and_copied() {
    as_in_a_plain_directory(
        "
MiB, long = 1 << 20, ctypes.c_long
f = os.open('a', os.O_CREAT | os.O_RDWR)
os.write(f, b'x' * 3 * MiB)
c('fallocate', f, 3, long(MiB), long(MiB))
print(os.lseek(f, 0, os.SEEK_HOLE), os.lseek(f, MiB, os.SEEK_DATA))
fails(errno.ENXIO, os.lseek, f, 4 * MiB, os.SEEK_DATA)
g = os.open('b', os.O_CREAT | os.O_RDWR)
assert os.copy_file_range(f, g, 4, MiB - 2, 1) == 4 and os.copy_file_range(f, g, 4, 9 * MiB, 0) == 0
assert os.pread(g, 9, 0) == b'\\0xx\\0\\0'",
    );
}

#[test]
fn a_reader_sees_each_write_of_a_stream_at_once() {
    as_in_a_plain_directory(
        "
w = os.open('log', os.O_CREAT | os.O_WRONLY | os.O_APPEND)
r = os.open('log', os.O_RDONLY)
child = spawn(lambda: [os.write(w, b'%05d' % n) for n in range(2000)])
seen = b''
while len(seen) < 10000: seen += os.read(r, 4096)
join(child)
assert seen == b''.join(b'%05d' % n for n in range(2000))",
    );
}

#[test]
fn fifos_and_sockets_carry_data() {
    as_in_a_plain_directory(
        "
os.mkfifo('pipe')
child = spawn(lambda: write('pipe', 'through'))
assert read('pipe') == 'through'
join(child)
server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
server.bind('socket'); server.listen(); client.connect('socket'); client.send(b'hello')
assert server.accept()[0].recv(9) == b'hello' and stat.S_ISSOCK(os.stat('socket').st_mode)",
    );
}

#[test]
fn extended_attributes_and_acls_apply() {
    as_in_a_plain_directory(
        "
write('a', '')
os.setxattr('a', 'user.one', b'1'); os.setxattr('a', 'user.two', b'2' * 1000); os.removexattr('a', 'user.one')
fails(errno.EEXIST, os.setxattr, 'a', 'user.two', b'', os.XATTR_CREATE)
fails(errno.ENODATA, os.getxattr, 'a', 'user.one')
assert os.listxattr('a') == ['user.two'] and len(os.getxattr('a', 'user.two')) == 1000
os.mkdir('d')
subprocess.run('setfacl -d -m u:1:rw,o::- d; umask 077; echo x > d/inherits; echo x > masked', shell=True, check=True)
def as_user_one():
    os.setgid(1); os.setuid(1)
    write('d/inherits', 'mine')
    fails(errno.EACCES, read, 'masked')
elsewhere(as_user_one)",
    );
}

#[test]
fn other_users_own_what_they_make_and_lose_set_id_bits() {
    as_in_a_plain_directory(
        "
os.umask(0)
os.mkdir('team', 0o770); os.chown('team', 0, 7); os.chmod('team', 0o2770); os.mkdir('open', 0o777)
edits = {
    'write': lambda name: os.write(os.open(name, os.O_WRONLY), b'y'),
    'cached': lambda name: os.write(os.open(name, os.O_RDWR), b'y'),
    'replace': lambda name: os.open(name, os.O_WRONLY | os.O_TRUNC),
    'truncate': lambda name: os.truncate(name, 0),
    'allocate': lambda name: os.posix_fallocate(os.open(name, os.O_WRONLY), 0, 9),
}
for name in edits: write(name, 'x'); os.chmod(name, 0o6777)
def as_a_member():
    os.setgroups([7]); os.setgid(2); os.setuid(1)
    for top in ('team', 'open'):
        write(top + '/file', ''); os.mkdir(top + '/dir'); os.symlink('x', top + '/link'); os.mkfifo(top + '/fifo')
    for name, edit in edits.items():
        edit(name)
        assert os.stat(name).st_mode & 0o7777 == 0o777, name
elsewhere(as_a_member)
write('roots', '')",
    );
}

#[test]
fn any_name_depth_and_time_is_kept() {
    as_in_a_plain_directory(
        "
for name in (b'\\xff\\xfe', b'new\\nline', b' ', b'x' * 255): write(name, 'x')
print(sorted(os.listdir(b'.')))
for nanos in (-1_500_000_001, 0, 4_000_000_000_123_456_789):
    os.utime(' ', ns=(nanos, nanos))
    assert os.stat(' ').st_mtime_ns == os.stat(REAL + ' ').st_mtime_ns == nanos
for _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)
write('deep', 'x'); assert read('deep') == 'x'; os.unlink('deep')
for _ in range(30): os.chdir('..'); os.rmdir('d' * 200)",
    );
}

#[test]
fn a_listing_is_whole_while_its_entries_are_removed() {
    as_in_a_plain_directory(
        "
for n in range(1500): write(REAL + 'a long enough name %d' % n, '')
soon(lambda: len(os.listdir()) == 1500)
write('one more', '')
for entry in os.scandir(): os.unlink(entry.name)
assert os.listdir() == []",
    );
}

#[test]
fn numbers_are_the_real_ones_and_other_filesystems_do_not_clash() {
    let s = Scratch::new();
    s.write("a", "");
    for name in ["one", "two"] {
        tmpfs(s.mkdir(s.ws.join(name)));
        s.write(s.ws.join(name).join("file"), name);
    }
    let script = "
assert [os.stat(name).st_ino for name in '.a'] == [os.stat(REAL + name).st_ino for name in '.a']
assert os.statvfs('.').f_blocks == os.statvfs(REAL).f_blocks != os.statvfs('one').f_blocks
assert (read('one/file'), read('two/file')) == ('one', 'two')
fails(errno.EXDEV, os.rename, 'one/file', 'two/moved')
numbers = [os.stat(name).st_ino for name in ('.', 'a', 'one', 'two', 'one/file', 'two/file')]
assert len(set(numbers)) == 6
print(numbers)";
    let numbers = || {
        let guard = s.mount(&[]);
        let output = python(&s, script).run().ok();
        guard.stop();
        output.stdout
    };
    assert_eq!(numbers(), numbers());
}

as_root_and_user!(modes_do_not_get_in_the_way_of_open_files);

fn modes_do_not_get_in_the_way_of_open_files(who: Who) {
    let s = Scratch::of(who);
    let _guard = s.mount(&[]);
    s.sh("(umask 777; echo new > closed) && mkdir dir && touch dir/a && chmod 400 dir").ok();
    s.sh("exec 3> later && chmod 0 later && echo more >&3").ok();
    assert_eq!(s.sh("/bin/ls -f dir | sort").ok().stdout, ".\n..\na\n");
    assert_eq!([s.read("closed"), s.read("later")], ["new\n", "more\n"]);
}

#[test]
fn a_plain_user_under_run_can_change_what_others_own_as_far_as_modes_allow() {
    let s = Scratch::of(Who::User);
    let foreign = "mkdir -m 777 dir && echo old | tee open closed dir/file && chmod 666 open && chown -R 77:77 *";
    s.command_as(Who::Root, "sh").args(["-c", foreign]).run().ok();
    s.run(&[], "echo new >> open && mv dir/file dir/moved && rm dir/moved").ok();
    s.run(&[], "echo new >> closed").fails().says("Permission denied");
    s.run(&[], "echo mine > kept && chmod 444 kept && echo again > kept").fails().says("Permission denied");
    assert_eq!([s.read("open"), s.read("closed"), s.read("kept")], ["old\nnew\n", "old\n", "mine\n"]);
    assert!(!s.exists("dir/file") && !s.exists("dir/moved"));
}

#[test]
fn a_watcher_is_told_of_changes_made_through_the_mount() {
    as_in_a_plain_directory(
        "
watcher = libc.inotify_init()
c('inotify_add_watch', watcher, b'.', 0x3ca)
write('a', 'x'); os.rename('a', 'b'); os.unlink('b')
events = os.read(watcher, 4096)
masks = [mask for _, mask, _, _, _ in struct.iter_unpack('iIII16s', events)]
assert masks == [0x100, 0x2, 0x8, 0x40, 0x80, 0x200], masks",
    );
}

#[test]
fn large_appends_arrive_in_order_however_the_file_was_opened() {
    as_in_a_plain_directory(
        "
buffer = mmap.mmap(-1, 4 << 20)
buffer.write(b''.join(bytes([n]) * (1 << 20) for n in range(4)))
for flags in (os.O_WRONLY, os.O_RDWR, os.O_WRONLY | os.O_SYNC, os.O_RDWR | os.O_DIRECT):
    f = os.open('a', os.O_CREAT | os.O_APPEND | flags)
    assert os.write(f, buffer) == len(buffer)
    os.close(f)",
    );
}
