//! Whether a file may be read, and whether it is shown without its tokens.

use std::os::unix::ffi::OsStrExt;

use globset::Candidate;
use safe_workflow_fs::WsPath;

use super::defaults::Zone;
use super::list::PatternList;
use super::{Basis, Class, Facts, RuleKind, Rules};
use crate::secrets;

#[derive(Clone, Copy, Debug)]
pub enum Reading<'a> {
    Plain,
    /// With the secrets in it taken out.
    Masked,
    Refused(Basis<'a>),
}

impl Reading<'_> {
    /// A file with several names gets the greatest.
    pub fn strictness(&self) -> u8 {
        match self {
            Self::Plain => 0,
            Self::Masked => 1,
            Self::Refused(basis) => 2 + u8::from(basis.kind == RuleKind::Store),
        }
    }
}

/// The forbidden and readable patterns that name something outside the workspace. They match absolute paths, less the
/// first slash.
#[derive(Debug)]
pub(super) struct OutsideLists {
    pub forbidden: PatternList,
    pub readable: PatternList,
}

/// What the default rules would make of `path` in a workspace of its own, as another project is.
pub fn reading_by_name(path: &WsPath) -> Reading<'static> {
    let (name, zone) = (path.name().as_bytes(), Zone::of(path.as_bytes()));
    match secrets::secret_file(name).filter(|_| zone == Zone::Plain) {
        Some(_) => Reading::Refused(Basis::built_in(RuleKind::Private, Some("files with secret names"))),
        _ if may_hold_tokens(name, zone) => Reading::Masked,
        _ => Reading::Plain,
    }
}

fn may_hold_tokens(name: &[u8], zone: Zone) -> bool {
    match zone {
        Zone::Git { .. } => matches!(name, b"config" | b"config.worktree"),
        _ => secrets::may_hold_tokens(name),
    }
}

impl Rules {
    /// Every `open` for reading asks this.
    pub fn reading(&self, path: &WsPath, facts: &dyn Facts) -> Reading<'_> {
        match self.read_refusal(path, facts) {
            Some(basis) => Reading::Refused(basis),
            None if self.is_masked(path, facts) => Reading::Masked,
            None => Reading::Plain,
        }
    }

    /// A file that can be changed unjudged is never masked, since saving it would drop the tokens.
    pub fn is_masked(&self, path: &WsPath, facts: &dyn Facts) -> bool {
        if !self.settings.default_rules || !may_hold_tokens(path.name().as_bytes(), self.zone(path)) {
            return false;
        }
        let (candidate, verdict) = (Candidate::new(path.as_path()), self.judge(path, false, facts));
        (verdict.class == Class::Closed || verdict.basis.kind == RuleKind::Git || self.hold(path, facts).is_some())
            && [&self.readable, &self.contract_readable].iter().all(|list| list.find(&candidate).listed().is_none())
    }

    /// What the operator or the contract says of a path outside the workspace, if anything.
    pub fn listed_outside(&self, path: &WsPath) -> Option<Reading<'_>> {
        let candidate = Candidate::new(path.as_path());
        let opened = self.outside.readable.find(&candidate).listed().map(|_| Reading::Plain);
        let forbidden = || self.outside.forbidden.find(&candidate).listed();
        opened.or_else(|| Some(Reading::Refused(Basis::of(RuleKind::Forbidden, forbidden()?))))
    }
}
