//! From a contract's verifications to the state of each check, and to whether the task can close.

use super::Task;
use crate::api::{Author, CheckState, CheckStatus, Contract, Outcome, Verification};
use crate::settings::Settings;
use crate::text;

/// What is known of the checks beyond their stored results.
pub struct Freshness<'a> {
    pub is_running: &'a dyn Fn(&str) -> bool,
    /// Why a pass no longer counts, if it does not.
    pub staleness: &'a dyn Fn(&Verification) -> Option<String>,
}

pub struct Assessment {
    pub checks: Vec<CheckState>,
    /// How the open contract would close, or what stands in the way.
    pub closing: Result<Outcome, Vec<String>>,
}

/// With no open contract: the checks as the latest one left them, else the operator's.
pub fn assess_closed(task: &Task, settings: &Settings) -> Assessment {
    let not_run =
        |(command, author)| CheckState { command, author, state: CheckStatus::NotRun, reason: None, at: None };
    let ended = task.contract.as_ref().and_then(|contract| contract.ended.as_ref());
    let checks =
        ended.map_or_else(|| task.checks(settings).into_iter().map(not_run).collect(), |end| end.checks.clone());
    Assessment { checks, closing: Err(Vec::new()) }
}

pub fn assess(contract: &Contract, checks: Vec<(String, Author)>, freshness: &Freshness<'_>) -> Assessment {
    let state_of = |(command, author): (String, Author)| {
        let latest = contract.verifications.iter().rfind(|verification| verification.command == command);
        let (state, reason) = match latest {
            _ if (freshness.is_running)(&command) => (CheckStatus::Running, None),
            None => (CheckStatus::NotRun, None),
            Some(latest) if !latest.passed => (CheckStatus::Failed, None),
            Some(pass) => {
                (freshness.staleness)(pass).map_or((CheckStatus::Fresh, None), |why| (CheckStatus::Stale, Some(why)))
            }
        };
        CheckState { command, author, state, reason, at: latest.map(|latest| latest.at) }
    };
    let checks: Vec<_> = checks.into_iter().map(state_of).collect();
    let has_criteria = !checks.is_empty() || !contract.acceptance.is_empty();
    let blockers: Vec<_> = match contract.verifications.last() {
        _ if !checks.is_empty() => checks.iter().filter_map(|check| blocker("the check", check)).collect(),
        None if has_criteria => vec!["the contract has acceptance criteria, and nothing was verified".into()],
        Some(latest) if has_criteria || !latest.passed => {
            Vec::from_iter(blocker("the latest verification", &state_of((latest.command.clone(), Author::Unknown))))
        }
        _ => Vec::new(),
    };
    let outcome = if has_criteria { Outcome::Verified } else { Outcome::Unverified };
    Assessment { checks, closing: if blockers.is_empty() { Ok(outcome) } else { Err(blockers) } }
}

fn blocker(noun: &str, check: &CheckState) -> Option<String> {
    let fault = match check.state {
        CheckStatus::Fresh => return None,
        CheckStatus::NotRun => "has not been run".into(),
        CheckStatus::Running => "is still running".into(),
        CheckStatus::Failed => "failed".into(),
        CheckStatus::Stale => format!("passed, but {}", check.reason.as_deref().unwrap_or_default()),
    };
    Some(text::line(&format!("{noun} `{}` {fault}", text::shorten(&check.command, 200))).into_owned())
}
