//! HTTP/1.1 straight on the socket, because no framework lets a handler break it at any byte.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::tcp::OwnedReadHalf;
use tokio::net::{TcpListener, TcpStream};

use super::outlet::{EVENT_STREAM, JSON, Outlet, Style, Writer};
use super::{Exchange, Server, parse};
use crate::script::Step;
use crate::transcript::{Entry, Event, HttpRequest};

type Reader = BufReader<OwnedReadHalf>;

pub(super) async fn serve(server: &Arc<Server>, listener: std::net::TcpListener) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    server.start(Outlet::lines(Box::new(tokio::io::sink()))).await;
    for connection in 1.. {
        let (socket, _) = listener.accept().await?;
        tokio::spawn(serve_connection(server.clone(), socket, connection));
    }
    Ok(())
}

async fn serve_connection(
    server: Arc<Server>,
    socket: TcpStream,
    connection: u64,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let (reader, writer) = socket.into_split();
    let (mut reader, mut writer): (_, Writer) = (BufReader::new(reader), Box::new(writer));
    loop {
        let request = read_head(&mut reader, connection).await?;
        server.until_reading().await;
        let body = read_body(&mut reader, &request).await?;
        let message = if body.is_empty() { Value::Null } else { parse(&body) };
        let closed = Entry::new(Event::Closed, message.clone(), Some(request.clone()));
        let last =
            request.header("connection").is_some_and(|value| value.eq_ignore_ascii_case("close"));

        let media = if server.script.sse_replies { EVENT_STREAM } else { JSON };
        let (outlet, ended) = Outlet::response(writer, media);
        let exchange = Exchange::new(&server, message, Some(request), outlet.clone());
        // In the handshake era, the work of a POST goes on when its connection is gone.
        let bound_to_connection = exchange.is_modern() || exchange.verb() == Some("GET");
        let cancelled = bound_to_connection.then(|| exchange.cancelled.clone());
        dispatch(exchange).await?;

        let reusable = tokio::select! {
            biased;
            ended = ended => ended.ok(),
            () = until_closed(&mut reader) => {
                server.record(&closed);
                outlet.disconnect().await;
                None
            }
        };
        if let Some(cancelled) = cancelled {
            cancelled.send_replace(true);
        }
        match reusable {
            Some(reusable) if !last => writer = reusable,
            _ => return Ok(()),
        }
    }
}

/// On HTTP+SSE a POST is only acknowledged, and its reply travels on the session's stream.
async fn dispatch(mut exchange: Exchange) -> io::Result<()> {
    let steps = exchange.admit();
    let about_the_post = exchange.refusal.as_ref().is_some_and(|refusal| refusal.status != 200)
        || steps.iter().any(|step| matches!(step, Step::Http { .. }));
    let on_stream = exchange.server.script.http_sse.is_some()
        && exchange.verb() == Some("POST")
        && !about_the_post;
    let stream = exchange.session.lock().stream.clone().filter(|_| on_stream);
    let owns_response = stream.is_none();
    if let Some(stream) = stream {
        exchange.outlet.begin(202, &[], &Style::default()).await?;
        exchange.outlet.finish().await?;
        exchange.outlet = stream;
    }
    tokio::spawn(exchange.perform(steps, owns_response));
    Ok(())
}

async fn until_closed(reader: &mut Reader) {
    if reader.fill_buf().await.is_ok_and(|pipelined| !pipelined.is_empty()) {
        std::future::pending().await
    }
}

async fn read_line(reader: &mut Reader) -> io::Result<String> {
    let mut line = Vec::new();
    match reader.read_until(b'\n', &mut line).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(String::from_utf8_lossy(&line).trim_end().into()),
    }
}

async fn read_head(reader: &mut Reader, connection: u64) -> io::Result<HttpRequest> {
    // A TLS handshake need not hold a newline, so it is turned away by its first byte.
    if !reader.fill_buf().await?.first().is_some_and(u8::is_ascii_uppercase) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let line = read_line(reader).await?;
    let mut words = line.split(' ');
    let (verb, target) = words.next().zip(words.next()).ok_or(io::ErrorKind::InvalidData)?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let mut headers = BTreeMap::<String, String>::new();
    while let Some((name, value)) = read_line(reader).await?.split_once(':') {
        headers
            .entry(name.to_ascii_lowercase())
            .and_modify(|known| *known = format!("{known}, {}", value.trim()))
            .or_insert_with(|| value.trim().into());
    }
    Ok(HttpRequest {
        verb: verb.into(),
        path: path.into(),
        query: query.into(),
        headers,
        connection,
    })
}

async fn read_body(reader: &mut Reader, request: &HttpRequest) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    if request.header("transfer-encoding") != Some("chunked") {
        let length = request.header("content-length").unwrap_or("0");
        body.resize(length.parse().map_err(io::Error::other)?, 0);
        reader.read_exact(&mut body).await?;
        return Ok(body);
    }
    loop {
        let size =
            usize::from_str_radix(&read_line(reader).await?, 16).map_err(io::Error::other)?;
        let start = body.len();
        body.resize(start + size, 0);
        reader.read_exact(&mut body[start..]).await?;
        read_line(reader).await?;
        if size == 0 {
            return Ok(body);
        }
    }
}
