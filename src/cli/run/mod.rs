//! The commands that start and stop a guard.

use std::process::ExitCode;

use super::Global;
use crate::error::Result;

#[derive(Debug, clap::Subcommand)]
pub enum Command {}

pub fn run(command: Command, _global: &Global) -> Result<ExitCode> {
    match command {}
}
