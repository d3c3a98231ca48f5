use std::fs;

use safe_workflow_fs::WsPath;

use super::*;

struct Files {
    dir: tempfile::TempDir,
}

impl Files {
    fn new(user: impl AsRef<[u8]>, workspace: impl AsRef<[u8]>) -> Self {
        let files = Self { dir: tempfile::tempdir().unwrap() };
        fs::create_dir(files.dir.path().join("ws")).unwrap();
        fs::write(files.dir.path().join("user.toml"), user).unwrap();
        fs::write(files.workspace_file(), workspace).unwrap();
        files
    }

    fn workspace_file(&self) -> PathBuf {
        self.dir.path().join("ws").join(WORKSPACE_FILE)
    }

    fn load(&self, overrides: &Overrides) -> Result<Settings> {
        Settings::load_with(&self.dir.path().join("ws"), Some(self.dir.path().join("user.toml")), overrides)
    }

    /// The error's message and hint, without the temporary directory.
    fn error(&self) -> String {
        let error = self.load(&Overrides::default()).unwrap_err();
        format!("{} | {}", error.message, error.hint).replace(&format!("{}/", self.dir.path().display()), "")
    }
}

#[test]
fn lists_add_up_and_the_highest_source_sets_the_rest() {
    let user = "forbiddenPaths = ['a']\ngit = 'commit'\napprovalTimeout = 5\nchecks = ['one']\nmaxStoreSize = '1GiB'";
    let workspace = "approvalTimeout = 6\nautoCheckpoint = false\n\nforbiddenPaths = [\n  'b',\n  '!b/c',\n]";
    let flags = Overrides {
        forbidden_paths: vec!["d".into()],
        git: Some(GitAccess::ReadOnly),
        checks: vec!["! two".into(), "one".into()],
        ..Overrides::default()
    };
    let settings = Files::new(user, workspace).load(&flags).unwrap();
    assert_eq!(settings.forbidden_patterns(), [".env", ".env.*", ".git/**", "node_modules/**", "a", "b", "!b/c", "d"]);
    let line = |listed: &ListedPattern| listed.place.as_ref().map(|place| place.rsplit('/').next().unwrap().to_owned());
    let places: Vec<_> = settings.paths.forbidden.iter().filter_map(line).collect();
    assert_eq!(places, ["user.toml:1", ".safe-workflow.toml:5", ".safe-workflow.toml:6"]);
    assert_eq!(settings.checks, ["one", "! two"]);
    assert_eq!((settings.git, settings.auto_checkpoint), (GitAccess::ReadOnly, false));
    assert_eq!((settings.approval_timeout.as_secs(), settings.max_store_size), (6, 1 << 30));
}

#[test]
fn every_key_has_an_effect_and_the_workspace_cannot_set_the_operators() {
    let value = |key| match key {
        "noDefaultRules" => "true",
        "autoCheckpoint" | "attach" => "false",
        "git" => "'commit'",
        "packages" => "'install'",
        "approvalMode" => "'allow'",
        "approvalTimeout" | "maxStoreSize" => "4096",
        "stateDirName" => "'.state'",
        "storeDir" => "'/data'",
        "writableDirs" | "privateDirs" => "['/data']",
        _ => "['x']",
    };
    let files = Files::new("", "");
    let mut seen = std::collections::BTreeSet::from([format!("{:?}", files.load(&Overrides::default()).unwrap())]);
    for key in KEYS {
        let line = format!("{} = {}", key.name, value(key.name));
        fs::write(files.dir.path().join("user.toml"), &line).unwrap();
        assert!(seen.insert(format!("{:?}", files.load(&Overrides::default()).unwrap())), "{line}");

        let in_workspace = Files::new("", &line);
        match key.operator_only {
            true => {
                assert!(in_workspace.error().starts_with(&format!("ws/.safe-workflow.toml:1: {} cannot", key.name)))
            }
            false => assert!(in_workspace.load(&Overrides::default()).is_ok(), "{line}"),
        }
    }
    assert_eq!(KEYS.iter().filter(|key| key.operator_only).count(), 13);
}

