//! `contract.json`, and the earlier contracts beside it in `contracts/`.
//!
//! What a contract says a person wrote or approved lets commands run unasked, and a store can arrive with a clone. So
//! the file is sealed to the directory that it was written in, by inode and birth time. One with no such seal still
//! narrows the rules, but vouches for nothing.

use std::path::Path;

use jiff::Timestamp;
use safe_workflow_fs::Stat;
use serde::{Deserialize, Serialize};

use crate::error::{Code, Context, Error, Result};
use crate::settings::Pattern;
use crate::store::StoreDir;
use crate::workflow::Contract;

pub const FILE: &str = "contract.json";
const ARCHIVE: &str = "contracts";

#[derive(Serialize, Deserialize)]
struct Stored<C> {
    #[serde(flatten)]
    contract: C,
    #[serde(default)]
    seal: String,
}

pub struct Loaded {
    pub contract: Contract,
    /// No guard wrote it in this store.
    pub is_found: bool,
    pub notes: Vec<String>,
}

/// `has_history` is whether a guard has used this store before.
pub fn load(store: &StoreDir, workspace: &Path, has_history: bool) -> Result<Option<Loaded>> {
    let Some(Stored { mut contract, seal }) = read(store, FILE)? else { return Ok(None) };
    let is_found = !has_history || seal != seal_of(store)?;
    let mut notes = Vec::new();
    if is_found {
        contract.distrust();
        // The old plugin took any text for a pattern and a backslash for a slash, and one that left the workspace matched nothing.
        let was_narrow = !contract.allowed_paths.is_empty();
        for patterns in [&mut contract.allowed_paths, &mut contract.forbidden_paths] {
            patterns.retain_mut(|pattern| {
                *pattern = pattern.replace('\\', "/");
                let fault = Pattern::parse(pattern, workspace).err();
                notes.extend(fault.as_ref().map(|fault| format!("In the contract, {fault}, so it matches nothing.")));
                fault.is_none()
            });
        }
        if was_narrow && contract.allowed_paths.is_empty() {
            contract.allowed_paths.push("!**".into());
        }
        notes.truncate(5);
        notes.push("The contract was not written by a guard here: it narrows the rules, and approves nothing.".into());
    }
    notes.retain(|_| contract.is_open());
    Ok(Some(Loaded { contract, is_found, notes }))
}

pub fn save(store: &StoreDir, contract: &Contract) -> Result<()> {
    store.replace(FILE, &encode(&Stored { contract, seal: seal_of(store)? })?)
}

/// Keeps a contract that is about to be replaced.
pub fn archive(store: &StoreDir, contract: &Contract) -> Result<()> {
    store.subdir(ARCHIVE)?.replace(&file_name(&contract.id), &encode(&Stored { contract, seal: seal_of(store)? })?)
}

/// Keeps the very bytes of a file that was found here, before a guard first writes over them.
pub fn keep_original(store: &StoreDir) -> Result<()> {
    let Some(bytes) = store.read(FILE)? else { return Ok(()) };
    store.subdir(ARCHIVE)?.replace(&format!("{}.original", &blake3::hash(&bytes).to_hex()[..16]), &bytes)
}

pub fn earlier(store: &StoreDir, id: &str) -> Result<Option<Contract>> {
    let Some(archive) = store.existing_subdir(ARCHIVE)? else { return Ok(None) };
    let Some(Stored { mut contract, seal }) = read(&archive, &file_name(id))? else { return Ok(None) };
    if seal != seal_of(store)? {
        contract.distrust();
    }
    Ok(Some(contract))
}

/// Oldest first.
pub fn earlier_ids(store: &StoreDir) -> Result<Vec<String>> {
    let names = store.existing_subdir(ARCHIVE)?.map(|archive| archive.list()).transpose()?.unwrap_or_default();
    let mut ids: Vec<_> = names.iter().filter_map(|name| name.strip_suffix(".json")).map(String::from).collect();
    ids.sort();
    Ok(ids)
}

/// The time, as the old plugin's ids have it, and a count if that is taken.
pub fn new_id(store: &StoreDir, current: Option<&Contract>, now: Timestamp) -> Result<String> {
    let mut taken = earlier_ids(store)?;
    taken.extend(current.map(|contract| contract.id.clone()));
    let plain = format!("wf-{}", now.strftime("%Y%m%d%H%M%S"));
    let mut candidates = std::iter::once(plain.clone()).chain((2..).map(|count| format!("{plain}-{count}")));
    Ok(candidates.find(|id| !taken.contains(id)).unwrap_or(plain.clone()))
}

pub fn unusable(store: &Path, name: &str, fault: impl std::fmt::Display) -> Error {
    let path = store.join(name);
    let message = format!("{} is not a contract that the guard can use: {fault}", path.display());
    Error::new(Code::StoreDamaged, message, "Correct that file, or move it away to go on with no contract.")
}

fn read(dir: &StoreDir, name: &str) -> Result<Option<Stored<Contract>>> {
    let Some(bytes) = dir.read(name)? else { return Ok(None) };
    let damaged = |fault: &dyn std::fmt::Display| unusable(dir.path(), name, fault);
    let mut json = serde_json::Deserializer::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes));
    let stored: Stored<Contract> = serde_path_to_error::deserialize(&mut json).map_err(|fault| damaged(&fault))?;
    if stored.contract.id.is_empty() { Err(damaged(&"it has no id")) } else { Ok(Some(stored)) }
}

fn encode(stored: &Stored<&Contract>) -> Result<Vec<u8>> {
    let text = serde_json::to_string_pretty(stored).cannot(|| "write the contract")?;
    Ok((text + "\n").into_bytes())
}

/// The id of a contract that was found here can be any text.
fn file_name(id: &str) -> String {
    let is_plain = id.len() <= 64 && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    format!("{}.json", if is_plain { id.to_owned() } else { blake3::hash(id.as_bytes()).to_hex()[..16].to_owned() })
}

fn seal_of(store: &StoreDir) -> Result<String> {
    let id = Stat::of(store).cannot(|| format!("read {}", store.path().display()))?.id;
    Ok(blake3::hash(format!("{} {}", id.ino, id.birth).as_bytes()).to_hex()[..32].to_owned())
}
