//! What a confined command may read of the home directory.
//!
//! Each new tool invents a place for its token, so no list of secrets could be whole. The dot entries are closed instead,
//! except for toolchains, and for settings that tools need, which are shown without their tokens.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{User, includes, places, programs};
use crate::rules::matches_shape;
use crate::settings::{self, dir_from_env};

/// Programs and their libraries. These are bound as they are, so that they cost nothing.
#[rustfmt::skip]
const TOOLCHAINS: &[&str] = &[
    ".local/bin", ".local/lib", ".local/libexec", ".local/include", ".local/share/fonts", ".terminfo",
    ".local/share/safe-workflow/dsh-plugin",
    ".rustup", ".cargo/bin", ".cargo/env", ".cargo/.global-cache",
    ".nvm", ".fnm", ".volta", ".nodenv", ".npm-global", ".bun/bin", ".bun/install", ".deno/bin", ".yarn/bin",
    ".config/yarn/global", ".local/share/fnm", ".local/share/pnpm", ".local/share/claude",
    ".pyenv", ".venv", ".venvs", ".virtualenvs", ".conda/envs", ".conda/pkgs", ".pixi/bin", ".pixi/envs", ".local/pipx",
    ".local/share/pipx", ".local/share/uv/python", ".local/share/uv/tools", ".local/share/virtualenvs",
    ".sdkman", ".jdks", ".jenv", ".goenv", ".gvm", "sdk", ".rbenv", ".rvm", ".gem/ruby", ".ghcup", ".opam",
    ".asdf", ".local/share/mise", ".local/state/nix", ".linuxbrew", ".oh-my-zsh",
];

/// Settings that tools do not work without. `*` stands for any run of characters.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    ".profile", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".bashrc", ".inputrc",
    ".zshenv", ".zprofile", ".zshrc", ".zlogin", ".config/fish/*.fish", ".editorconfig", ".vimrc",
    GIT_SETTINGS, ".gitignore*", ".gitattributes", ".config/git/config", ".config/git/ignore", ".config/git/attributes",
    SSH_SETTINGS, ".ssh/known_hosts*", ".ssh/*.pub",
    ".cargo/config", ".cargo/config.toml",
    ".npmrc", ".nvmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".config/pnpm/rc", ".config/pnpm/config.yaml",
    ".python-version", ".condarc", ".pip/pip.conf", ".config/pip/pip.conf", ".config/uv/uv.toml",
    ".config/go/env", ".m2/settings.xml", ".m2/toolchains.xml", ".mavenrc", ".gradle/gradle.properties",
    ".gradle/init.*",
    ".tool-versions", ".config/mise/config.toml",
];
const GIT_SETTINGS: &str = ".gitconfig";
const SSH_SETTINGS: &str = ".ssh/config";

/// Variables that move an entry elsewhere, each with that entry.
const MOVED_BY: &[(&str, &str)] = &[
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("CARGO_HOME", ".cargo"),
    ("RUSTUP_HOME", ".rustup"),
    ("NVM_DIR", ".nvm"),
    ("PYENV_ROOT", ".pyenv"),
    ("GRADLE_USER_HOME", ".gradle"),
    ("GNUPGHOME", ".gnupg"),
    ("DOCKER_CONFIG", ".docker"),
    ("KUBECONFIG", ".kube"),
    ("AWS_SHARED_CREDENTIALS_FILE", ".aws"),
    ("GOOGLE_APPLICATION_CREDENTIALS", ".config/gcloud"),
];
/// The directories in which each tool makes an entry of its own.
const SHARED_BY_TOOLS: [&str; 5] = ["", ".config", ".local", ".local/share", ".local/state"];
/// The search for symlinks reads no more of one directory.
const MAX_LISTED: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HomeEntry {
    Toolchain,
    Settings,
    Closed,
    /// No dot entry, or not in the home directory at all.
    Ordinary,
}

