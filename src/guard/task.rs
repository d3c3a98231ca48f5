//! `start`, `amend` and `close`: the three requests that change the contract.
//!
//! Each has the same shape. Build the next state and see that its rules compile; get consent with no lock held; then, if
//! the task is still the one that the person was shown, store it and only then act on it.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::MutexGuard;
use serde_json::json;

use super::{Guard, Session, State, contracts, no_contract, no_guard, reach, wording};
use crate::api::CheckpointKind;
use crate::api::{Amend, Close, ContractReply, LIMITS, Start};
use crate::error::{Code, Error, Result};
use crate::rules::Rules;
use crate::settings::{Overrides, Settings};
use crate::workflow::{Author, Contract, ContractStatus, Ending, Need, Outcome, Question, Role, Task, Topic, shorten};

impl Guard {
    pub fn start(&self, session: &Session<'_>, op: &Start) -> Result<ContractReply> {
        let before = self.state.lock().clone();
        let mut contract = draft(op, &before.settings)?;
        let question = || {
            let summary = format!("Start the task \"{}\"", shorten(&contract.title, 120));
            let mut approved = contract.clone();
            approved.add_checks(&contract.checks, Author::AgentApproved);
            Question::new(Topic::Start, "start", &summary, "")
                .with_details(wording::scope_lines(before.task.binding(), &approved))
        };
        contract.author = match session.is_operator() {
            true => Author::Operator,
            false if self.obtain(session, before.task.need_to_start(&contract, &before.settings), question)? => {
                Author::AgentApproved
            }
            false => Author::Agent,
        };
        contract.add_checks(&contract.checks.clone(), contract.author);

        let mut state = self.resume(&before.task)?;
        let now = Timestamp::now();
        contract.id = contracts::new_id(&self.store, state.task.contract.as_ref(), now)?;
        (contract.created_at, contract.updated_at) = (now, now);
        let start = self.mark(CheckpointKind::Contract, &format!("start of {}", shorten(&contract.title, 120)))?;
        contract.note_checkpoint(&start.id);
        let replaced = state.task.open().cloned().map(|old| {
            let checks = self.assess(&state).checks;
            ended(old, Ending { outcome: Outcome::Abandoned, by: session.actor(), checkpoint_id: start.id, checks })
        });
        if let Some(old) = replaced.as_ref().or(state.task.contract.as_ref()) {
            contracts::archive(&self.store, old)?;
        }
        let next = State { task: state.task.started(contract.clone()), notes: Vec::new(), ..state.clone() };
        self.commit(&mut state, next)?;
        self.forget_task();
        replaced.iter().for_each(|old| self.log_close(old));
        let Contract { id, title, goal, allowed_paths, forbidden_paths, require_approval_for, checks, author, .. } =
            &contract;
        self.monitor.log("contract/start", json!({
            "id": id, "title": title, "by": session.actor(), "author": author, "goal": goal, "allowedPaths": allowed_paths,
            "forbiddenPaths": forbidden_paths, "requireApprovalFor": require_approval_for, "checks": checks,
        }));
        let inherited = Some(&state.settings.checks).filter(|checks| !checks.is_empty());
        let note = sentences([
            replaced.map(|old| {
                format!(
                    "It replaces the open task {} (\"{}\"), which is now abandoned.",
                    old.id,
                    shorten(&old.title, 120)
                )
            }),
            inherited.map(|checks| format!("The operator's checks must pass too: {}.", checks.join("; "))),
        ]);
        Ok(ContractReply { contract: Some(contract), note })
    }

