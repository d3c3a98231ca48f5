//! The kernel's mount table. Reading it never touches a mount, so it works even where a mount's server is dead.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// One line of the table: the directory `root` of the filesystem `device` appears at `at`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountEntry {
    pub id: u64,
    /// The id of the mount that this one is attached to.
    pub parent: u64,
    /// `MAJOR:MINOR`, which no other live filesystem has.
    pub device: String,
    pub root: PathBuf,
    pub at: PathBuf,
    pub fs_type: String,
    /// For a guard's mount, this is the path of its control socket.
    pub source: PathBuf,
}

/// The mounts of the calling thread's mount namespace, oldest first.
pub fn mount_table() -> io::Result<Vec<MountEntry>> {
    Ok(std::fs::read("/proc/thread-self/mountinfo")?.split(|byte| *byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<MountEntry> {
    let fields: Vec<&[u8]> = line.split(|byte| *byte == b' ').collect();
    let [id, parent, device, root, at, rest @ ..] = &fields[..] else { return None };
    // Any number of optional fields come before the dash.
    let [_, fs_type, source, ..] = &rest[rest.iter().position(|field| *field == b"-")?..] else { return None };
    let text = |field: &[u8]| String::from_utf8_lossy(field).into_owned();
    Some(MountEntry {
        id: text(id).parse().ok()?,
        parent: text(parent).parse().ok()?,
        device: text(device),
        root: unescape(root),
        at: unescape(at),
        fs_type: text(fs_type),
        source: unescape(source),
    })
}

/// The kernel writes white space and backslashes as `\` and three octal digits.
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
    fn escapes_are_undone_and_optional_fields_are_passed_over() {
        let mount = parse(br"40 2 0:51 /in /a\040b\134 rw shared:7 master:1 - fuse.x /run/x\0401.sock rw").unwrap();
        assert_eq!((mount.id, mount.parent, &*mount.device, &*mount.fs_type), (40, 2, "0:51", "fuse.x"));
        assert_eq!([mount.root, mount.at, mount.source], ["/in", r"/a b\", "/run/x 1.sock"].map(PathBuf::from));
        assert_eq!(parse(b"40 2 0:51 / /a rw - tmpfs - rw").unwrap().source, PathBuf::from("-"));
        assert_eq!((parse(b"40 2 0:51 / /a rw -"), parse(b"")), (None, None));
    }
}
