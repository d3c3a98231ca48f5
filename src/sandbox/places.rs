//! Where a confined command gets a private layer, and what stays read-only even in a directory that is made writable.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::{Gid, Uid, setfsgid, setfsuid};

use super::User;
use crate::settings::dir_from_env;

const TEMPORARY: &[&str] = &["/tmp", "/var/tmp"];
/// Tokens and browsers' pages that are kept among caches, relative to the user's cache directory.
const SECRETS_IN_CACHE: &[&str] =
    &["huggingface/token", "huggingface/stored_tokens", "mozilla", "chromium", "google-chrome", "BraveSoftware"];

/// A tool's download cache, which the tool must be able to write and cannot create in a read-only home.
struct Cache {
    tool: &'static str,
    /// If this variable is set, it names the directory to use in place of `home`.
    variable: &'static str,
    /// Relative to the user's home.
    home: &'static str,
    directories: &'static [&'static str],
    lock_files: &'static [&'static str],
}

const fn cache(
    tool: &'static str,
    variable: &'static str,
    home: &'static str,
    directories: &'static [&'static str],
) -> Cache {
    Cache { tool, variable, home, directories, lock_files: &[] }
}

impl Cache {
    fn top(&self, home: Option<&Path>) -> Option<PathBuf> {
        dir_from_env(self.variable).or_else(|| Some(home.filter(|home| home.is_dir())?.join(self.home)))
    }
}

const CACHES: &[Cache] = &[
    cache("sh", "XDG_CACHE_HOME", ".cache", &[""]),
    Cache {
        lock_files: &[".package-cache", ".package-cache-mutate"],
        ..cache("cargo", "CARGO_HOME", ".cargo", &["registry", "git"])
    },
    cache("npm", "npm_config_cache", ".npm", &[""]),
    cache("pnpm", "XDG_DATA_HOME", ".local/share", &["pnpm/store"]),
    cache("pnpm", "XDG_STATE_HOME", ".local/state", &["pnpm"]),
    cache("yarn", "YARN_GLOBAL_FOLDER", ".yarn/berry", &["cache", "index", "metadata"]),
    cache("bun", "BUN_INSTALL", ".bun", &["install/cache"]),
    cache("go", "GOPATH", "go", &["pkg/mod", "pkg/sumdb"]),
    cache("mvn", "MAVEN_USER_HOME", ".m2", &["repository", "wrapper"]),
    cache("gradle", "GRADLE_USER_HOME", ".gradle", &["caches", "wrapper", "jdks", "native"]),
    cache("uv", "XDG_DATA_HOME", ".local/share", &["uv/tools", "uv/python"]),
    cache("pyenv", "PYENV_ROOT", ".pyenv", &["shims"]),
    cache("go", "XDG_CONFIG_HOME", ".config", &["go/telemetry"]),
];
/// A script in a project that fetches the tool, and so counts as that tool.
const WRAPPERS: [(&str, &str); 2] = [("gradle", "gradlew"), ("mvn", "mvnw")];
pub const GRADLE_SETTINGS: [&str; 4] = ["gradle.properties", "init.gradle", "init.gradle.kts", "init.d"];

/// Code that runs, outside, the next time the person opens a shell or uses git or ssh.
pub const START_UP: &[&str] = &[
    ".profile",
    ".bash_profile",
    ".bash_login",
    ".bash_logout",
    ".bashrc",
    ".zshenv",
    ".zprofile",
    ".zshrc",
    ".zlogin",
    ".gitconfig",
    ".ssh",
    ".config/fish",
    ".config/git",
    ".config/systemd",
    ".config/autostart",
];

/// Devices that hold nobody's data. A final `*` stands for any ending.
const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom", "tty", "dri", "kfd", "dxg", "nvidia*"];

pub fn temporary() -> impl Iterator<Item = PathBuf> {
    TEMPORARY.iter().map(PathBuf::from).chain(dir_from_env("TMPDIR"))
}

pub fn caches(home: Option<&Path>) -> impl Iterator<Item = PathBuf> {
    let tops = CACHES.iter().filter_map(move |cache| Some((cache.top(home)?, cache.directories)));
    tops.flat_map(|(top, directories)| directories.iter().map(move |name| top.join(name)))
}

