//! Numbers the messages that a node signs, so that their receivers can detect a replay.
//!
//! A serial is a session, which the wire calls `run`, and a number within it. Each start begins a
//! higher session, which is normally the time of day.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use towpath_store::{Store, now};
use towpath_wire::trust::FrameSerial;

use super::stored;

/// Another node may push the session at most a thousand years ahead, in milliseconds. So no member
/// can use up the numbers.
const MAX_SESSION_LEAD: i64 = 1000 * 365 * 86_400_000;

pub(crate) struct SerialCounter {
    store: Store,
    session: AtomicI64,
    last_number: AtomicI64,
    /// Held while the session is changed.
    changing: tokio::sync::Mutex<()>,
}

impl SerialCounter {
    /// Begins a new session. A node without keys signs nothing, and so need not store it.
    pub(super) async fn open(store: &Store, has_keys: bool) -> Result<Self> {
        let last = stored::load(store, stored::SESSION).await?.unwrap_or(0);
        let session = session_after(last);
        if has_keys {
            store
                .commit([stored::save(stored::SESSION, &session)?])
                .await?;
        }
        Ok(Self {
            store: store.clone(),
            session: session.into(),
            last_number: AtomicI64::new(0),
            changing: Default::default(),
        })
    }

    /// The serial of the next message, which is signed under this version of the directory.
    pub(super) fn next(&self, directory: i64) -> FrameSerial {
        let number = self.last_number.fetch_add(1, Relaxed) + 1;
        FrameSerial {
            run: self.session.load(Relaxed),
            number,
            directory_version: directory,
        }
    }

    /// Moves past a session that another node has seen from this one. That is needed after a restore
    /// with the clock behind, since the state has forgotten the sessions after its backup.
    pub(crate) async fn start_session_after(&self, seen: i64) -> Result<()> {
        let _changing = self.changing.lock().await;
        if self.session.load(Relaxed) < seen && seen < now() + MAX_SESSION_LEAD {
            let next = session_after(seen);
            self.store
                .commit([stored::save(stored::SESSION, &next)?])
                .await?;
            self.session.store(next, Relaxed);
        }
        Ok(())
    }
}

/// The time of day, unless the clock is behind `last`. Then the step varies, so that a state which is
/// restored twice does not repeat a session.
fn session_after(last: i64) -> i64 {
    let now = now();
    if now > last {
        now
    } else {
        last + 1 + now.rem_euclid(1_000_000)
    }
}
