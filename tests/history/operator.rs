//! The operator's end of the socket, for tests that make too many calls to start a process for each.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::mount::{MountFlags, mount};
use serde_json::{Value, json};

use crate::support::{LIMIT, Run, Scratch, bind};

pub struct Operator(BufReader<UnixStream>);

impl Operator {
    /// The mount's source is its guard's socket.
    pub fn of(s: &Scratch) -> Self {
        let mounts = std::fs::read_to_string("/proc/thread-self/mounts").unwrap();
        let suffix = format!(" {} fuse.safe-workflow ", s.ws.display());
        let socket = mounts.lines().rev().find_map(|line| line.split_once(&suffix)).expect("a guard is mounted").0;
        let stream = UnixStream::connect(socket).unwrap();
        stream.set_read_timeout(Some(LIMIT)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn post(&mut self, request: &Value) {
        self.0.get_ref().write_all(format!("{request}\n").as_bytes()).unwrap();
    }

    /// The next line, event or result.
    fn line(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    pub fn try_send(&mut self, request: Value) -> Value {
        self.post(&request);
        self.result()
    }

    pub fn result(&mut self) -> Value {
        std::iter::repeat_with(|| self.line()).find(|line| line.get("event").is_none()).unwrap()
    }

    #[track_caller]
    pub fn send(&mut self, request: Value) -> Value {
        let reply = self.try_send(request.clone());
        assert!(reply.get("error").is_none(), "{request} failed: {reply}");
        reply
    }

    #[track_caller]
    pub fn checkpoint(&mut self) -> String {
        self.send(json!({"op": "checkpoint"}))["checkpoint"]["id"].as_str().unwrap().to_owned()
    }

    /// The kind that is taken before a tool call.
    #[track_caller]
    pub fn automatic_checkpoint(&mut self) -> Option<String> {
        self.send(json!({"op": "before-tool", "tool": "bash"}))["checkpointId"].as_str().map(String::from)
    }

    #[track_caller]
    pub fn restore(&mut self, id: &str) -> Value {
        self.send(json!({"op": "restore", "checkpointId": id}))
    }

    #[track_caller]
    pub fn assert_whole(&mut self) {
        assert_eq!(self.send(json!({"op": "fsck"}))["problems"], json!([]));
    }
}

#[track_caller]
pub fn checkpoint(s: &Scratch) -> String {
    s.sw(&["checkpoint", "--json"]).ok().json()["checkpoint"]["id"].as_str().unwrap().to_owned()
}

pub fn store(s: &Scratch) -> PathBuf {
    s.store().join("checkpoints")
}

/// The bytes that the workspace's filesystem has in use.
pub fn disk_used(s: &Scratch) -> u64 {
    rustix::fs::syncfs(std::fs::File::open(&s.real).unwrap()).unwrap();
    let space = rustix::fs::statvfs(&s.real).unwrap();
    (space.f_blocks - space.f_bfree) * space.f_frsize
}

/// A workspace on a filesystem of its own: `tmpfs`, or an image in memory of `ext4` or `xfs`.
pub fn scratch_on(kind: &str, size: &str) -> Scratch {
    let mut s = Scratch::new();
    let options = std::ffi::CString::new(format!("size={size},mode=755")).unwrap();
    let memory = if kind == "tmpfs" { s.ws.clone() } else { s.mkdir(s.base.join("memory")) };
    mount("tmpfs", &memory, "tmpfs", MountFlags::empty(), options.as_c_str()).unwrap();
    if kind != "tmpfs" {
        let script = format!("truncate -s {size} image && mkfs.{kind} -q image && mount -o loop image ../ws");
        s.command("sh").args(["-c", &script]).current_dir(&memory).run().ok();
    }
    // The store is on the same filesystem, as it is for most users.
    (s.home, s.ws) = (s.mkdir(s.ws.join("home")), s.mkdir(s.ws.join("ws")));
    bind(&s.ws, &s.real);
    s
}

/// A number from the environment, for the long runs.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}
