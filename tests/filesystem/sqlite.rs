//! SQLite on the mount, and on both sides of it. No commit that was acknowledged may be lost.

use crate::support::{Run, Scratch, eventually};
use crate::{mounted, python};

const DATABASE: &str = "
def connect(side, timeout=30):
    db = sqlite3.connect(side + 'db', timeout=timeout, isolation_level=None)
    db.execute('pragma synchronous = off')
    return db
def create(mode):
    db = connect('')
    assert db.execute('pragma journal_mode = ' + mode).fetchone() == (mode,)
    db.execute('create table t (v)')
    db.close()
def add(db): db.execute('insert into t values (randomblob(500))')
def count(side):
    db = connect(side)
    assert db.execute('pragma integrity_check').fetchone() == ('ok',)
    rows, = db.execute('select count(*) from t').fetchone()
    db.close()
    return rows
def fill(side):
    db = connect(side)
    for _ in range(100): add(db); time.sleep(0.001)
    db.close()
";

#[test]
fn several_writers_share_a_wal_database_inside() {
    mounted(&format!(
        "{DATABASE}
create('wal')
for child in [spawn(lambda: fill('')) for _ in range(3)]: join(child)
assert count('') == count(REAL) == 300"
    ));
}

#[test]
fn a_rollback_database_takes_writers_on_both_sides() {
    mounted(&format!(
        "{DATABASE}
create('delete')
for child in [spawn(lambda: fill(side)) for side in ('', REAL, '')]: join(child)
assert count('') == count(REAL) == 300"
    ));
}

#[test]
fn a_wal_database_in_use_outside_is_refused_with_the_reason() {
    let s = Scratch::new();
    let _guard = s.mount(&[]);
    let script = "
create('wal')
outside = connect(REAL)
add(outside)
tried = subprocess.run(['sqlite3', 'db', 'insert into t values (1)'], capture_output=True)
assert tried.returncode != 0, tried
add(outside)
assert subprocess.check_output(['sqlite3', REAL + 'db', 'select count(*) from t']) == b'2\\n'
outside.close()
fill('')
assert count('') == count(REAL) == 102";
    python(&s, &format!("{DATABASE}{script}")).run().ok();
    eventually("the reason is logged", || {
        s.audit_of("denied").iter().any(|line| line["path"] == "db-shm" && line.to_string().contains("SQLite"))
    });
}

#[test]
fn a_wal_database_in_use_inside_keeps_the_outside_waiting() {
    mounted(&format!(
        "{DATABASE}
create('wal')
inside = connect('')
add(inside)
outside = subprocess.Popen(['sqlite3', '-cmd', '.timeout 30000', REAL + 'db', 'insert into t values (1)'])
for _ in range(30): add(inside); time.sleep(0.01)
assert outside.poll() is None
inside.close()
assert outside.wait() == 0
assert count('') == count(REAL) == 32"
    ));
}

#[test]
fn short_connections_on_both_sides_lose_no_acknowledged_commit() {
    mounted(&format!(
        "{DATABASE}
create('wal')
def visit(side):
    done = 0
    while done < 40:
        db = sqlite3.connect(side + 'db', timeout=0.05, isolation_level=None)
        try:
            db.execute('pragma synchronous = off'); add(db); done += 1
        except sqlite3.OperationalError: pass
        db.close()
        time.sleep(0.003)
for child in [spawn(lambda: visit(side)) for side in ('', REAL)]: join(child)
assert count('') == count(REAL) == 80"
    ));
}
