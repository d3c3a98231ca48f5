//! The patches that a running `git apply` or `git am` is about to read. Nothing is taken from its input.

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};

use super::{SYSTEM_PATH, output};

const MAX_PATCH: usize = 16 << 20;
/// For the writer of a pipe to finish.
const PATIENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// `file` as the process `pid` sees it from `dir`.
pub fn text(pid: u32, dir: &Path, file: &str) -> Option<Vec<u8>> {
    let descriptor = ["/dev/fd/", "/proc/self/fd/"].iter().find_map(|top| file.strip_prefix(top));
    let path = match descriptor.or((file == "/dev/stdin").then_some("0")) {
        Some(number) => PathBuf::from(format!("/proc/{pid}/fd/{}", number.parse::<u32>().ok()?)),
        None => return read(&Path::new(&format!("/proc/{pid}/root")).join(dir.join(file).strip_prefix("/").ok()?)),
    };
    read(&path).or_else(|| peek(&path))
}

/// By another process, since a guard that is killed while it waits for its own mount never ends.
fn read(file: &Path) -> Option<Vec<u8>> {
    let script = format!(r#"test -f "$0" && exec head -c {MAX_PATCH} "$0""#);
    output(Command::new("sh").env_clear().env("PATH", SYSTEM_PATH).args(["-c", &script]).arg(file), b"")
}

fn peek(input: &Path) -> Option<Vec<u8>> {
    input.read_link().ok().filter(|target| target.as_os_str().as_bytes().starts_with(b"pipe:"))?;
    let pipe = rustix::fs::open(input, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?;
    rustix::event::poll(&mut [PollFd::new(&pipe, PollFlags::HUP)], Some(&PATIENCE)).ok()?;
    let ((copy, into), mut text) = (rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC).ok()?, Vec::new());
    let length = rustix::pipe::tee(&pipe, into, MAX_PATCH, rustix::pipe::SpliceFlags::NONBLOCK).ok()?;
    File::from(copy).take(length as u64).read_to_end(&mut text).ok().map(|_| text)
}
