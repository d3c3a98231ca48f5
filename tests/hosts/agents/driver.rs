//! A project with one agent pointed at the scripted model, and that model's side of the talk.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::dsh::Said;
use crate::model::{Model, Request};
use crate::project;
use crate::support::{self, LIMIT, Output, Process, Run, Scratch, Who};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Claude,
    Codex,
    Gemini,
    Opencode,
    Aider,
}

impl std::str::FromStr for Kind {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let all = [Self::Claude, Self::Codex, Self::Gemini, Self::Opencode, Self::Aider];
        all.into_iter().find(|kind| format!("{kind:?}").eq_ignore_ascii_case(name)).ok_or(())
    }
}

impl Kind {
    /// Its settings, below the home directory.
    pub fn settings_file(self) -> &'static str {
        match self {
            Self::Claude => ".claude/settings.json",
            Self::Codex => ".codex/config.toml",
            Self::Gemini => ".gemini/settings.json",
            Self::Opencode => ".config/opencode/opencode.json",
            Self::Aider => ".aider.conf.yml",
        }
    }

    /// The command that does one task with no terminal, and asks nothing.
    pub fn headless(self) -> &'static str {
        match self {
            Self::Claude => "claude --permission-mode acceptEdits --allowedTools Bash -p 'mend the parser'",
            Self::Codex => "codex exec --skip-git-repo-check 'mend the parser'",
            Self::Gemini => "gemini --skip-trust --yolo -m gemini-2.5-pro -p 'mend the parser'",
            Self::Opencode => "opencode run mend the parser",
            Self::Aider => "aider --model openai/gpt-4o --yes-always --no-pretty --message 'mend the parser' src/a.txt",
        }
    }
}

pub struct Agent {
    pub s: Rc<Scratch>,
    /// The file of its variables.
    env: PathBuf,
    pub kind: Kind,
    pub model: Model,
    process: Option<Process>,
    /// The agent's request, while it is the model's turn.
    turn: Option<Request>,
    calls: u32,
}

impl Agent {
    /// A repository with a `.env` that git does not ignore, and an empty home directory.
    pub fn fresh(kind: Kind) -> Self {
        let s = project(Who::User);
        support::go_offline();
        s.sh("git init -q -b main && git add src README.md && git commit -qm first").ok();
        Self::on(Rc::new(s), kind, "env")
    }

    /// Another agent on the same project and home, with a model of its own.
    pub fn beside(&self, kind: Kind) -> Self {
        let agent = Self::on(Rc::clone(&self.s), kind, "other-env");
        agent.configure(true, json!({}));
        agent
    }

    fn on(s: Rc<Scratch>, kind: Kind, env: &str) -> Self {
        let programs = support::tools().join("agents/node_modules/.bin");
        assert!(programs.exists(), "run tests/setup/agents.sh first");
        let model = Model::start();
        let variables = format!(
            "export PATH={}:$PATH SHELL=/bin/bash ANTHROPIC_BASE_URL={url} GOOGLE_GEMINI_BASE_URL={url} OPENAI_API_BASE={url}/v1
             export ANTHROPIC_AUTH_TOKEN=scripted GEMINI_API_KEY=scripted OPENAI_API_KEY=scripted GATEWAY_TOKEN=scripted
             export CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 AIDER_CHECK_UPDATE=false AIDER_SHOW_RELEASE_NOTES=false
             export AIDER_ANALYTICS=false # else one first start in ten asks\n",
            programs.display(),
            url = model.url
        );
        let env = s.base.join(env);
        s.write(&env, variables);
        Self { s, env, kind, model, process: None, turn: None, calls: 0 }
    }

    /// With the settings that point it at the model, and its own sandbox on or off.
    pub fn new(kind: Kind, sandbox: bool) -> Self {
        let agent = Self::fresh(kind);
        agent.configure(sandbox, json!({}));
        agent
    }

    /// `more` are further settings.
    pub fn configure(&self, sandbox: bool, more: Value) {
        let url = format!("{}/v1", self.model.url);
        let mut settings = match self.kind {
            Kind::Claude => json!({"sandbox": {"enabled": sandbox, "allowUnsandboxedCommands": false}}),
            Kind::Codex => json!({
                "model": "gpt-5.5", "model_provider": "scripted", "analytics": {"enabled": false}, "features": {"plugins": false},
                "sandbox_mode": if sandbox { "workspace-write" } else { "danger-full-access" },
                "model_providers": {"scripted": {"name": "scripted", "base_url": url, "env_key": "GATEWAY_TOKEN"}},
            }),
            Kind::Gemini => json!({
                "security": {"auth": {"selectedType": "gemini-api-key"}, "toolSandboxing": sandbox},
                "general": {"checkpointing": {"enabled": true}}, "experimental": {"worktrees": true},
            }),
            Kind::Opencode => json!({"model": "scripted/m", "provider": {"scripted": {
                "npm": "@ai-sdk/openai-compatible", "models": {"m": {}},
                "options": {"baseURL": url, "apiKey": "{env:GATEWAY_TOKEN}"},
            }}}),
            Kind::Aider => json!({}),
        };
        settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let text = if self.kind == Kind::Codex { toml::to_string(&settings).unwrap() } else { format!("{settings:#}") };
        self.s.write(self.settings_file(), text);
    }

    pub fn settings_file(&self) -> PathBuf {
        self.s.home.join(self.kind.settings_file())
    }

    /// A shell's line that runs `command` with the agent's variables.
    pub fn line(&self, command: &str) -> String {
        format!(". {}; {command}", self.env.display())
    }

