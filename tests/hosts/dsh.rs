//! A headless DSH session that a test plays step by step, as both the model and the person.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::model::{Model, Request};
use crate::support::{self, Guard, LIMIT, Output, Process, Run, Scratch};

pub const OLD: &str = "0.1.5rc1";
pub const NEW: &str = "0.2.1rc2";

/// The rows that would reach the network.
const ONLINE: [&str; 11] = [
    "session-telemetry-otel",
    "session-title-llm",
    "tool-web",
    "web-search-deepseek",
    "web-fetch-http",
    "session-log-deepseek",
    "plugin-package-inventory-deepseek",
    "web-deepseek-api",
    "llm-deepseek-account",
    "desktop-product-telemetry",
    "product-analytics",
];

/// Makes two tests of each `fn name(version: &'static str)`.
macro_rules! on_both_versions {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn dsh_0_1() {
                super::$name($crate::dsh::OLD);
            }

            #[test]
            fn dsh_0_2() {
                super::$name($crate::dsh::NEW);
            }
        }
    )+};
}

/// A session that has not begun.
pub struct Dsh<'a> {
    s: &'a Scratch,
    program: PathBuf,
    patches: Vec<Value>,
    env: Vec<(&'static str, &'static str)>,
    options: Vec<String>,
}

impl<'a> Dsh<'a> {
    pub fn new(s: &'a Scratch, version: &str) -> Self {
        support::go_offline();
        let program = support::tools().join(format!("hosts/dsh-{version}/dsh"));
        assert!(program.exists(), "run tests/setup/hosts.sh first");
        let patches = ONLINE.map(|id| json!({"id": id, "disabled": true})).into();
        Self { s, program, patches, env: Vec::new(), options: Vec::new() }
    }

    /// Someone answers DSH's dialogs. Without this, DSH has nobody to ask.
    pub fn with_person(self) -> Self {
        self.with_plugin("person", include_str!("js/person.mjs"))
    }

    pub fn with_plugin(self, id: &str, source: &str) -> Self {
        let path = self.s.base.join(format!("{id}.mjs"));
        self.s.write(&path, source);
        self.patch(json!({"insert": [{"id": id, "name": path}]}))
    }

    pub fn patch(mut self, row: Value) -> Self {
        self.patches.push(row);
        self
    }

    pub fn env(mut self, name: &'static str, value: &'static str) -> Self {
        self.env.push((name, value));
        self
    }

    pub fn resuming(self, session: &str) -> Self {
        Self { options: vec!["--session-id".into(), session.into()], ..self }
    }

    /// As the docs say: `setup dsh`, then `dsh plugin add`. Returns the package's directory.
    pub fn install(&self) -> PathBuf {
        let package = PathBuf::from(self.s.sw(&["setup", "dsh", "--json"]).ok().json()["directory"].as_str().unwrap());
        self.cli(&["plugin", "--profile", "headless", "add", package.to_str().unwrap()]).ok();
        package
    }

