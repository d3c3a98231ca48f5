//! Says what the rules make of one path, and why.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use safe_workflow_fs::{Root, WsPath};

use super::opened::{Opened, absolute};
use super::outside;
use super::resolve::below;
use super::survey::Survey;
use crate::api::{Explanation, Lift, Permission};
use crate::error::{Context, Result};
use crate::rules::{Basis, Class, Reading, RuleKind, Rules, Verdict, remedy_outside};
use crate::sandbox::{Home, Unserved, User, temporary};
use crate::settings::{resolved, with_tilde};

/// A path that a person has named.
pub enum Place {
    Inside(WsPath),
    /// Absolute.
    Outside(PathBuf),
}

/// For a workspace that has no store. It writes nothing.
pub fn explain_unguarded(rules: &Rules, place: &Place, is_dir_if_missing: bool) -> Result<Explanation> {
    let workspace = &rules.settings().workspace;
    let root = Root::new(workspace).cannot(|| format!("open {}", workspace.display()))?;
    Ok(explain(rules, &Survey::new(Arc::new(root), rules, None), place, is_dir_if_missing))
}

pub(super) fn explain(rules: &Rules, survey: &Survey, place: &Place, is_dir_if_missing: bool) -> Explanation {
    match place {
        Place::Inside(path) => explain_inside(rules, survey, path, is_dir_if_missing),
        Place::Outside(path) => explain_outside(&OutsidePath::new(rules, survey, path), path),
    }
}

/// What the view would make of a path outside the workspace, apart from an agent's own state.
pub struct OutsidePath<'a> {
    rules: &'a Rules,
    survey: &'a Survey,
    home: Option<Home>,
    /// With no symlink in it.
    name: WsPath,
}

impl<'a> OutsidePath<'a> {
    pub(super) fn new(rules: &'a Rules, survey: &'a Survey, path: &Path) -> Self {
        let name = below(Path::new("/"), &resolved(path)).unwrap_or_default();
        Self { rules, survey, home: Home::of(User::current()), name }
    }

    fn opened(&self) -> Opened<'_> {
        Opened { rules: self.rules, survey: self.survey, home: self.home.as_ref(), own: None }
    }

    /// Whether the person's file is closed or masked.
    pub fn is_withheld(&self) -> bool {
        Unserved::at(&absolute(&self.name), self.rules.settings()).is_none()
            && !matches!(self.opened().reading(&self.name, None), Reading::Plain)
    }

    /// Whether the view lets the real file change.
    pub fn is_opened(&self) -> bool {
        self.opened().can_open(&absolute(&self.name)) && self.opened().can_change(&self.name)
    }

    /// What would let it change.
    pub fn lift(&self) -> Option<Lift> {
        self.opened().lift(&self.name, true)
    }

    pub fn check_private(&self) -> Result<()> {
        self.opened().check_private(&absolute(&self.name))
    }
}

/// As a confined command finds it, apart from what it has made in the private layers.
fn explain_outside(it: &OutsidePath<'_>, path: &Path) -> Explanation {
    let (rules, name, opened, real) = (it.rules, &it.name, it.opened(), absolute(&it.name));
    let (unserved, is_opened) = (Unserved::at(&real, rules.settings()), it.is_opened());
    let is_unmade =
        |home: &Home| !home.is_for_the_person(&real) && home.tools_entry(&real).is_some_and(|it| !it.exists());
    let private = match outside::private_names(rules).iter().any(|top| name.starts_with(top)) {
        true => Some(", where the agent has its own in place of yours"),
        false => (!is_opened && opened.home.is_some_and(is_unmade) && outside::may_be_private(rules, name))
            .then_some(", and private to this workspace once it is made"),
    };
    let reading = if unserved.is_some() || private.is_some() { Reading::Plain } else { opened.reading(name, None) };
    let is_temporary = matches!(reading, Reading::Plain) && temporary().any(|dir| real.starts_with(dir));
    let is_writable =
        matches!(unserved, Some(Unserved::Shared | Unserved::Cache)) || is_opened || private.is_some() || is_temporary;
    let how = unserved.map(Unserved::describe).or(private).or(is_opened.then_some(", and opened for changes"));
    let basis = match reading {
        Reading::Refused(basis) => basis,
        Reading::Masked => Basis::built_in(RuleKind::Elsewhere, Some(", and shown less its tokens")),
        Reading::Plain => Basis::built_in(RuleKind::Elsewhere, how),
    };
    let shown = PathBuf::from(with_tilde(if path.ancestors().any(|it| it.ends_with("..")) { &real } else { path }));
    let lift = match reading {
        Reading::Plain => it.lift().filter(|_| !is_writable),
        _ => Some(Lift::of_outside(&shown)),
    };
    let rule = rules.rule(basis);
    Explanation {
        path: shown.as_path().into(),
        read: !matches!(reading, Reading::Refused(_)),
        change: if is_writable { Permission::Scratch } else { Permission::Refused },
        operator_hint: lift.as_ref().map(remedy_outside),
        reason: rule.reason(),
        rule,
    }
}

fn explain_inside(rules: &Rules, survey: &Survey, path: &WsPath, is_dir_if_missing: bool) -> Explanation {
    let stat = survey.stat(path);
    let (facts, is_dir) = (survey.facts(rules), stat.map_or(is_dir_if_missing, |stat| stat.is_dir()));
    let mut verdict = facts.judge(path, is_dir);
    let mut reason = None;
    if stat.is_none() && !is_dir_if_missing {
        // Whoever asks about a missing `target` means the directory.
        verdict =
            Some(rules.judge(path, true, &facts)).filter(|as_dir| as_dir.class == Class::Scratch).unwrap_or(verdict);
    } else if stat.is_none() && verdict.class == Class::Outside && rules.leads_to_allowed(path) {
        verdict.class = Class::Recorded;
        reason = Some("The directory can be made, as it is on the way to an allowed path.".to_owned());
    }
    if let (true, false, Reading::Refused(basis)) = (verdict.read, is_dir, facts.reading(path, stat.as_ref())) {
        verdict = Verdict { read: false, class: Class::Closed, basis };
    }
    let hold = facts.hold(path).filter(|_| !is_dir && matches!(verdict.class, Class::Recorded | Class::Scratch));
    let rule = rules.rule(hold.map_or(verdict.basis, |hold| hold.basis));
    Explanation {
        path: path.into(),
        read: verdict.read,
        change: match verdict.class {
            _ if hold.is_some() => Permission::Held,
            Class::Recorded => Permission::Recorded,
            Class::Scratch => Permission::Scratch,
            Class::Ask => Permission::Ask,
            Class::Outside | Class::Closed => Permission::Refused,
        },
        operator_hint: rule.remedy(path).filter(|_| reason.is_none()),
        reason: reason.unwrap_or_else(|| rule.reason()),
        rule,
    }
}
