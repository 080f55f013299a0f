//! The outbox's epochs, one for each start of the node.
//!
//! A node that is restored from a backup uses some `seq`s a second time, but in a new epoch. So a
//! monitor can find where its history of the outbox and the node's have parted.

use std::collections::HashMap;

use anyhow::Result;
use towpath_store::{Batch, Store};
use towpath_wire::{Epoch, StreamOffset};

/// Marks a copy of the state as a backup, so that a node which starts on it tells its monitor. The
/// parameter is the time of the copy.
pub const MARK_AS_BACKUP: &str = "UPDATE outbox_epochs SET copied_at = coalesce(copied_at, ?)
    WHERE first_seq = (SELECT max(first_seq) FROM outbox_epochs)";

/// This many epochs are remembered after all their messages have been trimmed.
const MAX_EMPTY_EPOCHS: u32 = 1000;

/// Each epoch with the `seq` of its first message, oldest first. The list is never empty.
pub(super) struct OutboxEpochs(Vec<(u64, Epoch)>);

/// The part of the outbox's history that a monitor and the node agree on.
#[derive(Debug, PartialEq)]
pub(super) struct CommonHistory {
    /// Both have the messages up to here.
    pub(super) seq: u64,
    /// The monitor has had later messages, which the node has lost with its state.
    pub(super) has_diverged: bool,
}

impl OutboxEpochs {
    /// The statements that begin an epoch with the next message.
    pub(super) fn begin() -> Batch {
        let begin = "INSERT INTO outbox_epochs (first_seq, epoch) SELECT coalesce(max(seq), 0) + 1, ? FROM outbox";
        let forget = "DELETE FROM outbox_epochs WHERE first_seq IN (SELECT first_seq FROM outbox_epochs
            WHERE first_seq < (SELECT min(seq) FROM outbox) ORDER BY first_seq DESC LIMIT -1 OFFSET ?)";
        Batch::from([
            sqlx::query(begin).bind(Epoch::random().to_string()),
            sqlx::query(forget).bind(MAX_EMPTY_EPOCHS),
        ])
    }

    /// When this state was copied, if it is a backup on which no node has run yet.
    pub(super) async fn fresh_backup_time(store: &Store) -> Result<Option<i64>> {
        let sql = "SELECT copied_at FROM outbox_epochs ORDER BY first_seq DESC LIMIT 1";
        Ok(sqlx::query_scalar(sql)
            .fetch_optional(store.reader())
            .await?
            .flatten())
    }

    /// When the last backup that this state comes from was made, however often a node has run since.
    pub(super) async fn last_backup_time(store: &Store) -> Result<Option<i64>> {
        let sql = "SELECT copied_at FROM outbox_epochs WHERE copied_at IS NOT NULL ORDER BY first_seq DESC LIMIT 1";
        Ok(sqlx::query_scalar(sql)
            .fetch_optional(store.reader())
            .await?)
    }

    pub(super) async fn load(store: &Store) -> Result<Self> {
        let sql = "SELECT first_seq, epoch FROM outbox_epochs ORDER BY first_seq";
        let rows: Vec<(u64, String)> = sqlx::query_as(sql).fetch_all(store.reader()).await?;
        let mut epochs = Vec::new();
        for (first_seq, epoch) in rows {
            epochs.push((first_seq, epoch.parse()?));
        }
        Ok(Self(epochs))
    }

    /// A `seq` together with the epoch in which it was committed.
    pub(super) fn offset(&self, seq: u64) -> StreamOffset {
        let begun = self.0.partition_point(|(first_seq, _)| *first_seq <= seq);
        let (_, epoch) = &self.0[begun.saturating_sub(1)];
        StreamOffset {
            epoch: epoch.clone(),
            seq,
        }
    }

    /// `received` has the monitor's last offset in each epoch, newest first. `last_seq` is the end of
    /// the outbox.
    pub(super) fn common_history(&self, received: &[StreamOffset], last_seq: u64) -> CommonHistory {
        let epochs = self.0.iter().map(|(_, epoch)| epoch);
        let ends = self
            .0
            .iter()
            .skip(1)
            .map(|(first_seq, _)| first_seq - 1)
            .chain([last_seq]);
        let end_of: HashMap<&Epoch, u64> = epochs.zip(ends).collect();
        let common = received.iter().find_map(|offset| {
            let seq = offset.seq.min(*end_of.get(&offset.epoch)?);
            Some(StreamOffset {
                epoch: offset.epoch.clone(),
                seq,
            })
        });
        CommonHistory {
            has_diverged: common.as_ref() != received.first(),
            seq: common.map_or(0, |offset| offset.seq),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_monitor_is_sent_what_follows_the_last_message_that_both_have() {
        let offset = |(epoch, seq): (&str, u64)| StreamOffset {
            epoch: epoch.parse().unwrap(),
            seq,
        };
        let epochs = OutboxEpochs(vec![(1, "a".parse().unwrap()), (51, "c".parse().unwrap())]);
        assert_eq!(epochs.offset(50), offset(("a", 50)));
        assert_eq!(epochs.offset(51), offset(("c", 51)));
        let check = |case: &str, received: &[(&str, u64)], seq, has_diverged| {
            let received = Vec::from_iter(received.iter().copied().map(offset));
            assert_eq!(
                epochs.common_history(&received, 60),
                CommonHistory { seq, has_diverged },
                "{case}"
            );
        };
        check("a new monitor", &[], 0, false);
        check("one that is behind", &[("a", 20)], 20, false);
        check("one that has all", &[("c", 60), ("a", 50)], 60, false);
        check("a backup of a running node", &[("a", 80)], 50, true);
        check(
            "a backup from before a restart",
            &[("b", 90), ("a", 50)],
            50,
            true,
        );
        check("a lost state", &[("z", 7)], 0, true);
    }
}
