//! Brings the agent's private copies of its settings up to date, before a run.
//!
//! A copy's base is the person's file with this run's amendment made to it. So one three-way merge carries the person's
//! changes over, keeps the agent's, and takes out what an earlier run added.

use std::collections::BTreeMap;
use std::path::Path;

use rustix::process::{getegid, geteuid};
use safe_workflow_fs::{Kind, Root, WsPath};

use super::resolve::below;
use crate::error::Result;
use crate::held;
use crate::sandbox::Amendment;
use crate::shadows::{Content, Shadows};

/// `root` is the machine's. Where the person's changes and the agent's conflict, the agent's are dropped.
pub fn refresh(
    shadows: &Shadows,
    root: &Root,
    amendments: &[Amendment],
    is_due: impl Fn(&WsPath) -> bool,
) -> Result<()> {
    let due = shadows.below(&WsPath::root()).into_iter().filter(is_due);
    let mut paths: BTreeMap<_, _> = due.map(|path| (path, None)).collect();
    paths.extend(amendments.iter().filter_map(|it| Some((below(Path::new("/"), &it.file)?, Some(it)))));
    for (path, amendment) in paths {
        let Ok(real) = Content::real(root, &path) else { continue };
        let amend = |content: Option<Content>| amendment.and_then(|it| amended(it, content.as_ref())).or(content);
        let (base, change) = (amend(real.clone()), shadows.change(&path)?);
        let merged = change.as_ref().and_then(|change| held::merged(change, base.as_ref()).flatten());
        // The agent may have taken the amendment out of its copy.
        let own = amend(merged.or_else(|| base.clone())).filter(|own| Some(own) != real.as_ref());
        match (own, change) {
            (own @ Some(_), Some(change)) if (&change.base, &change.own) == (&base, &own) => {}
            (Some(own), _) => shadows.rebase(&path, base.as_ref(), &own)?,
            (None, _) => shadows.end(&path)?,
        }
    }
    Ok(())
}

fn amended(amendment: &Amendment, content: Option<&Content>) -> Option<Content> {
    let owner = (geteuid().as_raw(), getegid().as_raw());
    let missing = Content { kind: Kind::File, mode: 0o600, owner, bytes: Vec::new() };
    let content = Some(content.unwrap_or(&missing)).filter(|content| content.kind == Kind::File)?;
    let bytes = (amendment.edit)(str::from_utf8(&content.bytes).ok()?)?.into_bytes();
    (bytes != content.bytes).then(|| Content { bytes, ..content.clone() })
}
