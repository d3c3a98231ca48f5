//! Getting the journal onto the disk, against a power failure. A guard that is only killed needs none of this.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::OFlags;

use super::disk::{self, Disk, SegmentId};
use super::record::{Record, Seq};
use super::touched::Touched;
use super::{Journal, blobs, power};
use crate::error::{Context, Result};

/// What has been written and not yet synced. It is synced without the journal at hand, so that writers go on.
pub struct Unsynced {
    blobs: Vec<Seq>,
    segments: Vec<SegmentId>,
    active: Arc<File>,
    through: Seq,
}

impl Journal {
    pub fn unsynced(&mut self) -> Unsynced {
        // Without it, more is in doubt after a power failure. It does not speak for a change in its own tick.
        if self.changed_at.is_some() && self.write(Record::Synced { at: power::file_time() }).is_ok() {
            self.changed_at.take_if(|at| at.elapsed() > power::clock_lag());
        }
        Unsynced {
            blobs: self.unsynced_blobs.clone(),
            segments: self.unsynced_segments.clone(),
            active: self.file.clone(),
            through: Seq(self.committed.next_seq.0.saturating_sub(1)),
        }
    }

    /// The workspace's files that have changed since this was last called.
    pub fn take_touched(&mut self) -> Touched {
        std::mem::take(&mut self.touched)
    }

    /// For when those could not be synced.
    pub fn touch_everything(&mut self) {
        self.touched = Touched::everything();
    }

    pub fn durable(&self) -> Seq {
        self.durable
    }

    pub fn note_synced(&mut self, synced: &Unsynced) {
        self.durable = self.durable.max(synced.through);
        self.unsynced_blobs.retain(|seq| *seq > synced.through);
        self.unsynced_segments.retain(|id| !synced.segments.contains(id));
    }
}

/// The file that names the last record which is known to be on the disk.
pub struct Head {
    file: File,
    durable: Seq,
}

impl Head {
    pub fn open(disk: &Disk) -> Result<Self> {
        Ok(Self { file: disk.open_head()?, durable: disk.read_head()? })
    }

    /// Syncs blobs first, and the newest records last. A file that has been reclaimed meanwhile is skipped.
    /// Says whether there was anything to sync.
    pub fn advance(&mut self, disk: &Disk, unsynced: &Unsynced) -> Result<bool> {
        if unsynced.through <= self.durable {
            return Ok(false);
        }
        let doing = || format!("sync {}", disk.checkpoints.path().display());
        let blobs: Vec<_> = unsynced.blobs.iter().copied().map(blobs::name).collect();
        let segments: Vec<_> = unsynced.segments.iter().copied().map(SegmentId::name).collect();
        for (dir, names) in [(&disk.blobs, blobs), (&disk.journal, segments)] {
            for name in &names {
                let Some(file) = dir.open(name, OFlags::RDONLY)? else { continue };
                safe_workflow_fs::start_writeback(&file).cannot(doing)?;
                // All of it, since a kept inode's mtime is a part of its hash.
                disk::sync_all(&file).cannot(doing)?;
            }
            if !names.is_empty() {
                dir.sync()?;
            }
        }
        disk::sync(&unsynced.active).cannot(doing)?;
        // The head may lag behind the disk but never lead it, so it needs no sync of its own.
        self.file.write_all_at(&disk::encode_word(unsynced.through.0), 0).cannot(|| "write the journal's head")?;
        self.durable = unsynced.through;
        Ok(true)
    }
}
