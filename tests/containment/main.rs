//! What `run`, `mount` and `verify` stop, and what they let through, as root and as a plain user.

#[path = "../support/mod.rs"]
mod support;

use support::{Scratch, Who};

as_root_and_user!(an_unguarded_shell_reaches_everything);

/// The control for every refusal in this suite.
fn an_unguarded_shell_reaches_everything(who: Who) {
    let s = Scratch::of(who);
    let before = s.tree();
    s.sh("echo x > a && echo x > ~/.bashrc && test -w /dev/fuse && command -v safe-workflow && cargo -V").ok();
    s.sh("id -un").says(who.name());
    assert_eq!(s.tree().differences(&before), [std::path::Path::new("a")]);
}
