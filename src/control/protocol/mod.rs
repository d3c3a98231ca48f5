//! The socket's language: one JSON object a line, one request at a time.
//!
//! A line with `action` is a `safe_workflow` call. It is always the agent's, and gets exactly one line back. Any other
//! line has `op`; it gets any number of lines with `event`, then its result. A refusal is `{"error": …}`.

#[cfg(test)]
mod fuzz;
mod parse;
mod tool;

pub use parse::{parse_line, parse_value};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use tool::tool;

pub use crate::api::*;
use crate::error::Result;

/// A request, tied to its result.
pub trait Op: Serialize {
    const NAME: &'static str;
    type Reply: DeserializeOwned;
}

macro_rules! ops {
    ($($name:literal $op:ident -> $reply:ty,)*) => {
        #[derive(Debug)]
        #[allow(dead_code, reason = "some handlers need nothing of their request")]
        #[allow(clippy::large_enum_variant, reason = "a connection has one at a time")]
        pub enum Request {
            $($op($op),)*
        }

        /// The result of a request. It is written to the wire as it is, with no tree of values in between.
        #[derive(Serialize)]
        #[serde(untagged)]
        #[allow(dead_code, clippy::large_enum_variant, reason = "one variant for each op, and one value at a time")]
        pub enum Reply {
            $($op($reply),)*
        }

        $(impl Op for $op {
            const NAME: &'static str = $name;
            type Reply = $reply;
        })*

        impl Request {
            const NAMES: &[&str] = &[$($name),*];

            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$op(_) => $name,)*
                }
            }

            /// `None` if there is no such op.
            fn from_fields(name: &str, fields: Value) -> Option<Result<Self>> {
                match name {
                    $($name => Some(parse::typed(fields).map(Self::$op)),)*
                    _ => None,
                }
            }
        }
    };
}

ops! {
    "start" Start -> ContractReply,
    "status" Status -> StatusReply,
    "checkpoint" TakeCheckpoint -> CheckpointReply,
    "restore" Restore -> RestoreReply,
    "verify" Verify -> VerifyReply,
    "close" Close -> ContractReply,
    "diff" Diff -> DiffReply,
    "amend" Amend -> ContractReply,
    "steps" Steps -> StepsReply,
    "revert" Revert -> RestoreReply,
    "bisect" Bisect -> BisectReply,
    "runs" Runs -> RunsReply,
    "blame" Blame -> BlameReply,
    "lay-out" LayOut -> LayOutReply,
    "hello" Hello -> HelloReply,
    "checkpoints" Checkpoints -> CheckpointsReply,
    "versions" Versions -> VersionsReply,
    "gc" Gc -> Reclaimed,
    "fsck" Fsck -> Checked,
    "why" Why -> Explanation,
    "allow" Allow -> AllowReply,
    "sign" Sign -> SignReply,
    "report" Report -> ReportReply,
    "log-head" LogHead -> LogHeadReply,
    "pending" Pending -> PendingReply,
    "answer" Answer -> AnswerReply,
    "subscribe" Subscribe -> Done,
    "show" Show -> Done,
    "stop" Stop -> Summary,
    "claim-host" ClaimHost -> ClaimHostReply,
    "call" Call -> Value,
    "before-tool" BeforeTool -> BeforeToolReply,
    "after-tool" AfterTool -> AfterToolReply,
    "prompt" Prompt -> Done,
    "before-stop" BeforeStop -> BeforeStopReply,
    "session-event" SessionEvent -> Done,
}

impl Request {
    /// Whether it would change a run's task or rules, so that it cannot be left open which run it is for.
    pub fn is_about_a_task(&self) -> bool {
        matches!(self, Self::Start(_) | Self::Close(_) | Self::Amend(_) | Self::Verify(_))
    }

    /// Whether serving it can take memory in proportion to all that has changed.
    pub fn reads_history(&self) -> bool {
        use Request::*;
        matches!(self, Status(_) | Diff(_) | Restore(_) | Report(_) | Close(_) | Gc(_) | Fsck(_))
            || matches!(self, Steps(_) | Revert(_) | Bisect(_) | Runs(_) | Blame(_) | LayOut(_))
    }
}

/// One line, understood.
#[derive(Debug)]
pub struct Message {
    pub request: Request,
    /// Present for a `safe_workflow` call, which `request` is then the action of.
    pub call: Option<CallContext>,
    /// The run that it is for, if it says.
    pub run: Option<RunId>,
}

#[derive(Debug, Default)]
pub struct CallContext {
    pub call_id: Option<String>,
    pub read_only: bool,
    /// It came as the op `call`, whose sender expects events.
    pub wants_events: bool,
}

/// A request or a result as one object: `op` or `action`, and then the fields of `body`.
#[derive(Serialize)]
pub struct Tagged<T> {
    #[serde(flatten)]
    pub tag: Tag,
    #[serde(flatten)]
    pub body: T,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tag {
    Op(&'static str),
    Action(&'static str),
}

impl Message {
    /// What its result begins with.
    pub fn tag(&self) -> Tag {
        if self.call.is_some() { Tag::Action(self.request.name()) } else { Tag::Op(self.request.name()) }
    }

    /// Whether it is the agent's, whoever sends it, because its result goes to a model.
    pub fn is_the_agents(&self) -> bool {
        use Request::{AfterTool, BeforeStop, BeforeTool, Prompt};
        self.call.is_some() || matches!(self.request, BeforeTool(_) | AfterTool(_) | Prompt(_) | BeforeStop(_))
    }
}
