//! Follows one check's process to its end: passes its output on, keeps the last of it, and ends it when it must.

use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::Instant;

use rustix::process::{Pid, PidfdFlags};

use super::RunningCheck;
use crate::api::Event;
use crate::error::{Context, Result};
use crate::latch::{self, Latch};

/// What a verification keeps of the output.
pub const KEPT_CHARACTERS: usize = 20_000;
/// Enough for one more than that many characters of any size, so that a cut is noticed.
const KEPT_BYTES: usize = 4 * (KEPT_CHARACTERS + 2);
/// Secrets are taken out of whole lines, unless one is longer than this.
const MAX_LINE: usize = 1 << 20;
/// A pipe holds no more than this, so whatever comes after it was written by a process that outlived the check.
const LAST_READS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckEnd {
    Exited(i32),
    TimedOut,
    Cancelled,
}

/// Whoever asked for the check. It is cancelled when their socket hangs up, or when the guard ends.
pub struct Audience<'a> {
    pub socket: Option<BorrowedFd<'a>>,
    pub guard_ending: &'a Latch,
    pub emit: &'a dyn Fn(Event),
}

/// The child has ended and been reaped when this returns, whatever it returns.
pub fn follow(
    check: &RunningCheck,
    mut child: Child,
    deadline: Instant,
    audience: &Audience<'_>,
) -> Result<(CheckEnd, String)> {
    let mut tail = OutputTail { check, text: String::new(), partial: Vec::new(), emit: audience.emit };
    let stopped = watch(check, &mut child, deadline, audience, &mut tail);
    child.kill().ok();
    let status = child.wait().cannot(|| "wait for the check")?;
    if let Some(output) = &mut child.stdout {
        (0..LAST_READS).take_while(|_| tail.read(output) == PipeState::More).for_each(drop);
    }
    tail.push(&[], true);
    let exited = CheckEnd::Exited(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)));
    Ok((stopped?.unwrap_or(exited), tail.text))
}

/// `None` if the child ended by itself.
fn watch(
    check: &RunningCheck,
    child: &mut Child,
    deadline: Instant,
    audience: &Audience<'_>,
    tail: &mut OutputTail<'_>,
) -> Result<Option<CheckEnd>> {
    let (doing, pid) = (|| "follow the check", Pid::from_child(child));
    let output = child.stdout.as_mut().ok_or(ErrorKind::BrokenPipe).cannot(doing)?;
    rustix::io::ioctl_fionbio(&*output, true).cannot(doing)?;
    let exit = rustix::process::pidfd_open(pid, PidfdFlags::empty()).cannot(doing)?;
    let mut is_open = true;
    loop {
        let sources = [exit.as_fd(), audience.guard_ending.as_fd(), check.news(), output.as_fd()];
        match latch::wait(&sources[..3 + usize::from(is_open)], audience.socket, check.deadline(deadline)).as_deref() {
            Some([true, ..]) => return Ok(None),
            Some([_, false, ..]) => {}
            _ => return Ok(Some(CheckEnd::Cancelled)),
        }
        if check.deadline(deadline).is_some_and(|deadline| Instant::now() >= deadline) {
            return Ok(Some(CheckEnd::TimedOut));
        }
        is_open = is_open && tail.read(output) != PipeState::Closed;
        for question in check.take_questions() {
            (audience.emit)(Event::Waiting { question: Box::new(question) });
        }
    }
}

#[derive(PartialEq, Eq)]
enum PipeState {
    More,
    Empty,
    Closed,
}

struct OutputTail<'a> {
    check: &'a RunningCheck,
    emit: &'a dyn Fn(Event),
    text: String,
    /// The first bytes of a character, or of what may be a secret, whose last have not come yet.
    partial: Vec<u8>,
}

impl OutputTail<'_> {
    fn read(&mut self, output: &mut impl Read) -> PipeState {
        let mut buffer = vec![0; 64 << 10];
        match output.read(&mut buffer) {
            Ok(length @ 1..) => {
                self.push(&buffer[..length], false);
                PipeState::More
            }
            Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => PipeState::Empty,
            _ => PipeState::Closed,
        }
    }

    fn push(&mut self, bytes: &[u8], is_last: bool) {
        self.partial.extend_from_slice(bytes);
        let unfinished = self.partial.utf8_chunks().last().map(|chunk| chunk.invalid()).filter(|_| !is_last);
        let (mut whole, secrets) = (self.partial.len() - unfinished.map_or(0, <[u8]>::len), self.check.secrets());
        if !secrets.is_empty() && !is_last && whole < MAX_LINE {
            whole = self.partial.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        }
        let text = String::from_utf8_lossy(&self.partial[..whole]).into_owned();
        let text = secrets.iter().fold(text, |text, secret| text.replace(secret, "***"));
        self.partial.drain(..whole);
        self.text.push_str(&text);
        if self.text.len() > 2 * KEPT_BYTES {
            self.text.drain(..self.text.floor_char_boundary(self.text.len() - KEPT_BYTES));
        }
        if !text.is_empty() {
            (self.emit)(Event::Output { text });
        }
    }
}
