//! Whether the machine has a core to spare for polling, judged by how many tasks the kernel says are runnable.

use std::fs::File;
use std::os::unix::fs::FileExt;

pub(super) struct Load {
    cores: u32,
    source: Option<File>,
    /// One bit for each of the last looks, set where polling would have kept a task from a core.
    crowded: u16,
    has_room: bool,
}

impl Load {
    pub fn new(cores: usize) -> Self {
        Self { cores: cores as u32, source: File::open("/proc/loadavg").ok(), crowded: 0, has_room: true }
    }

    /// Takes another look. The thread that does so is runnable only for that, and needs no core. The listener needs
    /// one, and is among the runnable only if it polls already.
    pub fn has_room(&mut self) -> bool {
        let crowded = self.runnable().is_none_or(|tasks| tasks > self.cores + u32::from(self.has_room));
        self.crowded = self.crowded << 1 | u16::from(crowded);
        // A client is runnable only half of the time, so a polling listener is seen to crowd it only that often.
        self.has_room = self.cores > 1 && self.crowded.count_ones() < if self.has_room { 6 } else { 5 };
        self.has_room
    }

    fn runnable(&self) -> Option<u32> {
        let mut line = [0; 96];
        let length = self.source.as_ref()?.read_at(&mut line, 0).ok()?;
        str::from_utf8(&line[..length]).ok()?.split(' ').nth(3)?.split_once('/')?.0.parse().ok()
    }
}
