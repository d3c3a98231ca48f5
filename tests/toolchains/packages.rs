//! Package managers. The package comes from a tarball that the test packs, so no registry is asked.

use crate::observe::{NOTHING, changes, refusals};
use crate::support::{Scratch, Who};
use crate::{as_root_and_user, clone_of, narrow};

as_root_and_user!(npm_install_and_ci, pnpm_with_a_warm_store, pnpm_in_a_subdirectory);

const INSTALL: [&str; 2] = ["--packages", "install"];
const TARBALL: &str = "../library/greet-1.0.0.tgz";

fn project(who: Who) -> Scratch {
    let s = clone_of(who, &[("package.json", "{\n  \"name\": \"app\"\n}\n")]);
    s.write(s.home.join(".npmrc"), "offline=true\naudit=false\nfund=false\nupdate-notifier=false\n");
    for (name, content) in [
        (
            "package.json",
            r#"{"name": "greet", "version": "1.0.0", "bin": "greet.js", "files": ["greet.js", ".env", "lib"]}"#,
        ),
        ("greet.js", "#!/usr/bin/env node\nconsole.log(require('./lib/word'))\n"),
        ("lib/word.js", "module.exports = 'hello'\n"),
        (".env", "SHIPPED=1\n"),
    ] {
        s.write(s.base.join("library").join(name), content);
    }
    s.sh("cd ../library && npm pack").ok();
    s
}

fn npm_install_and_ci(who: Who) {
    let s = project(who);
    let before = s.tree();
    narrow(&s, &INSTALL, &format!("npm install {TARBALL} && npm ci && node_modules/.bin/greet"))
        .ok()
        .says("hello")
        .never_says("warn");
    assert_eq!(refusals(&s), NOTHING);
    let recorded = changes(&s);
    for change in ["modified package.json", "added package-lock.json", "added node_modules/greet/.env"] {
        assert!(recorded.contains(&change.into()), "{recorded:?}");
    }
    s.sw(&["restore", "start"]).ok();
    s.tree().assert_same(&before);

    narrow(&s, &[], &format!("npm install {TARBALL}")).fails().says("EPERM");
    assert!(!s.exists("node_modules/greet"));
}

fn pnpm_with_a_warm_store(who: Who) {
    let s = project(who);
    s.sh(&format!("pnpm add {TARBALL}")).ok();
    let store = s.sh("pnpm store path").ok().stdout;
    assert!(store.starts_with(s.home.to_str().unwrap()), "{store}");
    s.sh("rm -r node_modules").ok();
    let before = s.tree();

    narrow(&s, &INSTALL, "pnpm install && node_modules/.bin/greet")
        .ok()
        .says("hello")
        .says("reused 1")
        .never_says("WARN");
    assert_eq!(refusals(&s), NOTHING);
    assert!(!s.exists(".pnpm-store"));
    s.sw(&["restore", "start"]).ok();
    s.tree().assert_same(&before);

    // Installed outside the guard, every file is a hard link into the store.
    s.sh("pnpm install").ok();
    narrow(&s, &INSTALL, "echo x >> node_modules/greet/lib/word.js").refused();
    narrow(&s, &INSTALL, "pnpm install && pnpm remove greet").ok();
    s.sw(&["restore", "start"]).ok();
    s.sh("node_modules/.bin/greet && pnpm store status").ok().says("hello");
}

fn pnpm_in_a_subdirectory(who: Who) {
    let s = project(who);
    s.write("src/web/package.json", "{}")
        .sh(&format!("cd src/web && pnpm add ../../{TARBALL} && rm -r node_modules"))
        .ok();
    let install = "cd src/web && pnpm install && node_modules/.bin/greet";
    narrow(&s, &INSTALL, install).ok().says("hello").says("reused 1");
    assert!(!s.exists(".pnpm-store"));
    s.sw(&["restore", "start"]).ok();

    let guard = s.mount(&INSTALL);
    s.sh(install).ok().says("hello");
    assert!(s.exists(".pnpm-store") && !changes(&s).iter().any(|change| change.contains(".pnpm-store")));
    s.sw(&["restore", "start"]).ok();

    guard.stop();
    s.sh(r#"rm -r .pnpm-store && pnpm config set store-dir "$(dirname "$(pnpm store path)")""#).ok();
    let _guard = s.mount(&INSTALL);
    s.sh(install).ok().says("hello").says("reused 1");
    assert!(!s.exists(".pnpm-store"));
    assert_eq!(refusals(&s), NOTHING);
}
