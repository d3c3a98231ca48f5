//! What is generated from the command line's definitions: the reference, the man pages and the completions.

use crate::assert_current;
use crate::support::Scratch;

#[test]
fn the_reference_is_current() {
    assert_current("docs/reference.md", &Scratch::new().sw(&["manual"]).ok().stdout);
}

/// The reference describes a rule flag only in its setting's row, so a flag with no setting would be left out.
#[test]
fn the_reference_names_every_flag_of_run() {
    let scratch = Scratch::new();
    let (help, reference) = (scratch.sw(&["run", "--help"]).ok().stdout, scratch.sw(&["manual"]).ok().stdout);
    let first_words = help.lines().filter_map(|line| line.split_whitespace().next());
    let flags: Vec<_> = first_words.filter(|word| word.starts_with("--")).collect();
    assert!(flags.contains(&"--allow"), "{help}");
    for flag in flags {
        assert!(reference.contains(&format!("`{flag} ")) || reference.contains(&format!("`{flag}`")), "{flag}");
    }
}

#[test]
fn every_man_page_renders_without_a_warning() {
    let scratch = Scratch::new();
    scratch.sw(&["manual", "--man", "man1"]).ok();
    let pages = scratch.sh("MANWIDTH=100 man --warnings -l man1/*.1").ok();
    assert_eq!(pages.stderr, "");
    pages.says("safe-workflow-restore(1)").says("--on-conflict").never_says("safe-workflow-manual");
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let scratch = Scratch::new();
    let complete = |words: &str| {
        let script = format!(
            r#"source <(safe-workflow completions bash)
               COMP_WORDS=(safe-workflow {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               function=$(complete -p safe-workflow | awk '{{ print $(NF - 1) }}')
               $function safe-workflow "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        scratch.sh(&script).ok().stdout.trim().to_owned()
    };
    assert_eq!(complete("wa"), "watch");
    assert_eq!(complete("ma"), "");
    assert_eq!(complete("log --fol"), "--follow");
    assert_eq!(complete("run --git c"), "commit");
}
