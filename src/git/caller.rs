//! What the git process behind a request has been told to do.
//!
//! Any program can pass for git. So this decides only what is convenient, and never what is safe.

use std::path::PathBuf;

use crate::process;

/// Git's own options that take a word after them.
const GLOBAL_WITH_VALUE: [&str; 5] = ["-c", "--git-dir", "--work-tree", "--namespace", "--config-env"];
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

#[derive(Clone)]
pub struct GitCommand {
    /// Where `-C` takes it.
    dir: PathBuf,
    name: String,
    arguments: Vec<String>,
}

/// A change of the work tree to another commit's files.
#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    To(String),
    Merging(String),
    /// What each of these commits changed, either way round. It is one commit, or a range.
    Applying(String),
    /// What is not committed goes.
    Cleaning,
}

/// The patches that `git apply` or `git am` is to write into the work tree.
#[derive(Debug, PartialEq, Eq)]
pub struct Patches {
    pub dir: PathBuf,
    /// None for standard input.
    pub files: Vec<String>,
    pub are_mails: bool,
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
        let mut dir = PathBuf::new();
        loop {
            match words.next()? {
                option if option == "-C" => dir.push(words.next()?),
                option if GLOBAL_WITH_VALUE.contains(&option.as_str()) => drop(words.next()),
                option if option.starts_with('-') => {}
                name => return Some(Self { dir, name, arguments: words.collect() }),
            }
        }
    }

    /// It also goes on quietly if it cannot lock the index.
    pub fn only_compares(&self) -> bool {
        COMPARING.contains(&self.name.as_str())
    }

    pub fn checks_out(&self) -> bool {
        CHECKING_OUT.contains(&self.name.as_str())
    }

    /// Whether it stops if it cannot lock the index, though it changes none of its entries.
    pub fn locks_only_to_read(&self) -> bool {
        let first = self.arguments.iter().find(|it| !matches!(it.as_str(), "-q" | "--quiet" | "-f" | "--force"));
        match self.name.as_str() {
            "write-tree" | "checkout-index" => true,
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

    /// The words before `--` that are no option, and no value of one of `with_value`.
    fn operands(&self, with_value: &[&str]) -> Vec<String> {
        let (mut operands, mut words) = (Vec::new(), self.arguments.iter().take_while(|it| *it != "--"));
        while let Some(word) = words.next() {
            match word.as_str() {
                "-" => operands.push("@{-1}".into()),
                option if with_value.contains(&option) => drop(words.next()),
                option if option.starts_with('-') => operands.extend(option.strip_prefix("--onto=").map(String::from)),
                _ => operands.push(word.clone()),
            }
        }
        operands
    }

    fn has(&self, wanted: &[&str]) -> bool {
        self.options().any(|option| wanted.contains(&option))
    }

    /// A word that turns out to name no commit is to be passed over.
    pub fn moves(&self) -> Vec<Move> {
        let names_paths = self.arguments.iter().skip_while(|it| *it != "--").nth(1).is_some();
        if names_paths || self.has(&["-p", "--patch", "--ours", "--theirs"]) {
            return Vec::new();
        }
        self.between_commits().into_iter().chain(self.cleans().then_some(Move::Cleaning)).collect()
    }

    /// `None` also where an option moves or picks the patches' paths.
    pub fn patches(&self) -> Option<Patches> {
        let are_mails = self.name == "am";
        let has = |starts: &[&str]| self.options().any(|it| starts.iter().any(|start| it.starts_with(start)));
        let writes = match self.name.as_str() {
            "apply" => {
                !has(&["--cached"]) && (has(&["--apply"]) || !has(&["--check", "--stat", "--numstat", "--summary"]))
            }
            "am" => !has(&["--continue", "--resolved", "-r", "--abort", "--skip", "--quit", "--retry", "--show"]),
            _ => false,
        };
        let files = || self.arguments.iter().filter(|it| !it.starts_with('-')).cloned().collect();
        (writes && !has(&["-p", "--directory", "--exclude", "--include"])).then(|| Patches {
            dir: self.dir.clone(),
            files: files(),
            are_mails,
        })
    }

    pub fn fills_an_index(&self) -> bool {
        self.name == "update-index"
    }

    fn cleans(&self) -> bool {
        match self.name.as_str() {
            "stash" if self.has(&["-S", "--staged", "-k", "--keep-index"]) => false,
            "stash" => match &self.operands(&["-m", "--message"])[..] {
                [] => true,
                [verb, rest @ ..] => verb == "save" || (verb == "push" && rest.is_empty()),
            },
            "reset" => self.has(&["--hard"]),
            "switch" => self.has(&["-f", "--force", "--discard-changes"]),
            "rebase" | "merge" | "pull" => self.has(&["--autostash"]),
            _ => false,
        }
    }

    fn between_commits(&self) -> Vec<Move> {
        let has = |wanted: &[&str]| self.has(wanted);
        let new_branch = ["-b", "-B", "-c", "-C", "--create", "--force-create", "--orphan"];
        let merging = ["-m", "--message", "-F", "-s", "--strategy", "-X", "--strategy-option", "-x", "--exec"];
        let or_upstream = |operands: Vec<_>| match operands.is_empty() {
            true if !has(&["--continue", "--abort", "--skip", "--quit", "--root", "--edit-todo"]) => {
                vec!["@{upstream}".into()]
            }
            _ => operands,
        };
        let (operands, kind): (_, fn(String) -> Move) = match self.name.as_str() {
            "switch" | "checkout" => {
                (Some(self.operands(&new_branch)).filter(|it| it.len() == 1).unwrap_or_default(), Move::To)
            }
            "reset" if has(&["--hard", "--merge", "--keep"]) => (self.operands(&[]), Move::To),
            "rebase" => (or_upstream(self.operands(&merging[3..])), Move::To),
            "merge" => (or_upstream(self.operands(&merging)), Move::Merging),
            "cherry-pick" | "revert" => (self.operands(&["-m", "-X"]), Move::Applying),
            "stash" => match &self.operands(&[])[..] {
                [verb, rest @ ..] if verb == "pop" || verb == "apply" => {
                    let stash = rest.first().map_or("stash", String::as_str);
                    // The third parent holds what was untracked.
                    (vec![stash.into(), format!("{stash}^3")], Move::Applying)
                }
                _ => return Vec::new(),
            },
            _ => return Vec::new(),
        };
        let replayed =
            operands.first().filter(|_| self.name == "rebase").map(|base| Move::Applying(format!("{base}..HEAD")));
        operands.into_iter().map(kind).chain(replayed).collect()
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
        for line in
            ["switch -c new", "checkout topic -- a", "checkout topic a", "reset topic", "rebase --abort", "log a"]
        {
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