    pub fn amend(&self, session: &Session<'_>, op: Amend) -> Result<ContractReply> {
        let mut flags = op.rules.clone().unwrap_or_default();
        flags.allowed_paths = patterns(&[op.allowed_paths, flags.allowed_paths].concat());
        flags.readable_paths = patterns(&[op.readable_paths, flags.readable_paths].concat());
        flags.checks = commands(&[op.checks, flags.checks].concat())?;
        let Overrides { allowed_paths, readable_paths, checks, .. } = flags.clone();
        if flags == Overrides::default() {
            let hint = "Give allowedPaths, readablePaths or checks.";
            return Err(Error::new(Code::InvalidArgument, "there is nothing to amend", hint));
        }
        let lists = Overrides { allowed_paths, readable_paths, checks, ..Overrides::default() };
        if flags != lists {
            session.require_operator("change the guard's own rules")?;
        }
        let before = self.state.lock().clone();
        let mut notes = Vec::new();
        if session.is_operator() {
            self.check_amendable(&before, &flags, &lists, &mut notes)?;
        } else {
            let old = before.task.open().ok_or_else(no_contract)?;
            let next = amended(&before, &flags, Role::Agent)?;
            let rules = Rules::new(&next.settings, next.task.scope().as_ref())?;
            notes.extend(reach::shortfalls(&rules, &flags.allowed_paths));
            let opened = Some(&flags.readable_paths).filter(|paths| !paths.is_empty());
            // The log and the report keep only the summary.
            let wishes = [("read", &flags.readable_paths), ("change", &flags.allowed_paths), ("check", &flags.checks)];
            let wishes = wishes.iter().filter(|(_, list)| !list.is_empty());
            let wishes: Vec<_> =
                wishes.map(|(verb, list)| format!("{verb} {}", shorten(&list.join(", "), 80))).collect();
            let summary = format!("Amend the task \"{}\": {}", shorten(&old.title, 120), wishes.join("; "));
            let question = Question::new(Topic::Amend, "amend", &summary, "")
                .with_details(op.reason.as_ref().map(|reason| format!("the agent's reason: {}", shorten(reason, 400))))
                .with_details(wording::scope_lines(Some(old), next.task.open().unwrap_or(old)))
                .with_details(
                    opened.map(|paths| format!("forbidden files that the model may then read: {}", paths.join(", "))),
                )
                .with_details(&notes);
            self.obtain(session, Need::Person("only a person can change a contract".into()), || question)?;
        }

        let mut state = self.resume(&before.task)?;
        let next = amended(&state, &flags, session.actor())?;
        self.commit(&mut state, next)?;
        let contract = state.task.open().map(Contract::abridged);
        self.monitor.log(
            "contract/amend",
            json!({
                "id": contract.as_ref().map(|contract| &contract.id), "by": session.actor(), "reason": op.reason,
                "allowedPaths": flags.allowed_paths, "readablePaths": flags.readable_paths, "checks": flags.checks,
                "rules": (flags != lists).then_some(&flags),
            }),
        );
        Ok(ContractReply { contract, note: (!notes.is_empty()).then(|| notes.join(" ")) })
    }

    /// Refuses an amendment of the operator's that could have no effect.
    fn check_amendable(
        &self,
        state: &State,
        flags: &Overrides,
        lists: &Overrides,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        let is_stored = flags == lists && flags.readable_paths.is_empty() && state.task.open().is_some();
        if self.mode().is_none() && !is_stored {
            let hint = "With no guard, only an open contract's --allow and --check can be amended. Give other rules \
                        to `safe-workflow run` or `safe-workflow mount`.";
            return Err(no_guard(&self.workspace).for_operator(hint));
        }
        if flags.max_store_size.is_some() || !flags.writable_dirs.is_empty() {
            let message = "--max-store-size and --writable are fixed when the guard starts";
            return Err(Error::new(Code::InvalidArgument, message, "Start the guard again with them."));
        }
        if state.task.lingers {
            notes.push("The closed contract's rules still hold. `safe-workflow close` lifts them.".into());
        }
        Ok(())
    }

