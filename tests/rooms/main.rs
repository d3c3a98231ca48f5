//! Writers, readers and restores at once, on a plain user's mount. No test here compares times.

#[path = "../support/mod.rs"]
mod support;

mod growth;
mod races;
mod waiting;

use rustix::mount::{MountFlags, mount};
use support::{Run, Scratch, USER_ID, Who, bind};

/// A plain user's workspace and home, each on a filesystem of its own in memory.
fn scratch() -> Scratch {
    let s = Scratch::of(Who::User);
    let options = std::ffi::CString::new(format!("size=2G,mode=755,uid={USER_ID},gid={USER_ID}")).unwrap();
    for directory in [&s.ws, &s.home] {
        mount("tmpfs", directory, "tmpfs", MountFlags::empty(), options.as_c_str()).unwrap();
    }
    bind(&s.ws, &s.real);
    s
}

/// Python in the workspace, with the real directory as `REAL` and `safe-workflow` as `sw`.
fn python(s: &Scratch, script: &str) -> std::process::Command {
    let prelude = "import errno, os, subprocess, sys
REAL = sys.argv[1] + '/'
def sw(*args): return subprocess.Popen(['safe-workflow', *args], stdout=subprocess.DEVNULL)
";
    let mut command = s.command("python3");
    command.args(["-I", "-c", &format!("{prelude}{script}")]).arg(&s.real);
    command
}

#[track_caller]
fn assert_store_is_whole(s: &Scratch) {
    assert_eq!(s.binary(&["fsck", "--json"]).run().ok().json()["problems"], serde_json::json!([]));
}
