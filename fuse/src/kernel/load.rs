//! Whether the machine has a core to spare, judged by how many tasks the kernel says are runnable.

use std::fs::File;
use std::os::unix::fs::FileExt;

pub(super) struct Load {
    cores: u32,
    source: Option<File>,
    /// One bit for each of the last looks, set where a task was waiting for a core.
    crowded: u16,
}

impl Load {
    pub fn new(cores: usize) -> Self {
        Self { cores: cores as u32, source: File::open("/proc/loadavg").ok(), crowded: 0 }
    }

    /// Takes another look. The thread that does so is runnable only for that, and is not counted.
    pub fn has_room(&mut self) -> bool {
        let crowded = self.runnable().is_none_or(|tasks| tasks > self.cores + 1);
        self.crowded = self.crowded << 1 | u16::from(crowded);
        self.cores > 1 && self.crowded.count_ones() < u16::BITS / 2
    }

    fn runnable(&self) -> Option<u32> {
        let mut line = [0; 96];
        let length = self.source.as_ref()?.read_at(&mut line, 0).ok()?;
        str::from_utf8(&line[..length]).ok()?.split(' ').nth(3)?.split_once('/')?.0.parse().ok()
    }
}
