//! A large tree, and many open files, with few descriptors.

use std::time::Duration;

use crate::python;
use crate::support::{Guard, Run, Scratch, bind, tmpfs};

fn mount_with_1024_descriptors(s: &Scratch) -> Guard {
    let mut command = s.command("sh");
    command.args(["-c", r#"ulimit -n 1024 && exec safe-workflow mount --foreground -C "$0""#]).arg(&s.ws);
    let mut process = command.current_dir(&s.base).start();
    process.wait_for("Guarding ");
    Guard { process }
}

fn resident_bytes(guard: &Guard) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", guard.process.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with("RssAnon:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024
}

#[test]
fn two_hundred_thousand_files_are_served_in_little_memory() {
    let s = Scratch::new();
    tmpfs(&s.ws);
    bind(&s.ws, &s.real);
    for directory in 0..2000 {
        let directory = s.mkdir(format!("directory-{directory}"));
        (0..100).for_each(|file| std::fs::write(directory.join(format!("a-source-file-{file}.rs")), "").unwrap());
        std::fs::write(directory.join("a-source-file-7.rs"), "x").unwrap();
    }
    let guard = mount_with_1024_descriptors(&s);
    let before = resident_bytes(&guard);
    let mut walk = s.command("sh");
    walk.args(["-c", "find . -type f -size -2 | wc -l"]);
    assert_eq!(walk.start().wait_within(Duration::from_secs(240)).ok().stdout, "200000\n");
    let each = (resident_bytes(&guard) - before) / 200_000;
    assert!(each < 400, "{each} bytes for each file");
    assert_eq!(s.sh("cat */*-7.rs | wc -c && rm -r directory-1?? && ls | wc -l").ok().stdout, "2000\n1900\n");
}

#[test]
fn clients_can_hold_more_files_open_than_the_guard_can() {
    let s = Scratch::new();
    let _guard = mount_with_1024_descriptors(&s);
    let script = "
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
files = [os.open(str(n), os.O_CREAT | os.O_RDWR, 0o644) for n in range(2000)]
for n, f in enumerate(files): os.write(f, b'%d' % n)
os.rename('1999', 'moved'); os.unlink('1998')
fcntl.flock(files[1997], fcntl.LOCK_EX)
fails(errno.EAGAIN, fcntl.flock, os.open(REAL + '1997', 0), fcntl.LOCK_EX | fcntl.LOCK_NB)
for n, f in enumerate(files):
    os.write(f, b'!')
    assert os.pread(f, 9, 0) == b'%d!' % n
assert read(REAL + 'moved') == '1999!'";
    python(&s, script).run().ok();
}
