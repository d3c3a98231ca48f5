//! Descriptors that were opened before the seal, and so lead around it.
//!
//! Through `/proc/self/fd` a directory is a way into all below it, and a file that was opened for reading can be opened
//! again for writing. Pipes and terminals lead nowhere, and a file that the person opened for writing is theirs to give.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::fs::OFlags;

use super::sys;
use crate::error::{Code, Context, Error, Result};

/// Closes what this process inherited beyond its three streams. `keep_pipes` spares pipes and terminals, such as those
/// of `<(…)` and of make's job server.
pub fn close_inherited(keep_pipes: bool) -> Result<()> {
    let entries = fs::read_dir("/proc/self/fd").cannot(|| "list /proc/self/fd")?;
    let leads_nowhere = |link: &Path| {
        link.metadata().is_ok_and(|found| {
            found.file_type().is_fifo()
                || found.file_type().is_char_device() && link.read_link().is_ok_and(|name| is_terminal_name(&name))
        })
    };
    let to_close = entries.flatten().filter(|entry| !(keep_pipes && leads_nowhere(&entry.path())));
    let to_close: Vec<RawFd> = to_close.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    to_close.into_iter().for_each(sys::close_inherited);
    Ok(())
}

fn is_terminal_name(name: &Path) -> bool {
    name == Path::new("/dev/tty") || name.starts_with("/dev/pts")
}

/// Points the first `count` standard streams at `/dev/null`.
pub fn silence(count: RawFd) -> Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null").cannot(|| "open /dev/null")?;
    (0..count).try_for_each(|stream| replace(stream, &null)).cannot(|| "let go of the terminal")
}

fn replace(stream: RawFd, file: &File) -> io::Result<()> {
    Ok(match stream {
        0 => dup2_stdin(file),
        1 => dup2_stdout(file),
        _ => dup2_stderr(file),
    }?)
}

/// A standard stream that must be opened again, through the seal.
pub struct StreamToReopen {
    stream: RawFd,
    path: PathBuf,
    offset: u64,
}

impl StreamToReopen {
    pub fn streams() -> Vec<Self> {
        let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
        (0..).zip([stdin.as_fd(), stdout.as_fd(), stderr.as_fd()]).filter_map(Self::of).collect()
    }

    fn of((stream, fd): (RawFd, BorrowedFd<'_>)) -> Option<Self> {
        let link = PathBuf::from(format!("/proc/self/fd/{stream}"));
        let found = link.metadata().ok()?;
        let is_for_reading = !rustix::fs::fcntl_getfl(fd).ok()?.intersects(OFlags::WRONLY | OFlags::RDWR);
        // A shell's here-document is a file with no name.
        let exposed = found.is_dir() || found.is_file() && found.nlink() > 0 && is_for_reading;
        let path = link.read_link().unwrap_or_default();
        exposed.then(|| Self { stream, path, offset: rustix::fs::tell(fd).unwrap_or(0) })
    }

    pub fn reopen(&self) -> Result<()> {
        let reopened = File::open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start(self.offset))?;
            replace(self.stream, &file)
        });
        reopened.map_err(|cause| {
            let message = format!("the command may not have {} as its input: {cause}", self.path.display());
            Error::new(Code::Denied, message, "To hand over the content alone, pipe it in: cat FILE | …")
        })
    }
}