    pub fn sh(&self, command: &str) -> Output {
        self.s.sh(&self.line(command))
    }

    /// Starts `safe-workflow run FLAGS -- AGENT…`, and waits until the model is asked.
    #[track_caller]
    pub fn run(&mut self, flags: &str) {
        self.begin(&format!("safe-workflow run {flags} -- {}", self.kind.headless()));
    }

    #[track_caller]
    pub fn begin(&mut self, command: &str) {
        self.process = Some(self.s.command("bash").args(["-c", &self.line(&format!("{command} </dev/null"))]).start());
        self.listen();
    }

    /// Waits for the model's next turn, and returns what is new to it. A request that offers no tool wants a title.
    #[track_caller]
    pub fn listen(&mut self) -> Said {
        let deadline = Instant::now() + LIMIT;
        loop {
            match self.model.requests.recv_timeout(Duration::from_millis(50)) {
                Ok(request) if is_aside(&request) => request.say("aside"),
                Ok(request) => return Said(self.turn.insert(request).news()),
                Err(_) => {
                    let is_alive = self.process.as_mut().is_none_or(Process::is_running) && Instant::now() < deadline;
                    let output = self.process.as_ref().map(|it| it.stdout() + &it.stderr()).unwrap_or_default();
                    assert!(is_alive, "{:?} sent nothing more\n{output}", self.kind);
                }
            }
        }
    }

    /// The whole request, as JSON text.
    pub fn request(&self) -> Said {
        Said(self.turn.as_ref().expect("it is not the model's turn").body.to_string())
    }

    pub fn send(&mut self, name: &str, arguments: Value) {
        self.calls += 1;
        self.turn.take().expect("it is not the model's turn").call_tool(
            &format!("call_{}", self.calls),
            name,
            &arguments,
        );
    }

    pub fn send_shell(&mut self, command: &str) {
        match self.kind {
            Kind::Claude => self.send("Bash", json!({"command": command})),
            Kind::Codex => self.send("exec_command", json!({"cmd": command})),
            Kind::Gemini => self.send("run_shell_command", json!({"command": command})),
            _ => self.send("bash", json!({"command": command, "description": "Run it"})),
        }
    }

    #[track_caller]
    pub fn shell(&mut self, command: &str) -> Said {
        self.send_shell(command);
        self.listen()
    }

    /// Replaces the line `old` with `new`, by the agent's own tool. `path` is absolute, or relative to the workspace.
    #[track_caller]
    pub fn send_edit(&mut self, path: &str, old: &str, new: &str) {
        let file = self.s.ws.join(path);
        let read = match self.kind {
            Kind::Claude => Some(("Read", "file_path")),
            Kind::Opencode => Some(("read", "filePath")),
            _ => None,
        };
        if let Some((tool, key)) = read {
            self.send(tool, json!({key: file}));
            self.listen();
        }
        match self.kind {
            Kind::Claude => self.send("Edit", json!({"file_path": file, "old_string": old, "new_string": new})),
            Kind::Opencode => self.send("edit", json!({"filePath": file, "oldString": old, "newString": new})),
            Kind::Gemini => self.send(
                "replace",
                json!({"file_path": path, "instruction": "Mend", "old_string": old, "new_string": new}),
            ),
            Kind::Codex => self.send(
                "apply_patch",
                json!(format!("*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\n")),
            ),
            Kind::Aider => {
                self.say(&format!("{path}\n```\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n```\n"))
            }
        }
    }

    #[track_caller]
    pub fn edit(&mut self, path: &str, old: &str, new: &str) -> Said {
        self.send_edit(path, old, new);
        self.listen()
    }

    /// Calls `safe_workflow`.
    #[track_caller]
    pub fn workflow(&mut self, arguments: Value) -> Said {
        let name = match self.kind {
            Kind::Claude => "mcp__plugin_safe-workflow_guard__safe_workflow",
            Kind::Codex => "mcp__safe_workflow.safe_workflow",
            Kind::Gemini => "mcp_safe-workflow_safe_workflow",
            _ => "safe-workflow_safe_workflow",
        };
        self.send(name, arguments);
        self.listen()
    }

    /// Ends the model's turn.
    pub fn say(&mut self, text: &str) {
        self.turn.take().expect("it is not the model's turn").say(text);
    }

    /// Waits for the agent to exit. It fails the test if the model gets another turn.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let mut process = self.process.take().unwrap();
        support::eventually("the agent exits", || {
            self.answer_asides();
            !process.is_running()
        });
        process.wait().ok()
    }

    #[track_caller]
    pub fn answer_asides(&self) {
        for request in self.model.requests.try_iter() {
            assert!(is_aside(&request), "the model got another turn: {}", request.news());
            request.say("aside");
        }
    }

    #[track_caller]
    pub fn finish(&mut self) -> Output {
        self.say("all done");
        self.wait()
    }

    /// Each refusal in the log, as `OP PATH`, but for the stand-in `.env` that most agents load as they start.
    pub fn refusals(&self) -> Vec<String> {
        let text = |line: &Value| format!("{} {}", line["op"].as_str().unwrap(), line["path"].as_str().unwrap());
        let mut refusals: Vec<_> = self.s.audit_of("denied").iter().map(text).filter(|it| it != "read .env").collect();
        refusals.dedup();
        refusals
    }
}

fn is_aside(request: &Request) -> bool {
    request.body["tools"].as_array().is_none_or(Vec::is_empty) && !request.body.to_string().contains("SEARCH/REPLACE")
}
