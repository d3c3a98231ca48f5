//! With no flag, each toolchain works from the cache that the person has filled, and leaves their home as it was.
//!
//! The packages come from a registry in a directory, which is gone by the time that the guard runs.

use crate::clone_of;
use crate::observe::{NOTHING, refusals};
use crate::support::{Output, Scratch, Tree, Who};

/// The person runs `script` first. `clean` then removes what that built.
#[track_caller]
fn from_warm_cache(s: &Scratch, script: &str, clean: &str) -> Output {
    s.sh(script).ok();
    s.sh(&format!("rm -r ../registry && {clean}")).ok();
    s.run(&[], "true").ok();
    let home = || Tree::of(&s.home).without(".local/state/safe-workflow");
    let before = home();
    let output = s.run(&[], script).ok();
    home().assert_same(&before);
    assert_eq!(refusals(s), NOTHING);
    output
}

fn publish(s: &Scratch, files: &[(&str, &str)]) {
    for (path, content) in files {
        s.write(s.base.join("registry").join(path), content);
    }
}

#[test]
fn cargo_through_rustup() {
    let s = clone_of(Who::User, &[("src/main.rs", "fn main() { println!(\"{}\", greet::WORD); }")]);
    let package = |name| format!("[package]\nname = \"{name}\"\nversion = \"0.1.0\"\nedition = \"2021\"\n");
    publish(&s, &[("Cargo.toml", &package("greet")), ("src/lib.rs", "pub const WORD: &str = \"hello\";")]);
    s.write(
        "Cargo.toml",
        package("app") + &format!("[dependencies]\ngreet.git = \"file://{}/registry\"", s.base.display()),
    );
    s.write(s.home.join(".cargo/credentials.toml"), "[registry]\ntoken = \"fake-token\"\n");
    s.sh("ln -s $RUSTUP_HOME ~/.rustup && cd ../registry && git init -q && git add . && git commit -qm a").ok();
    from_warm_cache(&s, "unset RUSTUP_HOME; rustup which cargo && cargo run", "cargo clean").says("hello");
}

