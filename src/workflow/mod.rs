//! Contract, evidence and approvals, as a state machine. It does no I/O: the guard tells it what happened, and acts on
//! what it decides.

mod contract;
mod question;

pub use contract::{Author, CheckState, Contract, ContractStatus, Ending, Outcome, Role, Standing, Verification};
pub use question::{Question, QuestionId, Topic, Verdict};
