//! Which contract binds the agent, and what each of its moves needs.
//!
//! A contract only narrows the operator's rules, and the agent cannot shed one unnoticed: closing it leaves its rules in
//! force, and every way to other rules leads past a person or past the operator's choice of mode.

mod contract;
pub mod evidence;
pub mod file;

use crate::api::{Author, Contract, Role};
use crate::approvals::Grants;
use crate::rules::Scope;
use crate::settings::{ApprovalMode, Settings};

/// Each agent has its own names for running a command and for changing a file.
const SHELL_TOOLS: &[&str] = &["bash", "pwsh", "powershell", "shell", "monitor", "run_code", "terminal_send"];
const FILE_TOOLS: &[&str] = &["fs_write", "fs_edit", "str_replace_editor", "multiedit", "notebookedit", "apply_patch"];
const OTHER_MUTATING_TOOLS: &[&str] = &["write", "edit", "delete", "move", "copy", "rename", "mkdir"];
/// A contract that leaves one of these ungated trades questions about calls for one about its scope.
const MAIN_TOOLS: [&str; 3] = ["bash", "write", "edit"];

/// What must happen before the agent gets its way. Each text completes "because …".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Consent {
    Nothing,
    /// Mode `allow` gives it.
    Approval(String),
    /// No mode gives it.
    Person(String),
}

#[derive(Clone, Debug, Default)]
pub struct Task {
    /// The open one, else the latest.
    pub contract: Option<Contract>,
    /// The agent closed it in this run of the guard, so its rules still hold.
    pub still_binds: bool,
    /// Forbidden paths that a person opened for this task. They are never stored.
    pub readable_paths: Vec<String>,
    /// The closed contract, as the operator has widened it since. It is never stored.
    pub widened: Option<Contract>,
    /// Goes up when the task is replaced, closed or amended by the agent, which outdates a question about it.
    pub generation: u64,
}

impl Task {
    pub fn open(&self) -> Option<&Contract> {
        self.contract.as_ref().filter(|contract| contract.is_open())
    }

    pub fn open_mut(&mut self) -> Option<&mut Contract> {
        self.contract.as_mut().filter(|contract| contract.is_open())
    }

    /// The contract whose rules hold.
    pub fn binding(&self) -> Option<&Contract> {
        self.contract.as_ref().filter(|contract| contract.is_open() || self.still_binds)
    }

    /// The contract to widen, so that the rules which hold are.
    pub fn binding_mut(&mut self) -> Option<&mut Contract> {
        match self.contract.as_mut()? {
            contract if contract.is_open() => Some(contract),
            closed => self.still_binds.then(|| self.widened.get_or_insert_with(|| closed.clone())),
        }
    }

    pub fn scope(&self) -> Option<Scope> {
        self.widened.as_ref().or(self.binding()).map(|contract| Scope {
            allowed_paths: contract.allowed_paths.clone(),
            forbidden_paths: contract.forbidden_paths.clone(),
            readable_paths: self.readable_paths.clone(),
            closed: !contract.is_open(),
        })
    }

    pub fn started(&self, contract: Contract) -> Self {
        Self {
            contract: Some(contract),
            still_binds: false,
            readable_paths: Vec::new(),
            widened: None,
            generation: self.generation + 1,
        }
    }

    pub fn closed(&self, contract: Contract, by: Role) -> Self {
        Self { still_binds: by != Role::Operator, ..self.started(contract) }
    }

    /// The operator's, then the open contract's.
    pub fn checks(&self, settings: &Settings) -> Vec<(String, Author)> {
        let mut checks: Vec<_> = settings.checks.iter().map(|check| (check.clone(), Author::Operator)).collect();
        if let Some(contract) = self.open() {
            let own = contract.checks.iter().filter(|check| !settings.checks.contains(check));
            checks.extend(
                own.map(|check| (check.clone(), contract.check_authors.get(check).copied().unwrap_or_default())),
            );
        }
        checks
    }

    pub fn need_to_start(&self, new: &Contract, settings: &Settings) -> Consent {
        let ungated = ungated_main_tools(new, settings);
        match self.binding() {
            Some(old) if old.is_open() => Consent::Person(format!("it replaces the open contract {}", old.id.0)),
            Some(old) if old.author == Author::Operator => {
                Consent::Person(format!("it lifts the rules of the operator's contract {}", old.id.0))
            }
            Some(old) => Consent::Approval(format!("it lifts the rules of the closed contract {}", old.id.0)),
            None if settings.approval_mode == ApprovalMode::Ask && !ungated.is_empty() => {
                Consent::Approval(format!("it lets {} run without a question for each call", ungated.join(", ")))
            }
            None => Consent::Nothing,
        }
    }

