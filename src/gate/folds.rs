//! Which changes nobody reads one by one: installed packages, what git ignores, and git's own files.

use rustc_hash::FxHashMap;
use safe_workflow_fs::WsPath;

use super::Gate;
use super::ignored::Ignored;
use super::survey::Survey;
use super::tracked::Tracked;
use crate::api::{Difference, Fold};
use crate::rules::Rules;

const PACKAGES: [&str; 3] = ["node_modules", "site-packages", ".venv"];
const GIT_BOOKKEEPING: [&str; 9] =
    ["objects", "refs", "logs", "index", "packed-refs", "shallow", "sequencer", "lfs", "rr-cache"];

pub struct Folds<'a> {
    survey: &'a Survey,
    rules: &'a Rules,
    tracked: Tracked,
    ignored: Ignored<'a>,
    /// The folded directory that each is, or lies in.
    tops: FxHashMap<WsPath, Option<WsPath>>,
}

impl<'a> Folds<'a> {
    pub fn new(gate: &'a Gate, rules: &'a Rules) -> Self {
        let ignored = Ignored::new(gate.survey.root(), rules.settings());
        Self { survey: &gate.survey, rules, tracked: Tracked::of_all_paths(), ignored, tops: FxHashMap::default() }
    }

    /// What git tracks is never folded, whatever the patterns say.
    pub fn of(&mut self, path: &WsPath, is_dir: bool) -> Option<Fold> {
        let mut in_git = path.components().skip_while(|name| *name != ".git");
        if in_git.next().is_some() {
            let name = in_git.next()?.to_str()?;
            let is_head = name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
            return (GIT_BOOKKEEPING.contains(&name) || name.starts_with("rebase-") || is_head).then_some(Fold::Git);
        }
        let top = self.top(&if is_dir { path.clone() } else { path.parent()? });
        let home = top.as_ref().unwrap_or(path).parent()?;
        let fold = top
            .map(|top| Fold::Directory(top.to_string()))
            .or_else(|| self.ignored.names(path, is_dir).then_some(Fold::Ignored));
        fold.filter(|_| !self.tracked.holds(path, home.as_bytes(), self.survey.root(), self.rules))
    }

    pub fn mark(&mut self, changes: &mut [Difference]) {
        for change in changes {
            change.folded = change.path.to_path().and_then(|path| self.of(&path, change.kind == "directory"));
        }
    }

    fn top(&mut self, dir: &WsPath) -> Option<WsPath> {
        let way = std::iter::successors(Some(dir.clone()), WsPath::parent);
        for dir in way.take_while(|dir| !self.tops.contains_key(dir)).collect::<Vec<_>>().into_iter().rev() {
            let above = dir.parent().and_then(|parent| self.tops.get(&parent)?.clone());
            let is_top = above.is_none()
                && !dir.is_root()
                && (PACKAGES.iter().any(|name| dir.name() == *name)
                    || self.survey.stat(&dir.join("pyvenv.cfg")).is_some()
                    || self.ignored.names(&dir, true));
            self.tops.insert(dir.clone(), above.or(is_top.then_some(dir)));
        }
        self.tops.get(dir)?.clone()
    }
}
