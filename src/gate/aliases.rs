//! The other names of secret and held files: what a symlink of such a name leads to, and a secret's other hard links.
//!
//! A file does not know its names, so they come from one walk of the tree, less git's directories, installed packages and
//! build output. The agent cannot make such a name, and those that come from outside are added as they are noticed.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::{RwLock, RwLockReadGuard};
use safe_workflow_fs::{FileId, Kind, Root, Stat, Time, WsPath};

use super::listings::Listings;
use super::resolve::{below, route};
use crate::rules::held::Hold;
use crate::rules::{Basis, Class, NoFacts, RuleKind, Rules, Verdict};
use crate::secrets;
use crate::store::StoreDir;

/// They are only for git to ignore, and each is judged anew whenever git looks.
const MAX_FORBIDDEN: usize = 1000;

pub struct Aliases {
    root: Arc<Root>,
    state: Option<Arc<StoreDir>>,
    found: OnceLock<RwLock<Found>>,
}

#[derive(Default)]
struct Found {
    links: Vec<Link>,
    /// The files that cannot be read, as they were at `identified`.
    secrets: Vec<(WsPath, Option<FileId>)>,
    identified: Time,
    /// The files of settings that may have a token in them.
    masked: Vec<WsPath>,
    /// Other files that a rule forbids, up to [`MAX_FORBIDDEN`].
    forbidden: Vec<WsPath>,
}

/// A symlink, with its target or with a further symlink on the way there.
struct Link {
    name: WsPath,
    leads_to: PathBuf,
    inside: Option<WsPath>,
    is_secret: bool,
    is_target: bool,
}

impl Aliases {
    pub fn new(root: Arc<Root>, state: Option<Arc<StoreDir>>) -> Self {
        Self { root, state, found: OnceLock::new() }
    }

    /// The first caller walks the tree, and others wait for it.
    fn found(&self, rules: &Rules) -> &RwLock<Found> {
        self.found.get_or_init(|| RwLock::new(self.search(rules, &WsPath::root(), Kind::Directory)))
    }

    pub fn prepare(&self, rules: &Rules) {
        self.found(rules);
    }

    fn search(&self, rules: &Rules, top: &WsPath, kind: Kind) -> Found {
        let (workspace, mut found) = (&rules.settings().workspace, Found::default());
        let mut visit = |path: &WsPath, kind| {
            let is_refused = || rules.read_refusal(path, &NoFacts).is_some_and(|it| it.kind == RuleKind::Forbidden);
            let has_secret_name = || secrets::secret_file(path.name().as_bytes()).is_some();
            let is_held = || rules.hold(path, &NoFacts).is_some();
            match kind {
                Kind::Directory => return !rules.is_foreign_ground(path),
                Kind::File if has_secret_name() => found.secrets.push((path.clone(), None)),
                Kind::File if secrets::may_hold_tokens(path.name().as_bytes()) => found.masked.push(path.clone()),
                Kind::File if is_refused() => match self.stat(path).is_some_and(|stat| stat.nlink > 1) {
                    true => found.secrets.push((path.clone(), None)),
                    false => found.forbidden.extend((found.forbidden.len() < MAX_FORBIDDEN).then(|| path.clone())),
                },
                Kind::Symlink if has_secret_name() || is_held() => {
                    let places = route(&self.root, workspace, &workspace.join(path.as_path()));
                    let target = places.last().and_then(|target| below(workspace, target));
                    // A virtualenv may be named `.env`.
                    let is_secret = has_secret_name()
                        && !target.as_ref().and_then(|it| self.stat(it)).is_some_and(|it| it.is_dir());
                    found.secrets.extend(target.filter(|_| is_secret).map(|target| (target, None)));
                    for (index, leads_to) in places.iter().cloned().enumerate().skip(1) {
                        let (inside, is_target) = (below(workspace, &leads_to), index + 1 == places.len());
                        found.links.push(Link { name: path.clone(), leads_to, inside, is_secret, is_target });
                    }
                }
                _ => {}
            }
            false
        };
        let mut pending = Vec::from_iter((top.is_root() || visit(top, kind)).then(|| top.clone()));
        let mut listings = Listings::load(&self.root, rules, self.state.as_deref().filter(|_| top.is_root()));
        while let Some(dir) = pending.pop() {
            for (name, kind) in listings.names_in(&dir) {
                let path = dir.join(name);
                pending.extend(visit(&path, kind).then_some(path));
            }
        }
        listings.save();
        found
    }

    fn stat(&self, path: &WsPath) -> Option<Stat> {
        self.root.stat(path).ok().flatten()
    }

