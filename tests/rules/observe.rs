//! What the guard says happened. `tests/toolchains/` uses this too.

#![allow(dead_code, reason = "each test binary uses a part")]

use serde_json::Value;

use crate::support::Scratch;

/// What is recorded since the start, as `modified src/a`.
#[track_caller]
pub fn changes(s: &Scratch) -> Vec<String> {
    let diff = s.sw(&["diff", "start", "--stat", "--json"]).ok().json();
    let line = |change: &Value| format!("{} {}", text(&change["status"]), text(&change["path"]));
    diff["changes"].as_array().unwrap().iter().map(line).collect()
}

/// The log's refusals, as `write README.md`. Call it once the guard has ended.
pub fn refusals(s: &Scratch) -> Vec<String> {
    let mut lines: Vec<_> =
        s.audit_of("denied").iter().map(|line| format!("{} {}", text(&line["op"]), text(&line["path"]))).collect();
    lines.sort();
    lines.dedup();
    lines
}

/// Each script must fail with `EPERM`.
#[track_caller]
pub fn all_refused(s: &Scratch, scripts: &[&str]) {
    for script in scripts {
        s.sh(script).refused();
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

pub const NOTHING: [&str; 0] = [];

/// A shell command that swaps two paths in one step.
pub fn exchange(a: &str, b: &str) -> String {
    format!(
        "python3 -c 'import ctypes, os, sys; libc = ctypes.CDLL(None, use_errno=True)
libc.renameat2(-100, b\"{a}\", -100, b\"{b}\", 2) and sys.exit(os.strerror(ctypes.get_errno()))'"
    )
}
