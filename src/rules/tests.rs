//! Tables of paths and their verdicts. A path that ends in `/` is a directory.

use proptest::prelude::*;

use super::*;
use crate::settings::{GitAccess, PackageAccess, Repository};

/// A tree with these files, of which git tracks `tracked`.
#[derive(Default)]
struct FakeTree {
    files: &'static [&'static str],
    tracked: &'static [&'static str],
}

impl Facts for FakeTree {
    fn is_marked(&self, dir: &Marked<'_>) -> bool {
        dir.markers.iter().any(|marker| self.has_file(dir.home(), marker))
    }

    fn is_tracked(&self, path: &WsPath, _: &[u8]) -> bool {
        self.tracked.iter().any(|tracked| at(tracked).starts_with(path))
    }

    fn has_file(&self, dir: &[u8], name: &str) -> bool {
        self.files.iter().any(|file| at(file) == WsPath::new(dir).unwrap().join(name))
    }

    fn has_entry(&self, dir: &[u8], name: &str) -> bool {
        self.has_file(dir, name)
    }
}

fn at(path: &str) -> WsPath {
    WsPath::new(path.trim_end_matches('/')).unwrap()
}

/// Each entry is `SOURCE LIST PATTERN…`, `git`, `packages` or `bare`.
fn rules(entries: &[&str]) -> Rules {
    let (mut settings, mut scope) = (Settings::defaults(Path::new("/w")), Scope::default());
    for entry in entries {
        let words: Vec<String> = entry.split(' ').map(Into::into).collect();
        let source = match words[0].as_str() {
            "user" => Source::UserFile,
            "workspace" => Source::WorkspaceFile,
            "flag" => Source::Flag,
            "amend" => Source::Amend,
            "contract" => Source::Contract,
            switch => {
                match switch {
                    "git" => settings.git = GitAccess::Commit,
                    "packages" => settings.packages = PackageAccess::Install,
                    _ => settings.default_rules = false,
                }
                continue;
            }
        };
        let (paths, listed) = (&mut settings.paths, parse_list("", &words[2..], Path::new("/w"), source).unwrap());
        match (source, words[1].as_str()) {
            (Source::Contract, "allow") => scope.allowed_paths = words[2..].into(),
            (Source::Contract, "forbid") => scope.forbidden_paths = words[2..].into(),
            (Source::Contract, _) => scope.readable_paths = words[2..].into(),
            (_, "allow") => paths.allowed.extend(listed),
            (_, "forbid") => paths.forbidden.extend(listed),
            (_, "readable") => paths.readable.extend(listed),
            (_, "scratch") => paths.scratch.extend(listed),
            _ => paths.ask.extend(listed),
        }
    }
    Rules::new(&settings, Some(&scope)).unwrap()
}

/// Each row is `VERDICT PATH…`.
#[track_caller]
fn check_in(tree: &FakeTree, rules: &Rules, rows: &[&str]) {
    for (expected, paths) in rows.iter().map(|row| row.split_once(' ').unwrap()) {
        for path in paths.split(' ') {
            let verdict = rules.judge(&at(path), path.ends_with('/'), tree);
            let actual = match (verdict.class, verdict.read) {
                (_, false) => "closed",
                (Class::Closed, _) => "read-only",
                (Class::Outside, _) if path.ends_with('/') && rules.leads_to_allowed(&at(path)) => "parent",
                (Class::Outside, _) => "outside",
                (Class::Ask, _) => "ask",
                (Class::Scratch, _) => "scratch",
                (Class::Recorded, _) => "recorded",
            };
            assert_eq!(actual, expected, "{path}: {}", rules.rule(verdict.basis));
            assert!(path.ends_with('/') || rules.read_refusal(&at(path), tree).is_none() == verdict.read, "{path}");
        }
    }
}

#[track_caller]
fn check(entries: &[&str], rows: &[&str]) {
    check_in(&FakeTree::default(), &rules(entries), rows);
}

