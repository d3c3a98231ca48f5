//! From a contract's verifications to the state of each check, and to whether the task can close.

use super::Task;
use crate::api::{Author, CheckState, CheckStatus, Contract, ContractStatus, Outcome, Verification};
use crate::settings::Settings;
use crate::text;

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

/// Also sets the contract's status. Its passes must be up to date.
pub fn assess(contract: &mut Contract, checks: Vec<(String, Author)>, is_running: impl Fn(&str) -> bool) -> Assessment {
    let state_of = |(command, author): (String, Author)| {
        let latest = contract.verifications.iter().rfind(|verification| verification.command == command);
        let state = match latest {
            _ if is_running(&command) => CheckStatus::Running,
            None => CheckStatus::NotRun,
            Some(Verification { passed: false, .. }) => CheckStatus::Failed,
            Some(Verification { fresh: false, .. }) => CheckStatus::Stale,
            Some(_) => CheckStatus::Fresh,
        };
        let reason = latest.filter(|_| state == CheckStatus::Stale).and_then(|pass| pass.stale.clone());
        CheckState { command, author, state, reason, at: latest.map(|latest| latest.at) }
    };
    let checks: Vec<_> = checks.into_iter().map(state_of).collect();
    let latest =
        Vec::from_iter(contract.verifications.last().map(|last| state_of((last.command.clone(), Author::Unknown))));
    let (noun, deciding) =
        if checks.is_empty() { ("the latest verification", &latest) } else { ("the check", &checks) };
    let has_failed = deciding.iter().any(|check| check.state == CheckStatus::Failed);
    let blockers: Vec<_> = deciding.iter().filter_map(|check| blocker(noun, check)).collect();
    contract.status = match () {
        _ if has_failed => ContractStatus::Failed,
        _ if blockers.is_empty() && !deciding.is_empty() => ContractStatus::Passed,
        _ => ContractStatus::Active,
    };
    let closing = match contract.status {
        _ if checks.is_empty() && contract.acceptance.is_empty() && !has_failed => Ok(Outcome::Unverified),
        ContractStatus::Passed => Ok(Outcome::Verified),
        _ if deciding.is_empty() => Err(vec!["the contract has acceptance criteria, and nothing was verified".into()]),
        _ => Err(blockers),
    };
    Assessment { checks, closing }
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