pub struct Home {
    dir: PathBuf,
    /// Real paths that stand for an entry, because a symlink, a variable or an include leads there. The deepest first.
    aliases: Vec<(PathBuf, PathBuf)>,
    toolchains: Vec<PathBuf>,
    on_path: Vec<PathBuf>,
}

impl Home {
    /// `None` if the user has none of their own.
    pub fn of(user: User) -> Option<Self> {
        let dir = if user.is_another() { user.account()?.1.canonicalize().ok() } else { settings::home() };
        let dir = dir.filter(|dir| dir.parent().is_some())?;
        let variables = MOVED_BY.iter().filter(|_| !user.is_another());
        let moved: Vec<_> = variables.filter_map(|(variable, name)| Some((dir_from_env(variable)?, *name))).collect();
        let place = |name: &str| {
            moved
                .iter()
                .find_map(|it| moved_to(it, name))
                .unwrap_or_else(|| dir.join(name))
                .components()
                .collect::<PathBuf>()
        };

        let mut leads = symlinks(&dir);
        let named = MOVED_BY.iter().map(|(_, name)| name).chain(SETTINGS);
        leads.extend(named.map(|name| (place(name), name.into())));
        let git =
            [GIT_SETTINGS, ".config/git/config"].into_iter().flat_map(|name| includes::of_git(&place(name), &dir));
        leads.extend(git.map(|file| (file, GIT_SETTINGS.into())));
        leads.extend(
            includes::of_ssh(&dir.join(SSH_SETTINGS), &dir).into_iter().map(|file| (file, SSH_SETTINGS.into())),
        );
        leads.extend(includes::ssh_keys(&dir.join(SSH_SETTINGS), &dir).into_iter().map(|key| (key, ".ssh/key".into())));
        // A link to a directory of the system's, or to one above the home directory, does not make that private.
        let is_own = |real: &PathBuf| real.metadata().is_ok_and(|it| it.uid() == user.uid) && !dir.starts_with(real);
        let alias = |(path, name): (PathBuf, PathBuf)| {
            Some((path.canonicalize().ok().filter(|real| *real != dir.join(&name) && is_own(real))?, name))
        };
        let mut aliases: Vec<_> = leads.into_iter().filter_map(alias).collect();
        aliases.sort_by_key(|(real, name)| (std::cmp::Reverse(real.components().count()), !is_settings(name)));

        let real = |paths: Vec<PathBuf>| {
            Vec::from_iter(
                paths.iter().filter_map(|path| path.canonicalize().ok()).filter(|real| !dir.starts_with(real)),
            )
        };
        let toolchains = real(TOOLCHAINS.iter().map(|name| place(name)).collect());
        let on_path = places::program_directories().into_iter().filter(|programs| programs.starts_with(&dir));
        let on_path = real(on_path.flat_map(programs::with_libraries).collect());
        Some(Self { dir, aliases, toolchains, on_path })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn toolchains(&self) -> &[PathBuf] {
        &self.toolchains
    }

    /// The directories and files that the guard has to serve, for [`Home::entry`] to hold.
    pub fn places(&self) -> impl Iterator<Item = &Path> {
        let elsewhere = self.aliases.iter().map(|(real, _)| real.as_path()).filter(|real| !real.starts_with(&self.dir));
        elsewhere.filter(|real| self.entry(real) != HomeEntry::Toolchain).chain([self.dir.as_path()])
    }

    /// The entry that `path` stands for, if that is another, relative to the home directory.
    pub fn alias_of(&self, path: &Path) -> Option<PathBuf> {
        self.aliases.iter().find_map(|(real, name)| Some(name.join(path.strip_prefix(real).ok()?)))
    }

    /// Whether `path` is where some tool would keep its state.
    pub fn is_for_a_tool(&self, path: &Path) -> bool {
        let is_shared = |dir: &Path| SHARED_BY_TOOLS.iter().any(|shared| dir == Path::new(shared));
        self.name_of(path).parent().is_some_and(is_shared) && self.entry(path) == HomeEntry::Closed
    }

    /// The entry of some tool's that `path` is or lies in.
    pub fn tools_entry<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.ancestors()
            .find(|it| self.is_for_a_tool(it))
            .filter(|it| !SHARED_BY_TOOLS.iter().any(|dir| self.name_of(it) == Path::new(dir)))
    }