    pub fn close(&self, session: &Session<'_>, op: &Close) -> Result<ContractReply> {
        if op.force {
            session.require_operator("close a contract by force")?;
        }
        let before = self.state.lock().task.clone();
        if before.lingers && session.is_operator() {
            return self.lift(&before);
        }
        let title = &before.open().ok_or_else(no_contract)?.title;
        if op.abandon && !session.is_operator() {
            let question = || {
                let state = self.state.lock().clone();
                let standing = match self.assess(&state).verdict {
                    Ok(Outcome::Verified) => "although its checks have passed",
                    Ok(_) => "which has no checks",
                    Err(_) => "with its checks not passed",
                };
                let summary = format!("Abandon the task \"{}\", {standing}", shorten(title, 120));
                Question::new(Topic::Abandon, "close", &summary, "")
            };
            self.obtain(session, before.need_to_abandon(), question)?;
        }

        let mut state = self.resume(&before)?;
        let contract = state.task.open().ok_or_else(no_contract)?.clone();
        let judge = || {
            let standing = self.assess(&state);
            match standing.verdict {
                _ if op.abandon => Ok((Outcome::Abandoned, standing.checks)),
                Ok(outcome) => Ok((outcome, standing.checks)),
                Err(_) if op.force => Ok((Outcome::Forced, standing.checks)),
                Err(blockers) => Err(self.unverified(session, &blockers)),
            }
        };
        judge()?;
        let leftovers = self.sweep()?;
        let end = self.mark(CheckpointKind::Manual, &format!("end of {}", shorten(&contract.title, 120)))?;
        // Again, so that the verdict is on exactly the files that the checkpoint holds.
        let (outcome, checks) = judge()?;
        let contract = ended(contract, Ending { outcome, by: session.actor(), checkpoint_id: end.id, checks });
        let next = State { task: state.task.closed(contract.clone(), session.actor()), ..state.clone() };
        self.commit(&mut state, next)?;
        self.forget_task();
        self.log_close(&contract);

        let note = sentences([
            (outcome == Outcome::Unverified).then(|| "It had no checks, so it is closed as unverified.".to_owned()),
            (!leftovers.is_empty())
                .then(|| format!("{} went into history.", crate::text::counted(leftovers.len(), "staging file"))),
            state.task.lingers.then(|| "Its rules hold until the next start, or until the guard ends.".to_owned()),
        ]);
        Ok(ContractReply { contract: Some(contract.abridged()), note })
    }

    fn lift(&self, before: &Task) -> Result<ContractReply> {
        let mut state = self.resume(before)?;
        let task = Task { lingers: false, generation: before.generation + 1, ..state.task.clone() };
        let next = State { task, ..state.clone() };
        self.commit(&mut state, next)?;
        let contract = state.task.contract.as_ref().map(Contract::abridged);
        self.monitor.log(
            "contract/lift",
            json!({ "id": contract.as_ref().map(|contract| &contract.id), "by": Role::Operator }),
        );
        Ok(ContractReply { contract, note: Some("The agent had closed it. Its rules are lifted now.".into()) })
    }

    fn unverified(&self, session: &Session<'_>, blockers: &[String]) -> Error {
        let message = format!("the contract cannot be closed: {}", blockers.join("; "));
        self.monitor.refuse_request(&session.peer, "close", &blockers.join("; "));
        let hint = "Make it pass with the action verify, change nothing afterwards, and close again. To give the task \
                    up, close with abandon.";
        Error::new(Code::Unverified, message, hint)
            .for_operator("Run `safe-workflow verify`, or close it with `--abandon` or `--force`.")
    }

    /// Locks the state, if the task is still what it was.
    pub(super) fn resume(&self, before: &Task) -> Result<MutexGuard<'_, State>> {
        let state = self.state.lock();
        if state.task.generation != before.generation {
            let hint = "Look at it with the action status, then try again.";
            return Err(Error::new(Code::Conflict, "the contract changed while this request waited", hint));
        }
        Ok(state)
    }

    /// Evidence and answers belong to one task.
    fn forget_task(&self) {
        self.gate.end_task();
        self.monitor.evidence(|evidence| evidence.clear());
        let mut approvals = self.monitor.approvals.lock();
        (approvals.grants, approvals.approved_once) = Default::default();
    }

    fn log_close(&self, contract: &Contract) {
        if let Some(Ending { outcome, by, checkpoint_id, .. }) = &contract.ended {
            let line = json!({ "id": contract.id, "outcome": outcome, "by": by, "checkpointId": checkpoint_id });
            self.monitor.log("contract/close", line);
        }
    }
}

