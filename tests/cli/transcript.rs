//! A shell session as it would stand in a terminal, for comparing with a snapshot.

use crate::support::Scratch;

/// What differs from one run to the next.
const VOLATILE: &[(&str, &str)] = &[
    (r"/srv/safe-workflow-test-\w+", "[base]"),
    (r"(?m)^(!?   outside    read-only, except) .*$", "$1 [directories]"),
    (r"/run/[\w/-]+\.sock", "[socket]"),
    (r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?Z?", "[time]"),
    (r"\bwf-[\w-]+", "[task]"),
    (r"\b[0-9a-f]{64}\b", "[hash]"),
    (r#"\b(pid"?[ =:]+)\d+"#, "${1}[pid]"),
    (r#"(durationMs"?[=:])\d+"#, "${1}[n]"),
    (r"\b\d+(\.\d)? s\b", "[n] s"),
    (r"\b\d+(\.\d+)? (B|KiB|MiB|bytes)\b", "[size]"),
    (r#"(Bytes":|"length":)\d+"#, "${1}[size]"),
];

pub struct Transcript<'a> {
    scratch: &'a Scratch,
    text: String,
}

impl<'a> Transcript<'a> {
    pub fn new(scratch: &'a Scratch) -> Self {
        Self { scratch, text: String::new() }
    }

    /// Runs each line in a shell of its own. Lines on standard error are marked with `!`, and follow the others.
    #[track_caller]
    pub fn type_in(&mut self, lines: &str) -> &mut Self {
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let output = self.scratch.sh(line);
            self.text += &format!("$ {line}\n{}", output.stdout);
            self.text.extend(output.stderr.lines().map(|line| format!("! {line}").trim_end().to_owned() + "\n"));
            if output.code != 0 {
                self.text += &format!("[exit {}]\n", output.code);
            }
            self.text.push('\n');
        }
        self
    }

    #[track_caller]
    pub fn matches(&self, snapshot: &str) {
        assert_snapshot(snapshot, &self.text);
    }
}

#[track_caller]
pub fn assert_snapshot(name: &str, text: &str) {
    let mut settings = insta::Settings::clone_current();
    settings.set_filters(VOLATILE.iter().copied());
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, text));
}
