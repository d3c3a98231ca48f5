//! Mutates good requests, and expects a request or a well-made error of each, never a panic.
//!
//! `FUZZ_INPUTS` and `FUZZ_SEED` give a longer or another run.

use serde_json::{Value, json};

use super::{Request, parse_line, parse_value};
use crate::error::Code;

const SEEDS: &[&str] = &[
    r#"{"action":"start","title":"t","goal":"g","acceptance":["a"],"checks":["c"],"allowedPaths":["src/**"],"forbiddenPaths":null,"requireApprovalFor":["bash"]}"#,
    r#"{"action":"verify","command":"echo \u00e9\n","timeoutMs":1000}"#,
    r#"{"action":"restore","checkpointId":"cp-1","paths":["a"],"dryRun":true}"#,
    r#"{"op":"call","callId":"c","readOnly":false,"arguments":{"action":"amend","readablePaths":[".env"],"reason":"é"}}"#,
    r#"{"op":"restore","checkpointId":"undo","paths":[{"path":"a","pathBytes":"/w=="}],"onConflict":"keep"}"#,
    r#"{"op":"amend","rules":{"allowedPaths":["a"],"git":"commit","approvalTimeout":5}}"#,
    r#"{"op":"answer","id":1,"approve":true,"forTask":true,"pattern":"a/**"}"#,
    r#"{"op":"before-tool","tool":"bash","paths":["a"],"command":"x","cwd":"/","mutating":true}"#,
    r#"{"op":"claim-host","approvalMode":"ask","mutatingTools":["x"]}"#,
];
const PIECES: &[&str] = &[
    "{", "}", "[", "]", "\"", "\\", ",", ":", "null", "-1", "1e999", "\\ud800", "\\u0000", "\u{feff}", "\r", "é", "🙂",
];

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 += 1;
        (xxhash_rust::xxh3::xxh3_64(&self.0.to_le_bytes()) % bound as u64) as usize
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    fn mutate_bytes(&mut self, line: &mut Vec<u8>) {
        let start = self.below(line.len() + 1);
        let end = (start + self.below(8)).min(line.len());
        let insert = match self.below(5) {
            0 => Vec::new(),
            1 => vec![self.below(256) as u8],
            2 => self.pick(PIECES).repeat(self.pick(&[1, 1, 40, 200])).into_bytes(),
            3 => line[start..end].repeat(self.pick(&[2, 40])),
            _ => {
                let other = self.pick(SEEDS).as_bytes();
                other[self.below(other.len())..].to_vec()
            }
        };
        line.splice(start..end, insert);
    }

    fn mutate_value(&mut self, value: &mut Value) {
        let children: Vec<_> = match value {
            Value::Object(fields) => fields.values_mut().collect(),
            Value::Array(items) => items.iter_mut().collect(),
            _ => Vec::new(),
        };
        let (count, goes_deeper) = (children.len(), self.below(8) > 0);
        if let Some(child) = children.into_iter().nth(self.below(count.max(1))).filter(|_| goes_deeper) {
            return self.mutate_value(child);
        }
        *value = match self.below(6) {
            0 => self.pick(&[json!(null), json!(true), json!(-1), json!(1e300), json!(u64::MAX), json!(""), json!({})]),
            1 => json!(self.pick(Request::NAMES)),
            2 => json!(self.pick(PIECES).repeat(self.pick(&[1, 151, 400]))),
            3 => json!(vec![json!("x"); self.pick(&[0, 1, 101, 257])]),
            4 => json!([value]),
            _ => json!({ self.pick(PIECES).repeat(self.pick(&[1, 301])): value }),
        };
    }
}

#[test]
fn any_line_is_a_request_or_a_short_error() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (inputs, mut random) = (setting("FUZZ_INPUTS", 20_000), Random(setting("FUZZ_SEED", 1) << 40));
    let (mut accepted, mut codes) = (0, Vec::new());
    for _ in 0..inputs {
        let mut value: Value = serde_json::from_str(random.pick(SEEDS)).unwrap();
        (0..random.below(3)).for_each(|_| random.mutate_value(&mut value));
        let mut line = value.to_string().into_bytes();
        (0..random.below(3)).for_each(|_| random.mutate_bytes(&mut line));
        let shown = String::from_utf8_lossy(&line);
        let parsed = std::panic::catch_unwind(|| parse_line(&line)?.map(parse_value).transpose());
        match parsed.unwrap_or_else(|_| panic!("{shown}")) {
            Ok(None) => {}
            Ok(Some(message)) => {
                let has_action = parse_line(&line).unwrap().unwrap().get("action").is_some_and(|name| !name.is_null());
                assert!(message.call.is_some() || !has_action, "an action was not taken as the agent's: {shown}");
                accepted += 1;
            }
            Err(error) => {
                assert!(error.message.len() < 400 && !error.hint.is_empty(), "{error:?} for {shown}");
                codes.extend((!codes.contains(&error.code)).then_some(error.code));
            }
        }
    }
    assert!(accepted > inputs / 10, "only {accepted} inputs got through the parser");
    let expected = [Code::InvalidJson, Code::InvalidArgument, Code::UnknownAction, Code::LimitExceeded];
    assert!(codes.len() == expected.len() && expected.iter().all(|code| codes.contains(code)), "{codes:?}");
}