#[test]
fn defaults() {
    check(
        &[],
        &[
            "closed .env .env.local api/.env a/b/.env.production __pycache__/.env",
            "recorded .env.example api/.env.sample .env.dist",
            "read-only .git .git/ .git/config sub/.git/HEAD node_modules/ a/node_modules/x/.env",
            "read-only .safe-workflow.toml .dsh-safe-workflow/ .dsh-safe-workflow/audit.jsonl .git/__pycache__/x",
            "closed .dsh-safe-workflow/checkpoints/x sub/.dsh-safe-workflow/ sub/.dsh-safe-workflow/audit.jsonl",
            "closed .envrc prod.env .env~ api/.dev.vars keys/id_ed25519",
            "recorded .env/ .env/bin/python .env.d/ .env.d/a .gitignore .github/x env environment.ts node_modules2/x",
        ],
    );
    check(&["bare"], &["recorded .env .git/config __pycache__/x", "read-only .safe-workflow.toml"]);
}

#[test]
fn stars_cross_slashes_and_only_some_lists_float() {
    check(
        &["flag allow src/*.rs *.md ./docs bin/** Makefile"],
        &["recorded src/a/b.rs a/b.md docs/x/y a/Makefile", "outside lib/src/a.rs a/docs/x a/bin/x"],
    );
    check(
        &["flag forbid secrets/** *.pem conf/key /w/top **/.envrc"],
        &[
            "closed secrets/ a/secrets/b a/b.pem conf/key top .envrc a/b/.envrc",
            "recorded a/conf/key a/top secrets2 a/b/.envrc2",
        ],
    );
    check(&["flag allow app/[id]/** {a,b}/x"], &["recorded app/[id]/page.tsx a/x b/x", "outside app/[slug]/page.tsx"]);
}

#[test]
fn each_source_of_allowed_paths_must_match() {
    let sources = ["user allow src docs", "workspace allow src tests", "flag allow ** !src/gen"];
    check(&sources, &["recorded src/a", "outside docs/a tests/a src/gen/a"]);
    check(&[&sources[..], &["amend allow docs !src/b"]].concat(), &["recorded src/a docs/a", "outside tests/a src/b"]);
    check(&["flag allow !tests/**"], &["recorded src/a", "outside tests/ tests/a"]);
    check(&["amend allow docs !tests"], &["recorded src/a docs/a", "outside tests/a"]);
}

#[test]
fn the_last_match_wins_but_the_workspace_takes_back_only_its_own() {
    check(&["flag forbid a !a/b a/b/c !.env.test"], &["closed a/x a/b/c .env", "recorded a/b/x .env.test"]);
    check(
        &["user forbid a", "workspace forbid b !b/c !a !.env !.git"],
        &["closed a b/x .env", "recorded b/c", "read-only .git/x"],
    );
    check(&["workspace forbid a b", "flag forbid !a"], &["recorded a", "closed b"]);
    check(&["user ask a", "workspace ask !a", "workspace scratch !__pycache__"], &["ask a", "scratch __pycache__/x"]);
    check(
        &["flag scratch !__pycache__", "flag readable !.git/config"],
        &["recorded __pycache__/x", "closed .git/config"],
    );
}

#[test]
fn the_defaults_soften_only_the_defaults() {
    check(&["flag forbid .git/config .env.example"], &["closed .git/config .env.example", "read-only .git/HEAD"]);
    check(
        &["flag forbid lib", "flag readable lib .env"],
        &["read-only lib/a lib/__pycache__/a api/.env", "closed .env.local"],
    );
    check(
        &["flag forbid lib", "flag readable lib", "flag scratch lib/out .env"],
        &["scratch lib/out/a", "closed .env"],
    );
}

#[test]
fn scratch() {
    let tree = FakeTree {
        files: &["Cargo.toml", "crates/a/Cargo.toml"],
        tracked: &["target/keep", "x.tsbuildinfo", "out/keep"],
    };
    check_in(
        &tree,
        &rules(&["flag allow src"]),
        &[
            "scratch target/debug/a crates/a/target/ targetAb12Cd/ targetAb12Cd/CACHEDIR.TAG target/tmp/.git/config",
            "scratch a/__pycache__/b.pyc .pytest_cache/v pytest-cache-files-x1_z/ a.tsbuildinfo vite.config.ts.timestamp-17-ab.mjs",
            "scratch node_modules/.cache/x node_modules/.vite/ a/node_modules/.vite-temp/x",
            "outside target/keep target/ x.tsbuildinfo crates/target/x crates/a/target target_specs/ Cargo.lock __pycache__ .cache/x",
            "read-only node_modules/x/.cache/y",
            "recorded src/target/mod.rs",
        ],
    );
    check_in(
        &tree,
        &rules(&["user ask out/q", "workspace scratch out .git node_modules .env"]),
        &[
            "scratch out/a",
            "recorded out/keep",
            "ask out/q",
            "read-only .git/config node_modules/a",
            "closed .env out/.env",
        ],
    );
    check_in(&tree, &rules(&["flag scratch out **"]), &["scratch out/keep", "read-only .safe-workflow.toml"]);
}

