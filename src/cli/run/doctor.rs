//! `doctor`: what this machine lacks, and the fix. Where it can, it tries the real thing rather than reading a setting.

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use serde::Serialize;

use crate::cli::Global;
use crate::cli::output::say;
use crate::cli::words::Tone;
use crate::error::{Code, Context, Error, Failure, Result};
use crate::sandbox::{self, ProcMount};
use crate::text;

/// With fewer, a large tree's directories go unwatched, and are slower.
const ENOUGH_WATCHES: u64 = 16_384;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Ok,
    /// `run` works, with something lost.
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    name: &'static str,
    status: Grade,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Serialize)]
struct Diagnosis {
    ok: bool,
    checks: Vec<Finding>,
}

impl Finding {
    fn of(name: &'static str, if_lacking: Grade, outcome: Result<impl Into<String>>) -> Self {
        match outcome {
            Ok(detail) => Self { name, status: Grade::Ok, detail: detail.into(), fix: None },
            Err(Error { message, hint, operator_hint, .. }) => {
                Self { name, status: if_lacking, detail: message, fix: Some(operator_hint.unwrap_or(hint)) }
            }
        }
    }
}

pub fn run(global: &Global) -> Result<ExitCode> {
    let scratch = tempfile::TempDir::with_prefix("safe-workflow-doctor-").cannot(|| "create a temporary directory")?;
    let findings = examine(scratch.path());
    let works = findings.iter().all(|finding| finding.status != Grade::Failed);
    global.show(&Diagnosis { ok: works, checks: findings }, |found| found.checks.iter().for_each(print));
    Ok(if works { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn examine(scratch: &Path) -> Vec<Finding> {
    use Grade::{Failed, Warning};
    let proc = sandbox::probe();
    let mut findings = vec![
        Finding::of("fuse", Failed, device()),
        Finding::of("namespaces", Failed, proc.clone().map(|_| "user, mount and pid namespaces can be made")),
    ];
    // A trial that must fail for a reason just given would only repeat it.
    let has_device = findings[0].status == Grade::Ok;
    if let Ok(proc) = proc {
        findings.push(Finding::of("proc", Warning, fresh_proc(proc)));
        if has_device {
            findings.push(Finding::of("run", Failed, attempt(scratch, &["run", "--", "true"]).map(|()| "works")));
        }
    }
    if has_device {
        let mounted = attempt(scratch, &["mount"]).and_then(|()| attempt(scratch, &["unmount"]));
        findings.push(Finding::of("mount", Warning, mounted.map(|()| "works")));
    }
    findings.push(Finding::of("inotify", Warning, watches()));
    findings.push(Finding::of("bwrap", Warning, bubblewrap()));
    findings.push(Finding::of("user", Warning, plain_user()));
    findings
}

fn print(Finding { name, status, detail, fix }: &Finding) {
    let (word, tone) = match status {
        Grade::Ok => ("ok", Tone::Good),
        Grade::Warning => ("warning", Tone::Attention),
        Grade::Failed => ("failed", Tone::Bad),
    };
    say!("{:<8} {name:<11} {}", tone.paint(word), text::line(detail));
    if let Some(fix) = fix {
        say!("{:<20} fix: {}", "", text::line(fix));
    }
}

fn lack(detail: impl Into<String>, fix: &str) -> Error {
    Error::new(Code::Unsupported, detail, fix)
}

fn device() -> Result<&'static str> {
    use std::os::unix::fs::MetadataExt;
    let load = "Load the module with `sudo modprobe fuse`. Start a container with --device /dev/fuse.";
    match fs::File::options().read(true).write(true).open("/dev/fuse").and_then(|device| device.metadata()) {
        Ok(found) if found.rdev() == rustix::fs::makedev(10, 229) => Ok("/dev/fuse can be opened"),
        Ok(_) => Err(lack("/dev/fuse is not the FUSE device", load)),
        Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => Err(lack(
            format!("cannot open /dev/fuse: {cause}"),
            "Open it to all with `sudo chmod 666 /dev/fuse`, as is usual. Start a container with --device /dev/fuse.",
        )),
        Err(cause) => Err(lack(format!("cannot open /dev/fuse: {cause}"), load)),
    }
}

fn fresh_proc(proc: ProcMount) -> Result<&'static str> {
    let fix = "Start the container with --security-opt systempaths=unconfined (podman: unmask=ALL).";
    let lost = "a fresh /proc is refused, so a command sees other processes, and bwrap cannot mount one";
    (proc == ProcMount::Fresh).then_some("a command gets a /proc of its own").ok_or_else(|| lack(lost, fix))
}

/// Runs this program on an empty workspace, with an empty home.
fn attempt(scratch: &Path, arguments: &[&str]) -> Result<()> {
    let (workspace, home) = (scratch.join("workspace"), scratch.join("home"));
    [&workspace, &home].into_iter().try_for_each(fs::create_dir_all).cannot(|| "make a workspace to try")?;
    let mut trial = Command::new("/proc/self/exe");
    trial.arg("--json").arg("-C").arg(workspace).args(arguments).current_dir("/").stdin(Stdio::null());
    let output = trial.env_clear().env("HOME", home).env("PATH", std::env::var_os("PATH").unwrap_or_default()).output();
    let output = output.cannot(|| "start a trial")?;
    if output.status.success() {
        return Ok(());
    }
    Err(serde_json::from_slice(&output.stdout).map(|Failure { error }| error).unwrap_or_else(|_| {
        lack(format!("the trial ended with {}", output.status), "Try it yourself, with SAFE_WORKFLOW_LOG=debug.")
    }))
}

fn watches() -> Result<String> {
    let setting = "/proc/sys/fs/inotify/max_user_watches";
    let limit = fs::read_to_string(setting).cannot(|| format!("read {setting}"))?.trim().parse().unwrap_or(0);
    if limit < ENOUGH_WATCHES {
        let detail = format!("only {limit} directories can be watched, and any more are slower");
        return Err(lack(detail, "sudo sysctl fs.inotify.max_user_watches=524288"));
    }
    Ok(format!("{limit} directories can be watched"))
}

fn bubblewrap() -> Result<String> {
    match Command::new("bwrap").arg("--version").stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(output.stdout.trim_ascii()).into_owned()),
        _ => {
            Err(lack("not installed; DSH's bash tool needs it, the guard does not", "Install the bubblewrap package."))
        }
    }
}

fn plain_user() -> Result<&'static str> {
    let risk = "under root, an agent's own sandbox cannot mount /proc";
    if sandbox::is_machine_root() {
        Err(lack(risk, "Run agents as a plain user."))
    } else {
        Ok("not the machine's root")
    }
}
