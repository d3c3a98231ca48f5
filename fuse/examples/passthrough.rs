//! The filesystem with a warden that allows everything and records nothing: the floor for the benchmark's figures.
//!
//! `passthrough REAL MOUNTPOINT` serves until it is unmounted.

use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::Result;
use safe_workflow_fs::{Root, WsPath};
use safe_workflow_fuse::{
    Access, Act, Admission, Caller, Mount, Mutation, Options, Retry, Subject, Visibility, Warden,
};

struct Absent;

impl Warden for Absent {
    fn visibility(&self, _: &WsPath) -> Visibility {
        Visibility::Listed
    }

    fn open(&self, _: Caller, _: &Subject<'_>, _: Access) -> Admission {
        Admission::Granted
    }

    fn mutate(&self, _: Caller, _: &Mutation<'_>, _: &mut Retry, act: Act<'_>) -> Result<()> {
        act().map(drop)
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn declined(&self, _: Caller, path: &WsPath, reason: &str) {
        eprintln!("{path}: {reason}");
    }
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let paths: Vec<PathBuf> = std::env::args_os().skip(1).map(std::fs::canonicalize).collect::<std::io::Result<_>>()?;
    let [real, at] = &paths[..] else { return Err("usage: passthrough REAL MOUNTPOINT".into()) };
    let allow_other = rustix::process::geteuid().is_root();
    let options = Options { source: "passthrough".into(), allow_other, ..Options::default() };
    let mount = Mount::new(Arc::new(Root::new(real)?), at, Arc::new(Absent), options)?;
    mount.wait();
    println!("{} requests", mount.caches().requests());
    Ok(())
}
