//! A podman with a store of its own, and the two images, built from the real Dockerfile with no registry.
//!
//! The builder image is a Debian tree with this machine's Rust mounted in. It builds the debug profile over a
//! throwaway view of this checkout's build directory, so that the dependencies are not compiled again.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

use crate::support::{BINARY, Output, Run, Scratch, Who, dir_from_env, tools};

pub const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
pub const SECRET: &str = "TOKEN=hunter2";
pub const BUILD_LIMIT: Duration = Duration::from_secs(600);

const CONFIGURATION: &str = r#"
[containers]
netns = "none"
log_driver = "k8s-file"
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]

[network]
network_config_dir = "/run/networks"

[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
"#;

/// podman keeps its locks in `/run`, of which each test has its own. So one test at a time has the engine.
pub struct Engine {
    /// A plain user's project.
    pub s: Scratch,
    _turn: MutexGuard<'static, ()>,
}

impl Engine {
    pub fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        static BUILT: Once = Once::new();
        let engine = Self { _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner), s: Scratch::of(Who::User) };
        let store = tools().join("podman");
        let storage = format!("[storage]\ndriver = \"overlay\"\nrunroot = \"/run/storage\"\ngraphroot = {store:?}\n");
        engine.s.write("/run/containers.conf", CONFIGURATION).write("/run/storage.conf", storage);
        engine.s.write(".netrc", SECRET).write("README.md", "read me\n").write("src/main.c", "int main;\n");
        BUILT.call_once(|| engine.build());
        engine
    }

    /// A program that uses this podman, as root.
    pub fn client(&self, program: &str) -> Command {
        let mut command = self.s.command_as(Who::Root, program);
        command.env("CONTAINERS_CONF", "/run/containers.conf").env("CONTAINERS_STORAGE_CONF", "/run/storage.conf");
        command.current_dir(&self.s.base);
        command
    }

    #[track_caller]
    pub fn podman(&self, args: &[&str]) -> Output {
        self.client("podman").args(args).run()
    }

    pub fn volume(&self) -> String {
        format!("--volume={}:/workspace", self.s.ws.display())
    }

    fn build(&self) {
        for tree in ["debian", "debian-build"] {
            if self.podman(&["image", "exists", tree]).code != 0 {
                let import = format!("set -o pipefail; tar -C \"$TEST_TOOLS/{tree}\" -c . | podman import - {tree}");
                self.client("bash").args(["-c", &import]).start().wait_within(BUILD_LIMIT).ok();
            }
        }
        let sysroot = PathBuf::from(self.client("rustc").args(["--print", "sysroot"]).run().ok().stdout.trim());
        let (cargo_home, target) =
            (dir_from_env("CARGO_HOME", ".cargo"), Path::new(BINARY).ancestors().nth(2).unwrap());
        let builder = format!(
            "FROM localhost/debian-build\n\
             ENV PATH={:?}:/usr/bin:/bin CARGO_HOME={cargo_home:?} CARGO_TARGET_DIR={target:?} CARGO_NET_OFFLINE=true\n",
            sysroot.join("bin")
        );
        self.s.write(self.s.base.join("builder/Dockerfile"), builder);
        self.podman(&["build", "--quiet", "--tag=builder", "builder"]).ok();

        for (stage, tag) in [("agent", "safe-workflow"), ("dev", "safe-workflow:dev")] {
            let mut build = self.client("podman");
            build.args(["build", "--file=docker/Dockerfile", "--network=host", "--target", stage, "--tag", tag]);
            let arguments =
                ["BUILD_IMAGE=localhost/builder", "BASE_IMAGE=localhost/debian", "PROFILE=dev", "PACKAGES=bubblewrap"];
            build.args(arguments.map(|argument| format!("--build-arg={argument}")));
            build.args([&sysroot, &cargo_home, target].map(|path| format!("--volume={0}:{0}:O", path.display())));
            build.arg(".").current_dir(CHECKOUT).start().wait_within(BUILD_LIMIT).ok();
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // The store is the tests' own, so all that is in it is this test's.
        self.podman(&["rm", "--all", "--force", "--time=0"]);
        self.podman(&["volume", "rm", "--all", "--force"]);
    }
}