/// The contract that `op` asks for, if its rules compile.
pub fn draft(op: &Start, settings: &Settings) -> Result<Contract> {
    let contract = Contract {
        title: required("title", &op.title)?,
        goal: required("goal", &op.goal)?,
        acceptance: tidy(&op.acceptance),
        allowed_paths: patterns(&op.allowed_paths),
        forbidden_paths: op.forbidden_paths.as_deref().map_or_else(|| settings.forbidden_patterns(), patterns),
        require_approval_for: tidy(&op.require_approval_for),
        checks: commands(&op.checks)?,
        ..Contract::default()
    };
    Rules::new(settings, Task::default().started(contract.clone()).scope().as_ref())?;
    Ok(contract)
}

/// The agent's amendment changes only the task. The operator's changes the settings too.
fn amended(state: &State, flags: &Overrides, by: Role) -> Result<State> {
    let mut next = state.clone();
    let has_contract = state.task.open().is_some();
    if by == Role::Operator {
        let checks = if has_contract { Vec::new() } else { flags.checks.clone() };
        next.operator = Arc::new(state.operator.amended(&Overrides { checks, ..flags.clone() })?);
    }
    if let Some(contract) = next.task.contract.as_mut().filter(|_| has_contract) {
        contract.allow(&flags.allowed_paths);
        contract.add_checks(&flags.checks, if by == Role::Operator { Author::Operator } else { Author::AgentApproved });
        if contract.checks.len() > LIMITS.list_items {
            let message = format!("a contract can have {} checks", LIMITS.list_items);
            return Err(Error::new(Code::LimitExceeded, message, "Join some into one command."));
        }
        contract.updated_at = Timestamp::now();
        next.task.readable_paths.extend_from_slice(&flags.readable_paths);
        // The operator may amend while the agent's request waits, as one way of answering it.
        next.task.generation += u64::from(by != Role::Operator);
    }
    Ok(next)
}

fn ended(mut contract: Contract, ending: Ending) -> Contract {
    contract.note_checkpoint(&ending.checkpoint_id);
    Contract { status: ContractStatus::Closed, updated_at: Timestamp::now(), ended: Some(ending), ..contract }
}

fn required(name: &str, text: &str) -> Result<String> {
    let missing =
        || Error::new(Code::InvalidArgument, format!("{name} is required for start"), "Give a title and a goal.");
    Some(text.trim()).filter(|text| !text.is_empty()).map(String::from).ok_or_else(missing)
}

/// Trimmed. An empty one is kept for the rules to refuse, since a list without it could allow everything.
fn patterns(texts: &[String]) -> Vec<String> {
    texts.iter().map(|text| text.trim().to_owned()).collect()
}

/// An empty check is most often a variable that was not set. Without it the task would close with nothing proved.
fn commands(checks: &[String]) -> Result<Vec<String>> {
    match checks.iter().any(|check| check.trim().is_empty()) {
        true => Err(Error::new(Code::InvalidArgument, "a check is empty", "Give a command, or leave the check out.")),
        false => Ok(tidy(checks)),
    }
}

fn sentences(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    parts.into_iter().flatten().reduce(|all, next| format!("{all} {next}"))
}

/// Trimmed, without blanks and repeats.
fn tidy(texts: &[String]) -> Vec<String> {
    let mut tidied = Vec::new();
    for text in patterns(texts) {
        if !text.is_empty() && !tidied.contains(&text) {
            tidied.push(text);
        }
    }
    tidied
}