    pub fn cli(&self, args: &[&str]) -> Output {
        let pnpm = support::tools().join("hosts/node_modules/.bin");
        let mut command = self.s.command("sh");
        command.args(["-c", r#"PATH=$0:$PATH exec "$@""#]).args([&pnpm, &self.program]).args(args);
        let offline = [("npm_config_offline", "true"), ("npm_config_update_notifier", "false")];
        command.envs(offline).env("DSH_TELEMETRY_DISABLED", "1").current_dir(&self.s.base).run()
    }

    /// `safe-workflow run FLAGS -- dsh …`
    pub fn under_run(self, flags: &[&str]) -> Session {
        let mut command = self.s.binary(&[&["run"], flags, &["--"]].concat());
        command.arg(&self.program);
        self.begin(command)
    }

    /// Installs the plugin, mounts, and then starts DSH.
    pub fn under_mount(self, flags: &[&str]) -> Session {
        self.install();
        let guard = self.s.mount(flags);
        let mut session = self.plain();
        session.guard = Some(guard);
        session
    }

    pub fn plain(self) -> Session {
        let command = self.s.command(&self.program);
        self.begin(command)
    }

    /// `command` gets DSH's path as its last argument, and DSH's arguments after it.
    pub fn through(self, mut command: Command) -> Session {
        command.arg(&self.program);
        self.begin(command)
    }

    /// Starts `dsh web` in the same way, and returns the address that it prints.
    pub fn serve_through(self, mut command: Command) -> (Process, String) {
        self.configure(command.arg(&self.program).arg("web"), &Model::start());
        let mut process = command.args(["--no-open", "--port", "0"]).start();
        process.wait_for("?token=");
        let address = process.stdout().split_whitespace().find(|word| word.contains("?token=")).unwrap().to_owned();
        (process, address)
    }

    fn configure(&self, command: &mut Command, model: &Model) {
        let patch = self.s.base.join("patch.yml");
        self.s.write(&patch, json!(self.patches).to_string());
        command.arg("--patch").arg(patch).envs(self.env.clone());
        command.envs([("DSH_TELEMETRY_DISABLED", "1"), ("DEEPSEEK_API_KEY", "scripted")]);
        command.envs(["DEEPSEEK_BASE_URL", "DEEPSEEK_SEARCH_BASE_URL"].map(|name| (name, &model.url)));
    }

    fn begin(self, mut command: Command) -> Session {
        let model = Model::start();
        self.configure(command.args(["--profile", "headless"]), &model);
        command.args(&self.options).arg("the task");
        let mut session = Session {
            process: command.start(),
            guard: None,
            model,
            turn: None,
            keyboard: None,
            parent: None,
            calls: 0,
        };
        session.await_turn();
        session
    }
}

pub struct Session {
    pub process: Process,
    pub guard: Option<Guard>,
    model: Model,
    /// DSH's request, while it is the model's turn.
    turn: Option<Request>,
    keyboard: Option<Request>,
    /// While a sub-agent works: the call that started it, and the parent's request if that has come.
    parent: Option<(Sent, Option<Request>)>,
    calls: u32,
}

/// A tool call whose result has not yet come.
#[must_use]
pub struct Sent(String);

impl Session {
    pub fn request(&self) -> &Request {
        self.turn.as_ref().expect("it is not the model's turn")
    }

    /// Calls a tool. A dialog fails the test.
    #[track_caller]
    pub fn tool(&mut self, name: &str, arguments: Value) -> Said {
        let sent = self.send(name, arguments);
        self.result(sent)
    }

    #[track_caller]
    pub fn bash(&mut self, command: &str) -> Said {
        self.tool("bash", bash(command))
    }

    #[track_caller]
    pub fn write(&mut self, path: &str, content: &str) -> Said {
        self.tool("write", json!({"file_path": path, "content": content}))
    }

    /// Calls `safe_workflow`: its result, or `{"error": …}`.
    #[track_caller]
    pub fn workflow(&mut self, arguments: Value) -> Value {
        self.tool("safe_workflow", arguments).json()
    }

    /// Starts a contract for `src/**`, with these further fields.
    #[track_caller]
    pub fn start(&mut self, fields: Value) -> Value {
        let reply = self.workflow(start(fields));
        assert_eq!(reply["contract"]["status"], "active", "{reply}");
        reply
    }

    pub fn send(&mut self, name: &str, arguments: Value) -> Sent {
        self.calls += 1;
        let id = format!("call_{}", self.calls);
        self.turn.take().expect("it is not the model's turn").call_tool(&id, name, &arguments);
        Sent(id)
    }

    #[track_caller]
    pub fn result(&mut self, Sent(id): Sent) -> Said {
        self.await_turn();
        Said(self.request().result_of(&id).unwrap_or_else(|| panic!("no result of {id} in {}", self.request().body)))
    }

    /// Waits for a dialog that says `text`. It stays open until it is answered.
    #[track_caller]
    pub fn dialog(&mut self, text: &str) -> Dialog {
        let request = self.next();
        assert!(request.path == "/dialog", "expected a dialog, got {}", request.body["messages"]);
        Said(request.body["reason"].as_str().unwrap().to_owned()).says(text);
        Dialog(request)
    }

    /// Types a slash command, and returns what it prints.
    #[track_caller]
    pub fn type_command(&mut self, line: &str) -> Said {
        self.keyboard.take().unwrap_or_else(|| self.model.keyboard.recv_timeout(LIMIT).unwrap()).reply(line);
        let shown = &self.keyboard.insert(self.model.keyboard.recv_timeout(LIMIT).unwrap()).body;
        Said(format!("{}: {}", shown["kind"].as_str().unwrap(), shown["text"].as_str().unwrap()))
    }

    /// Has a sub-agent do `work`.
    #[track_caller]
    pub fn delegate(&mut self, work: impl FnOnce(&mut Self)) {
        let sent =
            self.send("subagent", json!({"description": "Help", "prompt": "a part", "run_in_background": false}));
        // DSH 0.2 always runs it in the background. The parent's next turn is then kept waiting.
        self.parent = Some((sent, None));
        self.await_turn();
        work(self);
        self.turn.take().unwrap().say("the part is done");
        match self.parent.take().unwrap() {
            (_, Some(turn)) => self.turn = Some(turn),
            (sent, None) => drop(self.result(sent)),
        }
    }

    /// While a sub-agent's call runs in the background, has its parent do `work`.
    #[track_caller]
    pub fn as_parent(&mut self, work: impl FnOnce(&mut Self)) {
        let (sent, turn) = self.parent.take().expect("no sub-agent works");
        self.turn = Some(turn.unwrap_or_else(|| self.next()));
        work(self);
        self.parent = Some((sent, self.turn.take()));
    }

    /// Tries to end the turn, and returns what the model is told instead.
    #[track_caller]
    pub fn stop(&mut self) -> Said {
        self.turn.take().unwrap().say("stopping");
        self.await_turn();
        Said(self.request().news())
    }

    /// Ends the turn, and waits for DSH to exit.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        self.turn.take().unwrap().say("all done");
        // A background job's end can begin one more turn.
        support::eventually("DSH exits", || {
            self.model.requests.try_iter().for_each(|request| request.say("all done"));
            !self.process.is_running()
        });
        let output = self.process.wait().ok().says("all done");
        self.guard.take().map(Guard::stop);
        output
    }

    #[track_caller]
    fn await_turn(&mut self) {
        let request = self.next();
        assert!(request.path != "/dialog", "an unexpected dialog: {}", request.body);
        self.turn = Some(request);
    }

    #[track_caller]
    fn next(&mut self) -> Request {
        let deadline = Instant::now() + LIMIT;
        loop {
            if let Ok(request) = self.model.requests.recv_timeout(Duration::from_millis(50)) {
                match &mut self.parent {
                    Some((Sent(id), turn)) if request.result_of(id).is_some() => *turn = Some(request),
                    _ => return request,
                }
            }
            let is_alive = self.process.is_running() && Instant::now() < deadline;
            assert!(is_alive, "DSH sent nothing more\n{}{}", self.process.stdout(), self.process.stderr());
        }
    }
}

pub fn bash(command: &str) -> Value {
    json!({"command": command, "description": "Run it"})
}

pub fn start(fields: Value) -> Value {
    let mut request = json!({"action": "start", "title": "Task", "goal": "Change src", "allowedPaths": ["src/**"]});
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request
}

pub struct Dialog(Request);

impl Dialog {
    pub fn approve(self) {
        self.0.reply("allowed-once");
    }

    pub fn reject(self) {
        self.0.reply("rejected");
    }
}

/// Text that the model or the person is shown.
pub struct Said(pub String);

impl Said {
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.0.contains(text), "expected {text:?} in:\n{}", self.0);
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.0.contains(text), "did not expect {text:?} in:\n{}", self.0);
        self
    }

    /// The JSON value that it begins with, after DSH's mark of a failure.
    #[track_caller]
    pub fn json(&self) -> Value {
        let mut values = serde_json::Deserializer::from_str(self.0.trim_start_matches("Error: ")).into_iter();
        values.next().and_then(Result::ok).unwrap_or_else(|| panic!("expected JSON in:\n{}", self.0))
    }
}
