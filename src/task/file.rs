//! `contract.json`, and the earlier contracts beside it in `contracts/`. A run that works beside the one with that file keeps
//! its open contract in `side/`, under the number of its seat.
//!
//! What a contract says a person wrote or approved lets commands run unasked, and a file can arrive with a clone. So
//! the file carries the store's seal. One with no such seal still narrows the rules, but vouches for nothing.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Task;
use crate::api::{Contract, ContractId};
use crate::error::{Code, Context, Error, Result};
use crate::rules::Rules;
use crate::settings::{Pattern, Settings};
use crate::store::{CONTRACT_FILE as FILE, CONTRACTS_DIR as ARCHIVE, SIDE_DIR, Store, StoreDir};

#[derive(Serialize, Deserialize)]
struct SealedContract<C> {
    #[serde(flatten)]
    contract: C,
    #[serde(default)]
    seal: String,
}

pub struct ContractFile {
    store: Arc<Store>,
    /// 1 is `contract.json`. With 0 the run can have no contract.
    seat: usize,
    /// What the file holds, as far as it need not be written again.
    saved: Option<Contract>,
    is_foreign: bool,
}

impl ContractFile {
    /// Also gives the contract, and sentences about what was found. No file is trusted in a store that `is_new`.
    pub fn load(
        store: Arc<Store>,
        seat: usize,
        workspace: &Path,
        is_new: bool,
    ) -> Result<(Self, Option<Contract>, Vec<String>)> {
        // A store with no contract takes the one that an earlier release, or a clone, left in the workspace.
        if seat == 1
            && !store.has(FILE)
            && let Ok(state_dir) = store.state_dir()
            && read(&state_dir, FILE)?.is_some()
        {
            store.adopt(FILE)?;
        }
        let (mut saved, seal) = read_seat(&store, seat)?.map(|sealed| (sealed.contract, sealed.seal)).unzip();
        let is_foreign = seal.is_some() && (is_new || seal.as_deref() != Some(store.seal()));
        let notes = saved.as_mut().filter(|_| is_foreign).map(|contract| make_harmless(contract, workspace));
        Ok((Self { store, seat, saved: saved.clone(), is_foreign }, saved, notes.unwrap_or_default()))
    }

    /// Whether the file is one that no guard wrote in this store.
    pub fn is_foreign(&self) -> bool {
        self.is_foreign
    }

    pub fn save_if_changed(&mut self, contract: &Contract) -> Result<()> {
        if self.saved.as_ref() == Some(contract) { Ok(()) } else { self.save(contract) }
    }

    /// The very bytes of a foreign file are kept in the archive first.
    pub fn save(&mut self, contract: &Contract) -> Result<()> {
        let (store, name) = (&self.store, seat_name(self.seat));
        match self.seat {
            0 => {
                return Err(Error::new(
                    Code::NoContract,
                    "there is no run here to hold a contract",
                    "Begin it in a run.",
                ));
            }
            1 => {
                if let Some(bytes) = self.is_foreign.then(|| store.read(FILE)).transpose()?.flatten() {
                    store.keep_original(&bytes)?;
                }
                store.write_contract(&encode(store, contract)?)?;
            }
            _ if contract.is_open() => store.subdir(SIDE_DIR)?.replace(&name, &encode(store, contract)?)?,
            _ => archive(store, contract).and_then(|()| store.subdir(SIDE_DIR)?.remove(&name))?,
        }
        (self.saved, self.is_foreign) = (Some(contract.clone()), false);
        Ok(())
    }

    pub fn unusable(&self, fault: impl std::fmt::Display) -> Error {
        let name = if self.seat == 1 { FILE.into() } else { format!("{SIDE_DIR}/{}", seat_name(self.seat)) };
        unusable(&self.store, &name, fault)
    }
}

fn seat_name(seat: usize) -> String {
    format!("{seat}.json")
}

fn read_seat(store: &Store, seat: usize) -> Result<Option<SealedContract<Contract>>> {
    match seat {
        0 => Ok(None),
        1 => read(store, FILE),
        _ => store.existing_subdir(SIDE_DIR)?.map_or(Ok(None), |side| read(&side, &seat_name(seat))),
    }
}

