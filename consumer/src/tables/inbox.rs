//! The notices of rows that wait for the writer.
//!
//! A notice that is dropped is not lost: the offset shows the gap, and the producer's journal fills
//! it. So a feed that is loading, halted or slow never holds up the queue that it shares.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use towpath_bus::Ack;
use towpath_runtime::time::Instant;
use towpath_wire::{RowNotice, StreamOffset};

/// Batches are joined into one run until they have this many bytes.
const BYTES_PER_RUN: usize = 2 << 20;
/// A notice that has waited this long is dropped.
const WAIT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct RowInbox {
    waiting: VecDeque<WaitingRows>,
    /// A closed inbox drops every notice at once.
    is_open: bool,
}

struct WaitingRows {
    rows: RowNotice,
    ack: Ack,
    since: Instant,
}

/// Consecutive batches.
pub(crate) struct BatchRun {
    /// Each batch's `seq` and its encoded tables.
    pub(crate) batches: Vec<(u64, Bytes)>,
    /// The offset after the last batch.
    pub(crate) offset: StreamOffset,
    /// The source's round, which is one snapshot, goes on after the last batch.
    pub(crate) is_partial: bool,
    pub(crate) acks: Vec<Ack>,
}

impl RowInbox {
    pub(crate) fn push(&mut self, rows: RowNotice, ack: Ack) {
        if self.is_open {
            self.waiting.push_back(WaitingRows {
                rows,
                ack,
                since: Instant::now(),
            });
        } else {
            ack.done();
        }
    }

    pub(crate) fn set_open(&mut self, is_open: bool) {
        self.is_open = is_open;
        let max_age = if is_open {
            WAIT_TIMEOUT
        } else {
            Duration::ZERO
        };
        self.drop_older_than(max_age);
    }

    pub(crate) fn drop_old(&mut self) {
        self.drop_older_than(WAIT_TIMEOUT);
    }

    fn drop_older_than(&mut self, age: Duration) {
        while let Some(old) = self
            .waiting
            .pop_front_if(|waiting| waiting.since.elapsed() >= age)
        {
            old.ack.done();
        }
    }

    /// Takes the batches that follow `offset`, as far as `upto`: either whole rounds of one epoch,
    /// or parts of a single round. `is_mid_round` says that `offset` lies within a round.
    pub(crate) fn take(
        &mut self,
        offset: &StreamOffset,
        is_mid_round: bool,
        upto: u64,
    ) -> Option<BatchRun> {
        let mut run = BatchRun {
            batches: Vec::new(),
            offset: offset.clone(),
            is_partial: is_mid_round,
            acks: Vec::new(),
        };
        let mut bytes = 0;
        let mut has_partial = is_mid_round;
        while bytes < BYTES_PER_RUN {
            let may_take =
                |waiting: &mut WaitingRows| run.may_take(&waiting.rows, has_partial, upto);
            let Some(WaitingRows { rows, ack, .. }) = self.waiting.pop_front_if(may_take) else {
                break;
            };
            let weight = rows.estimated_memory();
            let is_next = rows.after == run.offset && rows.offset.seq == run.offset.seq + 1;
            match rows.tables {
                Some(tables) if is_next => {
                    bytes += weight;
                    run.batches.push((rows.offset.seq, tables));
                    run.offset = rows.offset;
                    run.is_partial = rows.partial;
                    has_partial |= rows.partial;
                    run.acks.push(ack);
                }
                // This is a duplicate, or a notice without its rows, which a query will bring.
                _ => ack.done(),
            }
        }
        (!run.batches.is_empty()).then_some(run)
    }

    /// The `seq` up to which batches must be requested before the waiting ones can be used. `None`
    /// if nothing is waiting.
    pub(crate) fn gap_end(&self) -> Option<u64> {
        self.waiting.front().map(|waiting| waiting.rows.after.seq)
    }
}

impl BatchRun {
    /// Whether a notice may leave the inbox now, to join this run or to be dropped.
    fn may_take(&self, rows: &RowNotice, has_partial: bool, upto: u64) -> bool {
        if rows.offset.seq > upto.min(self.offset.seq + 1) {
            return false;
        }
        let begins_another_round = !self.batches.is_empty() && !self.is_partial;
        let rounds_can_be_joined =
            !has_partial && !rows.partial && rows.offset.epoch == self.offset.epoch;
        !begins_another_round || rounds_can_be_joined
    }
}
