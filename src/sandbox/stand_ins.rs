//! Files of the system's that would not work in the sandbox, and are covered with ones that do.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::layout::{Exposure, Layout};
use super::{Sandbox, includes, namespaces, places};
use crate::error::{Context, Result};
use crate::git::signing::{SIGN_ARG, SIGNING_CALLS};
use crate::text::quoted;

/// Where a program that is wrapped may be shown, since there is room for a mount point.
const ROOMS: [&str; 2] = ["/var/tmp", "/dev/shm"];
/// In a user namespace of its own, its command can see the sandbox's other processes but cannot enter them.
const BWRAP_SCRIPT: &str = r#"
left=$# is_command=
while [ $left -gt 0 ]; do
    word=$1 left=$((left - 1))
    shift
    case $is_command$word in
        --proc) set -- "$@" --bind /proc ;;
        --) is_command=yes; set -- "$@" "$word" ;;
        *) set -- "$@" "$word" ;;
    esac
done
exec "$real" --unshare-user "$@"
"#;

impl Layout {
    /// ssh stops at an included file that is neither root's nor the user's, and root's show as nobody's here. So each is
    /// covered with a copy that is the user's.
    pub(super) fn own_ssh_settings(&mut self, sandbox: &Sandbox) -> Result<()> {
        let included = includes::of_ssh(Path::new("/etc/ssh/ssh_config"), Path::new("/"));
        let is_foreign = |file: &PathBuf| file.metadata().is_ok_and(|it| ![0, self.user.uid].contains(&it.uid()));
        let foreign: Vec<_> = included.iter().filter_map(|file| file.canonicalize().ok()).filter(is_foreign).collect();
        for (file, content) in foreign.into_iter().filter_map(|file| Some((file.clone(), fs::read(file).ok()?))) {
            self.cover(sandbox, file, &content, 0o644)?;
        }
        Ok(())
    }

    /// The machine's root may not mount a `/proc`, which agents ask of bubblewrap. So that shares the sandbox's instead.
    pub(super) fn adapt_bwrap(&mut self, sandbox: &Sandbox) -> Result<()> {
        let real = places::program_directories().iter().find_map(|dir| dir.join("bwrap").canonicalize().ok());
        let is_needed = self.user.uid == 0 && namespaces::is_machine_root() && !self.opens_kernel_settings;
        real.filter(|_| is_needed).map_or(Ok(()), |real| self.wrap(sandbox, real, BWRAP_SCRIPT))
    }

    /// The person's key is out of reach, so the guard signs for git.
    pub(super) fn adapt_signer(&mut self, sandbox: &Sandbox) -> Result<()> {
        let (Some(real), Ok(guard)) = (sandbox.openings.signer.clone(), std::env::current_exe()) else { return Ok(()) };
        let sign = format!("exec {} {SIGN_ARG} \"$@\"", quoted(guard));
        self.wrap(
            sandbox,
            real,
            &format!("\ncase \" $* \" in {SIGNING_CALLS}) {sign} ;; esac\nexec \"$real\" \"$@\"\n"),
        )
    }

    /// Covers `program` with a script, which finds it as `$real`.
    fn wrap(&mut self, sandbox: &Sandbox, program: PathBuf, script: &str) -> Result<()> {
        let has_room = |dir: &&Path| matches!(self.exposure(dir), Exposure::Layered | Exposure::Private);
        let Some(room) = ROOMS.iter().map(Path::new).find(has_room) else { return Ok(()) };
        let real = room.join(".safe-workflow").join(program.file_name().unwrap_or_default());
        let script = format!("#!/bin/sh\nreal={}{script}", quoted(&real));
        self.claim(real, program.clone(), Exposure::Closed);
        self.cover(sandbox, program, script.as_bytes(), 0o755)
    }

    fn cover(&mut self, sandbox: &Sandbox, file: PathBuf, content: &[u8], mode: u32) -> Result<()> {
        let dir = sandbox.openings.layers.join("stand-ins");
        let stand_in = dir.join(&blake3::hash(content).to_hex()[..16]);
        // Checks start side by side, and none may find half a file.
        let write = || {
            let draft = stand_in.with_extension(std::process::id().to_string());
            fs::create_dir_all(&dir)?;
            fs::write(&draft, content)?;
            fs::set_permissions(&draft, Permissions::from_mode(mode))?;
            fs::hard_link(&draft, &stand_in).ok();
            fs::remove_file(&draft)
        };
        if fs::read(&stand_in).ok().is_none_or(|found| found != content) {
            // A power failure can leave it empty.
            stand_in.metadata().is_ok_and(|found| found.len() == 0).then(|| fs::remove_file(&stand_in));
            write().cannot(|| format!("make a stand-in for {}", file.display()))?;
        }
        self.claim(file, stand_in, Exposure::Closed);
        Ok(())
    }
}
