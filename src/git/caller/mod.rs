//! What the git process behind a request has been told to do.
//!
//! Any program can pass for git. So this decides only what is convenient, and never what is safe.

mod moves;

pub use moves::Move;

use crate::process;

/// Git's own options that take a word after them.
const GLOBAL_WITH_VALUE: [&str; 6] = ["-c", "-C", "--git-dir", "--work-tree", "--namespace", "--config-env"];
/// These read files only to compare or to show them.
const COMPARING: [&str; 8] = ["status", "diff", "diff-files", "diff-index", "describe", "grep", "blame", "ls-files"];
/// These write files of the work tree only as a commit or the index has them.
#[rustfmt::skip]
const CHECKING_OUT: [&str; 15] = [
    "switch", "checkout", "restore", "reset", "merge", "rebase", "cherry-pick", "revert", "stash", "clone", "bisect",
    "read-tree", "checkout-index", "sparse-checkout", "worktree",
];
const REFRESH_OPTIONS: [&str; 6] =
    ["-q", "--refresh", "--really-refresh", "--unmerged", "--ignore-missing", "--ignore-submodules"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitCommand {
    name: String,
    arguments: Vec<String>,
}

pub fn is_git(pid: u32) -> bool {
    process::name(pid) == "git"
}

impl GitCommand {
    pub fn of(pid: u32) -> Option<Self> {
        let line = is_git(pid).then(|| std::fs::read(format!("/proc/{pid}/cmdline")).ok())??;
        Self::parse(String::from_utf8_lossy(&line).split_terminator('\0').skip(1).map(String::from))
    }

    fn parse(mut words: impl Iterator<Item = String>) -> Option<Self> {
        loop {
            match words.next()? {
                option if GLOBAL_WITH_VALUE.contains(&option.as_str()) => drop(words.next()),
                option if option.starts_with('-') => {}
                name => return Some(Self { name, arguments: words.collect() }),
            }
        }
    }

    /// It also goes on quietly if it cannot lock the index.
    pub fn only_compares(&self) -> bool {
        COMPARING.contains(&self.name.as_str())
    }

    /// Whether it is the `clean` with which `stash -u` ends. A refusal then would leave that half done.
    pub fn ends_a_stash(&self, pid: u32) -> bool {
        let parent = || Self::of(process::ancestry(pid).nth(1)?);
        self.name == "clean" && parent().is_some_and(|parent| parent.name == "stash")
    }

    pub fn checks_out(&self) -> bool {
        CHECKING_OUT.contains(&self.name.as_str())
    }

    /// Whether it stops if it cannot lock the index, though it changes none of its entries.
    pub fn locks_only_to_read(&self) -> bool {
        let first = self.arguments.iter().find(|it| !matches!(it.as_str(), "-q" | "--quiet" | "-f" | "--force"));
        match self.name.as_str() {
            "write-tree" | "checkout-index" | "merge-tree" => true,
            "add" | "rm" | "mv" => self.has(&["-n", "--dry-run"]),
            "commit" => self.has(&["--dry-run"]),
            "update-index" => self.arguments.iter().all(|it| REFRESH_OPTIONS.contains(&it.as_str())),
            "checkout" => first.is_some_and(|it| it == "--" || it == "."),
            "restore" => {
                first.is_some() && self.options().all(|it| matches!(it, "-q" | "--quiet" | "-W" | "--worktree"))
            }
            _ => false,
        }
    }

    fn options(&self) -> impl Iterator<Item = &str> {
        self.arguments.iter().map(String::as_str).take_while(|it| *it != "--").filter(|it| it.starts_with('-'))
    }

    fn has(&self, wanted: &[&str]) -> bool {
        self.options().any(|option| wanted.contains(&option))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn git(line: &str) -> GitCommand {
        GitCommand::parse(line.split(' ').map(String::from)).unwrap()
    }

    #[test]
    fn a_command_line_says_where_the_work_tree_goes() {
        let to = |name: &str| vec![Move::To(name.into())];
        assert_eq!(git("-C a -c x=y --no-pager switch -q topic").moves(), to("topic"));
        assert_eq!(git("checkout -b new origin/old").moves(), to("origin/old"));
        assert_eq!(git("switch -").moves(), to("@{-1}"));
        assert_eq!(
            git("rebase -x true").moves(),
            [Move::To("@{upstream}".into()), Move::Applying("@{upstream}..HEAD".into())]
        );
        assert_eq!(git("merge -m text topic").moves(), [Move::Merging("topic".into())]);
        let cleaning = |options: &[&str], paths: &[&str]| {
            let [options, paths] = [options, paths].map(|words| words.iter().map(|it| it.to_string()).collect());
            [Move::Cleaning { options, paths }]
        };
        assert_eq!(git("clean -qfxe *.in a -- -b").moves(), cleaning(&["-f", "-x", "--exclude=*.in"], &["a", "-b"]));
        assert_eq!(
            git("clean --force -ein --exclude a").moves(),
            cleaning(&["-f", "--exclude=in", "--exclude=a"], &[])
        );
        for line in [
            "switch -c new",
            "restore --staged a",
            "rm --cached a",
            "apply --check a",
            "reset topic",
            "rebase --abort",
            "log a",
            "clean -fdn",
            "clean -i",
        ] {
            assert_eq!(git(line).moves(), [], "{line}");
        }
    }

    #[test]
    fn a_command_that_changes_an_entry_is_no_reader() {
        for line in ["update-index -q --refresh", "write-tree", "checkout -- .", "restore a b"] {
            assert!(git(line).locks_only_to_read(), "{line}");
        }
        for line in ["update-index --add a", "checkout HEAD~ -- a", "checkout topic", "restore --staged a", "add a"] {
            assert!(!git(line).locks_only_to_read(), "{line}");
        }
    }
}
