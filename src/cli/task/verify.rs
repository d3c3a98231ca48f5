//! `verify` for people: the output as it comes, then a verdict for each command.
//!
//! Ctrl-C needs no handler. It ends this process, and the guard ends the command of a caller that has gone.

use std::process::ExitCode;

use console::style;

use crate::cli::output::{self, say};
use crate::cli::words::Tone;
use crate::cli::{Global, questions};
use crate::control::Client;
use crate::control::protocol::{Event, Verification, Verify};
use crate::error::Result;
use crate::text;

#[derive(Debug, clap::Args)]
pub struct VerifyArgs {
    /// A shell command, as one argument [default: every check]
    #[arg(value_name = "CMD")]
    command: Option<String>,
    /// Stop each command after this long [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    timeout: Option<u64>,
}

pub fn run(args: VerifyArgs, global: &Global) -> Result<ExitCode> {
    let verify = Verify { command: args.command, timeout_ms: args.timeout.map(|seconds| seconds.saturating_mul(1000)) };
    let mut transcript = Transcript::default();
    let reply =
        Client::connect(&global.workspace()?)?.for_run(global.run).send_with(&verify, &mut |event| match event {
            Event::Running { command } if !global.json => {
                transcript.end_line();
                say!("{}", style(format!("$ {}", text::line(&command))).bold());
            }
            Event::Output { text } if !global.json => transcript.print(&text),
            other => questions::on_event(other),
        });
    transcript.end_line();
    let reply = reply?;
    let all =
        if reply.verifications.is_empty() { std::slice::from_ref(&reply.verification) } else { &reply.verifications };
    global.show(&reply, |_| all.iter().for_each(print_verdict));
    Ok(if all.iter().all(|verification| verification.passed) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A command's output, piece by piece, as plain lines.
#[derive(Default)]
struct Transcript {
    is_mid_line: bool,
    is_after_return: bool,
}

impl Transcript {
    fn print(&mut self, piece: &str) {
        // Colours are dropped, since they would be unreadable once escaped. A progress bar's redraws become lines.
        let piece = console::strip_ansi_codes(piece);
        let rest = piece.strip_prefix('\n').filter(|_| self.is_after_return).unwrap_or(&piece);
        let lines = rest.replace("\r\n", "\n").replace('\r', "\n");
        self.is_after_return = piece.ends_with('\r');
        if !lines.is_empty() {
            self.is_mid_line = !lines.ends_with('\n');
            output::bytes(text::block(&lines).as_bytes());
        }
    }

    fn end_line(&mut self) {
        if std::mem::take(self).is_mid_line {
            say!();
        }
    }
}

fn print_verdict(verification: &Verification) {
    let took = format!("{:.1} s", verification.duration_ms as f64 / 1000.0);
    let (verdict, tone, detail) = match verification.exit_code {
        _ if verification.passed && verification.fresh => ("passed", Tone::Good, took),
        _ if verification.passed => ("stale", Tone::Attention, format!("passed in {took}")),
        Some(code) if !verification.timed_out => ("failed", Tone::Bad, format!("exit status {code}, {took}")),
        _ => ("failed", Tone::Bad, format!("stopped at its time limit, {took}")),
    };
    say!("{:<6}  {}  ({detail})", tone.paint(verdict).bold(), text::line(&verification.command));
    let hint = verification.hint.as_ref().map(|hint| hint.replace("timeoutMs", "--timeout"));
    for remark in [&verification.stale, &hint].into_iter().flatten().flat_map(|remark| remark.lines()) {
        say!("        {}", text::line(remark));
    }
    if verification.unconfined {
        output::warning(
            "it ran unconfined: this machine offers no namespaces, so it could write outside the workspace",
        );
    }
}
