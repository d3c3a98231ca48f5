//! A model on loopback whose every answer is given by the test, in whichever wire format it is asked.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};

pub struct Model {
    pub url: String,
    /// The requests for a completion, and the dialogs that DSH shows, in order.
    pub requests: Receiver<Request>,
    /// The person's plugin waits here for a line to type, and brings what the line before it printed.
    pub keyboard: Receiver<Request>,
}

impl Model {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let ((to_requests, requests), (to_keyboard, keyboard)) = (channel(), channel());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (to_requests, to_keyboard) = (to_requests.clone(), to_keyboard.clone());
                // A client may open a connection and keep it for later.
                std::thread::spawn(move || {
                    let request = Request::read(stream)?;
                    if request.path == "/keyboard" { to_keyboard } else { to_requests }.send(request).ok()
                });
            }
        });
        Self { url, requests, keyboard }
    }
}

pub struct Request {
    pub path: String,
    pub body: Value,
    stream: TcpStream,
}

impl Request {
    fn read(stream: TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let head: Vec<String> =
            (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let path = head.first()?.split([' ', '?']).nth(1)?.to_owned();
        let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok())?;
        let mut body = vec![0; length];
        reader.read_exact(&mut body).ok()?;
        Some(Self { path, body: serde_json::from_slice(&body).ok()?, stream: reader.into_inner() })
    }

    /// What the conversation holds as the result of the call `id`.
    pub fn result_of(&self, id: &str) -> Option<String> {
        let messages = self.body["messages"].as_array()?;
        let blocks = messages.iter().filter_map(|message| message["content"].as_array()).flatten();
        let result =
            messages.iter().chain(blocks).find(|item| item["tool_call_id"] == id || item["tool_use_id"] == id)?;
        Some(match &result["content"] {
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            text => text.as_str()?.to_owned(),
        })
    }

    /// The conversation as JSON text, from the model's last answer on.
    pub fn news(&self) -> String {
        let items = ["messages", "input", "contents"].iter().find_map(|key| self.body[key].as_array()).unwrap();
        let is_models = |item: &&Value| {
            matches!(item["role"].as_str(), Some("assistant" | "model"))
                || item["type"].as_str().is_some_and(|it| it.ends_with("_call"))
        };
        let news: Vec<_> = items.iter().rev().take_while(|item| !is_models(item)).collect();
        json!(news).to_string().replace(r#"\""#, "\"")
    }

    /// The description and the schema of a tool that the model is offered.
    pub fn tool(&self, name: &str) -> Option<(&Value, &Value)> {
        let mut tools = self.body["tools"].as_array()?.iter().map(|tool| tool.get("function").unwrap_or(tool));
        let tool = tools.find(|tool| tool["name"] == name)?;
        Some((&tool["description"], tool.get("parameters").unwrap_or(&tool["input_schema"])))
    }

    pub fn call_tool(self, id: &str, name: &str, arguments: &Value) {
        if self.path.contains("enerateContent") {
            return self.candidate(json!({"functionCall": {"name": name, "args": arguments}}));
        }
        if let Value::String(input) = arguments {
            return self.response(json!({"type": "custom_tool_call", "call_id": id, "name": name, "input": input}));
        }
        let arguments = arguments.to_string();
        if self.path.ends_with("/responses") {
            let (namespace, name) =
                name.split_once('.').map_or((None, name), |(namespace, name)| (Some(namespace), name));
            self.response(json!({"type": "function_call", "call_id": id, "namespace": namespace, "name": name, "arguments": arguments}));
        } else if self.is_messages_api() {
            let block = json!({"type": "tool_use", "id": id, "name": name, "input": {}});
            self.message(block, json!({"type": "input_json_delta", "partial_json": arguments}), "tool_use");
        } else {
            let call =
                json!({"index": 0, "id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
            self.completion(json!({"role": "assistant", "tool_calls": [call]}), "tool_calls");
        }
    }

    /// Ends the turn.
    pub fn say(self, text: &str) {
        if self.path.contains("enerateContent") {
            self.candidate(json!({"text": text}));
        } else if self.path.ends_with("/responses") {
            self.response(
                json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}),
            );
        } else if self.body["stream"] != true {
            let choice =
                json!({"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"});
            let both = json!({"choices": [choice], "type": "message", "content": [{"type": "text", "text": text}], "usage": {}});
            self.respond("application/json", &both.to_string());
        } else if self.is_messages_api() {
            self.message(json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}), "end_turn");
        } else {
            self.completion(json!({"role": "assistant", "content": text}), "stop");
        }
    }

    pub fn reply(self, value: &str) {
        self.respond("application/json", &json!(value).to_string());
    }

    fn is_messages_api(&self) -> bool {
        self.path.ends_with("/messages")
    }

    fn completion(self, delta: Value, reason: &str) {
        let usage = json!({"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2});
        let first = json!({"choices": [{"index": 0, "delta": delta}]});
        let last = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage});
        self.respond("text/event-stream", &format!("data: {first}\n\ndata: {last}\n\ndata: [DONE]\n\n"));
    }

    fn message(self, block: Value, delta: Value, reason: &str) {
        let usage = json!({"input_tokens": 1, "output_tokens": 1});
        let id = format!("m{}", self.stream.peer_addr().map_or(0, |client| client.port()));
        let message = json!({"id": id, "type": "message", "role": "assistant", "content": [], "usage": usage});
        let events = [
            json!({"type": "message_start", "message": message}),
            json!({"type": "content_block_start", "index": 0, "content_block": block}),
            json!({"type": "content_block_delta", "index": 0, "delta": delta}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
            json!({"type": "message_stop"}),
        ];
        self.stream_events(&events);
    }

    fn response(self, item: Value) {
        let usage = json!({"input_tokens": 1, "output_tokens": 1, "total_tokens": 2});
        self.stream_events(&[
            json!({"type": "response.created", "response": {"id": "r"}}),
            json!({"type": "response.output_item.done", "item": item}),
            json!({"type": "response.completed", "response": {"id": "r", "usage": usage}}),
        ]);
    }

    fn candidate(self, part: Value) {
        let answer = json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]});
        match self.path.contains("stream") {
            true => self.respond("text/event-stream", &format!("data: {answer}\n\n")),
            false => self.respond("application/json", &answer.to_string()),
        }
    }

    fn stream_events(self, events: &[Value]) {
        let frame = |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
        self.respond("text/event-stream", &events.iter().map(frame).collect::<String>());
    }

    fn respond(mut self, kind: &str, body: &str) {
        let head = format!("Content-Type: {kind}\r\nContent-Length: {}\r\nConnection: close", body.len());
        // An agent that is ending no longer waits for a title.
        write!(self.stream, "HTTP/1.1 200 OK\r\n{head}\r\n\r\n{body}").ok();
    }
}
