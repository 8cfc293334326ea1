//! Just enough HTTP to see exactly what is sent and answered.

use serde_json::Value;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Message {
    pub first_line: String,
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Message {
    pub fn read(stream: &mut impl BufRead) -> Option<Self> {
        let mut lines = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first_line = lines.next()?;
        let header =
            |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers: HashMap<String, String> = lines.filter_map(header).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).ok()?;
        Some(Self { first_line, headers, body: String::from_utf8(body).unwrap() })
    }

    pub fn status(&self) -> u16 {
        self.first_line.split(' ').nth(1).unwrap().parse().unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// `line` is the method and path.
pub fn call(address: &str, line: &str, headers: &[&str], body: &str) -> Message {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut head = format!("{line} HTTP/1.1\r\n");
    for default in [format!("host: {address}"), format!("content-length: {}", body.len())] {
        if !headers.iter().any(|header| header.split(':').next() == default.split(':').next()) {
            head += &format!("{default}\r\n");
        }
    }
    head.extend(headers.iter().map(|header| format!("{header}\r\n")));
    // A refusal may come before all of it is sent.
    let _ = stream.write_all(format!("{head}\r\n{body}").as_bytes());
    Message::read(&mut BufReader::new(stream)).unwrap()
}

/// Records the requests of `url` jobs.
pub struct Sink {
    pub url: String,
    requests: Arc<Mutex<Vec<Message>>>,
}

impl Sink {
    /// `answer` gives the status line's end and any headers, or nothing to leave the request hanging.
    pub fn new(answer: fn(&Message) -> Option<&'static str>) -> Self {
        let (listener, requests) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<Message>>>::default());
        let sink =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: requests.clone() };
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten().map(BufReader::new) {
                let requests = requests.clone();
                std::thread::spawn(move || {
                    while let Some(request) = Message::read(&mut stream) {
                        let reply = answer(&request).map(|head| reply(head, &request));
                        requests.lock().unwrap().push(request);
                        let _ = stream.get_mut().write_all(reply.unwrap_or_default().as_bytes());
                    }
                });
            }
        });
        sink
    }

    pub fn count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    pub fn requests(&self) -> Vec<Message> {
        self.requests.lock().unwrap().clone()
    }
}

/// It echoes the request line, as error pages do. An answer that has a type echoes the request's body instead.
fn reply(head: &str, request: &Message) -> String {
    let body = if head.contains("content-type") { &request.body } else { &request.first_line };
    let length = format!("\r\ncontent-length: {}", body.len());
    format!("HTTP/1.1 {head}{}\r\n\r\n{}", if head.contains("content-length") { "" } else { &length }, body)
}

/// Reads until the other side closes.
pub fn rest(mut stream: TcpStream) -> String {
    let mut text = String::new();
    let _ = stream.read_to_string(&mut text);
    text
}
