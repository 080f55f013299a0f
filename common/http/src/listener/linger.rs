//! A TCP connection that reads what the peer still sends before it closes.
//!
//! Closing a socket with unread data resets the connection. A client that is still sending would then
//! get an error, and not the response that says why it was refused.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Sleep;
use towpath_runtime::time::sleep;

/// How long the rest of a request is read and dropped after its response.
pub(crate) const LINGER_TIMEOUT: Duration = Duration::from_secs(5);

/// A stream whose shutdown ends when the peer has closed too, or after [`LINGER_TIMEOUT`].
pub struct LingeringStream {
    stream: TcpStream,
    /// Set once the sending half is shut down.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl From<TcpStream> for LingeringStream {
    fn from(stream: TcpStream) -> Self {
        Self {
            stream,
            deadline: None,
        }
    }
}

impl AsyncRead for LingeringStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for LingeringStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let Self { stream, deadline } = self.get_mut();
        if deadline.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(context))?;
        }
        let deadline = deadline.get_or_insert_with(|| Box::pin(sleep(LINGER_TIMEOUT)));
        let mut space = [0; 16 << 10];
        while deadline.as_mut().poll(context).is_pending() {
            let mut dropped = ReadBuf::new(&mut space);
            ready!(Pin::new(&mut *stream).poll_read(context, &mut dropped))?;
            if dropped.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
