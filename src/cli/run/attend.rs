//! The guard's side of `run`: it takes runs in and sees them out, and ends with the last.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;

use super::join::{FromGuard, Parting, Request};
use super::serve::{self, StartedGuard};
use crate::agents::Agent;
use crate::control::{RunOptions, Running};
use crate::error::{Code, Error, Result};
use crate::guard::Run;
use crate::roster::RunKey;
use crate::sandbox::{self, Amendment, Channel, OwnFiles};

/// For a process that is joining to say its part.
const PATIENCE: Duration = Duration::from_secs(5);

/// A run, and the process that started it.
struct Attended {
    run: Arc<Run>,
    front: Arc<Channel>,
    /// The front removes it too, but may be killed.
    private_dir: Option<PathBuf>,
}

enum News {
    Knocks(UnixStream, u32),
    /// With the status of its command, if that ended by itself.
    Left(RunKey, Option<u8>),
    Stop,
}

pub fn attend(mut running: Running, run: Arc<Run>, front: Channel, private_dir: Option<PathBuf>) -> Result<()> {
    let (tell, news) = crossbeam_channel::unbounded();
    let (stopper, on_stop, on_knock) = (running.stopper(), tell.clone(), tell.clone());
    serve::spawn("stop", move || (stopper.wait(), drop(on_stop.send(News::Stop))).1)?;
    running.open_door(move |stream, pid| drop(on_knock.send(News::Knocks(stream, pid))))?;
    let first = run.key();
    let mut attended = vec![Attended { run, front: Arc::new(front), private_dir }];
    attended[0].watch(serve::own_terminal()?, &tell)?;
    let (mut partings, mut is_stopped) = (Vec::new(), false);
    while let Some(oldest) = attended.first().map(|it| it.run.key()) {
        match if is_stopped { Ok(News::Left(oldest, None)) } else { news.recv() } {
            Ok(News::Knocks(stream, pid)) => attended.extend(admit(&mut running, stream.into(), pid, &tell)),
            Ok(News::Left(key, status)) => {
                let Some(Attended { run, front, private_dir }) =
                    attended.extract_if(.., |it| it.run.key() == key).next()
                else {
                    continue;
                };
                let parting = Parting { summary: running.finish(&run, status), was_last: !running.has_runs() };
                // Whoever reads the first run's output waits for all that have it open.
                (key == first).then(|| sandbox::silence(3).ok());
                let part = move || (front.send(&parting), private_dir.map(std::fs::remove_dir_all)).0;
                // A front that is suspended must not hold up the others.
                partings.retain(|thread: &std::thread::JoinHandle<()>| !thread.is_finished());
                partings.extend(std::thread::Builder::new().spawn(part).ok());
            }
            Ok(News::Stop) | Err(_) => is_stopped = true,
        }
    }
    // Those who knocked too late start a guard of their own.
    drop(news);
    partings.into_iter().for_each(|thread| drop(thread.join()));
    Ok(())
}

impl Attended {
    fn watch(&self, terminal: OwnedFd, tell: &Sender<News>) -> Result<()> {
        let (front, key, tell) = (Arc::clone(&self.front), self.run.key(), tell.clone());
        serve::announce_questions(&self.run, terminal)?;
        serve::spawn("front", move || drop(tell.send(News::Left(key, front.receive()))))
    }
}

fn admit(running: &mut Running, front: Channel, pid: u32, tell: &Sender<News>) -> Option<Attended> {
    let front = Arc::new(front);
    front.set_patience(Some(PATIENCE));
    let terminal = front.receive_file()?;
    let joined = receive(&front, pid).and_then(|(request, options)| {
        let run = running.join(request.settings, options)?;
        Ok(Attended { run, front: Arc::clone(&front), private_dir: request.private_dir })
    });
    front.send(&FromGuard::Joined(joined.as_ref().map(|it| StartedGuard::of(running, &it.run)).map_err(Error::clone)));
    front.set_patience(None);
    joined.ok().inspect(|it| drop(it.watch(terminal, tell).map_err(|_| tell.send(News::Left(it.run.key(), None)))))
}

fn receive(front: &Arc<Channel>, pid: u32) -> Result<(Request, RunOptions)> {
    let unfit =
        |fault: &str, fix: &str| Error::new(Code::AlreadyGuarded, format!("another run is under way, {fault}"), fix);
    let request = front.receive::<Request>().filter(|request| request.version == env!("CARGO_PKG_VERSION"));
    let mut request = request.ok_or_else(|| unfit("with another version of safe-workflow", "Let it end first."))?;
    if request.home != crate::settings::home() {
        return Err(unfit("with another home directory", "Give both the same HOME, or let it end first."));
    }
    let amendment = |(index, file): (usize, PathBuf)| {
        let front = Arc::clone(front);
        let edit = move |text: &str| (front.send(&FromGuard::Amend(index, text.into())), front.receive()?).1;
        Amendment { file, edit: Arc::new(edit) }
    };
    let own_files = OwnFiles {
        places: std::mem::take(&mut request.places),
        amendments: request.amended.drain(..).enumerate().map(amendment).collect(),
        habits: request.agent.map(Agent::habits).unwrap_or_default(),
        has_hooks: request.has_hooks,
        ..Agent::own_files()
    };
    let (agent, command) = (request.agent.map(|agent| agent.to_string()), request.command.take());
    let options = RunOptions { agent, command, own_files, env: std::mem::take(&mut request.env), front: Some(pid) };
    Ok((request, options))
}
