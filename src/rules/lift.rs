//! The narrowest change to the rules that lets a refused operation through.

use safe_workflow_fs::WsPath;

use super::git::Part;
use super::{NoFacts, Rule, RuleKind, Rules};
use crate::api::{Lift, Opening};
use crate::settings::Source;

impl Rules {
    /// `None` if no rule can, or if it is a question that has to be answered.
    pub fn lift(&self, path: &WsPath, rule: &Rule, is_read: bool) -> Option<Lift> {
        let is_open_to_commits = || self.git_part(path, false, &NoFacts) != Some(Part::Closed);
        let opening = match (rule.kind, rule.source) {
            (RuleKind::Forbidden, _) if is_read => Opening::Read,
            (RuleKind::Outside, _) => Opening::Change,
            _ if rule.basis().is_for_git() && is_open_to_commits() => Opening::Git,
            (RuleKind::ReadOnly, Source::Default) if rule.pattern.as_deref() == Some("node_modules/**") => {
                Opening::Packages
            }
            (RuleKind::Forbidden | RuleKind::ReadOnly, _) => Opening::Unforbid,
            _ => return None,
        };
        Some(Lift { opening, path: path.into(), is_outside: false })
    }
}
