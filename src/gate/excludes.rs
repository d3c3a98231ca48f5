//! Tells git to ignore the files that it cannot read as they are, by showing it a longer `info/exclude`.

use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use safe_workflow_fs::{Root, WsPath};
use safe_workflow_fuse::Shadow;

use super::Gate;
use crate::rules::{Reading, Rules};
use crate::secrets;
use crate::shadows::Content;
use crate::store::StoreDir;

const DIR: &str = "excludes";

pub struct Excludes {
    state: Arc<StoreDir>,
    /// Made when it is first needed, since an undo must work on a full disk.
    dir: OnceLock<Option<StoreDir>>,
    /// The content that is shown, and its number.
    shown: Mutex<(Vec<u8>, u32)>,
}

impl Excludes {
    pub fn new(state: Arc<StoreDir>) -> Self {
        Self { state, dir: OnceLock::new(), shown: Mutex::default() }
    }

    fn show(&self, content: Vec<u8>) -> Option<Shadow<'_>> {
        let dir =
            self.dir.get_or_init(|| self.state.remove_tree(DIR).and_then(|()| self.state.subdir(DIR)).ok()).as_ref()?;
        let shown = &mut *self.shown.lock();
        if shown.0 != content {
            let mut file = dir.create(&(shown.1 + 1).to_string()).ok()?;
            std::io::Write::write_all(&mut file, &content).ok()?;
            file.set_permissions(PermissionsExt::from_mode(0o644)).ok()?;
            dir.remove(&shown.1.to_string()).ok();
            *shown = (content, shown.1 + 1);
        }
        Some(Shadow { dir: dir.as_fd(), number: shown.1 })
    }
}

impl Gate {
    /// For the repository's `info/exclude`, which is `real` in `root`. `None` if nothing has to be added.
    pub(super) fn excludes(&self, root: &Root, real: &WsPath) -> Option<Shadow<'_>> {
        let added = Some(self.added_excludes(&self.rules())).filter(|added| !added.is_empty())?.join(&b'\n');
        let own = Content::real(root, real).ok()?.map(|it| it.bytes).unwrap_or_default();
        let heading = b"\n# Added by safe-workflow, which keeps these files secret:\n";
        self.excludes.show([&own[..], heading, &added, b"\n"].concat())
    }

    pub(super) fn added_excludes(&self, rules: &Rules) -> Vec<Vec<u8>> {
        let (settings, facts) = (rules.settings(), self.survey.facts(rules));
        let above = settings.repository.as_ref().and_then(|it| settings.workspace.strip_prefix(&it.work_tree).ok());
        let Some(above) = above else { return Vec::new() };
        let is_withheld = |path: &WsPath| match facts.reading(path, self.survey.stat(path).as_ref()) {
            Reading::Plain => false,
            Reading::Masked => Content::real(self.survey.root(), path)
                .ok()
                .flatten()
                .is_some_and(|it| secrets::mask(&it.bytes, b"") != it.bytes),
            Reading::Refused(_) => self.survey.stat(path).is_some(),
        };
        let pattern = |path: WsPath| {
            let mut pattern = vec![b'/'];
            for &byte in above.join(path.as_path()).as_os_str().as_encoded_bytes() {
                pattern.extend(b"*?[\\ ".contains(&byte).then_some(b'\\'));
                pattern.push(if byte == b'\n' { b'?' } else { byte });
            }
            pattern
        };
        self.survey.aliases().secret_paths(rules).into_iter().filter(is_withheld).map(pattern).collect()
    }
}