    pub fn need_to_abandon(&self) -> Consent {
        match self.open() {
            Some(contract) if contract.author == Author::Operator => {
                Consent::Person("the operator wrote the contract".into())
            }
            _ => Consent::Nothing,
        }
    }

    pub fn need_for_tool(&self, tool: &str, mutating: bool, settings: &Settings, grants: &Grants) -> Consent {
        if grants.has_tool(tool) {
            return Consent::Nothing;
        }
        if let Some(named) = gating(&settings.require_approval_for, tool, mutating) {
            return Consent::Approval(format!("the operator's requireApprovalFor names {named}"));
        }
        let Some(contract) = self.binding() else { return Consent::Nothing };
        let whose = if contract.is_open() { "the contract" } else { "the closed contract, whose rules still hold," };
        if let Some(named) = gating(&contract.require_approval_for, tool, mutating) {
            Consent::Approval(format!("{whose} names {named} in requireApprovalFor"))
        } else if mutating && gates_every_tool(contract, settings) {
            Consent::Approval(format!("{whose} gates every tool that changes things"))
        } else {
            Consent::Nothing
        }
    }

    /// For the result of `start`: which tool calls the open contract holds back from now on, if any.
    pub fn gating_note(&self, settings: &Settings, reader: Role) -> Option<String> {
        let contract = self.open().filter(|_| settings.approval_mode != ApprovalMode::Allow)?;
        let tools = match gates_every_tool(contract, settings) {
            true => "any tool that changes things, such as bash, write and edit,".to_owned(),
            false => contract.require_approval_for.join(" or "),
        };
        let (effect, answer) = match (settings.approval_mode, reader) {
            (ApprovalMode::Deny, _) => ("is refused, because approvalMode is deny", ""),
            (_, Role::Operator) => (
                "waits for a person's approval",
                " Answer in `safe-workflow watch`; --require-approval-for names the tools.",
            ),
            _ => ("waits for a person's approval", ""),
        };
        Some(format!("From now on each call of {tools} that a hook or plugin reports {effect}.{answer}"))
    }

    pub fn need_to_verify(&self, command: &str, settings: &Settings, grants: &Grants) -> Consent {
        let is_backed = |(check, author): &(String, Author)| check == command && author.is_person_backed();
        if grants.has_command(command) || self.checks(settings).iter().any(is_backed) {
            return Consent::Nothing;
        }
        match self.need_for_tool("bash", true, settings, grants) {
            Consent::Approval(rule) => Consent::Approval(format!("verify is gated like bash, and {rule}")),
            other => other,
        }
    }
}

/// `hint` is what the harness says of this call.
pub fn is_mutating(tool: &str, hint: Option<bool>, settings: &Settings) -> bool {
    let is_known = || [SHELL_TOOLS, FILE_TOOLS, OTHER_MUTATING_TOOLS].iter().any(|tools| names(tools, tool));
    names(&settings.mutating_tools, tool) || hint.unwrap_or_else(is_known)
}

/// The entry of `gated` that gates `tool`. A main tool stands for all that do its work, or they would be ways round it.
fn gating<'a>(gated: &[String], tool: &'a str, mutating: bool) -> Option<&'a str> {
    let stand_ins: &[&str] = match mutating {
        true if names(SHELL_TOOLS, tool) => &["bash"],
        true if names(FILE_TOOLS, tool) => &["edit", "write"],
        _ => &[],
    };
    std::iter::once(tool).chain(stand_ins.iter().copied()).find(|name| names(gated, name))
}

fn gates_every_tool(contract: &Contract, settings: &Settings) -> bool {
    // Nobody agreed to the short list of a contract that was found here, or that was started in another mode.
    let lacks_consent = settings.approval_mode == ApprovalMode::Ask
        && !contract.author.is_person_backed()
        && !ungated_main_tools(contract, settings).is_empty();
    contract.require_approval_for.is_empty() || lacks_consent
}

fn ungated_main_tools(contract: &Contract, settings: &Settings) -> Vec<&'static str> {
    let gated = &contract.require_approval_for;
    let is_ungated =
        |tool: &&str| !gated.is_empty() && !names(gated, tool) && !names(&settings.require_approval_for, tool);
    MAIN_TOOLS.into_iter().filter(is_ungated).collect()
}

fn names(tools: &[impl AsRef<str>], tool: &str) -> bool {
    tools.iter().any(|named| named.as_ref().eq_ignore_ascii_case(tool))
}
