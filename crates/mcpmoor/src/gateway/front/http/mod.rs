//! The front for any number of clients on Streamable HTTP: the listener and its connections.

mod access;
mod endpoint;
mod headers;
mod response;
mod sessions;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::AsyncWrite;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;

use self::endpoint::HttpServer;
use self::sessions::HttpSessions;
use super::cannot_serve;
use super::stream::FLUSH_TIMEOUT;
use crate::error::Result;
use crate::gateway::state::GatewayState;

pub use self::access::Access;

/// Beyond this, new connections wait in the system's queue.
const MAX_CONNECTIONS: usize = 16_384;

/// The length of that queue, where the system allows it. The standard library asks for 128, and a
/// client that finds no room tries again only after a second.
const BACKLOG: i32 = 4096;

/// How long a connection may take over a request's head, which includes lying idle. Longer than
/// the 90 s after which most clients drop an idle connection themselves.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);

/// How long a client may read nothing of a response. Dropping it then frees its replies.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

/// Also the largest head of a request.
const MAX_BUFFER_BYTES: usize = 64 * 1024;

/// The pause after a failed `accept`, which mostly means that file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) async fn serve_http(
    gateway: &Arc<GatewayState>,
    listener: std::net::TcpListener,
    access: Access,
) -> Result<()> {
    let broken = |error| cannot_serve("the listener", &error);
    let address = listener.local_addr().map_err(broken)?;
    access.check(address)?;
    // A system that will not change the queue of a listening socket keeps the one that it has.
    let _ = SockRef::from(&listener).listen(BACKLOG);
    listener.set_nonblocking(true).map_err(broken)?;
    let listener = TcpListener::from_std(listener).map_err(broken)?;
    gateway.open_for_many_clients();
    let sessions = HttpSessions::new(Arc::clone(gateway));
    let server = Arc::new(HttpServer {
        gateway: Arc::clone(gateway),
        access,
        address: address.ip(),
        sessions,
    });

    let (mut connections, mut expiring) = (JoinSet::new(), pin!(server.sessions.expire()));
    // Requests are refused while calls drain, but the answers that those calls need still come in.
    loop {
        tokio::select! {
            biased;
            _ = gateway.drained.wait() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(connect(Arc::clone(&server), stream))),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
            never = &mut expiring => match never {},
        }
    }
    drop(listener);
    server.sessions.end_streams();
    let _ =
        timeout(FLUSH_TIMEOUT, async { while connections.join_next().await.is_some() {} }).await;
    Ok(())
}

async fn connect(server: Arc<HttpServer>, stream: TcpStream) {
    let _ = stream.set_nodelay(true);
    let stream = pin!(with_write_timeout(stream));
    let service =
        service_fn(|request| async { Ok::<_, Infallible>(server.respond(request).await) });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_BUFFER_BYTES)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    let outcome = tokio::select! {
        biased;
        outcome = &mut connection => outcome,
        _ = server.gateway.drained.wait() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = outcome {
        tracing::debug!("a client's connection ended: {error}");
    }
}

fn with_write_timeout<S: AsyncWrite>(stream: S) -> TimeoutWriter<S> {
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(WRITE_TIMEOUT));
    stream
}

#[cfg(test)]
mod tests {
    use std::io;

    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_reader_is_served_and_a_stopped_one_is_dropped() {
        let ((near, mut far), began) = (duplex(1), Instant::now());
        let mut near = pin!(with_write_timeout(near));
        let slowly = async {
            for _ in 0..3 {
                sleep(WRITE_TIMEOUT / 2).await;
                far.read_u8().await.unwrap();
            }
        };
        let (written, ()) = tokio::join!(near.write_all(&[0; 10]), slowly);
        assert_eq!(written.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert_eq!(began.elapsed(), WRITE_TIMEOUT / 2 * 5);
    }
}