#[test]
fn npm() {
    let s = clone_of(Who::User, &[("package.json", "{}")]);
    publish(&s, &[("package.json", r#"{"name": "greet", "version": "1.0.0"}"#), ("index.js", "console.log('hello')")]);
    s.write(s.home.join(".npmrc"), "offline=true\nupdate-notifier=false\n//example.invalid/:_authToken=fake-token\n");
    s.sh("cd ../registry && npm pack && cd ../ws && npm install ../registry/*.tgz").ok();
    // An install into the workspace would need a flag.
    let script =
        "mkdir -p ~/.cache/ws && cp package*.json ~/.cache/ws && cd ~/.cache/ws && npm ci && node node_modules/greet";
    from_warm_cache(&s, script, "rm -r ~/.cache/ws").says("hello");
}

const WHEEL: &[(&str, &str)] = &[
    ("greet.py", "def main():\n    print('hello')\n"),
    ("greet-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n"),
    ("greet-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
    ("greet-1.0.dist-info/entry_points.txt", "[console_scripts]\ngreet = greet:main\n"),
    ("greet-1.0.dist-info/RECORD", ""),
];

/// The wheel stays, in `../wheels`, since both tools look at their index again.
fn python_project() -> Scratch {
    let manifest =
        "[project]\nname = \"app\"\nversion = \"1\"\nrequires-python = \">=3\"\ndependencies = [\"greet\"]\n";
    let s = clone_of(Who::User, &[("pyproject.toml", manifest)]);
    publish(&s, WHEEL);
    s.sh("mkdir ../wheels && cd ../registry && python3 -m zipfile -c ../wheels/greet-1.0-py3-none-any.whl *").ok();
    s
}

#[test]
fn pip() {
    let s = python_project();
    s.write(s.home.join(".config/pip/pip.conf"), "[global]\nno-index = true\nfind-links = ../wheels\n");
    let script = "/usr/bin/python3 -m venv .venv && .venv/bin/pip install greet && .venv/bin/greet";
    from_warm_cache(&s, script, "rm -r .venv").says("hello");
}

#[test]
fn uv() {
    let s = python_project();
    let settings = format!("no-index = true\nfind-links = [\"{}/wheels\"]\n", s.base.display());
    s.write(s.home.join(".config/uv/uv.toml"), settings);
    let script = "export UV_PYTHON=/usr/bin/python3; uv run greet && uvx greet";
    from_warm_cache(&s, script, "rm -r .venv").says("hello\nhello");
}

#[test]
fn go() {
    let main = "package main\nimport \"example.invalid/greet\"\nfunc main() { println(greet.Word) }\n";
    let s = clone_of(Who::User, &[("main.go", main), ("go.mod", "module app\ngo 1.19\n")]);
    let module = "module example.invalid/greet\n";
    publish(
        &s,
        &[
            ("example.invalid/greet/@v/v1.0.0.info", r#"{"Version": "v1.0.0"}"#),
            ("example.invalid/greet/@v/v1.0.0.mod", module),
            ("example.invalid/greet@v1.0.0/go.mod", module),
            ("example.invalid/greet@v1.0.0/greet.go", "package greet\nconst Word = \"hello\"\n"),
        ],
    );
    s.sh("cd ../registry && python3 -c 'import glob, zipfile\n\
          with zipfile.ZipFile(\"example.invalid/greet/@v/v1.0.0.zip\", \"w\") as z: \
          [z.write(name) for name in glob.glob(\"*/greet@*/*\")]' && \
          go env -w GOPROXY=file://$PWD GOFLAGS=-modcacherw GOSUMDB=off && cd ../ws && go get example.invalid/greet@v1.0.0")
        .ok();
    let script = "go build && ./app && go vet";
    from_warm_cache(&s, script, "rm app && echo '// changed' >> main.go").says("hello");
}

/// Java takes its home directory from the user's account, not from `HOME`.
const JAVA_HOME_DIRECTORY: &str = "export JAVA_TOOL_OPTIONS=-Duser.home=$HOME";
const JAVA_SOURCE: (&str, &str) =
    ("src/main/java/App.java", "class App { public static void main(String[] a) { System.out.println(\"hello\"); } }");

#[test]
fn maven() {
    let version = |plugin: &str| {
        let versions = std::fs::read_dir(format!("/usr/share/maven-repo/org/apache/maven/plugins/{plugin}")).unwrap();
        let version = versions.map(|entry| entry.unwrap().file_name().into_string().unwrap()).min().unwrap();
        format!("<plugin><artifactId>{plugin}</artifactId><version>{version}</version></plugin>")
    };
    let plugins = ["maven-compiler-plugin", "maven-resources-plugin"].map(version).concat();
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>app</artifactId><version>1</version>\
         <properties><maven.compiler.release>11</maven.compiler.release></properties>\
         <build><plugins>{plugins}</plugins></build></project>"
    );
    let s = clone_of(Who::User, &[("pom.xml", &pom), JAVA_SOURCE]);
    s.sh("ln -s /usr/share/maven-repo ../registry").ok();
    let settings = format!(
        "<settings><mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>file://{}/registry</url></mirror></mirrors>\
         <servers><server><id>m</id><password>fake-password</password></server></servers></settings>",
        s.base.display()
    );
    s.write(s.home.join(".m2/settings.xml"), settings);
    let script = format!("{JAVA_HOME_DIRECTORY}; mvn -B -q compile && java -cp target/classes App && cat ~/.m2/*.xml");
    from_warm_cache(&s, &script, "rm -r target").says("hello").never_says("fake-password");
}

#[test]
fn gradle() {
    let build = "apply plugin: 'java'\ntask greet { doLast { println word } }\n";
    let s = clone_of(Who::User, &[("build.gradle", build), ("settings.gradle", ""), JAVA_SOURCE]);
    s.mkdir(s.base.join("registry"));
    s.write(s.home.join(".gradle/gradle.properties"), "word=from-the-person\nsigningPassword=fake-password\n");
    let script = format!(
        "{JAVA_HOME_DIRECTORY}; gradle --offline -q classes greet && gradle --stop && \
         java -cp build/classes/java/main App && cat ~/.gradle/gradle.properties"
    );
    from_warm_cache(&s, &script, "rm -r build").says("from-the-person\n").says("hello").never_says("fake-password");
}

/// Neither nvm nor pyenv comes as a package, so this only has their layout: a script that the shell's settings read,
/// versions that are on no `PATH` until then, and shims that each new shell writes again.
#[test]
fn version_managers_in_the_home_directory() {
    let s = clone_of(Who::User, &[(".nvmrc", "v1")]);
    s.mkdir(s.base.join("registry"));
    s.write(s.home.join(".bashrc"), ". ~/.nvm/nvm.sh; PATH=~/.pyenv/shims:$PATH; pyenv\n");
    s.write(s.home.join(".nvm/nvm.sh"), "PATH=~/.nvm/versions/node/$(cat .nvmrc)/bin:$PATH\n");
    s.write(
        s.home.join(".pyenv/bin/pyenv"),
        "cd ~/.pyenv/shims && echo 'exec ~/.pyenv/versions/3/bin/python \"$@\"' > py",
    );
    s.sh("cd && mkdir -p .nvm/versions/node/v1/bin .pyenv/{shims,versions/3/bin} && touch .pyenv/shims/py && \
          ln -s $(which node) .nvm/versions/node/v1/bin/js && ln -s /usr/bin/python3 .pyenv/versions/3/bin/python && \
          chmod +x .pyenv/{bin,shims}/*")
        .ok();
    let script = "PATH=~/.pyenv/bin:$PATH; . ~/.bashrc && js -p 6*7 && py -c 'print(7 * 8)'";
    from_warm_cache(&s, script, "true").says("42\n56\n");
}
