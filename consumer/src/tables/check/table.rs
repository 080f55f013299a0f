//! The comparison of one table with its source, and the mending of its rows.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};
use towpath_config::Mode;
use towpath_node::lock;
use towpath_sql::target::{Comparison, Edits, Extra, Mapped, Reached, Suspects};
use towpath_wire::{
    Want,
    command::{Difference, DifferenceKind, Subject},
};

use super::{
    ComparisonTrigger, RowComparison,
    tally::{RowCounts, RowTally},
};
use crate::tables::writer::RowWriter;

const PATIENCE: Duration = Duration::from_secs(240);
/// Where two nodes send each other a table, a row may differ because this side has just changed it. So a comparison gives
/// such a change this long to reach the other side, and leaves a row alone that has changed again by then.
const OWN_CHANGES_ARRIVE: Duration = Duration::from_secs(3);
/// At most so many rows that could not be mended one table at a time are tried together.
const MAX_STUCK: usize = 100_000;

#[derive(Clone, Copy)]
pub(super) struct TableComparison<'a> {
    pub(super) check: RowComparison<'a>,
    pub(super) table: &'a Mapped,
}

/// A table whose rows are mended, except those that only this side has.
pub(super) struct PendingRemovals<'a> {
    pub(super) table: &'a Mapped,
    pub(super) extra: Box<dyn Iterator<Item = Result<Vec<Extra>>> + Send>,
    /// The source has lost most of its rows, and nothing says why.
    pub(super) has_shrunk: bool,
    pub(super) their_count: Option<u64>,
    pub(super) found: u64,
    pub(super) remaining: u64,
}

