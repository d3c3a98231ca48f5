//! Reads a settings file. Every error names the file, the line and the key.
//!
//! The workspace's file arrives with a clone, so it must be a small regular file. Until the person trusts it, it
//! cannot set the keys that give an agent more.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{KEYS, ListedPattern, PathLists, Pattern, Settings, Source, at, check_length, invalid, split_negation};
use crate::error::{Context, Error, Result};

const MAX_SIZE: u64 = 256 << 10;

/// Where the user's file is, or would be.
pub fn user_path() -> Option<PathBuf> {
    Some(super::xdg_dir("XDG_CONFIG_HOME", ".config")?.join("config.toml"))
}

pub(super) fn user_state_dir_name() -> Option<String> {
    let (path, source, key) = (user_path()?, Source::UserFile, "stateDirName");
    let text = read(&path, source).ok()??;
    let table = DeTable::parse(&text).ok()?;
    let file = SettingsFile { path: &path, text: &text, source };
    Field { file: &file, key, value: table.get_ref().get(key)? }.directory_name().ok()
}

/// A missing file changes nothing.
pub(super) fn apply(settings: &mut Settings, path: &Path, source: Source) -> Result<()> {
    read(path, source)?.map_or(Ok(()), |text| apply_text(settings, path, &text, source))
}

pub(super) fn apply_text(settings: &mut Settings, path: &Path, text: &str, source: Source) -> Result<()> {
    let file = SettingsFile { path, text, source };
    let table = DeTable::parse(file.text).map_err(|error| {
        let place = file.place(error.span().map_or(0, |span| span.start));
        invalid(format!("{place}: {}", error.message()), "Write TOML, such as: allowedPaths = [\"src/**\"]")
    })?;
    let mut entries: Vec<_> = table.get_ref().iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    for (key, value) in entries {
        file.check_key(key.get_ref()).map_err(at(file.place(key.span().start)))?;
        Field { file: &file, key: key.get_ref(), value }.apply(settings)?;
    }
    Ok(())
}

pub(super) fn read(path: &Path, source: Source) -> Result<Option<String>> {
    let unfit = |fault: &str, hint: &str| invalid(format!("{} {fault}", path.display()), hint);
    // The guard protects the workspace's file by its name, which would not protect the target of a link.
    let follow = if source == Source::WorkspaceFile { OFlags::NOFOLLOW } else { OFlags::empty() };
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC | follow;
    let doing = || format!("read {}", path.display());
    let file = match rustix::fs::open(path, flags, Mode::empty()) {
        Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
        // HOME is another user's, as after `su`: whatever is in it is not this user's file.
        Err(Errno::ACCESS) if source == Source::UserFile && !path.parent().is_some_and(Path::exists) => {
            return Ok(None);
        }
        Err(Errno::LOOP) => return Err(unfit("is a symbolic link", "Put the file itself there.")),
        other => File::from(other.cannot(doing)?),
    };
    if !file.metadata().cannot(doing)?.is_file() {
        return Err(unfit("is not a regular file", "Remove it, or put a settings file there."));
    }
    let mut bytes = Vec::new();
    file.take(MAX_SIZE + 1).read_to_end(&mut bytes).cannot(doing)?;
    if bytes.len() as u64 > MAX_SIZE {
        return Err(unfit(&format!("is larger than {} KiB", MAX_SIZE >> 10), "Use fewer and wider patterns."));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| unfit("is not UTF-8 text", "Save it as UTF-8."))?;
    Ok(Some(text.trim_start_matches('\u{feff}').into()))
}

struct SettingsFile<'a> {
    path: &'a Path,
    text: &'a str,
    source: Source,
}

impl SettingsFile<'_> {
    fn place(&self, offset: usize) -> String {
        let line = 1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        format!("{}:{line}", self.path.display())
    }

    fn check_key(&self, key: &str) -> Result<()> {
        match KEYS.iter().find(|known| known.name == key) {
            Some(known) if known.operator_only && self.source == Source::WorkspaceFile => Err(invalid(
                format!("{key} cannot be set in the workspace's file, which is not trusted as it is now"),
                "Read the file, and if you agree with it run `safe-workflow trust`. Or remove that key.",
            )),
            Some(_) => Ok(()),
            None => {
                let usable = KEYS.iter().filter(|known| !known.operator_only || self.source != Source::WorkspaceFile);
                let names: Vec<_> = usable.clone().map(|known| known.name).collect();
                let by_flag = usable.filter(|known| known.flag.is_some_and(|flag| flag[2..] == *key));
                let alike = similar::get_close_matches(key.get(..64).unwrap_or(key), &names, 1, 0.6);
                let hint = match by_flag.map(|known| known.name).chain(alike).next() {
                    Some(near) => format!("Did you mean {near}?"),
                    None => format!("The keys are {}.", names.join(", ")),
                };
                Err(invalid(format!("unknown key {key:?}"), hint))
            }
        }
    }
}

/// A key's value, or one entry of its list.
struct Field<'a> {
    file: &'a SettingsFile<'a>,
    key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