#[test]
fn the_same_path_is_judged_anew_when_the_facts_or_its_kind_differ() {
    let (rules, none) = (rules(&[]), FakeTree::default());
    let marked = FakeTree { files: &["Cargo.toml", "bare/HEAD"], tracked: &[] };
    check_in(&none, &rules, &["recorded target/a"]);
    check_in(&marked, &rules, &["scratch target/a", "recorded .tox", "scratch .tox/", "recorded .env/", "closed .env"]);
    assert!(rules.hold(&at("bare/config"), &none).is_none());
    assert!(rules.hold(&at("bare/config"), &marked).is_some());
}

#[test]
fn a_contract_only_narrows() {
    let operator = ["flag allow src docs", "flag forbid !.env.test", "flag ask lib q"];
    let contract = ["contract allow src lib other", "contract forbid src/key __pycache__/x .git/ ./node_modules !.env"];
    check(
        &[&operator[..], &contract].concat(),
        &[
            "recorded src/a",
            "outside docs/a other/a q",
            "ask lib/a",
            "closed src/key __pycache__/x .env",
            "read-only .git/HEAD node_modules/a",
            "scratch __pycache__/y",
        ],
    );
    check(&["flag forbid !.env.test", "contract forbid .env .env.* .git/** !.env.test"], &["recorded .env.test"]);
    check(&["contract forbid key", "contract readable key .env"], &["read-only key .env", "closed .env.local"]);
}

#[test]
fn git_commit_opens_all_but_what_can_name_a_program() {
    let tree =
        FakeTree { files: &[".git/modules/lib/refs/config", ".git/worktrees/w/commondir"], ..FakeTree::default() };
    check_in(
        &tree,
        &rules(&["git", "flag allow src", "flag forbid .git/refs/heads/main", "contract allow src"]),
        &[
            "recorded .git/index .git/index.lock .git/index.stash.7.lock .git/HEAD.lock .git/ORIG_HEAD .git/COMMIT_EDITMSG",
            "recorded .git/objects/ab/ .git/refs/heads/config .git/logs/HEAD .git/packed-refs.new sub/.git/index",
            "recorded .git/modules/lib/refs/index .git/modules/lib/refs/refs/x .git/worktrees/w/HEAD",
            "recorded .git/config .git/hooks/a.sample .git/refs/heads/hooks/a .git/worktrees/w/commondir src/.git/",
            "read-only .git/hooks/pre-commit .git/hooks/a.d/b .git/commondir .git/modules/lib/refs/hooks/x",
            "read-only .git/info/attributes .git/objects/info/alternates .git/modules/new/hooks/x",
            "outside docs/.git/ docs/.git",
            "closed .git/refs/heads/main",
        ],
    );
}

#[test]
fn a_git_directory_by_another_name_is_one_too() {
    let mut settings = rules(&["git"]).settings;
    settings.repository = Some(Repository {
        id_digits: 40,
        work_tree: "/w".into(),
        git_dir: "/w/.bare".into(),
        common_dir: "/w/.bare".into(),
        programs: Vec::new(),
    });
    settings.user_file = Some("/w/dotfiles/config.toml".into());
    let rows = ["read-only .bare/hooks/x dotfiles/config.toml", "recorded .bare/index dotfiles/other"];
    check_in(&FakeTree::default(), &Rules::new(&settings, None).unwrap(), &rows);
}

