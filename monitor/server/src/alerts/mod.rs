//! Alerts. Health becomes `readings`; `rules` give each a level; the `board` opens and closes an `alert`
//! for it; `paging` finds what its `audience` has yet to hear, unless one of the `excuses` holds.
//!
//! All of those take the time as an argument. This file gives it to them.

mod alert;
mod audience;
pub(crate) mod audit;
mod board;
mod expect;
mod flaws;
mod grouping;
mod inhibition;
mod names;
mod paging;
pub(crate) mod readings;
mod records;
mod rules;
pub(crate) mod settings;
mod silence;
#[cfg(test)]
mod tests;
mod view;
pub(crate) mod wording;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{sleep, timeout},
};
use towpath_store::Store;
use towpath_wire::{Body, Message, Name, health::Pulse};

pub(crate) use alert::{Alert, AlertEventKind, Step};
pub(crate) use board::{KnownNode, Presence};
pub(crate) use records::{AlertSearch, find, history, trim};
pub(crate) use silence::Silence;
pub(crate) use view::{BoardView, KnownNames};

use board::AlertState;

use crate::Monitor;

type Time = DateTime<Utc>;

const EVALUATION_INTERVAL: Duration = Duration::from_millis(500);
const SECOND: Duration = Duration::from_secs(1);

/// Only this module can lock the board. All others read and change it through a [`BoardView`], which has a scope.
pub(crate) struct SharedAlertState(Mutex<AlertState>);

impl SharedAlertState {
    pub(crate) async fn load(store: &Store, own: &Name) -> Result<Self> {
        Ok(Self(AlertState::load(store, own).await?.into()))
    }

    async fn lock(&self) -> MutexGuard<'_, AlertState> {
        self.0.lock().await
    }
}

impl Monitor {
    pub(crate) async fn receive_health(&self, messages: Vec<Message>) -> Result<()> {
        let mut board = self.board.lock().await;
        let setup = self.setup();
        let senders = BTreeSet::from_iter(messages.iter().map(|message| message.source.clone()));
        for message in messages {
            board.receive(message, &setup, Utc::now());
        }
        // A request that is lost is made again at the node's next pulse.
        for node in senders
            .iter()
            .filter(|node| board.nodes.get(node).is_some_and(|known| known.is_outdated))
        {
            self.node.post.tell(node, Body::Refresh);
        }
        board.save(&self.node.store, &self.pager).await
    }

    /// To be called when the monitor has stopped reading a queue.
    pub(crate) async fn reset_read_position(&self) {
        self.board.lock().await.reset_read_position(Utc::now());
    }

    pub(crate) async fn judge(self) -> Result<()> {
        loop {
            sleep(EVALUATION_INTERVAL).await;
            let mut board = self.board.lock().await;
            let setup = self.setup();
            let now = Utc::now();
            board.evaluate_liveness(self.node.post.bus().status().problem, &setup, now);
            board.page(&setup, self.url(), now);
            board.save(&self.node.store, &self.pager).await?;
            board.saved_at = now;
        }
    }

    /// A pulse that comes back has waited behind all that was in the queue when it left.
    pub(crate) async fn send_barriers(self) -> Result<()> {
        loop {
            if self.board.lock().await.needs_barrier(Utc::now()) {
                self.mark().await;
            }
            sleep(SECOND).await;
        }
    }

    async fn mark(&self) {
        // If the broker does not take it, the alert about the broker says so.
        let _ = timeout(
            10 * SECOND,
            self.node.post.announce([Body::Pulse(Pulse::default())]),
        )
        .await;
    }

    /// Whether alerts are being judged, and saved.
    pub(crate) async fn is_alive(&self) -> bool {
        let board = timeout(10 * SECOND, self.board.lock()).await;
        board.is_ok_and(|board| (Utc::now() - board.saved_at).num_seconds() < 30)
    }

    /// It stops when the judging does, so that whoever waits for it notices.
    pub(crate) async fn beat(self) -> Result<()> {
        loop {
            let Some((url, every)) = self.setup().settings.heartbeat.clone() else {
                sleep(SECOND).await;
                continue;
            };
            if self.is_alive().await {
                let request = self
                    .node
                    .clients
                    .for_url(url.reveal(), None)?
                    .get(url.reveal())
                    .timeout(20 * SECOND);
                let status = request
                    .send()
                    .await
                    .map_err(|error| error.without_url())?
                    .status();
                ensure!(
                    status.is_success(),
                    "the address in `heartbeat` answered {status}"
                );
            }
            sleep(every).await;
        }
    }
}
