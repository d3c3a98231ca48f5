//! Signing for a confined git, which can reach neither the person's key nor its agent.
//!
//! In the sandbox, the program that git signs with is covered by one that asks the guard. The guard runs the real one, and
//! only on a commit or a tag.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::{Code, Context, Error, Result};
use crate::settings::{Settings, expand_tilde};

/// As the first argument, this makes the binary stand in for the signing program.
pub const SIGN_ARG: &str = "--sign-for-git";
/// Patterns of a shell's `case` for the arguments with which git signs.
pub const SIGNING_CALLS: &str = r#"*" -bsau "*|*" -Y sign -n git "*"#;
/// How gpg says that it has signed.
const SIGNED: &str = "[GNUPG:] BEGIN_SIGNING\n[GNUPG:] SIG_CREATED \n";

pub struct Signer {
    pub program: PathBuf,
    is_ssh: bool,
    key: Option<String>,
}

impl Signer {
    /// `None` unless the person's settings for git say something of signing.
    pub fn of(settings: &Settings) -> Option<Self> {
        let mut git = super::command(&settings.repository.as_ref()?.git_dir);
        super::with_personal_settings(&mut git);
        let listed = super::output(git.args(["config", "--get-regexp", r"^gpg\.|^user\.signingkey$|\.gpgsign$"]), b"")?;
        let listed = String::from_utf8_lossy(&listed);
        let set: BTreeMap<_, _> = listed.lines().filter_map(|line| line.split_once(' ')).collect();
        let format = set.get("gpg.format").copied().unwrap_or("openpgp");
        let usual = match format {
            "ssh" => "ssh-keygen",
            "x509" => "gpgsm",
            _ => set.get("gpg.program").copied().unwrap_or("gpg"),
        };
        let named = expand_tilde(set.get(format!("gpg.{format}.program").as_str()).unwrap_or(&usual).as_ref());
        let mut found =
            std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(&named)).collect::<Vec<_>>();
        found.retain(|path| path.is_absolute() && !path.starts_with(&settings.workspace));
        let program =
            found.iter().find_map(|path| path.canonicalize().ok()).filter(|it| !it.starts_with(&settings.workspace))?;
        Some(Self { program, is_ssh: format == "ssh", key: set.get("user.signingkey").map(|key| (*key).into()) })
    }

    /// `asked_for` is the key that git has named.
    pub fn sign(&self, object: &[u8], asked_for: &str) -> Result<String> {
        let refused = |why: String| Error::new(Code::Denied, why, "Commit with --no-gpg-sign, and tell the person.");
        if !object.starts_with(b"tree ") && !object.starts_with(b"object ") {
            return Err(refused("only a commit or a tag is signed".into()));
        }
        let (dir, mut signer) =
            (tempfile::tempdir().cannot(|| "make a temporary directory")?, Command::new(&self.program));
        let (file, public) = (dir.path().join("object"), dir.path().join("key"));
        std::fs::write(&file, object).cannot(|| "write the object")?;
        if self.is_ssh {
            let key = self.key.as_deref().ok_or_else(|| refused("user.signingkey is not set".into()))?;
            signer.args(["-Y", "sign", "-n", "git", "-f"]);
            match key.strip_prefix("key::").or(key.starts_with("ssh-").then_some(key)) {
                Some(literal) => std::fs::write(&public, literal)
                    .map(|()| signer.arg(&public).arg("-U"))
                    .cannot(|| "write the key")?,
                None => signer.arg(expand_tilde(Path::new(key))),
            };
            signer.arg(&file).stdin(Stdio::null());
        } else {
            signer.args(["--status-fd=2", "-bsau", self.key.as_deref().unwrap_or(asked_for)]);
            signer.stdin(std::fs::File::open(&file).cannot(|| "read the object")?);
        }
        let done = signer.current_dir("/").output().cannot(|| format!("run {}", self.program.display()))?;
        if !done.status.success() {
            let said = String::from_utf8_lossy(&done.stderr);
            let last = said.lines().rfind(|line| !line.starts_with("[GNUPG:]")).unwrap_or_default();
            return Err(refused(format!("{} could not sign: {last}", self.program.display())));
        }
        let signature = if self.is_ssh { std::fs::read(file.with_extension("sig")) } else { Ok(done.stdout) };
        Ok(String::from_utf8_lossy(&signature.cannot(|| "read the signature")?).into_owned())
    }
}

/// Answers git as its signing program would, given these `arguments`. `sign` takes the object and the key's name.
pub fn stand_in(arguments: &[OsString], sign: impl FnOnce(Vec<u8>, String) -> Result<String>) -> Result<()> {
    let last = arguments.last().cloned().unwrap_or_default();
    if arguments.iter().any(|argument| argument == "-Y") {
        let signature = sign(std::fs::read(&last).cannot(|| "read the object")?, String::new())?;
        return std::fs::write(Path::new(&last).with_added_extension("sig"), signature)
            .cannot(|| "write the signature");
    }
    let mut object = Vec::new();
    std::io::copy(&mut std::io::stdin(), &mut object).cannot(|| "read the object")?;
    let signature = sign(object, last.to_string_lossy().into_owned())?;
    let told = std::io::stderr().write_all(SIGNED.as_bytes());
    told.and_then(|()| std::io::stdout().write_all(signature.as_bytes())).cannot(|| "write the signature")
}
