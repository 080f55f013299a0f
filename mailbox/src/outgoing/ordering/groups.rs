//! Keeps the letters about one air waybill or flight in order, whatever their priorities.
//!
//! An *ordering group* is the open deliveries that have the same sender, the same recipient, and
//! the same air waybill or flight. A delivery can be in many groups. In each, its *predecessor* is
//! the open delivery just before it. Two rules keep the order:
//!
//! - A delivery is published with the ids of its predecessors, and the recipient drops it until
//!   those are delivered.
//! - A delivery lends its sort key and its queue to all that must come before it. So an urgent
//!   letter pulls its predecessors ahead, and does not wait behind them.
//!
//! The groups are in the table `mail_threads`. A trigger removes a delivery from it when it ends.

use std::collections::HashMap;

use anyhow::Result;
use sqlx::Row;
use towpath_store::{Batch, Store, StoreQuery, json_rows};
use towpath_wire::Address;
use towpath_wire::mail::{LetterId, MAX_PREDECESSORS};

use crate::outgoing::state::delivery::MailDelivery;
use crate::outgoing::state::letter::OutgoingLetter;

/// Collects the ordering groups that new deliveries join.
#[derive(Default)]
pub(crate) struct GroupMemberships {
    /// Pairs of a group's name and a delivery's `seq`.
    rows: Vec<(String, i64)>,
}

impl GroupMemberships {
    /// Puts a delivery into a group for each of its letter's air waybills, and for its flight.
    pub(crate) fn add(&mut self, from: &Address, letter: &OutgoingLetter, delivery: &MailDelivery) {
        for subject in letter.awbs.iter().chain(&letter.flight) {
            let group = format!("{from} {} {subject}", delivery.recipient);
            self.rows.push((group, delivery.seq));
        }
    }

    /// Saves the memberships, and promotes the predecessors of the new deliveries. The batch must
    /// already insert those deliveries.
    pub(crate) fn save(self, batch: &mut Batch, deliveries: &[MailDelivery]) {
        let sql = "INSERT OR IGNORE INTO mail_threads
            SELECT value->>0, value->>1 FROM jsonb_each(?)";
        batch.push(sqlx::query(sql).bind(json_rows(self.rows)));
        batch.push(promote_predecessors(deliveries));
    }
}

/// Gives every delivery that must come before these a sort key that is no higher, and the urgent
/// queue if these have it. A predecessor that is already in the normal queue is published again in
/// the urgent one. That is harmless, since the recipient ignores a duplicate.
pub(crate) fn promote_predecessors(deliveries: &[MailDelivery]) -> StoreQuery {
    let sql = "WITH RECURSIVE owed (seq, turn, urgent) AS (
            SELECT seq, turn, urgent FROM mail_copies WHERE seq IN (SELECT value FROM jsonb_each(?))
            UNION SELECT earlier.seq, owed.turn, owed.urgent FROM owed
                CROSS JOIN mail_predecessors ON copy = owed.seq
                CROSS JOIN mail_copies AS earlier ON earlier.seq = predecessor
                WHERE earlier.turn > owed.turn OR earlier.urgent < owed.urgent)
        UPDATE mail_copies SET turn = min(turn, due.first), urgent = max(urgent, due.lane),
            stage = iif(urgent < due.lane, 'waiting', stage),
            unsent = iif(urgent < due.lane, NULL, unsent)
        FROM (SELECT seq AS copy, min(turn) AS first, max(urgent) AS lane FROM owed GROUP BY seq)
            AS due
        WHERE seq = due.copy AND (turn > due.first OR urgent < due.lane)";
    let seqs = deliveries.iter().map(|delivery| delivery.seq);
    sqlx::query(sql).bind(json_rows(seqs))
}

/// The ids of each delivery's predecessors, newest first, by the delivery's `seq`.
pub(crate) async fn predecessors(
    store: &Store,
    deliveries: &[MailDelivery],
) -> Result<HashMap<i64, Vec<LetterId>>> {
    let sql = "SELECT DISTINCT copy, copies.id AS id, predecessor FROM jsonb_each(?)
        CROSS JOIN mail_predecessors ON copy = value
        CROSS JOIN mail_copies AS copies ON seq = predecessor ORDER BY predecessor DESC";
    let seqs = deliveries.iter().map(|delivery| delivery.seq);
    let query = sqlx::query(sql).bind(json_rows(seqs));
    let mut predecessors = HashMap::<i64, Vec<_>>::new();
    for row in query.fetch_all(store.reader()).await? {
        let id = row.try_get::<&str, _>("id")?.parse()?;
        let ids = predecessors.entry(row.try_get("copy")?).or_default();
        // A message has room for only so many. The queue's own order covers the older ones.
        if ids.len() < MAX_PREDECESSORS {
            ids.push(id);
        }
    }
    Ok(predecessors)
}

#[cfg(test)]
mod tests {
    use towpath_wire::Priority::{self, *};
    use towpath_wire::mail::LetterStage;

    use super::*;
    use crate::test_support::{MINUTE, START, TestOutgoingState, letter};

    const NONE: [&str; 0] = [];