/// The seats whose file holds a contract, with that, lowest first. One that cannot be read fails when it is loaded.
pub fn seated(store: &Store) -> Vec<(usize, Option<Contract>)> {
    let side = store.existing_subdir(SIDE_DIR).ok().flatten().and_then(|side| side.list().ok()).unwrap_or_default();
    let mut seats: Vec<usize> = side.iter().filter_map(|name| name.strip_suffix(".json")?.parse().ok()).collect();
    seats.retain(|seat| *seat > 1);
    seats.sort();
    let stored = [1].into_iter().chain(seats).filter_map(|seat| Some((seat, read_seat(store, seat).transpose()?)));
    stored.map(|(seat, found)| (seat, found.ok().map(|sealed| sealed.contract))).collect()
}

/// Takes from a foreign contract its approvals, and the patterns that do not parse. Returns notes for the person.
fn make_harmless(contract: &mut Contract, workspace: &Path) -> Vec<String> {
    let mut notes = Vec::new();
    contract.distrust();
    // The old plugin took any text for a pattern and a backslash for a slash, and one that left the workspace matched nothing.
    let was_narrow = !contract.allowed_paths.is_empty();
    for (key, patterns) in
        [("allowedPaths", &mut contract.allowed_paths), ("forbiddenPaths", &mut contract.forbidden_paths)]
    {
        patterns.retain_mut(|pattern| {
            *pattern = pattern.replace('\\', "/");
            let fault = Pattern::parse_for(key, pattern, workspace).err();
            notes.extend(fault.as_ref().map(|fault| format!("In the contract, {fault}, so it matches nothing.")));
            fault.is_none()
        });
    }
    if was_narrow && contract.allowed_paths.is_empty() {
        contract.allowed_paths.push("!**".into());
    }
    notes.truncate(5);
    notes.push("The contract was not written by a guard here: it narrows the rules, and approves nothing.".into());
    notes.retain(|_| contract.is_open());
    notes
}

/// Keeps a contract that is about to be replaced.
pub fn archive(store: &Store, contract: &Contract) -> Result<()> {
    store.archive(&file_name(&contract.id), &encode(store, contract)?)
}

/// One that is not the run's own: an earlier one, or another run's.
pub fn earlier(store: &Store, id: &str) -> Result<Option<Contract>> {
    let seat = seated(store).into_iter().find(|(_, contract)| contract.as_ref().is_some_and(|it| *it.id == *id));
    let archived = || store.existing_subdir(ARCHIVE)?.map_or(Ok(None), |archive| read(&archive, &file_name(id)));
    let found = seat.map_or_else(archived, |(seat, _)| read_seat(store, seat))?;
    let Some(SealedContract { mut contract, seal }) = found else { return Ok(None) };
    if seal != store.seal() {
        contract.distrust();
    }
    Ok(Some(contract))
}

/// Oldest first.
pub fn earlier_ids(store: &Store) -> Result<Vec<String>> {
    let names = store.existing_subdir(ARCHIVE)?.map(|archive| archive.list()).transpose()?.unwrap_or_default();
    let mut ids: Vec<_> = names.iter().filter_map(|name| name.strip_suffix(".json")).map(String::from).collect();
    ids.sort();
    Ok(ids)
}

/// The time, as the old plugin's ids have it, with any seat but the first, and a count if that is taken.
pub fn new_id(store: &Store, seat: usize, current: Option<&Contract>, now: Timestamp) -> Result<ContractId> {
    let mut taken = earlier_ids(store)?;
    taken.extend(current.map(|contract| contract.id.0.clone()));
    let side = if seat > 1 { format!("-side{seat}") } else { String::new() };
    let plain = format!("wf-{}{side}", now.strftime("%Y%m%d%H%M%S"));
    let mut candidates = std::iter::once(plain.clone()).chain((2..).map(|count| format!("{plain}-{count}")));
    Ok(ContractId(candidates.find(|id| !taken.contains(id)).unwrap_or_default()))
}

