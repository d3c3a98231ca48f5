//! Running a command under a time limit. Whatever a test starts is killed when the test lets go of it.

use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;

/// How long anything may take, unless the test says otherwise.
pub const LIMIT: Duration = Duration::from_secs(60);

/// Ways to run a [`Command`]. Its three streams are pipes.
pub trait Run {
    fn start(&mut self) -> Process;

    #[track_caller]
    fn run(&mut self) -> Output {
        self.start().wait()
    }

    #[track_caller]
    fn run_with_input(&mut self, input: impl AsRef<[u8]>) -> Output {
        let mut process = self.start();
        let (mut stdin, input) = (process.stdin.take().unwrap(), input.as_ref().to_vec());
        // The command may stop reading, as it should past a limit.
        std::thread::spawn(move || stdin.write_all(&input).ok());
        process.wait()
    }
}

impl Run for Command {
    fn start(&mut self) -> Process {
        let args = self.get_args().map(|arg| format!(" {arg:?}")).collect::<String>();
        let command = format!("{}{args}", self.get_program().display());
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = self.spawn().unwrap_or_else(|error| panic!("cannot start {command}: {error}"));
        let (stdout, stderr) = (Stream::of(child.stdout.take().unwrap()), Stream::of(child.stderr.take().unwrap()));
        Process { stdin: child.stdin.take(), child, command, stdout, stderr }
    }
}

struct Stream {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Stream {
    fn of(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = Arc::clone(&bytes);
        let reader = std::thread::spawn(move || {
            let mut chunk = [0; 8192];
            while let Ok(count @ 1..) = pipe.read(&mut chunk) {
                sink.lock().unwrap().extend(&chunk[..count]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}

pub struct Process {
    child: Child,
    command: String,
    pub stdin: Option<ChildStdin>,
    stdout: Stream,
    stderr: Stream,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn send_line(&mut self, line: &str) {
        writeln!(self.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// Waits until `text` has appeared on either stream.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        let deadline = Instant::now() + LIMIT;
        loop {
            let over = self.is_drained() || Instant::now() > deadline;
            if self.stdout().contains(text) || self.stderr().contains(text) {
                return;
            }
            assert!(!over, "{} never printed {text:?}\n{}{}", self.command, self.stdout(), self.stderr());
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Closes its input and waits for its end.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        self.wait_within(LIMIT)
    }

    #[track_caller]
    pub fn wait_within(&mut self, limit: Duration) -> Output {
        self.stdin = None;
        let deadline = Instant::now() + limit;
        while self.is_running() {
            assert!(
                Instant::now() < deadline,
                "{} took over {limit:?}\n{}{}",
                self.command,
                self.stdout(),
                self.stderr()
            );
            std::thread::sleep(Duration::from_millis(2));
        }
        // A background process may keep the pipes open.
        let deadline = Instant::now() + Duration::from_secs(3);
        while !self.is_drained() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        let status = self.child.wait().unwrap();
        Output {
            command: self.command.clone(),
            code: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout: self.stdout(),
            stderr: self.stderr(),
            stdout_bytes: self.stdout.bytes.lock().unwrap().clone(),
        }
    }

    /// Whether every process that had its output streams has closed them.
    pub fn is_drained(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_running() {
            kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
            // Not `wait`: a process that is stuck on a mount ends only when its guard does.
            let deadline = Instant::now() + Duration::from_secs(3);
            while self.is_running() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Output {
    command: String,
    /// Negative for a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub stdout_bytes: Vec<u8>,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit status {code} of {self}");
        self
    }

    #[track_caller]
    pub fn fails(self) -> Self {
        assert!(self.code != 0, "expected a failure of {self}");
        self
    }

    /// It failed with `EPERM`.
    #[track_caller]
    pub fn refused(self) -> Self {
        self.fails().says("Operation not permitted")
    }

    /// `text` is on one of the two streams.
    #[track_caller]
    /// It has printed the stand-in for a `.env`.
    pub fn stands_in(self) -> Self {
        self.says("This stand-in only names its keys")
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected {text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "did not expect {text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("expected JSON ({error}) from {self}"),
        }
    }
}

impl std::fmt::Display for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}\nstatus: {}\n--- stdout\n{}--- stderr\n{}", self.command, self.code, self.stdout, self.stderr)
    }
}
