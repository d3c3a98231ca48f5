//! What the owner of a mount can do about the kernel's caches.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use crate::rig::Rig;

const MAP: &str = "m = mmap.mmap(os.open('a', os.O_RDWR | os.O_APPEND), 1); m[0] = ord('b')\n";

#[test]
fn flushing_brings_a_mappings_stores_to_the_warden() {
    let rig = Rig::new(&["a"]);
    let mut script = rig.start(&format!("{MAP}pause(); m[0] = ord('c'); pause()"));
    for expected in ["b", "c"] {
        script.at_pause(|| {
            rig.mount.caches().flush_mappings();
            assert_eq!(rig.asked(), ["Write(0..1) [a]"]);
            assert_eq!(rig.read("a"), expected);
        });
    }
    script.finish();
}

#[test]
fn a_refused_store_does_not_linger_in_the_cache() {
    let rig = Rig::new(&["a"]);
    rig.spy.refusing.store(true, SeqCst);
    rig.run(&format!("{MAP}fails(errno.EPERM, m.flush)\nwhile m[0] != ord('a'): pass"));
    assert_eq!(rig.read("a"), "a");
}

#[test]
fn after_a_refresh_nothing_is_stale() {
    let rig = Rig::new(&["d/edited", "d/gone", "d/linked", "dir/inner"]);
    let mut script = rig.start(
        "
os.link('d/linked', 'alias')
f, d = os.open('d/edited', os.O_RDONLY), os.open('dir', os.O_RDONLY)
for n in range(100):
    pause()
    assert os.pread(f, 99, 0) == str(n).encode() * (n % 3 + 1)
    assert os.path.exists('d/gone') == ('gone' in os.listdir('d')) == (n % 2 == 1)
    assert os.stat('d/linked').st_nlink == 1 + n % 2
    assert os.listdir(d) == os.listdir('dir%d' % n) == ['inner']
    os.close(os.open('inner', os.O_RDONLY, dir_fd=d))",
    );
    let real = |name: &str| rig.real.join(name);
    for n in 0..100 {
        script.at_pause(|| {
            fs::write(real("d/edited"), n.to_string().repeat(n % 3 + 1)).unwrap();
            if n % 2 == 0 {
                ["d/gone", "alias"].map(real).into_iter().try_for_each(fs::remove_file).unwrap();
            } else {
                fs::write(real("d/gone"), "").unwrap();
                fs::hard_link(real("d/linked"), real("alias")).unwrap();
            }
            let former = n.checked_sub(1).map_or("dir".into(), |n| format!("dir{n}"));
            fs::rename(real(&former), real(&format!("dir{n}"))).unwrap();
            rig.mount.caches().refresh();
        });
    }
    script.finish();
}

#[test]
fn a_deleted_file_stays_usable_through_its_handle() {
    let rig = Rig::new(&["a"]);
    rig.run(
        "
f = os.open('a', os.O_RDWR)
os.unlink('a')
assert os.fstat(f).st_nlink == 0
os.fchmod(f, 0o600)
assert open('/proc/self/fd/%d' % f).read() == 'a'",
    );
    assert_eq!(rig.asked(), ["remove a [a] open", "Attributes []"]);
}

#[test]
fn new_rules_reach_symlinks_that_were_read_before() {
    let rig = Rig::new(&[]);
    let mut script = rig
        .start("os.symlink('x', 'secret'); os.readlink('secret'); pause(); fails(errno.EPERM, os.readlink, 'secret')");
    script.at_pause(|| {
        rig.spy.refusing.store(true, SeqCst);
        rig.mount.caches().rules_changed();
    });
    script.finish();
}

#[test]
fn an_unlisted_file_is_never_cached() {
    Rig::new(&["unlisted"]).run(
        "
assert os.listdir() == []
f, outside = os.open('unlisted', os.O_RDONLY), os.open(REAL + 'unlisted', os.O_WRONLY)
for n in range(8, 200):
    os.pwrite(outside, bytes([n]) * n, 0)
    assert os.fstat(f).st_size == n and os.pread(f, 999, 0) == bytes([n]) * n",
    );
}

#[test]
fn a_directory_that_was_moved_outside_is_at_its_new_place_for_the_kernel_too() {
    let rig = Rig::new(&["a/idle/file", "a/inhabited/file", "b/file"]);
    let mut script = rig.start(
        "
top = os.getcwd()
os.stat('a/idle'); os.chdir('a/inhabited')
pause()
assert os.getcwd() == top + '/b/inhabited'
for name in ('idle', 'inhabited'): os.rename(top + '/b/' + name, top + '/' + name)",
    );
    script.at_pause(|| {
        for name in ["idle", "inhabited"] {
            fs::rename(rig.real.join("a").join(name), rig.real.join("b").join(name)).unwrap();
        }
        rig.mount.caches().refresh();
    });
    script.finish();
}
