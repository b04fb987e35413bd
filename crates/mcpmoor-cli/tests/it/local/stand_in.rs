//! Just enough of a web server on loopback to stand in for OSV and for an npm registry.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `POST /v1/query`.
    pub line: String,
    pub body: Value,
}

pub enum Answer {
    Json(Value),
    Bytes(u16, Vec<u8>),
    HangUp,
    Silence,
}

/// Serves until the test's process ends.
pub struct StandIn {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl StandIn {
    /// `answer` is also given the stand-in's own URL.
    pub fn start(answer: impl Fn(&Request, &str) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let stand_in = Self { url: url.clone(), requests: Arc::default() };
        let requests = Arc::clone(&stand_in.requests);
        thread::spawn(move || {
            let mut waiting = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let Ok(request) = read(&stream) else { continue };
                requests.lock().unwrap().push(request.clone());
                match answer(&request, &url) {
                    Answer::Json(body) => write(&mut stream, 200, body.to_string().as_bytes()),
                    Answer::Bytes(status, body) => write(&mut stream, status, &body),
                    Answer::HangUp => {}
                    Answer::Silence => waiting.push(stream),
                }
            }
        });
        stand_in
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn read(stream: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(stream);
    let head = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: Vec<_> = head.collect();
    let length = |line: &String| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok();
    let mut body = vec![0; head.iter().find_map(length).unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let line = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.replace(" HTTP/1.1", "");
    Ok(Request { line, body: serde_json::from_slice(&body).unwrap_or_default() })
}

fn write(stream: &mut TcpStream, status: u16, body: &[u8]) {
    let head = format!(
        "HTTP/1.1 {status} \r\ncontent-type: application/json\r\ncontent-length: {}\r\n\
         connection: close\r\n\r\n",
        body.len()
    );
    let _ = stream.write_all(&[head.as_bytes(), body].concat());
}