#[test]
fn errors_name_the_file_the_line_and_the_key() {
    for (text, expected) in [
        ("\n\nallowPaths = []", "user.toml:3: unknown key \"allowPaths\" | Did you mean allowedPaths?"),
        ("allowed_paths = []", "user.toml:1: unknown key \"allowed_paths\" | Did you mean allowedPaths?"),
        ("[zzz]\na = 1", "user.toml:1: unknown key \"zzz\" | The keys are allowedPaths,"),
        ("askPaths = 'a'", "user.toml:1: askPaths: expected a list of strings"),
        ("askPaths = [\n'a',\n3]", "user.toml:3: askPaths: expected a list of strings"),
        ("askPaths = [\n'a[']", "user.toml:2: askPaths: the pattern \"a[\" is not a valid glob"),
        ("askPaths = ['../a']", "user.toml:1: askPaths: the pattern \"../a\" leaves the workspace"),
        ("git = 'push'", "user.toml:1: git: expected \"read-only\" or \"commit\""),
        ("approvalTimeout = -1", "user.toml:1: approvalTimeout: expected a number of seconds"),
        ("approvalTimeout = 99999999", "user.toml:1: approvalTimeout: 99999999 seconds is more than a day"),
        ("maxStoreSize = 'big'", "user.toml:1: maxStoreSize: \"big\" is not a size"),
        ("stateDirName = '../x'", "user.toml:1: stateDirName: expected the name of a directory"),
        ("stateDirName = '.git'", "user.toml:1: stateDirName: expected the name of a directory"),
        ("writableDirs = ['data']", "user.toml:1: writableDirs: \"data\" is not an absolute path"),
        ("checks = [' ']", "user.toml:1: checks: a check must be a shell command"),
        ("git = 'commit'\ngit = 'commit'", "user.toml:2: duplicate key"),
        ("\r\nallowedPaths: [a]", "user.toml:2: "),
        (&format!("askPaths = [{}]", "'a',".repeat(257)), "user.toml:1: askPaths: 257 entries are more than"),
        (&format!("askPaths = ['{}']", "a".repeat(513)), "user.toml:1: askPaths: a pattern of 513 bytes"),
        (&format!("askPaths = {}", "[".repeat(100_000)), "user.toml:1: "),
        (&"#".repeat(300_000), "user.toml is larger than 256 KiB"),
        ("g\0i\0t\0", "user.toml is not UTF-8 text"),
    ] {
        let error = Files::new(text, "").error();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn the_workspaces_file_is_neither_followed_nor_waited_for() {
    let files = Files::new("", "");
    fs::remove_file(files.workspace_file()).unwrap();
    std::os::unix::fs::symlink("../user.toml", files.workspace_file()).unwrap();
    assert!(files.error().contains("is a symbolic link"));

    fs::remove_file(files.workspace_file()).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, files.workspace_file(), rustix::fs::Mode::RUSR).unwrap();
    assert!(files.error().contains("is not a regular file"));
}

#[test]
fn the_workspace_takes_back_only_its_own_tools() {
    let files =
        Files::new("requireApprovalFor = ['bash']", "requireApprovalFor = ['edit', 'Write', '!BASH', '!write']");
    assert_eq!(files.load(&Overrides::default()).unwrap().require_approval_for, ["bash", "edit"]);
}

#[test]
fn spellings_of_one_pattern_cover_the_same() {
    let path = |text: &str| WsPath::new(text).unwrap();
    for text in ["src", "src/", "./src", "src/**", "src/**/", " src ", "/w/src", "/w/./src/**", "src//**/**"] {
        let pattern = Pattern::parse(text, Path::new("/w")).unwrap();
        let covered = ["src", "src/a/b", "src/a\nb", "src2", "lib/src"].map(|text| pattern.covers(&path(text)));
        assert_eq!(covered, [true, true, true, false, text.trim_matches([' ', '/']) == "src"], "{text:?}");
    }
    for text in ["", "!", "..", "a/../b", "/etc", "/w2/a", "~/a", "src\\lib", "src\\*", "a\nb", "{a", "[z-a]"] {
        assert_eq!(Pattern::parse(text, Path::new("/w")).unwrap_err().code, Code::InvalidPattern, "{text:?}");
    }
}

#[test]
fn a_spelled_path_covers_itself_and_no_lookalike() {
    for (name, other) in
        [("a*b", "axb"), ("[id]", "i"), ("{a,b}", "a"), ("!x", "x"), ("a?", "ab"), ("a\\b", "ab"), ("~", "a")]
    {
        let (path, other) = (WsPath::new(name).unwrap(), WsPath::new(other).unwrap());
        let pattern = Pattern::parse(&Pattern::spell(&path), Path::new("/w")).unwrap();
        assert!(pattern.covers(&path) && !pattern.covers(&other) && !pattern.is_taken_back(), "{name}");
    }
}

#[test]
fn a_git_file_that_points_at_no_repository_opens_nothing() {
    let files = Files::new("git = 'commit'", "");
    fs::write(files.dir.path().join("ws/.git"), "gitdir: ..\n").unwrap();
    assert_eq!(files.load(&Overrides::default()).unwrap().unrecorded_git_dirs(), Vec::<PathBuf>::new());
}
