//! Fixtures for the unit tests: a config, letters, and a sender's tables in a temporary file.
//!
//! Nothing here needs a broker or waits for time to pass. Tests pass the time in, counted from
//! [`START`].

use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use towpath_config::{MailboxConfig, WatchMode};
use towpath_store::{Batch, Store};
use towpath_wire::command::SendOptions;
use towpath_wire::mail::{FileName, LetterStage, MailRoute};
use towpath_wire::{Address, Priority};

use crate::outgoing::intake::draft::LetterDraft;
use crate::outgoing::ordering::groups::{self, GroupMemberships};
use crate::outgoing::ordering::priority::rank;
use crate::outgoing::state::delivery::MailDelivery;
use crate::outgoing::state::delivery_table::DeliveryTable;
use crate::outgoing::state::letter::{OutgoingLetter, OutgoingLetterRow};
use crate::outgoing::state::letter_table::LetterTable;
use crate::role::MIGRATIONS;

pub(crate) const START: i64 = 1_800_000_000_000;
pub(crate) const SECOND: i64 = 1000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;

/// A mailbox with the default weights, and a deadline of seven days.
pub(crate) fn config() -> MailboxConfig {
    MailboxConfig {
        address: "CARGO--------AIRLINE".parse().unwrap(),
        aliases: Vec::new(),
        path: "unused".into(),
        routes: None,
        central_routes: None,
        gateway: None,
        receipts: false,
        deadline: Duration::from_millis(7 * DAY as u64),
        max_size: 1 << 20,
        keep_for: None,
        watch: WatchMode::Auto,
        settle: None,
        receive_as: None,
        converter: None,
        token: None,
        weights: Arc::default(),
    }
}

/// The route to the recipient that tests use unless they name another.
pub(crate) fn route(urgent: bool) -> MailRoute {
    MailRoute {
        from: config().address,
        address: "CARGO-------TERMINAL".parse().unwrap(),
        urgent,
    }
}

/// A letter of 1,000 bytes that is in no ordering group.
pub(crate) fn letter(id: &str, priority: Priority, taken_at: i64) -> OutgoingLetter {
    let options = SendOptions {
        priority: Some(priority),
        ..SendOptions::default()
    };
    let name = FileName::new(id.as_bytes());
    let draft = LetterDraft::new(&config(), id.parse().unwrap(), name, &options, taken_at);
    OutgoingLetter {
        size: 1000,
        ..draft.letter
    }
}

/// A sender's tables, with the real schema. Each letter has one delivery, which tests name by id.
pub(crate) struct TestOutgoingState {
    pub(crate) store: Store,
    pub(crate) letters: LetterTable,
    pub(crate) deliveries: DeliveryTable,
    last_seq: i64,
    _folder: TempDir,
}

impl TestOutgoingState {
    pub(crate) async fn open() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).await.unwrap();
        store.migrate("mailbox", MIGRATIONS).await.unwrap();
        let address = config().address;
        Self {
            letters: LetterTable::new(&store, &address),
            deliveries: DeliveryTable::new(&store, &address),
            store,
            last_seq: 0,
            _folder: folder,
        }
    }

    pub(crate) async fn add(&mut self, letter: OutgoingLetter) {
        self.add_for(&route(false).address, letter).await;
    }

    /// Records a new letter with a waiting delivery.
    pub(crate) async fn add_for(&mut self, recipient: &Address, letter: OutgoingLetter) {
        self.last_seq += 1;
        let config = config();
        let rank = rank(&letter, &config, letter.taken_at);
        let stored = OutgoingLetterRow {
            seq: self.last_seq,
            letter,
            is_archived: false,
            pending_changes: 0,
        };
        let deliveries = [MailDelivery::new(self.last_seq, &stored, recipient, rank)];
        let mut memberships = GroupMemberships::default();
        memberships.add(&config.address, &stored.letter, &deliveries[0]);

        let mut batch = Batch::from([self.letters.insert([(&stored, None)].into_iter())]);
        self.deliveries.insert(&mut batch, &deliveries);
        memberships.save(&mut batch, &deliveries);
        self.store.commit(batch).await.unwrap();
    }

    pub(crate) async fn delivery(&self, id: &str) -> MailDelivery {
        let id = id.parse().unwrap();
        self.deliveries.with_ids(&[&id]).await.unwrap().remove(0)
    }

    /// The ids that wait on the usual route, in the order in which they would be published.
    pub(crate) async fn waiting_ids(&self, urgent: bool) -> Vec<String> {
        let waiting = self.deliveries.waiting(&route(urgent), 100).await.unwrap();
        waiting
            .iter()
            .map(|delivery| delivery.id.to_string())
            .collect()
    }

    pub(crate) async fn predecessors(&self, id: &str) -> Vec<String> {
        let deliveries = [self.delivery(id).await];
        let found = groups::predecessors(&self.store, &deliveries)
            .await
            .unwrap();
        found.values().flatten().map(ToString::to_string).collect()
    }

    /// Records that the broker confirmed the letter at `now`, which is also its publish offset.
    pub(crate) async fn publish(&self, id: &str, now: i64) {
        self.save_published(self.delivery(id).await, now).await;
    }

    pub(crate) async fn save_published(&self, delivery: MailDelivery, now: i64) {
        let published = [delivery.published(now, now)];
        let update = DeliveryTable::update_if_in_stage(LetterStage::Waiting, &published);
        self.store.commit([update]).await.unwrap();
    }

    /// Ends a delivery as delivered or failed.
    pub(crate) async fn close(&self, id: &str, stage: LetterStage) {
        let closed = [self.delivery(id).await.with_stage(stage, None, START)];
        self.store
            .commit([DeliveryTable::close(&closed)])
            .await
            .unwrap();
    }
}
