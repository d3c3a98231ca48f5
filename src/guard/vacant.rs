//! Answers for a workspace that has no store, so that a command that only looks does not make one.

pub use super::task::draft;
pub use super::timeline::no_history;
use super::{path_of, views};
use crate::api::{Banner, StatusReply, Why};
use crate::error::{Error, Result};
use crate::gate::{self, Explanation};
use crate::rules::Rules;
use crate::settings::Settings;
use crate::workflow::{Author, CheckState, Standing, Task};

pub fn is_vacant(settings: &Settings) -> bool {
    let found = settings.workspace.join(&settings.state_dir_name).symlink_metadata();
    found.is_err_and(|cause| cause.kind() == std::io::ErrorKind::NotFound)
}

pub fn status(settings: &Settings) -> StatusReply {
    let waiting = |command: &String| CheckState {
        command: command.clone(),
        author: Author::Operator,
        state: Standing::NotRun,
        reason: None,
        at: None,
    };
    StatusReply {
        checks: settings.checks.iter().map(waiting).collect(),
        hint: views::advice(&Task::default(), &[], false),
        ..StatusReply::default()
    }
}

pub fn why(settings: &Settings, op: &Why) -> Result<Explanation> {
    gate::explain_unguarded(&Rules::new(settings, None)?, &path_of(&op.path, &settings.workspace)?, op.is_dir)
}

pub fn banner(settings: &Settings) -> Banner {
    views::banner_of(settings)
}

pub fn no_contract() -> Error {
    super::no_contract()
}
