//! Follows one check's process to its end: passes its output on, keeps the last of it, and ends it when it must.

use std::io::{ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::Instant;

use rustix::process::{Pid, PidfdFlags};

use super::running_checks::RunningCheck;
use super::session::Wake;
use super::{Latch, Session};
use crate::api::Event;
use crate::error::{Context, Result};

/// What a verification keeps of the output.
pub const KEPT_CHARACTERS: usize = 20_000;
/// Enough for one more than that many characters of any size, so that a cut is noticed.
const KEPT_BYTES: usize = 4 * (KEPT_CHARACTERS + 2);
/// A pipe holds no more than this, so whatever comes after it was written by a process that outlived the check.
const LAST_READS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Exited(i32),
    TimedOut,
    Cancelled,
}

pub struct Follower<'a> {
    pub check: &'a RunningCheck,
    pub session: &'a Session<'a>,
    /// Set when the guard is ending.
    pub ending: &'a Latch,
    pub deadline: Instant,
}

impl Follower<'_> {
    /// The child has ended and been reaped when this returns, whatever it returns.
    pub fn follow(&self, mut child: Child) -> Result<(End, String)> {
        let mut tail = Tail::default();
        let stopped = self.watch(&mut child, &mut tail);
        child.kill().ok();
        let status = child.wait().cannot(|| "wait for the check")?;
        if let Some(output) = &mut child.stdout {
            (0..LAST_READS).take_while(|_| tail.read(output, self.session) == Flow::More).for_each(drop);
        }
        tail.push(&[], true, self.session);
        let exited = End::Exited(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)));
        Ok((stopped?.unwrap_or(exited), tail.text))
    }

    /// `None` if the child ended by itself.
    fn watch(&self, child: &mut Child, tail: &mut Tail) -> Result<Option<End>> {
        let (doing, pid) = (|| "follow the check", Pid::from_child(child));
        let output = child.stdout.as_mut().ok_or(ErrorKind::BrokenPipe).cannot(doing)?;
        rustix::io::ioctl_fionbio(&*output, true).cannot(doing)?;
        let exit = rustix::process::pidfd_open(pid, PidfdFlags::empty()).cannot(doing)?;
        let mut is_open = true;
        loop {
            let sources = [exit.as_fd(), self.ending.as_fd(), self.check.has_questions.as_fd(), output.as_fd()];
            match self.session.wait(&sources[..3 + usize::from(is_open)], Some(self.deadline)) {
                Wake::Ready(ready) if ready[0] => return Ok(None),
                Wake::Ready(ready) if !ready[1] => {}
                _ => return Ok(Some(End::Cancelled)),
            }
            if Instant::now() >= self.deadline {
                return Ok(Some(End::TimedOut));
            }
            is_open = is_open && tail.read(output, self.session) != Flow::Closed;
            for question in self.check.take_questions() {
                (self.session.emit)(Event::Waiting { question: Box::new(question) });
            }
        }
    }
}

#[derive(PartialEq, Eq)]
enum Flow {
    More,
    Dry,
    Closed,
}

#[derive(Default)]
struct Tail {
    text: String,
    /// The first bytes of a character whose last have not come yet.
    partial: Vec<u8>,
}

impl Tail {
    fn read(&mut self, output: &mut impl Read, session: &Session<'_>) -> Flow {
        let mut buffer = vec![0; 64 << 10];
        match output.read(&mut buffer) {
            Ok(length @ 1..) => {
                self.push(&buffer[..length], false, session);
                Flow::More
            }
            Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Flow::Dry,
            _ => Flow::Closed,
        }
    }

    fn push(&mut self, bytes: &[u8], is_last: bool, session: &Session<'_>) {
        self.partial.extend_from_slice(bytes);
        let unfinished = self.partial.utf8_chunks().last().map(|chunk| chunk.invalid()).filter(|_| !is_last);
        let whole = self.partial.len() - unfinished.map_or(0, <[u8]>::len);
        let text = String::from_utf8_lossy(&self.partial[..whole]).into_owned();
        self.partial.drain(..whole);
        self.text.push_str(&text);
        if self.text.len() > 2 * KEPT_BYTES {
            self.text.drain(..self.text.floor_char_boundary(self.text.len() - KEPT_BYTES));
        }
        if !text.is_empty() {
            (session.emit)(Event::Output { text });
        }
    }
}