/// Why each of the earlier contracts that cannot be read is unusable.
pub fn check(store: &Store) -> Result<Vec<String>> {
    let Some(archive) = store.existing_subdir(ARCHIVE)? else { return Ok(Vec::new()) };
    Ok(earlier_ids(store)?.iter().filter_map(|id| Some(read(&archive, &format!("{id}.json")).err()?.message)).collect())
}

/// Sets aside every contract that cannot be used, and says what that means.
pub fn repair(store: &Store, settings: &Settings) -> Result<Vec<String>> {
    let mut mended = Vec::new();
    let mut set_aside = |dir: &StoreDir, name: &str| {
        let kept = store.set_aside(dir, name).map(|kept| format!(" It is now {}.", kept.display()));
        let kept =
            kept.or_else(|error| if error.code == Code::StoreForeign { Ok(String::new()) } else { Err(error) })?;
        mended.push(format!("{} was not a contract that the guard can use.{kept}", dir.path().join(name).display()));
        dir.remove(name)
    };
    if let Some(archive) = store.existing_subdir(ARCHIVE)? {
        let names = earlier_ids(store)?.into_iter().map(|id| format!("{id}.json"));
        names.filter(|name| read(&archive, name).is_err()).try_for_each(|name| set_aside(&archive, &name))?;
    }
    if let Some(side) = store.existing_subdir(SIDE_DIR)? {
        side.list()?.iter().filter(|name| read(&side, name).is_err()).try_for_each(|name| set_aside(&side, name))?;
    }
    let compiles = |SealedContract { mut contract, seal }| {
        if seal != store.seal() {
            make_harmless(&mut contract, &settings.workspace);
        }
        Rules::new(settings, Task { contract: Some(contract), ..Task::default() }.scope().as_ref()).is_ok()
    };
    let is_sound = |dir: &StoreDir| read(dir, FILE).is_ok_and(|found| found.is_none_or(compiles));
    let state_dir = store.state_dir()?;
    let damaged: Vec<&StoreDir> = [&**store, &state_dir].into_iter().filter(|dir| !is_sound(dir)).collect();
    damaged.iter().try_for_each(|dir| set_aside(dir, FILE))?;
    if !damaged.is_empty() && !store.has(FILE) {
        mended.push(match state_dir.has(FILE) {
            true => "The workspace's copy of the contract takes its place.".into(),
            false => "No contract is open now, so its rules no longer hold. History is as it was.".into(),
        });
    }
    Ok(mended)
}

fn unusable(dir: &StoreDir, name: &str, fault: impl std::fmt::Display) -> Error {
    let path = dir.path().join(name);
    let message = format!("{} is not a contract that the guard can use: {fault}", path.display());
    Error::new(Code::StoreDamaged, message, "Correct that file, or move it away to go on with no contract.")
        .for_operator("Correct that file or move it away, or have `safe-workflow fsck --repair` set it aside.")
}

fn read(dir: &StoreDir, name: &str) -> Result<Option<SealedContract<Contract>>> {
    let Some(bytes) = dir.read(name)? else { return Ok(None) };
    let damaged = |fault: &dyn std::fmt::Display| unusable(dir, name, fault);
    let mut json = serde_json::Deserializer::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes));
    let stored: SealedContract<Contract> =
        serde_path_to_error::deserialize(&mut json).map_err(|fault| damaged(&fault))?;
    if stored.contract.id.is_empty() { Err(damaged(&"it has no id")) } else { Ok(Some(stored)) }
}

fn encode(store: &Store, contract: &Contract) -> Result<Vec<u8>> {
    let text = serde_json::to_string_pretty(&SealedContract { contract, seal: store.seal().into() })
        .cannot(|| "write the contract")?;
    Ok((text + "\n").into_bytes())
}

/// The id of a contract that was found here can be any text.
fn file_name(id: &str) -> String {
    let is_plain = id.len() <= 64 && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    format!("{}.json", if is_plain { id.to_owned() } else { blake3::hash(id.as_bytes()).to_hex()[..16].to_owned() })
}
