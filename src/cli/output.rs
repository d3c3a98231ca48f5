//! Writing to the terminal. Results go to standard output, everything else to standard error.
//!
//! Unlike `println!`, nothing here panics: a reader that has gone is no error, and any other failure is kept for
//! [`finish`]. Nothing here escapes its argument either, except [`json`] and [`error`]: pass an agent's text through
//! [`text::line`] or [`text::block`] first.

use std::fmt::Display;
use std::io::{BufWriter, ErrorKind, Write};
use std::sync::OnceLock;
use std::time::Duration;

use console::style;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rustix::event::{PollFd, PollFlags};
use serde::Serialize;

use crate::error::{Context, Error, Result};
use crate::text;

/// Why standard output takes no more.
static FAILURE: OnceLock<std::io::Error> = OnceLock::new();

/// As `println!`.
macro_rules! say {
    () => { $crate::cli::output::bytes(b"\n") };
    ($($format:tt)+) => { $crate::cli::output::bytes((format!($($format)+) + "\n").as_bytes()) };
}

/// As `eprintln!`.
macro_rules! note {
    () => { $crate::cli::output::aside(b"\n") };
    ($($format:tt)+) => { $crate::cli::output::aside((format!($($format)+) + "\n").as_bytes()) };
}

pub(crate) use {note, say};

/// Writes to standard output at once.
pub fn bytes(bytes: &[u8]) {
    buffered(|stdout| stdout.write_all(bytes));
}

/// As [`say`] for each line, but with few system calls. For lists of any length.
pub fn lines(lines: impl IntoIterator<Item = impl Display>) {
    buffered(|stdout| lines.into_iter().try_for_each(|line| writeln!(stdout, "{line}")));
}

fn buffered(write: impl FnOnce(&mut BufWriter<std::io::StdoutLock<'_>>) -> std::io::Result<()>) {
    let mut stdout = BufWriter::with_capacity(64 << 10, std::io::stdout().lock());
    if !is_closed()
        && let Err(cause) = write(&mut stdout).and_then(|()| stdout.flush())
    {
        FAILURE.set(cause).ok();
    }
}

/// Writes to standard error.
pub fn aside(bytes: &[u8]) {
    std::io::stderr().write_all(bytes).ok();
}

/// Whether more output would be in vain.
pub fn is_closed() -> bool {
    FAILURE.get().is_some()
}

/// Fails if a result could not be written for any reason but that its reader left.
pub fn finish() -> Result<()> {
    match FAILURE.get() {
        Some(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(std::io::Error::new(cause.kind(), cause.to_string())).cannot(|| "write the output")
        }
        _ => Ok(()),
    }
}

/// One value on one line, in which nothing acts on a terminal.
pub fn json(value: &impl Serialize) {
    buffered(|stdout| text::write_json(&mut *stdout, value).and_then(|()| writeln!(stdout)));
}

/// `error:` and `hint:` on standard error.
pub fn error(error: &Error) {
    let error = for_reader(error);
    note!("{} {}", style("error:").red().bold().for_stderr(), text::block(&error.message));
    hint(text::block(error.operator_hint.as_ref().unwrap_or(&error.hint)));
}

/// Drops the operator's hint inside `run`, where a model is reading.
pub fn for_reader(error: &Error) -> Error {
    if is_inside_run() { error.clone().for_agent() } else { error.clone() }
}

/// This only chooses the wording. It grants nothing, since the guard tells the roles apart by itself.
pub fn is_inside_run() -> bool {
    std::env::var_os("SAFE_WORKFLOW_SOCKET").is_some_and(|socket| !socket.is_empty())
}

pub fn warning(message: impl Display) {
    note!("{} {message}", style("warning:").yellow().bold().for_stderr());
}

pub fn hint(message: impl Display) {
    note!("{} {message}", style("hint:").cyan().bold().for_stderr());
}

/// Date and time, in the local zone.
pub fn time(at: Timestamp) -> String {
    at.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Sends the guard's traces to standard error, if `SAFE_WORKFLOW_LOG` names a level.
pub fn start_tracing() {
    let Some(level) = std::env::var_os("SAFE_WORKFLOW_LOG").filter(|level| !level.is_empty()) else { return };
    match level.to_string_lossy().trim().parse::<tracing::level_filters::LevelFilter>() {
        Ok(level) => {
            let traces = tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr);
            traces.log_internal_errors(false).init();
        }
        Err(_) => warning("SAFE_WORKFLOW_LOG must be one of off, error, warn, info, debug or trace"),
    }
}

/// Sleeps for `pause`, unless the reader of standard output leaves first. Says whether it has.
pub fn wait_for_hangup(pause: Duration) -> bool {
    let stdout = std::io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    rustix::event::poll(&mut watched, pause.try_into().ok().as_ref()).is_ok_and(|ready| ready > 0)
}
