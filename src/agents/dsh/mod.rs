//! What is known about DeepSeek Harness (DSH). `plugin/` holds the source of its plugin, which is shipped as it is.

mod home;
mod package;

pub use package::{FIND_MOUNT_ARG, find_mount, write_package};

use super::agent::AgentFacts;
use super::state::{SHARED_SKILLS, StateDir, StateLocation};
use crate::sandbox::Care::{Closed, Free, Records};
use crate::sandbox::Habits;

pub const FACTS: AgentFacts = AgentFacts {
    tried: "0.1.5",
    // The second is the executable in DeepSeek's Python wheel.
    habits: Habits { programs: &["dsh", "deepseek-harness*"], ..Habits::NONE },
    state: &[
        StateDir {
            location: StateLocation::Variable("DSH_HOME", ".dsh"),
            entries: &[
                (Closed, &[PATCH_FILE, ".env", "profiles", "skills", ".agent-presets", "AGENTS.md"]),
                (Records, &["sessions", "attachments"]),
            ],
            rest: Some(Free),
        },
        SHARED_SKILLS,
    ],
    keys: &["DEEPSEEK_*", "DSH_*"],
    protocol: None,
    bare_options: &[],
    worktree_options: &[],
    prepare: home::prepare,
};

/// The list of changes to DSH's plugins and their settings: in its home, in a profile, or in a package.
const PATCH_FILE: &str = "cordis.patch.yml";
/// The id of the installed plugin's row in a profile, and so its name in DSH's plugin list.
const ROW: &str = "safe-workflow";
/// The row of the plugin that this one replaces. Both register `safe_workflow`, so it is switched off.
const OLD_ROW: &str = "dsh-safe-workflow";
const ENTRY: &str = "index.mjs";
