//! Programs that watch the mount hear of changes from outside and of restores.

use crate::support::{Run, Scratch, Who, eventually, tools};

#[test]
fn each_kind_of_change_raises_its_event_and_is_made_only_once() {
    let s = Scratch::of(Who::User);
    s.write("d/edited", "a").write("d/replaced", "a").write("d/removed", "a").mkdir("d/empty");
    s.write("d/full/a", "a").write("d/before/a", "a");
    let mut run = s.confined(&[], "timeout 60 inotifywait -mr --format '%e %w%f' d 2>&1 & read; kill $!; ls d").start();
    run.wait_for("Watches established");
    for (change, events) in [
        ("echo b >> d/edited", &["MODIFY d/edited", "CLOSE_WRITE,CLOSE d/edited"][..]),
        ("echo b > new; mv new d/replaced", &["CREATE d/replaced", "MODIFY d/replaced"]),
        ("rm d/removed", &["DELETE d/removed"]),
        ("rmdir d/empty", &["DELETE,ISDIR d/empty"]),
        ("mkdir d/new", &["CREATE,ISDIR d/new"]),
        ("sleep 0.2; echo a > d/new/file", &["CREATE d/new/file"]),
        ("rm -r d/full", &["DELETE_SELF d/full/", "DELETE,ISDIR d/full"]),
        ("mv d/before d/later", &["DELETE,ISDIR d/before", "CREATE,ISDIR d/later"]),
        ("rm -r d/new; mkdir d/new; sleep 0.5; echo a > d/new/again", &["CREATE d/new/again"]),
    ] {
        s.outside(change).ok();
        events.iter().for_each(|event| run.wait_for(event));
    }
    let before = s.tree();
    run.send_line("");
    run.wait().ok().says("edited\nlater\nnew\nreplaced\n").says("No recorded changes");
    s.tree().assert_same(&before);
}

/// The save's temporary file makes the watcher list the directory, where it finds the new file before the guard has heard of it.
#[test]
fn a_watch_on_a_file_hears_of_its_end_however_it_is_saved() {
    let s = Scratch::of(Who::User);
    let watcher = "const fs = require('fs')
        const follow = () => {
          const watch = fs.watch('d/a', event => event == 'rename' && (watch.close(), setTimeout(follow, 100)))
          console.log('watching', fs.readFileSync('d/a', 'utf8').trim())
        }
        fs.watch('d', () => fs.readdirSync('d'))
        follow()
        process.stdin.resume().on('end', process.exit)";
    s.write("d/a", "0");
    let mut run = s.binary(&["run", "--", "node", "-e", watcher]).start();
    run.wait_for("watching 0");
    let saves = ["sed -i 's/.*/N/' d/a", "echo N > t; mv t d/a", "mv d/a d/a~; echo N > d/a; rm d/a~"];
    for (number, save) in (1..10).zip(saves.iter().cycle()) {
        s.outside(&save.replace('N', &number.to_string())).ok();
        run.wait_for(&format!("watching {number}"));
    }
    run.wait().ok().says("No recorded changes");
}

#[test]
fn a_dev_server_hears_of_a_restore_and_of_an_outside_edit() {
    let s = Scratch::of(Who::User);
    s.write("src/a.js", "first").write("src/b.js", "first").write("src/gone.js", "first");
    let server = format!(
        "import {{ createServer }} from '{}/js-project/node_modules/vite/dist/node/index.js'
         import fs from 'node:fs'
         const {{ watcher }} = await createServer({{ server: {{ middlewareMode: true, ws: false }} }})
         watcher.on('all', (event, path) => console.log(event, path.split('/').pop(), event == 'change' ? fs.readFileSync(path, 'utf8') : ''))
         fs.watch('src/b.js', () => console.log('the file itself'))
         fs.watch('src/gone.js', () => fs.existsSync('src/gone.js') || console.log('the removed file'))
         setTimeout(() => console.log('ready'), 1000)
         process.stdin.on('data', text => text.includes('w') && fs.writeFileSync('src/a.js', 'agent')).on('end', process.exit)",
        tools().display()
    );
    let mut run = s.binary(&["run", "--", "node", "--input-type=module", "-e", &server]).start();
    run.wait_for("ready");
    // The server takes changes that follow each other closely for one.
    let pause = || std::thread::sleep(std::time::Duration::from_millis(200));
    run.send_line("write");
    run.wait_for("change a.js agent");
    pause();
    s.sw(&["undo"]).ok();
    run.wait_for("change a.js first");
    s.outside("printf person > t; mv t src/b.js").ok();
    eventually("both hear of it", || {
        ["change b.js person", "the file itself"].iter().all(|it| run.stdout().contains(it))
    });
    s.outside("touch src/c.js; rm src/a.js src/gone.js").ok();
    run.wait_for("the removed file");
    run.wait_for("add c.js");
    run.wait_for("unlink a.js");
    run.wait().ok();
}

/// Telling the watchers takes longer than the person's changes do, so the guard ends in the midst of it.
#[test]
fn what_is_acted_out_for_watchers_never_becomes_real_when_the_guard_ends() {
    let s = Scratch::new();
    s.outside("touch $(seq 300)").ok();
    for _ in 0..25 {
        let guard = s.mount(&[]);
        s.sh("ls").ok();
        for path in (1..=300).map(|n| s.real.join(n.to_string())) {
            let away = path.with_extension("away");
            std::fs::rename(&path, &away).and_then(|()| std::fs::rename(&away, &path)).unwrap();
        }
        let tree = s.tree();
        guard.stop();
        s.tree().assert_same(&tree);
    }
    assert_eq!(s.audit_of("change"), [serde_json::Value::Null; 0]);
}
