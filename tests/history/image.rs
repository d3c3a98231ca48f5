//! A workspace and a home on one small disk of the test's own, which can fill up or lose its power.

use std::fs::{self, File};
use std::path::PathBuf;

use rustix::mount::{UnmountFlags, unmount};

use crate::support::{Run, Scratch, Who, bind, eventually, tmpfs};

pub struct Image {
    /// Its workspace and home are on the image.
    pub s: Scratch,
    pub top: PathBuf,
    workspaces: usize,
}

impl Image {
    /// `kind` is `ext4` or `xfs`. The image is in memory, and the commands run as a plain user.
    pub fn new(kind: &str, size: &str) -> Self {
        let s = Scratch::of(Who::User);
        let top = s.mkdir(s.base.join("disk"));
        tmpfs(s.mkdir(s.base.join("memory")));
        let mut image = Self { s, top, workspaces: 0 };
        image.as_root(&format!("truncate -s {size} memory/image && mkfs.{kind} -q memory/image"));
        image.as_root("mount -o loop memory/image disk");
        image.begin_afresh();
        image
    }

    /// An empty workspace and an empty home, in place of the last ones.
    pub fn begin_afresh(&mut self) {
        self.unmount_workspace();
        fs::remove_dir_all(self.top.join(self.workspaces.to_string())).ok();
        self.workspaces += 1;
        let both = self.top.join(self.workspaces.to_string());
        (self.s.ws, self.s.home) = (self.s.mkdir(both.join("ws")), self.s.mkdir(both.join("home")));
        bind(&self.s.ws, &self.s.real);
    }

    pub fn sync(&self) {
        rustix::fs::syncfs(File::open(&self.top).unwrap()).unwrap();
    }

    pub fn free_bytes(&self) -> u64 {
        self.sync();
        let space = rustix::fs::statvfs(&self.top).unwrap();
        space.f_bavail * space.f_frsize
    }

    /// Stops the filesystem at once. Nothing that is only in memory, its own log included, reaches the image.
    pub fn cut_power(&self) {
        self.as_root("xfs_io -x -c shutdown disk");
        assert!(File::create(self.top.join("probe")).is_err(), "the filesystem still works");
    }

    /// Call it once the guard is dead.
    pub fn power_on(&self) {
        self.unmount_workspace();
        eventually("the disk is let go", || unmount(&self.top, UnmountFlags::empty()).is_ok());
        self.as_root("mount -o loop memory/image disk");
        bind(&self.s.ws, &self.s.real);
    }

    fn unmount_workspace(&self) {
        for at in [&self.s.ws, &self.s.real] {
            unmount(at, UnmountFlags::DETACH).ok();
        }
    }

    fn as_root(&self, script: &str) -> String {
        self.s.command_as(Who::Root, "sh").args(["-c", script]).current_dir(&self.s.base).run().ok().stdout
    }
}

/// Bytes that do not compress, and that share nothing with those of another seed.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}
