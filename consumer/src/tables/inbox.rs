//! The notices that wait for their turn.
//!
//! One that is let go is not lost: the position shows the gap, and the journal fills it. So a feed
//! that is loading, halted or slow never holds up the queue that it shares with others.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use tokio::time::Instant;
use towpath_bus::Ack;
use towpath_wire::{Mark, Rows};

/// Batches of this weight are read as one.
const TOGETHER: usize = 2 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct RowInbox {
    waiting: VecDeque<(Rows, Ack, Instant)>,
    is_open: bool,
}

/// Batches that follow each other, and where they lead.
pub(super) struct BatchRun {
    pub(super) batches: Vec<(u64, Bytes)>,
    pub(super) offset: Mark,
    /// Its round goes on.
    pub(super) is_partial: bool,
    pub(super) acks: Vec<Ack>,
}

impl RowInbox {
    pub(super) fn push(&mut self, rows: Rows, ack: Ack) {
        if self.is_open {
            self.waiting.push_back((rows, ack, Instant::now()))
        } else {
            ack.done()
        }
    }

    pub(super) fn set_open(&mut self, is_open: bool) {
        self.is_open = is_open;
        self.let_go(if is_open {
            LONGEST_WAIT
        } else {
            Duration::ZERO
        });
    }

    pub(super) fn drop_old(&mut self) {
        self.let_go(LONGEST_WAIT);
    }

    fn let_go(&mut self, age: Duration) {
        while let Some((_, ack, _)) = self
            .waiting
            .pop_front_if(|(.., since)| since.elapsed() >= age)
        {
            ack.done();
        }
    }

    /// The batches that go on from `position`, as far as `upto`: whole rounds of one epoch, or else parts of a single one.
    /// `is_within` says whether `position` lies within a round.
    pub(super) fn take(&mut self, position: &Mark, is_within: bool, upto: u64) -> Option<BatchRun> {
        let mut run = BatchRun {
            batches: Vec::new(),
            offset: position.clone(),
            is_partial: is_within,
            acks: Vec::new(),
        };
        let mut weight = 0;
        let mut has_partial = is_within;
        while weight < TOGETHER
            && let Some((rows, ack, _)) = self.waiting.pop_front_if(|(rows, ..)| {
                let is_of_another_round = !run.batches.is_empty() && !run.is_partial;
                rows.mark.seq <= upto.min(run.offset.seq + 1)
                    && !(is_of_another_round
                        && (has_partial || rows.partial || rows.mark.epoch != run.offset.epoch))
            })
        {
            let its_weight = rows.weight();
            match rows
                .tables
                .filter(|_| rows.after == run.offset && rows.mark.seq == run.offset.seq + 1)
            {
                Some(tables) => {
                    weight += its_weight;
                    run.batches.push((rows.mark.seq, tables));
                    run.offset = rows.mark;
                    run.is_partial = rows.partial;
                    has_partial |= rows.partial;
                    run.acks.push(ack);
                }
                None => ack.done(),
            }
        }
        (!run.batches.is_empty()).then_some(run)
    }

    /// The `seq` up to which batches must be asked for, before those that wait can be used.
    pub(super) fn gap_ends(&self) -> Option<u64> {
        self.waiting.front().map(|(rows, ..)| rows.after.seq)
    }
}
