//! The container that a person works in too, and the Feature.

use serde_json::{Value, json};

use crate::engine::{BUILD_LIMIT, CHECKOUT, Engine, SECRET};
use crate::support::{BINARY, Output, Run, Scratch};

fn file(name: &str) -> Value {
    serde_json::from_str(&std::fs::read_to_string(format!("{CHECKOUT}/docker/{name}")).unwrap()).unwrap()
}

/// The official CLI.
fn devcontainer(e: &Engine, command: &str, args: &[&str]) -> Output {
    let mut cli = e.client("devcontainer");
    cli.args([command, "--docker-path", "podman", "--workspace-folder"]).arg(&e.s.ws).args(args);
    cli.start().wait_within(BUILD_LIMIT)
}

/// The flags that a configuration asks for. Debian's podman knows one of them only by its older name.
fn flags(configuration: &Value) -> Vec<String> {
    let words = |key: &str| configuration[key].as_array().unwrap().iter().map(|word| word.as_str().unwrap().to_owned());
    let option = |name: String| format!("--security-opt={}", name.replace("systempaths=unconfined", "unmask=ALL"));
    let volume = |mount: &Value| format!("--volume=dev-history:{}", mount["target"].as_str().unwrap());
    let volumes = configuration["mounts"].as_array().unwrap().iter().map(volume);
    words("runArgs").chain(words("securityOpt").map(option)).chain(volumes).collect()
}

fn as_person(e: &Engine, flags: &[String], image: &str, script: &str) -> Output {
    let mut run = e.client("podman");
    run.args(["run", "--rm", "--user=4242:4242", "--env=HOME=/nonexistent", "--workdir=/workspace", &e.volume()]);
    run.args(flags).args([image, "bash", "-c", script]).run()
}

#[test]
fn run_works_as_a_plain_user_with_the_dev_containers_flags() {
    let e = Engine::new();
    e.s.write(".devcontainer/devcontainer.json", file("devcontainer.json").to_string());
    let read = devcontainer(&e, "read-configuration", &["--include-merged-configuration"]).ok().json();
    let (flags, image) = (flags(&read["mergedConfiguration"]), read["configuration"]["image"].as_str().unwrap());
    let before = e.s.tree();

    // Nothing is mounted until `run`, so the person's own tools are free.
    as_person(&e, &flags, image, "safe-workflow doctor && cat .netrc").ok().says(SECRET).says("ok       proc");
    let bwrap = "bwrap --ro-bind / / --dev /dev --unshare-pid --proc /proc --bind $PWD $PWD";
    let script = format!("safe-workflow run --allow 'src/**' -- {bwrap} sh -c 'echo y > src/main.c; cat .netrc'");
    as_person(&e, &flags, image, &script).refused().never_says(SECRET).never_says("no fresh /proc");
    assert_eq!(e.s.read("src/main.c"), "y\n");
    as_person(&e, &flags, image, "rm -r .dsh-safe-workflow && safe-workflow restore start").ok();
    e.s.tree().assert_same(&before);
}

#[test]
fn with_fewer_flags_run_says_what_is_lost_or_missing() {
    let e = Engine::new();
    let without = |word: &str| {
        let mut flags = flags(&file("devcontainer.json"));
        flags.retain(|flag| !flag.contains(word) || flag.starts_with("--volume"));
        as_person(&e, &flags, "safe-workflow:dev", "safe-workflow run -- sh -c 'echo it ran; cat .netrc'")
    };
    without("unmask").refused().says("no fresh /proc").says("it ran");
    without("dev").exits(125).says("--device /dev/fuse").never_says("it ran");
}

#[test]
fn the_feature_installs_into_an_existing_image() {
    let e = Engine::new();
    let manifest = file("feature/devcontainer-feature.json");
    assert_eq!(manifest["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(manifest["securityOpt"], file("devcontainer.json")["securityOpt"]);

    let configuration =
        json!({"image": "localhost/debian", "features": {"./safe-workflow": {}}, "runArgs": ["--device", "/dev/fuse"]});
    e.s.write(".devcontainer/devcontainer.json", configuration.to_string());
    e.s.sh(&format!("cp -r {CHECKOUT}/docker/feature .devcontainer/safe-workflow")).ok();
    devcontainer(&e, "build", &["--image-name", "with-feature"]).fails().says("must hold exactly one");

    let pack =
        format!("mkdir -p ~/release/{{bin,share}} && cp {BINARY} ~/release/bin && tar -C ~ -c release | gzip -1");
    e.s.sh(&format!("{pack} > .devcontainer/safe-workflow/safe-workflow-test.tar.gz")).ok();
    devcontainer(&e, "build", &["--image-name", "with-feature"]).ok();
    let read = devcontainer(&e, "read-configuration", &["--include-merged-configuration"]).ok().json();
    let person = |script| as_person(&e, &flags(&read["mergedConfiguration"]), "with-feature", script);
    person("safe-workflow run -- sh -c 'rm README.md; cat .netrc'").refused();
    person("rm -r .dsh-safe-workflow && safe-workflow undo && cat README.md").ok().says("read me");
}

#[test]
fn the_feature_checks_an_archive_that_it_fetches() {
    let s = Scratch::new();
    s.sh("mkdir -p ../release/{bin,share}; cp /bin/echo ../release/bin/safe-workflow; tar -C .. -czf ../a.tar.gz release").ok();
    crate::support::tmpfs("/usr/local");
    crate::support::tmpfs("/var/lib");
    let install = |checksum: &str| {
        let mut script = s.command(format!("{CHECKOUT}/docker/feature/install.sh"));
        script.env("ARCHIVE", format!("file://{}/a.tar.gz", s.base.display())).env("SHA256", checksum).run()
    };
    install("").exits(1).says("without sha256");
    install(&"0".repeat(64)).exits(1).says("does not have the checksum");
    assert!(!s.exists("/usr/local/bin/safe-workflow"));
    install(&s.sh("sha256sum ../a.tar.gz").ok().stdout[..64]).ok();
    assert!(s.exists("/usr/local/bin/safe-workflow"));
}
