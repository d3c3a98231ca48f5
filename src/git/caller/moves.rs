//! What a git command line is to do to the work tree.

use std::ops::Range;

use super::GitCommand;

const NEW_BRANCH: [&str; 7] = ["-b", "-B", "-c", "-C", "--create", "--force-create", "--orphan"];

/// A change of the work tree.
#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    To(String),
    Merging(String),
    /// What each of these commits changed, either way round. It is one commit, or a range.
    Applying(String),
    /// The files become as `source` or else the index has them: those that `paths` match, or with none all. With `removes`,
    /// those go that `source` lacks.
    Restoring {
        source: Option<String>,
        paths: Vec<String>,
        removes: bool,
    },
    /// The words of a `checkout` with no `--`. The first may be a commit or a path.
    CheckingOut {
        words: Vec<String>,
        is_forced: bool,
    },
    Removing(Vec<String>),
    /// These move into a directory, with all that is in them.
    Moving {
        paths: Vec<String>,
        into: String,
    },
    /// It is named by its path, or by the end of that.
    RemovingWorktree(String),
    /// The untracked directories go. With no path, all.
    Sweeping {
        paths: Vec<String>,
        with_ignored: bool,
    },
    /// What `git clean` removes, given these.
    Cleaning {
        options: Vec<String>,
        paths: Vec<String>,
    },
    /// What the command does, [given the paths](GitCommand::with_paths) in this file.
    Listed(GitCommand, String),
    /// The patches in `files`, or with none on standard input. `options` move or pick their paths.
    Patching {
        files: Vec<String>,
        options: Vec<String>,
        are_mails: bool,
    },
}

impl GitCommand {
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

    /// The words after `--`.
    fn paths(&self) -> Vec<String> {
        self.arguments.iter().skip_while(|it| *it != "--").skip(1).cloned().collect()
    }

    /// Then its moves have to be judged when it reads its settings.
    pub fn needs_no_index(&self) -> bool {
        self.patches() || self.name == "worktree"
    }

    fn patches(&self) -> bool {
        matches!(self.name.as_str(), "apply" | "am")
    }

    /// Whether it can change files while git may only read.
    pub fn needs_no_commit(&self) -> bool {
        matches!(self.name.as_str(), "apply" | "clean" | "worktree") || self.locks_only_to_read()
    }

    pub fn fills_an_index(&self) -> bool {
        self.name == "update-index"
    }

    /// A word that turns out to name no commit is to be passed over.
    pub fn moves(&self) -> Vec<Move> {
        if self.patches() {
            return Vec::from_iter(self.patching());
        }
        if self.name == "clean" {
            return Vec::from_iter(self.cleaning());
        }
        if self.has(&["-p", "--patch", "--ours", "--theirs"]) {
            return Vec::new();
        }
        if let Some((_, file)) = self.list_of_paths() {
            // Git has drained its input by the time that it reads the index.
            return Vec::from_iter((file != "-").then(|| Move::Listed(self.clone(), file.into())));
        }
        let between_commits = if self.paths().is_empty() { self.between_commits() } else { Vec::new() };
        between_commits.into_iter().chain(self.at_paths()).collect()
    }

    /// The arguments that name a file with paths, and that file.
    fn list_of_paths(&self) -> Option<(Range<usize>, &str)> {
        const OPTION: &str = "--pathspec-from-file";
        let at = self.arguments.iter().take_while(|it| *it != "--").position(|it| it.starts_with(OPTION))?;
        match self.arguments[at].split_once('=') {
            Some((_, file)) => Some((at..at + 1, file)),
            None => Some((at..at + 2, self.arguments.get(at + 1)?)),
        }
    }

    /// The same command, with the paths in `list` where it names their file.
    pub fn with_paths(&self, list: &str) -> Self {
        let mut command = self.clone();
        self.list_of_paths().map(|(words, _)| command.arguments.drain(words).count());
        let paths: Vec<_> = match self.has(&["--pathspec-file-nul"]) {
            true => list.split_terminator('\0').collect(),
            false => list.lines().collect(),
        };
        command.arguments.retain(|it| it != "--");
        command.arguments.extend(["--"].into_iter().chain(paths).map(String::from));
        command
    }

    fn patching(&self) -> Option<Move> {
        const PICKING: [&str; 4] = ["-p", "--directory", "--exclude", "--include"];
        let are_mails = self.name == "am";
        let has = |starts: &[&str]| self.options().any(|it| starts.iter().any(|start| it.starts_with(start)));
        let writes = match are_mails {
            true => !has(&["--continue", "--resolved", "-r", "--abort", "--skip", "--quit", "--retry", "--show"]),
            false => {
                !has(&["--cached"]) && (has(&["--apply"]) || !has(&["--check", "--stat", "--numstat", "--summary"]))
            }
        };
        let (mut files, mut options, mut words) = (Vec::new(), Vec::new(), self.arguments.iter().cloned());
        while let Some(word) = words.next() {
            match word.as_str() {
                "-" => files.push("/dev/stdin".into()),
                option if PICKING.contains(&option) => options.extend([Some(word), words.next()].into_iter().flatten()),
                option if PICKING.iter().any(|start| option.starts_with(start)) => options.push(word),
                option => files.extend((!option.starts_with('-')).then_some(word)),
            }
        }
        writes.then_some(Move::Patching { files, options, are_mails })
    }

