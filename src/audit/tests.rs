use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use safe_workflow_fs::WsPath;

use super::backlog::{Backlog, MAX_BACKLOG};
use super::chain::ChainPoint;
use super::line::{EncodedEvent, MAX_FIELDS};
use super::repeats::{BURST, PERIOD, RepeatCounter};
use super::*;
use crate::api::{Actor, AuditHead, Denied, LogEvent, SessionEvent};
use crate::store::Store;

struct TestLog(tempfile::TempDir);

impl TestLog {
    fn holding(bytes: &[u8]) -> Self {
        let log = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir(log.0.path().join("state")).unwrap();
        std::fs::write(log.reader().path(), bytes).unwrap();
        log
    }

    fn open(&self) -> Audit {
        Audit::open(&Arc::new(Store::for_tests(self.0.path(), "state", "copies").unwrap())).unwrap()
    }

    fn reader(&self) -> LogReader {
        LogReader::in_store(&self.0.path().join("state"))
    }

    fn bytes(&self) -> Vec<u8> {
        std::fs::read(self.reader().path()).unwrap()
    }

    fn records(&self) -> Vec<LogLine> {
        let mut records = Vec::new();
        let keep = |line: &[u8]| {
            records.extend(parse_line::<LogLine>(line));
            ControlFlow::Continue(())
        };
        self.reader().read(keep).unwrap();
        records
    }

    fn verify(&self, head: &AuditHead) -> Integrity {
        verify(self.reader(), Some(head), None).unwrap()
    }
}

fn stop(changed: usize) -> LogEvent {
    LogEvent::GuardStop { changed, run: None }
}

fn titled(title: &str) -> LogEvent {
    LogEvent::ContractStart {
        id: crate::api::ContractId("task".into()),
        title: title.into(),
        by: Actor::Agent,
        terms: None,
    }
}

fn three_lines() -> (Vec<u8>, AuditHead) {
    let log = TestLog::holding(b"");
    let audit = log.open();
    (0..3).for_each(|n| audit.log(stop(n)));
    let head = audit.head();
    (log.bytes(), head)
}

fn denied(path: &str, pid: u32) -> Denied {
    let path = (&WsPath::new(path).unwrap()).into();
    Denied { path, op: "read".into(), rule: "secret".into(), pid, process: "cat".into(), lift: None, run: None }
}

/// Takes `room` bytes, and is then full.
struct FillingDisk {
    bytes: Vec<u8>,
    room: usize,
}

impl Write for FillingDisk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(self.room - self.bytes.len());
        self.bytes.extend_from_slice(&bytes[..taken]);
        if taken == 0 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(taken) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_change_to_any_byte_is_found() {
    let (bytes, head) = three_lines();
    assert!(TestLog::holding(&bytes).verify(&head).intact);
    for at in 0..bytes.len() {
        for bit in [0x01, 0x20] {
            let mut edited = bytes.clone();
            edited[at] ^= bit;
            assert!(!TestLog::holding(&edited).verify(&head).intact, "byte {at}");
        }
        assert!(!TestLog::holding(&bytes[..at]).verify(&head).intact, "cut at {at}");
    }
}

#[test]
fn a_log_torn_at_any_byte_is_continued_and_keeps_every_byte() {
    let (bytes, _) = three_lines();
    for at in 0..=bytes.len() {
        let log = TestLog::holding(&bytes[..at]);
        let audit = log.open();
        audit.log(titled("after"));
        let integrity = log.verify(&audit.head());
        assert!(integrity.intact && integrity.anchored_lines == integrity.lines, "torn at {at}: {integrity:?}");
        assert!(log.bytes().starts_with(&bytes[..at]));
        assert_eq!(log.records().last().unwrap().kind, "contract/start");
    }
}

#[test]
fn a_restart_does_not_hide_that_the_end_was_cut_off() {
    let (bytes, head) = three_lines();
    let last_line = bytes[..bytes.len() - 1].iter().rposition(|&byte| byte == b'\n').unwrap() + 1;
    for (length, is_intact) in [(bytes.len(), true), (last_line, false), (last_line + 9, false), (0, false)] {
        let log = TestLog::holding(&bytes[..length]);
        let audit = log.open();
        audit.confirm(&head);
        audit.log(titled("after"));
        assert_eq!(log.verify(&audit.head()).intact, is_intact, "{length} bytes");
    }
}

#[test]
fn a_long_log_with_no_chain_is_hashed_whole() {
    let old = "{\"at\":\"2026-01-01T00:00:00.000Z\",\"kind\":\"session/event\"}\n".repeat(30_000);
    let log = TestLog::holding(old.as_bytes());
    log.open().log(stop(1));
    let audit = log.open();
    audit.log(stop(2));
    let integrity = log.verify(&audit.head());
    assert_eq!((integrity.intact, integrity.lines, integrity.unchained_lines), (true, 30_002, 30_000));

    let mut edited = log.bytes();
    edited[8] = b'1';
    assert!(!TestLog::holding(&edited).verify(&audit.head()).intact);
}