impl<'a> TableComparison<'a> {
    pub(super) async fn repair_rows(self, tally: &mut RowTally) -> Result<PendingRemovals<'a>> {
        let Self { check, table } = self;
        let (found_before, remaining_before) = (tally.found, tally.remaining);
        let began = Instant::now();
        let comparison = self.compare().await?;
        if check.occasion == ComparisonTrigger::Doubt {
            lock(&check.feed.cooldowns).charge(table.name(), began.elapsed(), Instant::now());
        }
        let has_shrunk =
            comparison.our_rows > 100 && comparison.their_rows < comparison.our_rows / 2;
        let their_count = comparison.their_count;
        tally.rows += comparison.their_rows;
        let Suspects {
            keys,
            extra,
            repeated,
        } = towpath_node::blocking(|| comparison.suspects()).await?;
        let first_repeated = repeated.1.map(|key| Difference {
            subject: Subject::Row {
                table: table.name().into(),
                key: format!(
                    "{key:.200}, one of several rows of the source that have the same key here"
                ),
            },
            kind: DifferenceKind::Missing,
        });
        tally.add(repeated.0, repeated.0, first_repeated);
        let mut keys = keys.peekable();
        if table.is_shared_again() && keys.peek().is_some() {
            sleep(OWN_CHANGES_ARRIVE).await;
        }
        for chunk in keys {
            let suspects = chunk?;
            let mut keys = Vec::from_iter(suspects.iter().map(|suspect| suspect.key.clone()));
            while !keys.is_empty() {
                let mut writer = check.writer().await?;
                let mut edits = writer.reread(table.name(), &mut keys).await?;
                if table.is_shared_again() {
                    let mut lease = check.feed.lease().await?;
                    table
                        .spare_changed(&mut lease.db, &mut edits, &suspects)
                        .await?;
                    lease.release();
                }
                self.count_and_repair(&mut writer, &edits, check.repair, tally)
                    .await?;
            }
        }
        let found = tally.found - found_before;
        Ok(PendingRemovals {
            table,
            extra,
            has_shrunk,
            their_count,
            found,
            remaining: tally.remaining - remaining_before,
        })
    }

    pub(super) async fn remove_extra(
        self,
        extra: impl Iterator<Item = Result<Vec<Extra>>>,
        is_plausible: bool,
        tally: &mut RowTally,
    ) -> Result<()> {
        let Self { check, table } = self;
        if check.feed.session.common.settings.mode != Mode::Mirror {
            return Ok(());
        }
        let mut may_remove = None;
        for chunk in extra {
            let rows = chunk?;
            let mut writer = check.writer().await?;
            if may_remove.is_none() {
                // A removal that is still on its way is no difference.
                writer.reread(table.name(), &mut Vec::new()).await?;
                let mut lease = check.feed.lease().await?;
                let is_safe =
                    is_plausible && !writer.target.is_spared(&mut lease.db, table.name()).await?;
                lease.release();
                may_remove =
                    Some(check.repair && (is_safe || check.occasion == ComparisonTrigger::ByHand));
            }
            let edits = writer
                .target
                .removing(table.name(), rows.clone(), &lock(check.touched))?;
            let remaining_before = tally.remaining;
            self.count_and_repair(&mut writer, &edits, may_remove == Some(true), tally)
                .await?;
            if may_remove == Some(true)
                && tally.remaining > remaining_before
                && tally.stuck_extra.len() < MAX_STUCK
            {
                tally
                    .stuck_extra
                    .extend(rows.into_iter().map(|row| (table.name().to_owned(), row)));
            }
        }
        Ok(())
    }

    /// The two tables' own counts, if the changes since the source's was taken cannot explain them.
    pub(super) async fn miscount(self, theirs: u64) -> Result<Option<RowCounts>> {
        let Self { check, table } = self;
        let mut lease = check.feed.lease().await?;
        let ours = table.count(&mut lease.db).await?;
        lease.release();
        let is_mirror = check.feed.session.common.settings.mode == Mode::Mirror;
        let difference = if is_mirror {
            theirs.abs_diff(ours)
        } else {
            theirs.saturating_sub(ours)
        };
        if difference == 0 {
            return Ok(None);
        }
        let mut writer = check.writer().await?;
        writer.reread(table.name(), &mut Vec::new()).await?;
        let leeway = writer.target.leeway(table.name(), &lock(check.touched))?;
        Ok((difference > leeway).then_some(RowCounts { theirs, ours }))
    }

    async fn compare(self) -> Result<Comparison> {
        let Self { check, table } = self;
        let (lens, comparison) = (
            table.lens()?,
            tokio::sync::Mutex::new(Comparison::new(&check.feed.session.common.node.state_dir)),
        );
        loop {
            let (buckets, total) = {
                let comparison = comparison.lock().await;
                (comparison.buckets(), comparison.their_rows)
            };
            let theirs = async {
                let (mut from, mut done) = (None, 0);
                loop {
                    let want = Want::Sums {
                        table: table.name().to_owned(),
                        from,
                        lens: lens.clone(),
                        buckets: buckets.clone(),
                    };
                    let (extract, sums) = check.feed.query(want, PATIENCE).await?;
                    done += comparison.lock().await.add_theirs(&sums)?;
                    check.step(
                        &format!("comparing {}", table.name()),
                        done,
                        total.max(done),
                    );
                    let Some(next) = extract.next else {
                        return anyhow::Ok(());
                    };
                    from = Some(next);
                }
            };
            let ours = async {
                let mut from = None;
                loop {
                    let mut lease = check.feed.lease().await?;
                    from = comparison
                        .lock()
                        .await
                        .add_ours(&mut lease.db, table, from.as_deref())
                        .await?;
                    lease.release();
                    if from.is_none() {
                        return anyhow::Ok(());
                    }
                }
            };
            tokio::try_join!(theirs, ours)?;
            if buckets.is_some() || !comparison.lock().await.narrow() {
                return Ok(comparison.into_inner());
            }
        }
    }

    /// Counts what the edits would change, and if it is to `repair`, what they have not.
    async fn count_and_repair(
        self,
        writer: &mut RowWriter,
        edits: &Edits,
        repair: bool,
        tally: &mut RowTally,
    ) -> Result<()> {
        let Self { check, table } = self;
        let found = self.differences(writer, edits).await?;
        let mut remaining = found.len();
        if repair && remaining > 0 {
            let is_delivery = table.is_uncaptured() || check.occasion == ComparisonTrigger::Doubt;
            let reached = if is_delivery {
                Reached::Compared(table.name())
            } else {
                Reached::Nothing
            };
            let refused = writer.write(edits, reached).await?.refused;
            let stuck = refused
                .into_iter()
                .filter(|refusal| refusal.by_database)
                .map(|refusal| refusal.row);
            tally
                .stuck
                .extend(stuck.take(MAX_STUCK - tally.stuck.len()));
            remaining = self.differences(writer, edits).await?.len();
        }
        if table.is_uncaptured() {
            tally.uncaptured += found.len() as u64;
        }
        tally.add(found.len() as u64, remaining as u64, found);
        check.step(
            &format!("differences in {}", table.name()),
            tally.found,
            tally.found,
        );
        Ok(())
    }

    async fn differences(self, writer: &mut RowWriter, edits: &Edits) -> Result<Vec<Difference>> {
        let Self { check, table } = self;
        let mut lease = check.feed.lease().await?;
        let found = writer
            .target
            .differences(&mut lease.db, table.name(), edits)
            .await?;
        lease.release();
        Ok(found)
    }
}
