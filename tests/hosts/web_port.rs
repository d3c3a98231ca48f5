//! Whoever is signed in to `dsh web` can answer its dialogs, so the agent's shell must not be able to sign in.

use serde_json::json;

use crate::dsh::Dsh;
use crate::project;
use crate::support::{Run, Who};

on_both_versions!(the_key_in_the_credentials_file_signs_nobody_in);

fn the_key_in_the_credentials_file_signs_nobody_in(version: &str) {
    let s = project(Who::Root);
    let script = s.base.join("sign-in.mjs");
    s.write(&script, include_str!("js/sign-in.mjs"));
    // Without the plugin it does, which shows that the cookie is well made.
    for (launcher, shell) in [(s.command("env"), 200), (s.binary(&["run", "--"]), 401)] {
        let (_dsh, address) = Dsh::new(&s, version).serve_through(launcher);
        let statuses = s.command("node").arg(&script).arg(address).run().ok().json();
        assert_eq!(statuses, json!({"person": 200, "shell": shell}));
    }
}
