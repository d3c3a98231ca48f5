//! A guarded project, and a bare connection to its socket. The test's own process is the operator.

#![allow(dead_code, reason = "two test binaries each use a part")]

use std::io::{BufRead, BufReader, Write};
use std::ops::Deref;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Guard, LIMIT, Scratch, Who, eventually};

pub const ALLOW: &[&str] = &["--approval-mode", "allow"];
pub const SECRET: &str = "hunter2";

pub struct Project {
    // First, so that the guard ends before its directory goes.
    pub guard: Option<Guard>,
    scratch: Scratch,
}

impl Deref for Project {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.scratch
    }
}

impl Project {
    pub fn unguarded(who: Who) -> Self {
        let scratch = Scratch::of(who);
        scratch.write("src/a.txt", "a\n").write("README.md", "read me\n").write("docs/guide.md", "guide\n");
        scratch.write(".env", format!("PASSPHRASE={SECRET}\n"));
        Self { guard: None, scratch }
    }

    pub fn new(flags: &[&str]) -> Self {
        let mut project = Self::unguarded(Who::Root);
        project.restart(flags);
        project
    }

    pub fn restart(&mut self, flags: &[&str]) {
        self.stop();
        self.guard = Some(self.scratch.mount(flags));
    }

    pub fn stop(&mut self) {
        self.guard.take().map(Guard::stop);
    }

    /// The mount's source.
    pub fn socket_path(&self) -> PathBuf {
        let table = std::fs::read_to_string("/proc/thread-self/mounts").unwrap();
        let fields = table.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        let mut ours =
            fields.filter(|fields| fields[1] == self.ws.to_str().unwrap() && fields[2] == "fuse.safe-workflow");
        ours.next_back().expect("no guard is mounted")[0].into()
    }

    pub fn connect(&self) -> Socket {
        let stream = UnixStream::connect(self.socket_path()).unwrap();
        stream.set_read_timeout(Some(LIMIT)).unwrap();
        Socket { reader: BufReader::new(stream.try_clone().unwrap()), stream }
    }

    /// Sends a line on a connection of its own, which the result is then read from.
    pub fn begin(&self, line: Value) -> Socket {
        let mut socket = self.connect();
        socket.send(line);
        socket
    }

    /// The result of a line, an error too. One with `action` is the agent's, and one with `op` the operator's.
    pub fn ask(&self, line: Value) -> Value {
        self.begin(line).result()
    }

    #[track_caller]
    pub fn ok(&self, line: Value) -> Value {
        succeeded(self.ask(line))
    }

    /// The error's message.
    #[track_caller]
    pub fn refused(&self, code: &str, line: Value) -> String {
        failed(code, self.ask(line))
    }

    /// The agent's `start`, with `fields` beside a title and a goal.
    #[track_caller]
    pub fn start(&self, fields: Value) -> Value {
        self.ok(start("action", fields))["contract"].take()
    }

    #[track_caller]
    pub fn operator_start(&self, fields: Value) -> Value {
        self.ok(start("op", fields))["contract"].take()
    }

    #[track_caller]
    pub fn verify(&self, command: &str) -> Value {
        self.ok(json!({"action": "verify", "command": command}))["verification"].take()
    }

    pub fn status(&self) -> Value {
        self.ok(json!({"action": "status"}))
    }

    pub fn pending(&self) -> Vec<Value> {
        self.ok(json!({"op": "pending"}))["questions"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn questions(&self, count: usize) -> Vec<Value> {
        eventually(&format!("{count} questions wait"), || self.pending().len() == count);
        self.pending()
    }

    /// Waits for the only question, answers it once, and returns it.
    #[track_caller]
    pub fn answer(&self, approve: bool) -> Value {
        let question = self.questions(1).remove(0);
        self.ok(json!({"op": "answer", "id": question["id"], "approve": approve}));
        question
    }

    /// Sends `line`, answers the question that it raises, and returns the question and the result.
    #[track_caller]
    pub fn answered(&self, approve: bool, line: Value) -> (Value, Value) {
        let mut socket = self.begin(line);
        (self.answer(approve), socket.result())
    }

    /// The log's lines of one kind, with nothing left in the guard's buffer.
    pub fn logged(&self, kind: &str) -> Vec<Value> {
        self.ok(json!({"op": "log-head"}));
        self.audit_of(kind)
    }
}

pub fn start(key: &str, mut fields: Value) -> Value {
    fields[key] = json!("start");
    for (name, text) in [("title", "Fix the greeting"), ("goal", "It greets")] {
        fields.as_object_mut().unwrap().entry(name).or_insert(json!(text));
    }
    fields
}

pub fn before_tool(tool: &str) -> Value {
    json!({"op": "before-tool", "tool": tool})
}

#[track_caller]
pub fn succeeded(result: Value) -> Value {
    assert!(result.get("error").is_none(), "{result:#}");
    result
}

#[track_caller]
pub fn failed(code: &str, result: Value) -> String {
    assert_eq!(result["error"]["code"], code, "{result:#}");
    assert_ne!(result["error"]["hint"].as_str().unwrap(), "", "{result:#}");
    result["error"]["message"].as_str().unwrap().to_owned()
}

#[track_caller]
pub fn mentions(value: &impl ToString, text: &str) {
    assert!(value.to_string().contains(text), "expected {text:?} in {}", value.to_string());
}

/// One field of each object in an array.
#[track_caller]
pub fn column(array: &Value, field: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    array.as_array().unwrap().iter().map(|item| text(&item[field])).collect()
}

pub struct Socket {
    pub stream: UnixStream,
    reader: BufReader<UnixStream>,
}

impl Socket {
    pub fn send(&mut self, line: Value) {
        self.write(format!("{line}\n"));
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.write_all(bytes.as_ref()).unwrap();
    }

    /// `None` once the guard has hung up.
    pub fn line(&mut self) -> Option<Value> {
        let mut line = String::new();
        match self.reader.read_line(&mut line) {
            Ok(0) => None,
            Err(cause) if cause.kind() == std::io::ErrorKind::ConnectionReset => None,
            read => read.map(|_| serde_json::from_str(&line).unwrap()).map(Some).unwrap(),
        }
    }

    /// The next line that is no event.
    #[track_caller]
    pub fn result(&mut self) -> Value {
        std::iter::from_fn(|| self.line()).find(|line| line.get("event").is_none()).expect("the guard hung up")
    }

    #[track_caller]
    pub fn event(&mut self, name: &str) -> Value {
        let line = std::iter::from_fn(|| self.line()).find(|line| line.get("event").is_none_or(|event| event == name));
        line.filter(|line| line["event"] == name).expect("the event never came")
    }

    pub fn ask(&mut self, line: Value) -> Value {
        self.send(line);
        self.result()
    }
}

/// Whether any process has `marker` in its command line.
pub fn is_running(marker: &str) -> bool {
    let command_lines =
        std::fs::read_dir("/proc").unwrap().filter_map(|entry| std::fs::read(entry.ok()?.path().join("cmdline")).ok());
    command_lines.into_iter().any(|line| String::from_utf8_lossy(&line).contains(marker))
}
