//! The default forbidden and readable lists. They are about names, so they are matched name by name, with no glob.

use std::os::unix::ffi::OsStrExt;

use safe_workflow_fs::WsPath;

use crate::secrets;

/// What package managers write beside `node_modules`. pnpm probes the filesystem with `_tmp_PID_HASH`.
const INSTALL_FILES: [&str; 8] = [
    "package-lock.json",
    "npm-shrinkwrap.json",
    "pnpm-lock.yaml",
    "yarn.lock",
    "bun.lock",
    "bun.lockb",
    "deno.lock",
    "_tmp_*_*",
];

/// Whether a path lies in a git directory, in `node_modules`, or in neither. The outermost one counts, so
/// `.git/node_modules` is git's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    Plain,
    /// The git directory's own path ends at this byte.
    Git {
        end: usize,
    },
    /// `is_top` for `node_modules` itself.
    Packages {
        is_top: bool,
    },
}

impl Zone {
    pub fn of(path: &[u8]) -> Self {
        let zone = |(name, end): (&[u8], usize)| match name {
            b".git" => Some(Self::Git { end }),
            b"node_modules" => Some(Self::Packages { is_top: end == path.len() }),
            _ => None,
        };
        names(path).find_map(zone).unwrap_or(Self::Plain)
    }
}

/// The default pattern that forbids `path`, and whether a default one leaves it readable.
pub fn forbidden(path: &WsPath, is_dir: bool, zone: Zone) -> Option<(&'static str, bool)> {
    let name = path.name().as_bytes();
    match zone {
        Zone::Git { .. } => Some((super::git::READ_ONLY, true)),
        Zone::Packages { .. } => Some(("node_modules/**", true)),
        // A directory of that name is a virtualenv.
        Zone::Plain if is_dir => None,
        Zone::Plain => secrets::secret_file(name).map(|shape| (shape, false)),
    }
}

pub fn is_install_file(name: &[u8]) -> bool {
    INSTALL_FILES.iter().any(|shape| matches_shape(shape, name))
}

/// Each name in `path`, with the offset at which it ends.
pub fn names(path: &[u8]) -> impl Iterator<Item = (&[u8], usize)> {
    path.split(|&byte| byte == b'/').scan(0, |start, name| {
        let end = *start + name.len();
        *start = end + 1;
        Some((name, end))
    })
}

pub fn parent(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)]
}

/// Matches one name against a built-in shape, where `*` is any run of bytes and `?` is one letter or digit.
#[inline]
pub fn matches_shape(shape: &str, name: &[u8]) -> bool {
    // Every write tries dozens of shapes, and nearly all of them fail at one end.
    let (shape, fits) = (shape.as_bytes(), |wanted, byte| wanted == byte || matches!(wanted, Some(b'*' | b'?')));
    fits(shape.first().copied(), name.first().copied())
        && fits(shape.last().copied(), name.last().copied())
        && matches_whole(shape, name)
}

fn matches_whole(shape: &[u8], name: &[u8]) -> bool {
    let (mut in_shape, mut in_name) = (0, 0);
    // Where to go on from if the latest `*` must take one byte more.
    let mut retry = None;
    while let Some(&byte) = name.get(in_name) {
        match (shape.get(in_shape), retry) {
            (Some(b'*'), _) => {
                in_shape += 1;
                retry = Some((in_shape, in_name + 1));
            }
            (Some(&wanted), _) if if wanted == b'?' { byte.is_ascii_alphanumeric() } else { wanted == byte } => {
                (in_shape, in_name) = (in_shape + 1, in_name + 1);
            }
            (_, Some((after_star, next))) => {
                (in_shape, in_name) = (after_star, next);
                retry = Some((after_star, next + 1));
            }
            (_, None) => return false,
        }
    }
    shape[in_shape..].iter().all(|&byte| byte == b'*')
}
