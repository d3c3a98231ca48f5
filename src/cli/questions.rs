//! `pending`, `approve` and `deny`: the guard's questions, for a person with no dialog.

use std::process::ExitCode;

use console::style;
use jiff::Timestamp;

use super::Global;
use super::output::{self, note, say};
use crate::control::protocol::{Answer, AnswerReply, Event, Pending, PendingReply, Question, QuestionId, Topic};
use crate::error::Result;
use crate::text::{self, counted};

#[derive(Debug, clap::Subcommand)]
pub enum QuestionsCommand {
    /// List the questions that wait for a person
    ///
    /// A question that nobody answers in time is a no. None times out while `watch` is open. Held changes are listed
    /// too, each with its diff. They never time out, and can be answered with no guard running.
    Pending,
    /// Say yes to a question
    ///
    /// The yes covers that one operation, unless an option makes it cover more. Where the operation has already failed,
    /// as a create or a rename does at once, it passes when it is tried again. A yes to a check's read holds for that
    /// check until the task ends.
    #[command(after_long_help = "Examples:
  safe-workflow approve 3
  safe-workflow approve 3 --pattern 'migrations/**'")]
    Approve {
        /// The question's number, from `pending`
        id: QuestionId,
        /// Also cover similar operations for the rest of the task, as `pending` describes
        #[arg(long)]
        task: bool,
        /// Cover these paths for the rest of the task; for a held change, accept all that were listed there
        #[arg(long)]
        pattern: Option<String>,
    },
    /// Say no to a question
    Deny {
        /// The question's number, from `pending`
        id: QuestionId,
        /// Also say no to the other questions about these paths
        #[arg(long)]
        pattern: Option<String>,
    },
}

pub fn run(command: QuestionsCommand, global: &Global) -> Result<ExitCode> {
    let mut client = global.client()?;
    let answer = match command {
        QuestionsCommand::Pending => {
            global.show(&client.send(&Pending {})?, print_pending);
            return Ok(ExitCode::SUCCESS);
        }
        QuestionsCommand::Approve { id, task, pattern } => {
            Answer { id: Some(id), approve: true, for_task: task, pattern }
        }
        QuestionsCommand::Deny { id, pattern } => Answer { id: Some(id), approve: false, for_task: false, pattern },
    };
    global.show(&client.send(&answer)?, |reply| say!("{}", outcome(&answer, reply)));
    Ok(ExitCode::SUCCESS)
}

/// Keeps a command that waits for a person from looking hung.
pub fn announce(question: &Question) {
    note!("Waiting for a person to answer question {}: {}", question.id, question.summary);
}

/// As [`announce`], for a command whose reader may be that person.
pub fn on_event(event: Event) {
    let Event::Waiting { question } = event else { return };
    announce(&question);
    if !output::is_inside_run() {
        let id = question.id;
        output::hint(format_args!("In another terminal: `safe-workflow approve {id}`, or `safe-workflow deny {id}`."));
    }
}

/// What an answer did, on one line.
pub fn outcome(answer: &Answer, reply: &AnswerReply) -> String {
    let asked = reply.answered.first().map(|question| format!("question {} ({})", question.id, question.summary));
    let asked = asked.unwrap_or_default();
    let held: Vec<_> = reply
        .answered
        .iter()
        .filter(|it| it.topic == Topic::Held)
        .flat_map(|it| &it.path)
        .map(ToString::to_string)
        .collect();
    match (&reply.pattern, reply.answered.len()) {
        _ if !held.is_empty() && answer.approve => format!("Accepted: {}.", held.join(", ")),
        _ if !held.is_empty() => format!("Dropped the agent's version of {}.", held.join(", ")),
        _ if !answer.approve => format!("Denied {asked}."),
        (None, _) if reply.answered.first().is_some_and(|question| question.topic == Topic::Read) => {
            format!("Approved {asked}, for that check until the task ends.")
        }
        (None, _) => format!("Approved {asked}, once."),
        (Some(pattern), count) => {
            format!(
                "Approved {} for the rest of the task, which answers {}.",
                text::line(pattern),
                counted(count, "question")
            )
        }
    }
}

fn print_pending(reply: &PendingReply) {
    let Some(first) = reply.questions.first() else { return say!("No question is waiting.") };
    for question in &reply.questions {
        print_question(question);
    }
    output::hint(format_args!("Answer with `safe-workflow approve {0}` or `safe-workflow deny {0}`.", first.id));
}

fn print_question(question: &Question) {
    say!("{:<3} {}", style(question.id.0).yellow().bold(), style(&question.summary).bold());
    let covers =
        question.task_pattern.as_ref().map(|pattern| format!("With --task, a yes covers {}.", text::line(pattern)));
    let left = question.expires_at.map(|at| Timestamp::now().duration_until(at).as_secs().max(0));
    let expiry = left.map(|seconds| format!("It becomes a no in {seconds} s."));
    for line in question.details.iter().cloned().chain([question.origin()]).chain(covers).chain(expiry) {
        say!("    {line}");
    }
}
