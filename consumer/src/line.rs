//! A feed's dealings with its producer, whatever the share is made of.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use chrono::{SubsecRound, Utc};
use tokio::time::Instant;
use towpath_node::lock;
use towpath_wire::{Epoch, Receipt, ShareId, Tally};

use crate::{feed, packets::Window, receipts, subscription::Common};

/// A producer sends a head every five seconds.
const SILENCE: Duration = Duration::from_secs(30);

pub(crate) struct Line {
    pub(crate) common: Common,
    pub(crate) share: ShareId,
    pub(crate) window: Window,
    pub(crate) received_bytes: AtomicU64,
    tally: Mutex<Tally>,
    heard_at: Mutex<Option<Instant>>,
    /// Why the last request got no answer.
    unanswered: Mutex<Option<String>>,
}

impl Line {
    pub(crate) fn new(common: &Common, share: &ShareId) -> Arc<Self> {
        Arc::new(Self {
            window: Window::new(common.node.packet_size, common.settings.bandwidth),
            common: common.clone(),
            share: share.clone(),
            received_bytes: AtomicU64::new(0),
            tally: Mutex::new(Tally { since: Utc::now().trunc_subsecs(3), ..Tally::default() }),
            heard_at: Mutex::default(),
            unanswered: Mutex::default(),
        })
    }

    pub(crate) fn send_receipts(&self, all: Vec<(Option<Epoch>, Receipt)>) {
        receipts::send(&self.common.node.post, &self.share, &self.common.settings, Some(&self.tally), all);
    }

    pub(crate) fn tally(&self) -> Tally {
        *lock(&self.tally)
    }

    /// Notes that the producer has spoken.
    pub(crate) fn hear(&self) {
        *lock(&self.heard_at) = Some(Instant::now());
    }

    pub(crate) fn heard_at(&self) -> Option<Instant> {
        *lock(&self.heard_at)
    }

    pub(crate) fn unanswered(&self) -> Option<String> {
        lock(&self.unanswered).clone().map(|why| self.advise(why))
    }

    pub(crate) fn set_unanswered(&self, why: Option<String>) {
        *lock(&self.unanswered) = why;
    }

    /// Also warns, unless the reason is the same as before.
    pub(crate) fn note_unanswered(&self, why: String) {
        if lock(&self.unanswered).replace(why.clone()).as_ref() != Some(&why) {
            tracing::warn!("{}: {why}", feed::name(&self.common.settings.id(), &self.share));
        }
    }

    /// Counts content that has just come, and waits as long as `bandwidth` asks for it.
    pub(crate) async fn pay_for(&self, bytes: usize) {
        self.received_bytes.fetch_add(bytes as u64, Relaxed);
        self.common.link.pay_for(bytes).await;
    }

    /// Why the feed cannot know whether it has everything.
    pub(crate) fn cut_off(&self, has_answered: bool) -> Option<String> {
        if !self.common.node.post.bus().status().connected {
            return Some("the broker is not connected".into());
        }
        let source = &self.share.source;
        let silence = match self.heard_at().map(|at| at.elapsed()) {
            Some(silent) if silent > SILENCE => Some(format!(
                "{source} has said nothing for {} s; check that it is running",
                silent.as_secs()
            )),
            _ => (!has_answered).then(|| format!("{source} has not answered yet")),
        };
        self.unanswered().or(silence.map(|why| self.advise(why)))
    }

    fn advise(&self, why: String) -> String {
        match self.common.settings.from.exact() {
            Some(_) => why,
            None => format!("{why}; if it is gone for good, run `towpath forget {}`", self.share),
        }
    }

    /// For a head that says why its share is halted.
    pub(crate) fn halted(&self, why: &str) -> String {
        format!("{} has halted the share: {why:.500}", self.share.source)
    }
}