impl Field<'_> {
    fn apply(&self, settings: &mut Settings) -> Result<()> {
        match self.key {
            "allowedPaths" if self.value.get_ref().as_array().is_some_and(|entries| entries.is_empty()) => {
                let hint = "Remove the line to allow everything, or write [\"!**\"] to allow nothing.";
                return Err(self.locate(invalid("the list is empty, which would not limit anything", hint)));
            }
            "allowedPaths" => self.add_patterns(settings, |paths| &mut paths.allowed)?,
            "forbiddenPaths" => self.add_patterns(settings, |paths| &mut paths.forbidden)?,
            "readablePaths" => self.add_patterns(settings, |paths| &mut paths.readable)?,
            "scratchPaths" => self.add_patterns(settings, |paths| &mut paths.scratch)?,
            "askPaths" => self.add_patterns(settings, |paths| &mut paths.ask)?,
            "heldPaths" => self.add_patterns(settings, |paths| &mut paths.held)?,
            "noDefaultRules" => settings.default_rules = !self.boolean()?,
            "git" => (settings.git, settings.is_git_chosen) = (self.choice()?, true),
            "packages" => settings.packages = self.choice()?,
            "checks" => self.each(|text, _| settings.add_check(text))?,
            "writableDirs" => self.each(|text, _| settings.add_writable_dir(text, self.file.source))?,
            "privateDirs" => self.each(|text, _| settings.add_private_dir(text))?,
            "passEnv" => self.each(|text, _| settings.add_passed_variable(text))?,
            "approvalMode" => settings.approval_mode = self.choice()?,
            "approvalTimeout" => {
                let seconds = self.number().ok_or_else(|| self.expected("a number of seconds", "120"))?;
                settings.set_approval_timeout(seconds).map_err(|error| self.locate(error))?;
            }
            "requireApprovalFor" => self.add_tools(&mut settings.require_approval_for)?,
            "mutatingTools" => self.add_tools(&mut settings.mutating_tools)?,
            "autoCheckpoint" => settings.auto_checkpoint = self.boolean()?,
            "attach" => settings.attach = self.boolean()?,
            "stateDirName" => settings.state_dir_name = self.directory_name()?,
            "storeDir" => {
                let text = self.text().ok_or_else(|| self.expected("a directory", "\"/mnt/data\""))?;
                let dir = super::absolute_dir(text.trim()).map_err(|error| self.locate(error))?;
                settings.stores_dir = Some(super::resolved(&dir.join("safe-workflow")));
            }
            _ => {
                let size = self.number().map(|bytes| bytes.to_string()).or_else(|| self.text().map(Into::into));
                let size = size.ok_or_else(|| self.expected("a size", "\"10GiB\""))?;
                settings.set_max_store_size(&size).map_err(|error| self.locate(error))?;
            }
        }
        Ok(())
    }

    fn add_patterns(&self, settings: &mut Settings, list: fn(&mut PathLists) -> &mut Vec<ListedPattern>) -> Result<()> {
        self.each(|text, place| {
            let pattern = Pattern::parse_for(self.key, text, &settings.workspace)?;
            list(&mut settings.paths).push(ListedPattern { pattern, source: self.file.source, place: Some(place) });
            Ok(())
        })
    }

    /// A `!` takes back only names from the same file, so the workspace's file cannot undo what the user's has set.
    fn add_tools(&self, tools: &mut Vec<String>) -> Result<()> {
        let mut own: Vec<String> = Vec::new();
        self.each(|text, _| {
            let (taken_back, name) = split_negation(text);
            if name.is_empty() {
                return Err(invalid("a tool's name is empty", "Name a tool, such as \"bash\"."));
            }
            own.retain(|known| !known.eq_ignore_ascii_case(name));
            own.extend((!taken_back).then(|| name.to_owned()));
            Ok(())
        })?;
        own.retain(|name| !tools.iter().any(|known| known.eq_ignore_ascii_case(name)));
        tools.extend(own);
        Ok(())
    }

    /// Gives `take` each string of a list, with its place.
    fn each(&self, mut take: impl FnMut(&str, String) -> Result<()>) -> Result<()> {
        let not_strings = |field: &Field<'_>| field.expected("a list of strings", "[\"first\", \"second\"]");
        let entries = self.value.get_ref().as_array().ok_or_else(|| not_strings(self))?;
        check_length(entries.len()).map_err(|error| self.locate(error))?;
        for value in entries.iter() {
            let entry = Field { value, ..*self };
            let text = entry.text().ok_or_else(|| not_strings(&entry))?;
            take(text, self.file.place(value.span().start)).map_err(|error| entry.locate(error))?;
        }
        Ok(())
    }

    fn text(&self) -> Option<&str> {
        self.value.get_ref().as_str()
    }

    fn number(&self) -> Option<u64> {
        let integer = self.value.get_ref().as_integer()?;
        u64::from_str_radix(integer.as_str(), integer.radix()).ok()
    }

    fn boolean(&self) -> Result<bool> {
        self.value.get_ref().as_bool().ok_or_else(|| self.expected("true or false", "true"))
    }

    fn choice<T: ValueEnum>(&self) -> Result<T> {
        self.text().and_then(|text| T::from_str(text.trim(), true).ok()).ok_or_else(|| {
            let values = T::value_variants().iter().filter_map(T::to_possible_value);
            let names: Vec<_> = values.map(|value| format!("{:?}", value.get_name())).collect();
            self.expected(&names.join(" or "), &names[0])
        })
    }

    fn directory_name(&self) -> Result<String> {
        let name = self.text().unwrap_or_default().trim().trim_start_matches("./").trim_end_matches('/');
        let is_taken = matches!(name, "" | "." | ".." | ".git" | "node_modules" | super::WORKSPACE_FILE);
        if is_taken || name.len() > 255 || name.contains(|c: char| c == '/' || c.is_control()) {
            return Err(self.expected("the name of a directory of its own", "\".dsh-safe-workflow\""));
        }
        Ok(name.into())
    }

    fn expected(&self, what: &str, example: &str) -> Error {
        self.locate(invalid(format!("expected {what}"), format!("Write it like this: {} = {example}", self.key)))
    }

    fn locate(&self, error: Error) -> Error {
        at(format!("{}: {}", self.file.place(self.value.span().start), self.key))(error)
    }
}