    /// Whether the person's shell, their tools or the guard look for settings or programs at `path`.
    pub fn is_for_the_person(&self, path: &Path) -> bool {
        let (name, known) = (self.name_of(path), [TOOLCHAINS, places::START_UP, &[".config/safe-workflow"]]);
        is_settings(&name) || known.into_iter().flatten().any(|top| name.starts_with(top))
    }

    /// Whether `path` is, or lies above, settings, a toolchain, a cache or something that a symlink of the person's leads to.
    pub fn leads_to_a_place(&self, path: &Path) -> bool {
        let (name, mut known) = (self.name_of(path), [TOOLCHAINS, SETTINGS, places::START_UP].into_iter().flatten());
        let aliases =
            self.aliases.iter().map(|(real, _)| real).filter(|real| *real != path || !real.starts_with(&self.dir));
        let real = aliases.chain(&self.toolchains).chain(&self.on_path).cloned().chain(places::caches(Some(&self.dir)));
        real.chain([self.dir.clone()]).any(|place| place.starts_with(path))
            || (!name.as_os_str().is_empty() && known.any(|place| Path::new(place).starts_with(&name)))
    }

    /// Empty if `path` stands for nothing in the home directory.
    fn name_of(&self, path: &Path) -> PathBuf {
        self.alias_of(path).or_else(|| Some(path.strip_prefix(&self.dir).ok()?.into())).unwrap_or_default()
    }

    /// `path` has no symlink in it.
    pub fn entry(&self, path: &Path) -> HomeEntry {
        let name = &self.name_of(path);
        if self.toolchains.iter().chain(&self.on_path).any(|top| path.starts_with(top)) {
            HomeEntry::Toolchain
        } else if name.ancestors().any(is_settings) {
            HomeEntry::Settings
        } else if is_private(name) {
            HomeEntry::Closed
        } else {
            HomeEntry::Ordinary
        }
    }
}

/// Where `name` is, if it lies in the entry that a variable has moved.
fn moved_to((to, entry): &(PathBuf, &str), name: &str) -> Option<PathBuf> {
    Some(to.join(Path::new(name).strip_prefix(entry).ok()?))
}

fn is_settings(name: &Path) -> bool {
    let name: PathBuf = name.components().collect();
    SETTINGS.iter().any(|shape| matches_shape(shape, name.as_os_str().as_bytes()))
}

fn is_private(name: &Path) -> bool {
    name.as_os_str().as_bytes().starts_with(b".") || name.starts_with("snap")
}

/// The symlinks among the private entries, as far down as managers of dotfiles put them. Each comes with its name.
fn symlinks(home: &Path) -> Vec<(PathBuf, PathBuf)> {
    let (mut found, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(dir) = pending.pop() {
        let limit = if dir.as_os_str().is_empty() { usize::MAX } else { MAX_LISTED };
        for entry in fs::read_dir(home.join(&dir)).into_iter().flatten().flatten().take(limit) {
            let (name, Ok(kind)) = (dir.join(entry.file_name()), entry.file_type()) else { continue };
            if !is_private(&name) || name == Path::new(".cache") || TOOLCHAINS.iter().any(|it| name == Path::new(it)) {
                continue;
            }
            if kind.is_symlink() {
                found.push((entry.path(), name));
            } else if kind.is_dir() && (dir.as_os_str().is_empty() || dir == Path::new(".config")) {
                pending.push(name);
            }
        }
    }
    found
}
