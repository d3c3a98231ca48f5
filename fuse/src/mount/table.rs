//! Our mounts, as the kernel's mount table lists them. Reading the table never touches a mount.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::attach::{self, MountError};

pub(super) const FS_TYPE: &str = "fuse.safe-workflow";

/// One mount of ours in the calling thread's mount namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mounted {
    pub at: PathBuf,
    /// [`Options::source`](super::Options::source).
    pub source: PathBuf,
    /// Who mounted it.
    pub uid: u32,
    /// `MAJOR:MINOR`, which no other live mount has.
    pub(super) device: String,
}

impl Mounted {
    /// Whether the process that served it is gone. This asks the mount, so it waits for a server that is stopped.
    pub fn is_dead(&self) -> bool {
        matches!(rustix::fs::statfs(&self.at), Err(Errno::NOTCONN | Errno::CONNABORTED))
    }
}

/// In the order in which they were mounted.
pub fn mounts() -> io::Result<Vec<Mounted>> {
    Ok(std::fs::read("/proc/thread-self/mountinfo")?.split(|&b| b == b'\n').filter_map(parse).collect())
}

/// The topmost of our mounts at exactly `at`, an absolute path without symlinks.
pub fn mounted_at(at: &Path) -> Option<Mounted> {
    mounts().ok()?.into_iter().rfind(|mount| mount.at == at)
}

/// Removes what killed servers left at `at`, and says whether there was any. A live mount stays.
pub fn clear_dead(at: &Path) -> Result<bool, MountError> {
    let mut cleared = false;
    while mounted_at(at).is_some_and(|mount| mount.is_dead()) {
        attach::detach(at)?;
        cleared = true;
    }
    Ok(cleared)
}

fn parse(line: &[u8]) -> Option<Mounted> {
    let fields: Vec<&[u8]> = line.split(|&b| b == b' ').collect();
    let separator = fields.iter().position(|field| *field == b"-")?;
    let &[fs_type, source, options] = fields.get(separator + 1..)? else { return None };
    if fs_type != FS_TYPE.as_bytes() {
        return None;
    }
    let uid = str::from_utf8(options).ok()?.split(',').find_map(|option| option.strip_prefix("user_id="))?;
    Some(Mounted {
        at: unescape(fields.get(4)?),
        source: unescape(source),
        uid: uid.parse().ok()?,
        device: String::from_utf8_lossy(fields.get(2)?).into_owned(),
    })
}

/// The table writes white space and backslashes as three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = field {
        let octal = || u8::from_str_radix(str::from_utf8(rest.get(..3)?).ok()?, 8).ok();
        let escaped = (*first == b'\\').then(octal).flatten();
        bytes.push(escaped.unwrap_or(*first));
        field = &rest[if escaped.is_some() { 3 } else { 0 }..];
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_lines_are_read_and_escapes_are_undone() {
        let line = br"40 2 0:51 / /a\040b\134 rw shared:7 - fuse.safe-workflow /run/x.sock rw,user_id=7,group_id=8";
        let expected = Mounted { at: r"/a b\".into(), source: "/run/x.sock".into(), uid: 7, device: "0:51".into() };
        assert_eq!(parse(line), Some(expected));
        assert_eq!(parse(b"40 2 0:51 / /a rw - fuse.sshfs host: rw,user_id=7"), None);
        assert_eq!(parse(b""), None);
    }
}
