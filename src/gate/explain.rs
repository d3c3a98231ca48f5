//! Says what the rules make of one path, and why.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use safe_workflow_fs::{Root, WsPath};

use super::outside;
use super::resolve::below;
use super::survey::Survey;
use crate::api::{Explanation, Permission};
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
        Place::Outside(path) => explain_outside(rules, survey, path),
    }
}

/// As a confined command finds it, apart from an agent's own state and what it has made in the private layers.
fn explain_outside(rules: &Rules, survey: &Survey, path: &Path) -> Explanation {
    let (real, home) = (resolved(path), Home::of(User::current()));
    let (name, unserved) = (below(Path::new("/"), &real).unwrap_or_default(), Unserved::at(&real, rules.settings()));
    let is_unmade =
        |home: &Home| !home.is_for_the_person(&real) && home.tools_entry(&real).is_some_and(|it| !it.exists());
    let is_new = home.as_ref().is_some_and(is_unmade) && outside::may_be_private(rules, &name);
    let reading = match unserved.is_some() || is_new {
        true => Reading::Plain,
        false => outside::reading(rules, survey, home.as_ref(), (&name, None), false),
    };
    let is_temporary = matches!(reading, Reading::Plain) && temporary().any(|dir| real.starts_with(dir));
    let is_writable = matches!(unserved, Some(Unserved::Shared | Unserved::Cache)) || is_new || is_temporary;
    let how = unserved.map(Unserved::describe).or(is_new.then_some(", and private to this workspace once it is made"));
    let basis = match reading {
        Reading::Refused(basis) => basis,
        Reading::Masked => Basis::built_in(RuleKind::Elsewhere, Some(", and shown less its tokens")),
        Reading::Plain => Basis::built_in(RuleKind::Elsewhere, how),
    };
    let (rule, shown) = (
        rules.rule(basis),
        PathBuf::from(with_tilde(&if path.ancestors().any(|it| it.ends_with("..")) {
            resolved(path)
        } else {
            path.into()
        })),
    );
    Explanation {
        path: shown.as_path().into(),
        read: !matches!(reading, Reading::Refused(_)),
        change: if is_writable { Permission::Scratch } else { Permission::Refused },
        operator_hint: (!matches!(reading, Reading::Plain)).then(|| remedy_outside(&shown)),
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
