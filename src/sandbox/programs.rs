//! Which parts of the machine are installed programs. Those are shown as they are, and the guard serves all the rest.

use std::fs;
use std::path::{Path, PathBuf};

use super::Home;
use super::places::program_directories;
use crate::secrets;

/// The kernel's own directories, and those of the system's programs.
const SYSTEM: &[&str] =
    &["/proc", "/sys", "/dev", "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/snap"];
/// The parts of those in which people keep projects and settings.
const DATA_IN_SYSTEM: &[&str] = &["/usr/src", "/usr/local/src", "/usr/local/etc"];
/// Each start of a program reads the last.
const PROGRAMS_IN_DATA: &[&str] = &["/nix/store", "/gnu/store", "/etc/ld.so.cache"];
/// What a directory on `PATH` needs beside it.
const BESIDE_PROGRAMS: [&str; 4] = ["lib", "lib64", "libexec", "include"];

/// The tops of all that is not the system's own, and so may hold anyone's secrets and sockets.
pub fn data() -> impl Iterator<Item = PathBuf> {
    let tops = fs::read_dir("/").into_iter().flatten().flatten().map(|top| top.path());
    tops.filter(|top| !is_the_systems(top)).chain(DATA_IN_SYSTEM.iter().map(PathBuf::from))
}

pub fn is_the_systems(path: &Path) -> bool {
    let is_in = |tops: &[&str]| tops.iter().any(|top| path.starts_with(top));
    is_in(SYSTEM) && !is_in(DATA_IN_SYSTEM)
}

/// A directory on `PATH`, and what its programs load.
pub fn with_libraries(programs: PathBuf) -> Vec<PathBuf> {
    let beside = BESIDE_PROGRAMS.iter().filter(|_| programs.ends_with("bin"));
    let packages = programs.parent().filter(|_| programs.ends_with("node_modules/.bin")).map(Path::to_owned);
    beside.map(|name| programs.with_file_name(name)).chain(packages).chain([programs.clone()]).collect()
}

/// The toolchains among the data. These have no symlink in them.
pub fn installed(home: Option<&Home>) -> Vec<PathBuf> {
    let on_path = program_directories().into_iter().filter(|dir| is_an_installation(dir)).flat_map(with_libraries);
    let all = on_path.filter_map(|place| place.canonicalize().ok());
    let is_above_home = |place: &Path| home.is_some_and(|home| home.dir().starts_with(place));
    let all = all.filter(|place| !is_above_home(place)).chain(home.iter().flat_map(|home| home.toolchains()).cloned());
    let all = all.filter(|place| !holds_a_secret(place));
    all.chain(PROGRAMS_IN_DATA.iter().filter_map(|place| Path::new(place).canonicalize().ok())).collect()
}

/// People also put their own scripts on `PATH`, and the `bin` of a project.
fn is_an_installation(programs: &Path) -> bool {
    let is_a_project = |top: &Path| top.join(".git").exists() || holds_a_secret(top);
    programs.ends_with("node_modules/.bin")
        || (programs.ends_with("bin")
            && !is_the_systems(programs)
            && programs.parent().is_some_and(|top| top.join("lib").is_dir() && !is_a_project(top)))
}

fn holds_a_secret(dir: &Path) -> bool {
    let mut entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.any(|entry| secrets::secret_file(entry.file_name().as_encoded_bytes()).is_some())
}
