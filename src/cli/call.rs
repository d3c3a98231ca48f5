//! `call`: the `safe_workflow` tool for an agent that has only a shell.
//!
//! A model reads all of this command's output. So it is always JSON, errors too, and never holds the operator's hint.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use serde_json::Value;

use super::{Global, output, questions};
use crate::control::protocol::{self, Event, LIMITS};
use crate::error::{Code, Context, Error, Failure, Result};

#[derive(Debug, clap::Args)]
pub struct CallArgs {
    /// The tool's arguments, or `-` to read them from standard input
    #[arg(value_name = "JSON")]
    request: OsString,
}

pub fn run(args: CallArgs, global: &Global) -> Result<ExitCode> {
    let outcome = call(args, global);
    match &outcome {
        Ok(result) => output::json(result),
        Err(error) => output::json(&Failure { error: error.clone().for_agent() }),
    }
    Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn call(args: CallArgs, global: &Global) -> Result<Value> {
    let mut request = args.request.into_vec();
    if request == b"-" {
        request.clear();
        // One byte over the limit is enough to be refused for it.
        let mut input = std::io::stdin().take(LIMITS.request_bytes as u64 + 1);
        input.read_to_end(&mut request).cannot(|| "read standard input")?;
    }
    // The parser would only say that the first byte is wrong.
    if request.starts_with(b"\xff\xfe") || request.starts_with(b"\xfe\xff") {
        return Err(Error::new(Code::InvalidJson, "the request is UTF-16", "Send it as UTF-8."));
    }
    if request.trim_ascii_start().starts_with(b"```") {
        return Err(Error::new(Code::InvalidJson, "the request is inside a Markdown fence", "Send only the JSON."));
    }
    let arguments = protocol::parse_line(&request)?.ok_or_else(|| {
        Error::new(Code::InvalidJson, "the request is empty", r#"Send one JSON object, such as {"action": "status"}."#)
    })?;
    global.client()?.call(arguments, &mut |event| {
        if let Event::Waiting { question } = event {
            questions::announce(&question);
        }
    })
}