#[test]
fn a_disk_that_fills_at_any_byte_leaves_the_chain_whole() {
    for room in 0..400 {
        let mut disk = FillingDisk { bytes: Vec::new(), room };
        let mut backlog = Backlog::new(ChainPoint::START, Vec::new());
        for n in 0..4 {
            backlog.push(jiff::Timestamp::now(), &EncodedEvent::new(&stop(n)));
            backlog.write_to(&mut disk).ok();
            assert!(TestLog::holding(&disk.bytes).verify(&backlog.written().into()).intact);
        }
        disk.room = usize::MAX;
        backlog.write_to(&mut disk).unwrap();
        let integrity = TestLog::holding(&disk.bytes).verify(&backlog.written().into());
        assert_eq!((integrity.intact, integrity.anchored_lines, integrity.unchained_lines), (true, 4, 0));
    }
}

#[test]
fn lines_that_outgrow_the_backlog_are_counted() {
    let mut backlog = Backlog::new(ChainPoint::START, Vec::new());
    let event = EncodedEvent::new(&titled(&"x".repeat(100_000)));
    (0..100).for_each(|_| backlog.push(jiff::Timestamp::now(), &event));
    assert!(backlog.size() < MAX_BACKLOG + MAX_FIELDS);
    let mut bytes = Vec::new();
    backlog.write_to(&mut bytes).unwrap();
    let integrity = TestLog::holding(&bytes).verify(&backlog.written().into());
    assert!(integrity.intact && integrity.lost_lines > 0);
    assert_eq!(integrity.lines - 1 + integrity.lost_lines, 100);
}

#[test]
fn fields_cannot_forge_a_line_or_act_on_a_terminal() {
    let log = TestLog::holding(b"");
    let title = "a\n\u{1b}[2J\u{7f}\u{9b}\u{202e}\"}";
    log.open().log(titled(title));
    let (label, paths) = ("\u{1b}".repeat(MAX_FIELDS), vec![String::new(); MAX_FIELDS]);
    log.open().log(LogEvent::Checkpoint { id: "7".into(), label, kind: None, paths });
    assert!(log.bytes().iter().all(|&byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
    assert!(log.bytes().len() < MAX_FIELDS);
    let records = log.records();
    assert!(matches!(records[0].event(), Some(LogEvent::ContractStart { title: read, .. }) if read == title));
    assert!(matches!(records[1].event(), Some(LogEvent::Checkpoint { id, .. }) if id == "7"));
    assert_eq!(records[1].fields().last(), Some(("shortened", &true.into())));
}

/// Lines that 0.2.0 wrote, one for each set of fields, less `at` and `prev`.
const RELEASED_LINES: &str = include_str!("released_lines.jsonl");

#[test]
fn each_released_line_is_read_as_an_event_that_is_written_the_same() {
    for line in RELEASED_LINES.lines() {
        let (fields, prev) = (&line[1..line.len() - 1], ChainPoint::START.hash);
        let whole = format!("{{\"at\":\"2026-01-05T10:00:00.000Z\",{fields},\"prev\":\"{prev}\"}}\n");
        let record: LogLine = parse_line(whole.as_bytes()).unwrap();
        for event in [record.event(), parse_line(whole.as_bytes())] {
            assert_eq!(EncodedEvent::new(&event.expect(line)).line(record.at, ChainPoint::START.hash), whole);
        }
    }
}

#[test]
fn buffered_lines_arrive_unasked_and_in_order() {
    let log = TestLog::holding(b"");
    let audit = log.open();
    audit.log(LogEvent::Session(SessionEvent::default()));
    audit.log(stop(0));
    audit.log(LogEvent::Session(SessionEvent::default()));
    let deadline = Instant::now() + Duration::from_secs(20);
    while log.records().len() < 3 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(
        log.records().iter().map(|record| &record.kind).collect::<Vec<_>>(),
        ["session/event", "guard/stop", "session/event"]
    );
}

#[test]
fn an_hour_of_refusals_takes_few_lines_and_keeps_its_count() {
    const REFUSALS: u32 = 72_000;
    for (paths, most_lines) in [(1, 725), (400, BURST + 3600 + 725), (u32::MAX, BURST + 3600 + 725)] {
        let (mut counter, start) = (RepeatCounter::default(), Instant::now());
        let mut counts = Vec::new();
        for n in 0..REFUSALS {
            let now = start + Duration::from_millis(50) * n;
            if counter.admit(&denied(&format!("f{}", n % paths), n), now) {
                counts.push(1);
            }
            if counter.due().is_some_and(|due| due <= now) || n == REFUSALS - 1 {
                counts.extend(counter.drain(now).iter().filter_map(|tally| tally.count));
            }
        }
        assert_eq!(counts.iter().sum::<u64>(), u64::from(REFUSALS));
        assert!(counts.len() <= most_lines as usize, "{paths} paths took {} lines", counts.len());
        assert!(counter.drain(start + Duration::from_secs(3600) + PERIOD).is_empty());
        assert_eq!(counter.due(), None, "nothing keeps the thread awake");
    }
}

#[test]
fn a_change_is_spelled_the_same_in_a_flood() {
    for name in [b"a\x1b\xff".to_vec(), vec![b'a'; MAX_FIELDS]] {
        let (path, to, process) = ((&WsPath::new(name).unwrap()).into(), Some("b".into()), "mv".into());
        let change = crate::api::LoggedChange { path, op: "rename".into(), to, pid: 7, process, run: None };
        let line = |it: EncodedEvent| it.line(jiff::Timestamp::UNIX_EPOCH, blake3::hash(b""));
        let event = LogEvent::Change(change);
        assert_eq!(line(EncodedEvent::of_flood(&event)), line(EncodedEvent::new(&event)));
    }
}