#[test]
fn packages_install_opens_node_modules_and_the_lockfiles() {
    check(
        &["packages", "flag allow src", "flag forbid yarn.lock"],
        &[
            "recorded node_modules/ node_modules/a/.env a/node_modules/b package-lock.json a/pnpm-lock.yaml",
            "scratch node_modules/.cache/x",
            "outside package.json Cargo.lock",
            "read-only .git/node_modules/x",
            "closed yarn.lock .env",
        ],
    );
}

#[test]
fn where_case_is_ignored_no_spelling_gets_around_a_rule() {
    let mut settings = rules(&["git", "flag forbid Secrets/Ü", "flag allow !tests", "flag ask db"]).settings;
    settings.ignores_case = true;
    let scope = Scope { forbidden_paths: vec!["/w/KEY".into(), ".git/**".into()], ..Scope::default() };
    let rules = Rules::new(&settings, Some(&scope)).unwrap();
    assert!(rules.git_format(&WsPath::new(".GIT/Config").unwrap(), false, &NoFacts).is_some());
    check_in(
        &FakeTree::default(),
        &rules,
        &[
            "closed .ENV secrets/ü SECRETS/Ü/a ſecrets/ü key .DSH-safe-workflow/checkpoints/x",
            "read-only .GIT/hooks/x .git/HOOKS/x Node_Modules/a .Safe-Workflow.toml",
            "outside TESTS/a",
            "ask DB/a",
            "recorded README.md .git/HEAD .git/COMMIT_EDITMSG",
        ],
    );
    assert_eq!(rules.visibility(&at(".DSH-safe-workflow/gate")), Visibility::Hidden);
}

#[test]
fn parents_of_allowed_paths() {
    check(
        &["flag allow a/b/c.txt gen/*.rs {x,y}/z/w", "contract allow a gen x"],
        &["parent a/ a/b/ gen/ gen/deep/er/ x/ x/z/", "outside a/c/ b/ y/ a/b2/ a"],
    );
    check(&["flag allow *.md !docs docs/api/v1/**"], &["parent notes/ docs/ docs/api/", "outside docs/other/"]);
}

#[test]
fn staging_names() {
    let targets = |name: &str, is_dir| staging::targets(name.as_bytes(), is_dir).contains(&&b"a.json"[..]);
    for name in
        ["a.json~", "a.json.tmp", "a.json.12.tmp-x", "a.json.3141", ".a.json.swp", ".a.json.swx", ".a.json.tmp1"]
    {
        assert!(targets(name, false), "{name}");
    }
    for name in ["a.json", "a.json.bak", "a.json.", "a.json.1a", "b.json~", "a.json.swp", ".a.json.swap", "a.jsontmp"] {
        assert!(!targets(name, false), "{name}");
    }
    assert!(targets(".a.json.12.0f-3e.tmpdir", true) && !targets("a.json.tmp", true));
    assert!(staging::targets(b"..~", false).is_empty() && staging::targets(b"~", false).is_empty());
    assert!(staging::is_anonymous(b"sedA1b2C3", true) && staging::is_anonymous(b"4913", false));
    assert!(!staging::is_anonymous(b"sedA1b2C3", false) && !staging::is_anonymous(b"other.json", true));
}

proptest! {
    /// No forbidden or allowed list of the workspace or of a contract makes anything readable or changeable.
    #[test]
    fn untrusted_sources_open_nothing(
        patterns in prop::collection::vec(r"!?(\*|\.env|\.git|a|node_modules)(/(\*\*|a|config))?", 4),
        path in r"(a|\.git|node_modules|\.env)(/(a|config|\.env|__pycache__)){0,2}",
    ) {
        let operator = ["user forbid a/config", "user allow a"];
        let untrusted = ["workspace forbid", "workspace allow", "contract forbid", "contract allow"]
            .iter().zip(&patterns).map(|(list, pattern)| format!("{list} {pattern}")).collect::<Vec<_>>();
        let all: Vec<&str> = operator.into_iter().chain(untrusted.iter().map(String::as_str)).collect();
        let (before, after) = (rules(&operator), rules(&all));
        let [before, after] = [&before, &after].map(|rules| rules.judge(&at(&path), false, &FakeTree::default()));
        prop_assert!(before.read || !after.read);
        prop_assert!(before.class == after.class || matches!(after.class, Class::Closed | Class::Outside));
    }
}