    /// A letter about these air waybills, taken so many minutes after the start.
    fn about(awbs: &[&str], id: &str, priority: Priority, minutes: i64) -> OutgoingLetter {
        OutgoingLetter {
            awbs: awbs.iter().map(|awb| awb.to_string()).collect(),
            ..letter(id, priority, START + minutes * MINUTE)
        }
    }

    fn on_flight(flight: &str, letter: OutgoingLetter) -> OutgoingLetter {
        OutgoingLetter {
            flight: Some(flight.into()),
            ..letter
        }
    }

    #[tokio::test]
    async fn a_delivery_names_the_one_just_before_it_in_each_of_its_groups() {
        let mut state = TestOutgoingState::open().await;
        state.add(about(&["1"], "booking", Normal, 0)).await;
        state.add(about(&["1"], "waybill", Normal, 1)).await;
        state.add(about(&["2"], "other", Normal, 2)).await;
        state
            .add(on_flight("3U1", about(&[], "plan", Normal, 3)))
            .await;
        state
            .add(on_flight("3U1", about(&["1"], "manifest", Normal, 4)))
            .await;
        assert_eq!(state.predecessors("booking").await, NONE);
        assert_eq!(state.predecessors("waybill").await, ["booking"]);
        assert_eq!(state.predecessors("other").await, NONE);
        assert_eq!(state.predecessors("manifest").await, ["plan", "waybill"]);
    }

    #[tokio::test]
    async fn a_letter_never_waits_for_one_to_another_recipient() {
        let mut state = TestOutgoingState::open().await;
        let elsewhere = "PEKFMXH".parse().unwrap();
        state
            .add_for(&elsewhere, about(&["1"], "first", Normal, 0))
            .await;
        state.add(about(&["1"], "second", Urgent, 1)).await;
        assert_eq!(state.predecessors("second").await, NONE);
        assert!(!state.delivery("first").await.urgent);
    }

    #[tokio::test]
    async fn a_predecessor_counts_until_it_is_delivered_or_has_failed() {
        let mut state = TestOutgoingState::open().await;
        for id in ["first", "second", "third"] {
            state.add(about(&["1"], id, Normal, 0)).await;
        }
        state.publish("second", START).await;
        assert_eq!(state.predecessors("third").await, ["second"]);
        state.close("second", LetterStage::Failed).await;
        assert_eq!(state.predecessors("third").await, ["first"]);
        state.close("first", LetterStage::Delivered).await;
        assert_eq!(state.predecessors("third").await, NONE);
    }

    #[tokio::test]
    async fn a_later_letter_lends_its_sort_key_to_its_predecessors_only() {
        let mut state = TestOutgoingState::open().await;
        state.add(about(&["2"], "unrelated", Deferred, 0)).await;
        state.add(about(&["1"], "earlier", Deferred, 1)).await;
        assert_eq!(state.waiting_ids(false).await, ["unrelated", "earlier"]);
        state.add(about(&["1"], "later", Normal, 2)).await;
        assert_eq!(
            state.waiting_ids(false).await,
            ["earlier", "later", "unrelated"]
        );
    }

    #[tokio::test]
    async fn a_later_letter_of_lower_priority_changes_nothing() {
        let mut state = TestOutgoingState::open().await;
        state.add(about(&["1"], "earlier", Urgent, 0)).await;
        let sort_key = state.delivery("earlier").await.sort_key;
        state.add(about(&["1"], "later", Deferred, 1)).await;
        assert_eq!(state.delivery("earlier").await.sort_key, sort_key);
        assert_eq!(state.waiting_ids(true).await, ["earlier"]);
        assert_eq!(state.waiting_ids(false).await, ["later"]);
    }

    #[tokio::test]
    async fn an_urgent_letter_pulls_a_chain_of_groups_into_the_urgent_queue() {
        let mut state = TestOutgoingState::open().await;
        state.add(about(&["1"], "waybill", Deferred, 0)).await;
        state.add(about(&["2"], "unrelated", Normal, 1)).await;
        state
            .add(on_flight("3U1", about(&["1"], "manifest", Normal, 2)))
            .await;
        state
            .add(on_flight("3U1", about(&[], "change", Urgent, 3)))
            .await;
        assert_eq!(
            state.waiting_ids(true).await,
            ["waybill", "manifest", "change"]
        );
        assert_eq!(state.waiting_ids(false).await, ["unrelated"]);
    }

    #[tokio::test]
    async fn a_published_predecessor_is_sent_again_only_to_change_its_queue() {
        let mut state = TestOutgoingState::open().await;
        state.add(about(&["1"], "first", Deferred, 0)).await;
        state.publish("first", START).await;
        state.add(about(&["1"], "second", Normal, 1)).await;
        assert_eq!(state.waiting_ids(false).await, ["second"]);
        state.add(about(&["1"], "third", Urgent, 2)).await;
        assert_eq!(state.waiting_ids(true).await, ["first", "second", "third"]);
    }

    #[tokio::test]
    async fn a_publish_in_the_normal_queue_does_not_undo_a_promotion_made_meanwhile() {
        let mut state = TestOutgoingState::open().await;
        state.add(about(&["1"], "first", Normal, 0)).await;
        let being_published = state.delivery("first").await;
        state.add(about(&["1"], "second", Urgent, 1)).await;
        state.save_published(being_published, START).await;
        assert_eq!(state.waiting_ids(true).await, ["first", "second"]);
    }
}