/// The temporary directories and caches outside `workspace`. Those of installed tools are made if missing.
pub fn layered(home: Option<&Path>, user: User, workspace: &Path) -> Vec<PathBuf> {
    let wanted = |path: &PathBuf| !path.starts_with(workspace);
    let mut places: Vec<_> = temporary().filter(wanted).collect();
    let _as_user = FileAccessAs::new(user);
    let program_directories = program_directories();
    for cache in CACHES {
        let Some(top) = cache.top(home) else { continue };
        let installed = program_directories.iter().any(|directory| directory.join(cache.tool).exists())
            || WRAPPERS.iter().any(|(tool, script)| *tool == cache.tool && workspace.join(script).exists());
        // What cannot be made is left out, and the tool will say what it lacks.
        for directory in cache.directories.iter().map(|name| top.join(name).components().collect()).filter(wanted) {
            if installed {
                fs::create_dir_all(&directory).ok();
            }
            places.push(directory);
        }
        for file in cache.lock_files.iter().map(|name| top.join(name)).filter(wanted) {
            if installed {
                fs::File::create_new(&file).ok();
            }
            places.push(file);
        }
    }
    places
}

/// The command gets an empty one, with the caches and settings in it. Gradle's daemons listen on TCP, and the key to them is
/// among what is left out.
pub fn gradle_home(home: Option<&Path>) -> Option<PathBuf> {
    dir_from_env("GRADLE_USER_HOME").or_else(|| Some(home?.join(".gradle")))?.canonicalize().ok()
}

pub fn secrets_in_cache(home: Option<&Path>) -> Vec<PathBuf> {
    let cache = dir_from_env("XDG_CACHE_HOME").or_else(|| Some(home?.join(".cache")));
    cache.iter().flat_map(|cache| SECRETS_IN_CACHE.iter().map(|name| cache.join(name))).collect()
}

/// Read-only even inside a writable directory, unless it is itself named as writable.
pub fn kept_read_only(home: Option<&Path>) -> Vec<PathBuf> {
    let mut places = program_directories();
    places.extend(home.map(Path::to_owned));
    places.extend(home.iter().flat_map(|home| START_UP.iter().map(|name| home.join(name))));
    places
}

pub fn devices() -> Vec<PathBuf> {
    DEVICES.iter().flat_map(|name| matching(&Path::new("/dev").join(name))).collect()
}

pub fn program_directories() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).filter(|directory| directory.is_absolute()).collect()
}

/// Other projects often lie beside this one, in `/usr` too. But a directory that holds programs is left fast.
pub fn is_served_beside(workspaces_parent: &Path) -> bool {
    !program_directories().iter().any(|programs| programs.starts_with(workspaces_parent))
}

/// Expands a final `*`. Links are passed over, since anyone can plant one in `/tmp`.
pub fn matching(pattern: &Path) -> Vec<PathBuf> {
    let stem = pattern.file_name().and_then(|name| name.to_str()?.strip_suffix('*'));
    let (Some(stem), Some(parent)) = (stem, pattern.parent()) else { return vec![pattern.to_owned()] };
    let fits = |entry: &fs::DirEntry| {
        entry.file_name().as_encoded_bytes().starts_with(stem.as_bytes())
            && entry.file_type().is_ok_and(|kind| !kind.is_symlink())
    };
    fs::read_dir(parent).into_iter().flatten().flatten().filter(fits).map(|entry| entry.path()).collect()
}

/// While this lives, root touches files with the rights of the user that it acts for.
pub struct FileAccessAs(Option<(Uid, Gid)>);

impl FileAccessAs {
    pub fn new(user: User) -> Self {
        Self(user.is_another().then(|| (setfsuid(user.uid.into()), setfsgid(user.gid.into()))))
    }
}

impl Drop for FileAccessAs {
    fn drop(&mut self) {
        if let Some((uid, gid)) = self.0 {
            setfsuid(uid);
            setfsgid(gid);
        }
    }
}