    /// `None` unless all its options are of those that choose files, or that silence it.
    fn cleaning(&self) -> Option<Move> {
        let (mut options, mut paths) = (Vec::new(), Vec::new());
        let mut words = self.arguments.iter().take_while(|it| *it != "--").map(String::as_str);
        while let Some(word) = words.next() {
            let (letters, exclusion) = match word {
                "--force" => ("f", None),
                "--quiet" => ("", None),
                "--exclude" => ("", words.next()),
                _ if word.starts_with("--") => ("", Some(word.strip_prefix("--exclude=")?)),
                _ if word.starts_with('-') => match word[1..].split_once('e') {
                    Some((letters, "")) => (letters, words.next()),
                    Some((letters, pattern)) => (letters, Some(pattern)),
                    None => (&word[1..], None),
                },
                _ => {
                    paths.push(word.into());
                    continue;
                }
            };
            for letter in letters.chars().filter(|letter| *letter != 'q') {
                options.push("dfxX".contains(letter).then(|| format!("-{letter}"))?);
            }
            options.extend(exclusion.map(|pattern| format!("--exclude={pattern}")));
        }
        Some(Move::Cleaning { options, paths: [paths, self.paths()].concat() })
    }

    /// What it does to work that is not committed.
    fn at_paths(&self) -> Vec<Move> {
        let restoring = |source: Option<&str>, paths, removes| {
            vec![Move::Restoring { source: source.map(String::from), paths, removes }]
        };
        let cleaning = |paths| restoring(Some("HEAD"), paths, true);
        let named = |with_value: &[&str]| [self.operands(with_value), self.paths()].concat();
        match self.name.as_str() {
            "stash" if self.has(&["-S", "--staged"]) => Vec::new(),
            "stash" => {
                let paths = match &self.operands(&["-m", "--message"])[..] {
                    [] => self.paths(),
                    [verb, ..] if verb == "save" => Vec::new(),
                    [verb, rest @ ..] if verb == "push" => [rest, &self.paths()].concat(),
                    _ => return Vec::new(),
                };
                let sweeps = self.has(&["-u", "--include-untracked", "-a", "--all"]);
                let sweeping =
                    sweeps.then(|| Move::Sweeping { paths: paths.clone(), with_ignored: self.has(&["-a", "--all"]) });
                cleaning(paths).into_iter().chain(sweeping).collect()
            }
            "reset" if self.has(&["--hard"]) => cleaning(Vec::new()),
            "switch" if self.has(&["-f", "--force", "--discard-changes"]) => cleaning(Vec::new()),
            "rebase" | "merge" | "pull" if self.has(&["--autostash"]) => cleaning(Vec::new()),
            "checkout" if !self.paths().is_empty() => {
                restoring(self.operands(&[]).first().map(String::as_str), self.paths(), false)
            }
            "checkout" if !self.has(&NEW_BRANCH) => {
                vec![Move::CheckingOut { words: self.operands(&[]), is_forced: self.has(&["-f", "--force"]) }]
            }
            "restore" if self.has(&["-S", "--staged"]) && !self.has(&["-W", "--worktree"]) => Vec::new(),
            "restore" => {
                let apart = self.arguments.iter().skip_while(|it| *it != "-s" && *it != "--source").nth(1);
                let joined = self.options().find_map(|it| it.strip_prefix("--source="));
                let staged = self.has(&["-S", "--staged", "-SW", "-WS"]).then_some("HEAD");
                restoring(apart.map(String::as_str).or(joined).or(staged), named(&["-s", "--source"]), true)
            }
            "mv" if !self.has(&["-n", "--dry-run", "-k"]) => match named(&[]).split_last() {
                Some((into, paths @ [_, _, ..])) => {
                    vec![Move::Moving { paths: paths.into(), into: into.clone() }]
                }
                _ => Vec::new(),
            },
            "worktree" => match &named(&[])[..] {
                [verb, name] if verb == "remove" => vec![Move::RemovingWorktree(name.clone())],
                _ => Vec::new(),
            },
            "rm" if !self.has(&["--cached", "-n", "--dry-run"]) => vec![Move::Removing(named(&[]))],
            _ => Vec::new(),
        }
    }

    fn between_commits(&self) -> Vec<Move> {
        let has = |wanted: &[&str]| self.has(wanted);
        let merging = ["-m", "--message", "-F", "-s", "--strategy", "-X", "--strategy-option", "-x", "--exec"];
        let or_upstream = |operands: Vec<_>| match operands.is_empty() {
            true if !has(&["--continue", "--abort", "--skip", "--quit", "--root", "--edit-todo"]) => {
                vec!["@{upstream}".into()]
            }
            _ => operands,
        };
        let (operands, kind): (_, fn(String) -> Move) = match self.name.as_str() {
            "switch" | "checkout" => {
                (Some(self.operands(&NEW_BRANCH)).filter(|it| it.len() == 1).unwrap_or_default(), Move::To)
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
