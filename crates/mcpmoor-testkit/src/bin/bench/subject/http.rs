//! Just enough HTTP/1.1 to load a gateway. It shares the processors with what it measures, so it
//! must cost far less than a general client.

use std::io;
use std::net::Ipv4Addr;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// A connection that is kept alive from one request to the next.
pub struct Connection {
    socket: BufReader<TcpStream>,
    port: u16,
    line: String,
    /// The `Mcp-Session-Id` of the last response that had one.
    pub session: String,
    pub body: Vec<u8>,
}

impl Connection {
    pub async fn open(port: u16) -> io::Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        socket.set_nodelay(true)?;
        let (line, session, body) = Default::default();
        Ok(Self { socket: BufReader::new(socket), port, line, session, body })
    }

    /// Each of `headers` ends its line. Returns the response's whole body.
    pub async fn post(&mut self, path: &str, headers: &str, json: &str) -> io::Result<&str> {
        let request = format!(
            "POST {path} HTTP/1.1\r\nhost: 127.0.0.1:{}\r\ncontent-type: application/json\r\n\
             accept: application/json, text/event-stream\r\n{headers}content-length: {}\r\n\r\n{json}",
            self.port,
            json.len(),
        );
        self.body.clear();
        match self.exchange(&request).await? {
            Some(length) => self.read(length).await?,
            None => while self.read_chunk().await? {},
        }
        str::from_utf8(&self.body).map_err(io::Error::other)
    }

    /// Opens an event stream, to be read with [`Self::next_data`].
    pub async fn get(&mut self, path: &str, headers: &str) -> io::Result<()> {
        let head = format!("host: 127.0.0.1:{}\r\naccept: text/event-stream", self.port);
        self.exchange(&format!("GET {path} HTTP/1.1\r\n{head}\r\n{headers}\r\n")).await.map(drop)
    }

    /// The data of the stream's next event.
    pub async fn next_data(&mut self) -> io::Result<String> {
        loop {
            while let Some(end) = self.body.iter().position(|byte| *byte == b'\n') {
                let line: Vec<_> = self.body.drain(..=end).collect();
                if let Some(data) = line.strip_prefix(b"data:") {
                    return Ok(String::from_utf8_lossy(data.trim_ascii()).into());
                }
            }
            if !self.read_chunk().await? {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Sends a request and reads the response's head. Returns the body's length, unless it is chunked.
    async fn exchange(&mut self, request: &str) -> io::Result<Option<usize>> {
        self.socket.write_all(request.as_bytes()).await?;
        self.read_line().await?;
        if !self.line.starts_with("HTTP/1.1 2") {
            return Err(io::Error::other(self.line.clone()));
        }
        let mut length = None;
        loop {
            self.read_line().await?;
            let Some((name, value)) = self.line.split_once(':') else { return Ok(length) };
            if name.eq_ignore_ascii_case("content-length") {
                length = value.trim().parse().ok();
            } else if name.eq_ignore_ascii_case("mcp-session-id") {
                value.trim().clone_into(&mut self.session);
            }
        }
    }

    /// Returns whether more will come.
    async fn read_chunk(&mut self) -> io::Result<bool> {
        self.read_line().await?;
        let size = usize::from_str_radix(self.line.trim_end(), 16).map_err(io::Error::other)?;
        self.read(size).await?;
        self.read_line().await?;
        Ok(size > 0)
    }

    async fn read(&mut self, bytes: usize) -> io::Result<()> {
        let start = self.body.len();
        self.body.resize(start + bytes, 0);
        self.socket.read_exact(&mut self.body[start..]).await.map(drop)
    }

    async fn read_line(&mut self) -> io::Result<usize> {
        self.line.clear();
        self.socket.read_line(&mut self.line).await
    }
}
