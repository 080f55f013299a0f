//! The outbox's epochs, one for each start. A restored node uses some `seq`s again, but in a new epoch.

use anyhow::Result;
use towpath_store::{Batch, Store};
use towpath_wire::{Epoch, StreamOffset};

/// Of the epochs whose messages are all gone, so many are remembered.
const REMEMBERED: u32 = 1000;

/// Each epoch with the `seq` of its first message, oldest first. It is never empty.
pub(super) struct Epochs(Vec<(u64, Epoch)>);

/// Where a monitor's history of the outbox meets the node's.
#[derive(Debug, PartialEq)]
pub(super) struct Common {
    /// Both have the messages up to here.
    pub(super) seq: u64,
    /// The monitor has had later ones, which the node has lost with its state.
    pub(super) has_diverged: bool,
}

impl Epochs {
    /// The statements that begin an epoch with the next message.
    pub(super) fn begin() -> Batch {
        let begin = "INSERT INTO outbox_epochs (first_seq, epoch) SELECT coalesce(max(seq), 0) + 1, ? FROM outbox";
        let forget = "DELETE FROM outbox_epochs WHERE first_seq IN (SELECT first_seq FROM outbox_epochs
            WHERE first_seq < (SELECT min(seq) FROM outbox) ORDER BY first_seq DESC LIMIT -1 OFFSET ?)";
        Batch::from([
            sqlx::query(begin).bind(Epoch::random().to_string()),
            sqlx::query(forget).bind(REMEMBERED),
        ])
    }

    /// If no node has run on this state since it was made as a backup: when that was.
    pub(super) async fn copied_at(store: &Store) -> Result<Option<i64>> {
        let last = sqlx::query_scalar(
            "SELECT copied_at FROM outbox_epochs ORDER BY first_seq DESC LIMIT 1",
        );
        Ok(last.fetch_optional(store.reader()).await?.flatten())
    }

    /// When the last backup that this state comes from was made, however often a node has run on it since.
    pub(super) async fn last_copied_at(store: &Store) -> Result<Option<i64>> {
        let last = "SELECT copied_at FROM outbox_epochs WHERE copied_at IS NOT NULL ORDER BY first_seq DESC LIMIT 1";
        Ok(sqlx::query_scalar(last)
            .fetch_optional(store.reader())
            .await?)
    }

    pub(super) async fn load(store: &Store) -> Result<Self> {
        let all = sqlx::query_as("SELECT first_seq, epoch FROM outbox_epochs ORDER BY first_seq");
        let rows: Vec<(u64, String)> = all.fetch_all(store.reader()).await?;
        rows.into_iter()
            .map(|(first, epoch)| Ok((first, epoch.parse()?)))
            .collect::<Result<_>>()
            .map(Self)
    }

    pub(super) fn mark(&self, seq: u64) -> StreamOffset {
        let begun = self.0.partition_point(|(first, _)| *first <= seq);
        StreamOffset {
            epoch: self.0[begun.saturating_sub(1)].1.clone(),
            seq,
        }
    }

    /// `has` is what a monitor has, newest first. `last_seq` is the end of the outbox.
    pub(super) fn common(&self, has: &[StreamOffset], last_seq: u64) -> Common {
        let ends = self
            .0
            .iter()
            .skip(1)
            .map(|(first, _)| first - 1)
            .chain([last_seq]);
        let ends = std::collections::HashMap::<_, _>::from_iter(
            self.0.iter().map(|(_, epoch)| epoch).zip(ends),
        );
        let known = has.iter().find_map(|mark| {
            Some(StreamOffset {
                epoch: mark.epoch.clone(),
                seq: mark.seq.min(*ends.get(&mark.epoch)?),
            })
        });
        Common {
            has_diverged: known.as_ref() != has.first(),
            seq: known.map_or(0, |mark| mark.seq),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_monitor_is_sent_what_follows_the_last_message_that_both_have() {
        let mark = |(epoch, seq): (&str, u64)| StreamOffset {
            epoch: epoch.parse().unwrap(),
            seq,
        };
        let epochs = Epochs(vec![(1, "a".parse().unwrap()), (51, "c".parse().unwrap())]);
        assert_eq!(
            [50, 51].map(|seq| epochs.mark(seq)),
            [("a", 50), ("c", 51)].map(mark)
        );
        let cases = [
            ("a new monitor", vec![], 0, false),
            ("one that is behind", vec![("a", 20)], 20, false),
            ("one that has all", vec![("c", 60), ("a", 50)], 60, false),
            ("a backup of a running node", vec![("a", 80)], 50, true),
            (
                "a backup from before a restart",
                vec![("b", 90), ("a", 50)],
                50,
                true,
            ),
            ("a lost state", vec![("z", 7)], 0, true),
        ];
        for (case, has, seq, has_diverged) in cases {
            let has = Vec::from_iter(has.into_iter().map(mark));
            assert_eq!(
                epochs.common(&has, 60),
                Common { seq, has_diverged },
                "{case}"
            );
        }
    }
}
