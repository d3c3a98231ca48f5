//! Where the filesystem ignores case, `.ENV` is `.env`. So a second set of rules, all in one case, is asked about the
//! path in that case, and its refusals count too.

use safe_workflow_fs::WsPath;

use super::{Class, Rules, Scope, Verdict};
use crate::error::Result;
use crate::settings::{Settings, fold};

pub fn rules(settings: &Settings, scope: &Scope) -> Result<Rules> {
    let mut settings =
        Settings { ignores_case: false, state_dir_name: fold(&settings.state_dir_name), ..settings.clone() };
    let paths = &mut settings.paths;
    for list in [
        &mut paths.allowed,
        &mut paths.forbidden,
        &mut paths.readable,
        &mut paths.scratch,
        &mut paths.ask,
        &mut paths.held,
    ] {
        list.iter_mut().for_each(|listed| listed.pattern.fold_case());
    }
    let mut rules = Rules::compile(&settings, scope, true)?;
    rules
        .settings_files
        .iter_mut()
        .chain(&mut rules.git_dirs)
        .chain(&mut rules.store_dirs)
        .chain(&mut rules.run_by_git)
        .chain(&mut rules.git_excludes)
        .for_each(|known| *known = path(known));
    Ok(rules)
}

pub fn path(path: &WsPath) -> WsPath {
    let chunks = path.as_bytes().utf8_chunks().map(|chunk| [fold(chunk.valid()).as_bytes(), chunk.invalid()].concat());
    WsPath::new(chunks.flatten().collect::<Vec<_>>()).unwrap_or_else(|| path.clone())
}

pub fn stricter<'a>(exact: Verdict<'a>, folded: Verdict<'a>) -> Verdict<'a> {
    let strictness = |verdict: &Verdict<'_>| match verdict.class {
        Class::Recorded | Class::Scratch => 0,
        Class::Ask => 1,
        Class::Outside => 2,
        Class::Closed => 3 + u8::from(!verdict.read),
    };
    // Folding would turn `Cargo.toml` into `cargo.toml`, which is no marker. So what is scratch as it is spelled stays so,
    // unless the folded path is unreadable.
    let is_spelled_out = folded.read && exact.class == Class::Scratch;
    if !is_spelled_out && strictness(&folded) > strictness(&exact) { folded } else { exact }
}
