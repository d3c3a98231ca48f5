//! The warden of the *view*: a read-only mount of the whole machine, of which a confined command is shown the home
//! directory, `/run`, and whatever else needs judging. So a refusal there is logged and explained like one in the
//! workspace, and follows the rules as they change. No socket can be reached through it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use safe_workflow_fs::{Errno, Kind, WsPath};
use safe_workflow_fuse::{Access, Admission, Caller, Mutation, Retry, Subject, Visibility, Warden};

use super::Gate;
use super::open::masked;
use super::rejection::Rejection;
use crate::rules::{Basis, Reading, RuleKind, Rules, reading_by_name};
use crate::sandbox::{Home, HomeEntry};

/// Where containers and services are given their secrets.
const SYSTEM_SECRETS: [&str; 2] = ["/run/secrets", "/run/credentials"];

pub struct Outside {
    gate: Arc<Gate>,
    home: Option<Home>,
    /// Nothing below these is shown: the workspace's real files, the stores, and the view itself.
    covered: Vec<WsPath>,
}

impl Outside {
    pub fn new(gate: Arc<Gate>, home: Option<Home>, covered: &[PathBuf]) -> Self {
        Self { gate, home, covered: covered.iter().filter_map(|path| below(Path::new("/"), path)).collect() }
    }

    fn reading<'a>(&self, rules: &'a Rules, name: &WsPath) -> Reading<'a> {
        let path = Path::new("/").join(name.as_path());
        let closed = |why| Reading::Refused(Basis::built_in(RuleKind::Private, Some(why)));
        let by_default = || match self.home.as_ref().map_or(HomeEntry::Ordinary, |home| home.entry(&path)) {
            _ if SYSTEM_SECRETS.iter().any(|dir| path.starts_with(dir)) => closed("the machine's secrets"),
            HomeEntry::Toolchain => Reading::Plain,
            HomeEntry::Settings => Reading::Masked,
            HomeEntry::Closed => closed("the home directory's dot entries"),
            HomeEntry::Ordinary => reading_by_name(name),
        };
        rules.listed_outside(name).unwrap_or_else(by_default)
    }

    /// As a person would type it.
    fn shown(&self, name: &WsPath) -> PathBuf {
        let path = Path::new("/").join(name.as_path());
        let in_home = self.home.as_ref().and_then(|home| path.strip_prefix(home.dir()).ok());
        in_home.map(|rest| Path::new("~").join(rest)).unwrap_or(path)
    }
}

fn below(top: &Path, path: &Path) -> Option<WsPath> {
    WsPath::new(path.strip_prefix(top).ok()?.as_os_str().as_bytes())
}

impl Warden for Outside {
    fn visibility(&self, path: &WsPath) -> Visibility {
        let is_covered = self.covered.iter().any(|top| path.starts_with(top) && path != top);
        if is_covered { Visibility::Hidden } else { Visibility::Listed }
    }

    fn open(&self, caller: Caller, file: &Subject<'_>, _: Access) -> Admission {
        // What a symlink leads to is judged when that is opened.
        if file.stat.kind == Kind::Symlink {
            return Admission::Granted;
        }
        let rules = self.gate.rules();
        let readings = file.names.iter().map(|name| (name, self.reading(&rules, name)));
        match readings.max_by_key(|(_, reading)| reading.strictness()) {
            None => Admission::Refused(Errno::STALE),
            Some((_, Reading::Plain)) => Admission::Granted,
            Some((_, Reading::Masked)) => masked(file),
            Some((name, Reading::Refused(basis))) => {
                let rejection = Rejection::RefusedOutside { path: self.shown(name), rule: rules.rule(basis) };
                Admission::Refused(self.gate.report(caller, rejection))
            }
        }
    }

    fn mutate(
        &self,
        _: Caller,
        _: &Mutation<'_>,
        _: &mut Retry,
        _: &mut dyn FnMut() -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        Err(Errno::ROFS)
    }

    fn sync(&self) -> Result<(), Errno> {
        Ok(())
    }

    fn declined(&self, caller: Caller, path: &WsPath, reason: &str) {
        let rule = Basis::built_in(RuleKind::Unsafe, Some(reason)).into();
        self.gate.report(caller, Rejection::RefusedOutside { path: self.shown(path), rule });
    }
}
