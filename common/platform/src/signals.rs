//! The requests to stop and to reload that the system passes to this process.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGTERM and SIGINT. Once this exists, they no longer end the process by themselves.
pub struct StopSignal {
    terminate: Signal,
    interrupt: Signal,
}

/// SIGHUP. Once this exists, it no longer ends the process.
pub struct ReloadSignal(Signal);

impl StopSignal {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// Waits for the next signal. None is lost if the wait is cancelled.
    pub async fn received(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

impl ReloadSignal {
    pub fn listen() -> io::Result<Self> {
        signal(SignalKind::hangup()).map(Self)
    }

    /// Waits for the next signal. None is lost if the wait is cancelled.
    pub async fn received(&mut self) {
        self.0.recv().await;
    }
}