    /// What was at `path` has been replaced from outside, or has come or gone.
    pub fn noticed(&self, rules: &Rules, path: &WsPath) {
        if path.parent().is_some_and(|dir| rules.is_foreign_ground(&dir)) {
            return;
        }
        let new = self.stat(path).map(|stat| self.search(rules, path, stat.kind)).unwrap_or_default();
        let found = &mut *self.found(rules).write();
        found.links.retain(|link| !link.name.starts_with(path));
        found.links.extend(new.links);
        found.masked.retain(|known| !known.starts_with(path));
        found.masked.extend(new.masked);
        found.forbidden.retain(|known| !known.starts_with(path));
        found.forbidden.extend(new.forbidden.into_iter().take(MAX_FORBIDDEN - found.forbidden.len()));
        for secret in new.secrets {
            found.secrets.retain(|(known, _)| *known != secret.0);
            found.secrets.push(secret);
            found.identified = Time::default();
        }
    }

    /// The paths at which a secret may be, by any of its names, and those of other forbidden files.
    pub fn secret_paths(&self, rules: &Rules) -> BTreeSet<WsPath> {
        let Found { links, secrets, masked, forbidden, .. } = &*self.found(rules).read();
        let links = links.iter().filter(|link| link.is_secret).map(|link| &link.name);
        secrets.iter().map(|(path, _)| path).chain(links).chain(masked).chain(forbidden).cloned().collect()
    }

    /// Whether the symlink `name` leads to a file that the gate judges too.
    pub fn leads_inside(&self, rules: &Rules, name: &WsPath) -> bool {
        self.found(rules).read().links.iter().any(|link| {
            link.name == *name && link.is_target && link.inside.as_ref().is_some_and(|it| self.stat(it).is_some())
        })
    }

    /// A new hard link moves the file's ctime, so the secrets are looked at again only for a file that is newer than that.
    fn identified(&self, rules: &Rules, file: &Stat) -> RwLockReadGuard<'_, Found> {
        let found = self.found(rules);
        if file.nlink > 1 && file.ctime >= found.read().identified {
            let found = &mut *found.write();
            // The filesystem's clock can be a tick behind.
            found.identified = Time { secs: Time::now().secs - 1, nanos: 0 };
            found.secrets.iter_mut().for_each(|(path, id)| *id = self.stat(path).map(|stat| stat.id));
        }
        found.read()
    }

    /// The rule that keeps a secret from being read under the other name `path`, which is absolute.
    pub fn read_refusal<'r>(
        &self,
        rules: &'r Rules,
        path: &dyn Fn() -> PathBuf,
        file: Option<&Stat>,
    ) -> Option<Basis<'r>> {
        let found = file.map_or_else(|| self.found(rules).read(), |file| self.identified(rules, file));
        let id = file.filter(|file| file.nlink > 1).map(|file| file.id);
        let linked = found.secrets.iter().filter(|(_, known)| id.is_some() && *known == id).map(|(name, _)| name);
        let secret_links = || found.links.iter().filter(|link| link.is_secret && link.is_target);
        let path = secret_links().next().map(|_| path());
        let leads_here = |link: &&Link| {
            Some(link.leads_to.as_path()) == path.as_deref().map(Path::new)
                || linked.clone().any(|name| link.inside.as_ref() == Some(name))
        };
        let links = secret_links().filter(leads_here).map(|link| &link.name);
        links.chain(linked.clone()).find_map(|name| rules.read_refusal(name, &NoFacts))
    }

    /// The verdict on a secret's symlink, if it leads to or through `path` and that verdict is a refusal.
    pub fn change_refusal<'r>(&self, rules: &'r Rules, path: &WsPath) -> Option<Verdict<'r>> {
        let found = self.found(rules).read();
        let links = found.links.iter().filter(|link| link.is_secret && link.inside.as_ref() == Some(path));
        links.map(|link| rules.judge(&link.name, false, &NoFacts)).find(|verdict| verdict.class == Class::Closed)
    }

    /// Why the file at `path` is held, if a held symlink leads to it, through it or to a directory above it.
    pub fn hold<'r>(&self, rules: &'r Rules, path: &WsPath) -> Option<Hold<'r>> {
        let known_as = |link: &Link| match link.inside.as_ref()? {
            inside if inside.starts_with(path) => Some(link.name.clone()),
            inside => path.rebase(inside, &link.name).filter(|_| link.is_target),
        };
        let hold = |name: WsPath| rules.hold(&name, &NoFacts);
        let hold = self.found(rules).read().links.iter().filter_map(known_as).find_map(hold)?;
        Some(Hold { anchor: 0, ..hold })
    }
}
