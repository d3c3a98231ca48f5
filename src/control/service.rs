//! From a request to the guard's method for it.

use std::path::Path;

use serde_json::Value;

use super::protocol::{Event, Message};
use crate::error::Result;

pub fn unguarded(_workspace: &Path, _message: Message, _on_event: &mut dyn FnMut(Event)) -> Result<Value> {
    todo!()
}
