//! Keeps a node idle while another node on the broker has its name.
//!
//! Two nodes with one name would take each other's messages, and a copy of a producer would roll its
//! mirrors back. A node is seen by the fact that it reads the reply queue of its name.

use std::time::Duration;

use tokio::sync::watch;
use towpath_bus::SharedBus;
use towpath_runtime::time::{Instant, sleep};
use towpath_wire::{Name, Queue};

/// Another node with this name may be away for this long before this one takes its place.
const TAKEOVER_DELAY: Duration = Duration::from_secs(30);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct NameClaim {
    bus: SharedBus,
    reply_queue: String,
    /// At some time since the start, no other node had the name.
    is_claimed: watch::Sender<bool>,
}

impl NameClaim {
    pub(crate) fn new(node: &Name, bus: SharedBus) -> Self {
        Self {
            bus,
            reply_queue: Queue::replies(node).name,
            is_claimed: watch::Sender::new(false),
        }
    }

    /// Waits until no other node has the name, and then takes it.
    pub(crate) async fn claim(&self) {
        self.bus.connected().await;
        let began = Instant::now();
        let mut last_seen = began;
        loop {
            // A reader that was there only briefly is this node's own last connection, which the
            // broker had yet to drop. So the wait grows with the time for which the other was seen.
            let required_absence = TAKEOVER_DELAY.min((last_seen - began) / 2);
            if self.other_holders().await > 0 {
                last_seen = Instant::now();
            } else if last_seen.elapsed() >= required_absence {
                break;
            }
            sleep((began.elapsed() / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
            self.bus.connected().await;
        }
        self.is_claimed.send_replace(true);
    }

    pub(crate) fn is_claimed(&self) -> bool {
        *self.is_claimed.borrow()
    }

    pub(crate) async fn until_claimed(&self) {
        let _ = self
            .is_claimed
            .subscribe()
            .wait_for(|is_claimed| *is_claimed)
            .await;
    }

    /// How many other nodes on the broker have the name. It is 0 where the broker cannot tell.
    pub(crate) async fn other_holders(&self) -> u32 {
        let readers = self.bus.reader_count(&self.reply_queue).await.unwrap_or(0);
        readers.saturating_sub(self.is_claimed().into())
    }
}
