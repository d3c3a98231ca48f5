//! The part of a [`Layout`] that keeps the person's files outside the workspace from the command: the private layers, and
//! the places that the guard's view serves.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use safe_workflow_fs::MountEntry;

use super::layers::Layer;
use super::layout::{Exposure, Layout};
use super::{Home, Openings, OwnDirs, Sandbox, aliases, places, programs, services, view_of};
use crate::error::{Context, Result};

impl Layout {
    /// Whether a socket at `path` could be connected to.
    pub(super) fn can_reach(&self, path: &Path) -> bool {
        matches!(self.exposure(path), Exposure::ReadOnly | Exposure::Native | Exposure::Writable)
    }

    pub(super) fn add_layers(&mut self, sandbox: &Sandbox, home: Option<&Path>) -> Result<()> {
        let Openings { taken_back, layers, .. } = &sandbox.openings;
        // Runs side by side share the layers, which whoever comes first mounts.
        let turn = std::fs::create_dir_all(layers).and_then(|()| File::open(layers));
        let _turn = turn.and_then(|turn| turn.lock().map(|()| turn));
        let mounts = &safe_workflow_fs::mount_table().cannot(|| "read the mount table")?;
        let places =
            [places::layered(home, sandbox.user, &sandbox.workspace), sandbox.own_dirs.layered.clone()].concat();
        let (closed, open): (Vec<_>, Vec<_>) =
            places.iter().partition(|it| taken_back.iter().any(|top| it.starts_with(top)));
        self.claim_all(Exposure::Native, closed);
        for place in open.into_iter().filter_map(|place| place.canonicalize().ok()).collect::<BTreeSet<_>>() {
            // What the operator has made writable is shared, as they asked.
            let is_private = self.entries.get(&place).is_some_and(|entry| entry.exposure == Exposure::Private);
            if self.exposure(&place) != Exposure::Writable && !is_private {
                // People clone projects into temporary directories, so the guard judges what shows through there.
                let is_temporary = places::temporary().any(|dir| dir.canonicalize().is_ok_and(|dir| dir == place));
                let served = is_temporary.then(|| in_view(sandbox, &place));
                let yields = is_temporary || sandbox.own_dirs.layered.contains(&place);
                let layer = Layer::over(&place, served.as_deref(), yields, layers, sandbox.user, mounts);
                let layer = layer.cannot(|| format!("make a private layer over {}", place.display()))?;
                self.claim(place, layer.source.clone(), Exposure::Layered);
                self.layers.push(layer);
            }
        }
        Ok(())
    }

    /// Has the guard serve the home directory, the rest of the machine's data, and what the operator forbids.
    pub(super) fn add_view(&mut self, sandbox: &Sandbox, mounts: &[MountEntry]) {
        let home = Home::of(sandbox.user);
        let mut viewed = vec![("/run".into(), PathBuf::from("/run"))];
        if let Some(home) = &home {
            viewed.extend(home.places().map(|place| (place.to_owned(), place.to_owned())));
            viewed.extend(aliases::of(mounts, home.dir()).into_iter().map(|alias| (alias.path, alias.inside)));
        }
        let is_in_home = |dir: &Path| home.as_ref().is_some_and(|home| dir.starts_with(home.dir()));
        let mut installed = programs::installed(home.as_ref());
        installed.retain(|place| !sandbox.openings.forbidden.iter().any(|top| place.starts_with(top)));
        // A shared home directory keeps its toolchains read-only.
        installed.retain(|place| is_in_home(place) || self.exposure(place) != Exposure::Writable);
        self.claim_all(Exposure::Native, installed);
        self.claim_all(Exposure::Native, services::name_services());
        let beside =
            sandbox.workspace.parent().filter(|dir| self.exposure(dir) == Exposure::ReadOnly && !is_in_home(dir));
        viewed.extend(beside.filter(|dir| places::is_served_beside(dir)).map(|dir| (dir.to_owned(), dir.to_owned())));
        let gradle =
            places::gradle_home(home.as_ref().map(Home::dir)).filter(|dir| self.exposure(dir) != Exposure::Writable);
        if let Some(gradle) = gradle {
            self.claim_all(Exposure::Private, [&gradle]);
            viewed.extend(places::GRADLE_SETTINGS.iter().map(|name| (gradle.join(name), gradle.join(name))));
        }
        for top in &sandbox.openings.forbidden {
            // A mount over a file would be gone once that was saved by a rename, so its directory is served.
            let may_widen = |path: &Path| self.can_reach(path) && self.exposure(path) != Exposure::Writable;
            let served = top.ancestors().find(|path| path.is_dir() || (path.exists() && !may_widen(path)));
            let served = served.filter(|path| *path == top || may_widen(path)).map(Path::to_owned);
            self.entries.retain(|path, entry| entry.exposure != Exposure::Native || Some(path) != served.as_ref());
            viewed.extend(served.map(|path| (path.clone(), path)));
        }
        for (path, real) in
            viewed.into_iter().filter(|(path, _)| path.exists() && !path.is_symlink() && path.parent().is_some())
        {
            let is_shared = self.exposure(&path) == Exposure::Writable && !sandbox.openings.forbidden.contains(&path);
            if !is_shared {
                // Only if the mount is not read-only does the guard hear of a write, and can explain its refusal.
                let is_explained =
                    path.is_dir() && !path.starts_with("/run") && self.exposure(&path) == Exposure::ReadOnly;
                self.claim(
                    path,
                    in_view(sandbox, &real),
                    if is_explained { Exposure::Judged } else { Exposure::Viewed },
                );
            }
        }
        let tops = programs::data().filter(|top| self.exposure(top) == Exposure::ReadOnly && !top.is_symlink());
        for top in Vec::from_iter(tops.filter(|top| top.is_dir() || top.is_file())) {
            self.claim(top.clone(), in_view(sandbox, &top), Exposure::Judged);
        }
        let OwnDirs { judged, read_only, .. } = &sandbox.own_dirs;
        for (dirs, exposure) in [(judged, Exposure::Judged), (read_only, Exposure::Viewed)] {
            for dir in dirs.iter().filter(|dir| dir.is_dir() && dir.parent().is_some()) {
                self.claim(dir.clone(), in_view(sandbox, dir), exposure);
            }
        }
    }
}

fn in_view(sandbox: &Sandbox, path: &Path) -> PathBuf {
    view_of(&sandbox.socket, sandbox.user).join(path.strip_prefix("/").unwrap_or(path))
}
