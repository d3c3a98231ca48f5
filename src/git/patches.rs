//! Which paths the patches of a running `git apply` or `git am` name. Nothing is taken from its input.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use safe_workflow_fs::WsPath;

use super::caller::Patches;
use super::{SYSTEM_PATH, command, output};
use crate::settings::Repository;

const MAX_PATCH: usize = 16 << 20;
/// For the writer of a pipe to finish.
const PATIENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// Relative to the work tree.
pub fn paths(pid: u32, patches: &Patches, repository: &Repository) -> BTreeSet<WsPath> {
    let dir = first_directory(pid).unwrap_or_else(|| repository.work_tree.clone()).join(&patches.dir);
    // From below the top, `apply` takes a patch's paths in two ways.
    if !patches.are_mails && dir != repository.work_tree {
        return BTreeSet::new();
    }
    let seen_by_it = |file: &String| {
        let mut path = PathBuf::from(format!("/proc/{pid}/root")).into_os_string();
        path.push(dir.join(file));
        PathBuf::from(path)
    };
    let input = patches.files.is_empty().then(|| PathBuf::from(format!("/proc/{pid}/fd/0")));
    let texts = patches.files.iter().map(seen_by_it).filter_map(|file| read(&file));
    let texts = texts.chain(input.and_then(|input| read(&input).or_else(|| peek(&input))));
    let mut paths = BTreeSet::new();
    for text in texts {
        // Of a rename it lists only the new name.
        for direction in ["--no-reverse", "--reverse"] {
            let listed = output(command(&repository.git_dir).args(["apply", "--numstat", "-z", direction]), &text);
            let listed = listed.unwrap_or_default();
            let names = listed.split(|byte| *byte == 0).filter_map(|row| row.splitn(3, |byte| *byte == b'\t').nth(2));
            paths.extend(names.filter_map(WsPath::new));
        }
    }
    paths
}

/// Git has moved to the top of its work tree by now.
fn first_directory(pid: u32) -> Option<PathBuf> {
    let environment = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
    let dir = environment.split(|byte| *byte == 0).find_map(|entry| entry.strip_prefix(b"PWD="))?;
    Some(PathBuf::from(OsStr::from_bytes(dir))).filter(|dir| dir.is_absolute())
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
