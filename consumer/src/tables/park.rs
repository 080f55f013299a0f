//! Rows that were refused. A job holds only the key, so every try reads the source again.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use towpath_node::{AskError, crash};
use towpath_sql::target::{Applied, Edits, Refusal, RowId, Spill, Target};
use towpath_store::{Batch, Fault, Job, Lane, NewJob, Scheduler, Verdict};
use towpath_wire::{Cause, Outcome, Receipt, RowSource, cause};

use super::{RowFeed, receipts::PlannedWrite, writer::RowWriter};

const LANE: &str = "rows";
/// When so many are parked, something is wrong with the table and not with its rows.
const MAX_PARKED: u64 = 100_000;

/// It only says which jobs are due, since they are tried together.
pub(super) fn scheduler(feed: &RowFeed) -> Scheduler<RowId, ()> {
    Scheduler::new(feed.jobs.clone(), vec![Lane::new(LANE, 1000)], |_| {
        std::future::ready(Ok(()))
    })
}

fn fault(refusal: &Refusal) -> Fault {
    let reason = refusal.reason.shortened(1000);
    if refusal.by_database {
        Fault::Unlikely(reason)
    } else {
        Fault::Park(reason)
    }
}

impl RowFeed {
    /// Commits what must be known before the target commits: the refused rows, and the receipts of the others.
    pub(super) async fn prepare_commit(
        &self,
        write: &PlannedWrite,
        applied: Applied,
    ) -> Result<()> {
        let mut batch = Batch::default();
        self.park(&mut batch, write, &applied.refused).await?;
        if let Some(intent) = write.intent(&applied) {
            self.intend(&mut batch, Some(&intent))?;
        }
        self.session.common.node.store.commit(batch).await?;
        crash::point("rows-written");
        Ok(())
    }

    async fn park(
        &self,
        batch: &mut Batch,
        write: &PlannedWrite,
        refused: &[Refusal],
    ) -> Result<()> {
        let Some(Refusal { label, reason, .. }) = refused.first() else {
            return Ok(());
        };
        let backlog = self.jobs.backlog().await?;
        ensure!(
            backlog.jobs + backlog.parked < MAX_PARKED,
            cause!(
                "too-many-parked",
                "{count} rows are parked, and the next is {item}: {why}; mend the cause, and run `towpath parked retry`",
                count = MAX_PARKED,
                item = label,
                why = reason
            )
        );
        tracing::warn!(
            "{}: {} refused, such as {label}: {reason}",
            self.name(),
            refused.len()
        );
        let jobs = Vec::from_iter(refused.iter().map(|refusal| {
            let (key, label, payload) = (
                refusal.row.fingerprint(),
                refusal.label.clone(),
                refusal.row.clone(),
            );
            (
                NewJob {
                    lane: LANE,
                    key,
                    label,
                    head_start: Default::default(),
                    bytes: 0,
                    payload,
                },
                fault(refusal),
            )
        }));
        self.jobs.add_failed(batch, &jobs);

        let receipts = refused.iter().map(|refusal| {
            let outcome = if refusal.by_database {
                Outcome::Retrying
            } else {
                Outcome::Parked
            };
            let mut receipt = self.row_receipt(&refusal.row, &write.mark, outcome);
            receipt.from = Some(write.source);
            if write.source == RowSource::Batch {
                receipt.seq = refusal.seq.unwrap_or(receipt.seq);
            }
            self.with_cause(receipt, Some(&refusal.label), &refusal.reason)
        });
        self.add_receipts(batch, &write.mark, receipts);
        Ok(())
    }

    pub(super) async fn retry_parked(&self) -> Result<()> {
        let mut batch = Batch::default();
        self.jobs.unpark_all(&mut batch);
        self.session.common.node.store.commit(batch).await.map(drop)
    }

    /// Ends the jobs of the rows that have landed, or that a later version has replaced.
    pub(super) async fn unpark(
        &self,
        target: &Target,
        spill: Option<&Spill>,
        edits: &Edits,
        refused: &[Refusal],
        source: RowSource,
    ) -> Result<()> {
        if (edits.is_empty() && spill.is_none_or(Spill::is_empty)) || !self.jobs.any().await? {
            return Ok(());
        }
        let refused: HashSet<_> = refused
            .iter()
            .map(|refusal| refusal.row.fingerprint())
            .collect();
        if let Some(spill) = spill {
            for part in target.unspill(spill) {
                self.end_jobs(target, &part?, &refused, source).await?;
            }
        }
        self.end_jobs(target, edits, &refused, source).await
    }

    async fn end_jobs(
        &self,
        target: &Target,
        edits: &Edits,
        refused: &HashSet<String>,
        source: RowSource,
    ) -> Result<()> {
        let settled = target
            .settled_rows(edits)
            .map(|(row, is_stored)| (row.fingerprint(), is_stored));
        let is_stored: HashMap<_, _> = settled.filter(|(key, _)| !refused.contains(key)).collect();
        let jobs = self.jobs.with_keys(is_stored.keys().cloned()).await?;
        let receipts = jobs.iter().map(|job| {
            // A row that a later batch has brought is counted in that batch's receipt.
            let has_landed = source == RowSource::Reread && is_stored[&job.key];
            self.row_receipt(
                &job.payload,
                target.position(),
                if has_landed {
                    Outcome::Saved
                } else {
                    Outcome::Superseded
                },
            )
        });
        let mut batch = Batch::default();
        self.add_receipts(&mut batch, target.position(), receipts);
        self.jobs
            .finish(&mut batch, &Vec::from_iter(jobs.iter().map(|job| job.id)));
        self.session.common.node.store.commit(batch).await.map(drop)
    }
}

impl RowWriter {
    pub(super) async fn retry(&mut self, due: Vec<Job<RowId>>) -> Result<()> {
        let feed = self.feed.clone();
        let mut batch = Batch::default();
        let is_followed = |job: &Job<RowId>| {
            self.target
                .tables()
                .iter()
                .any(|table| table.name() == job.payload.table)
        };
        let (due, obsolete): (Vec<_>, Vec<_>) = due.into_iter().partition(is_followed);
        feed.jobs.finish(
            &mut batch,
            &Vec::from_iter(obsolete.iter().map(|job| job.id)),
        );
        // Somebody who asks for another try may just have altered a table.
        self.review_target().await?;
        let faults = match self.try_again(&due).await {
            Err(error) if error.is::<AskError>() => due
                .iter()
                .map(|job| (job.key.clone(), Fault::Unlikely(Cause::shown(&error))))
                .collect(),
            faults => faults?,
        };
        let has_landed = faults.len() < due.len();
        let at = self.target.position();
        let left_out = |job: &Job<RowId>| Receipt {
            left_out: true,
            ..feed.row_receipt(&job.payload, at, Outcome::Unchanged)
        };
        let mut receipts = Vec::from_iter(obsolete.iter().map(left_out));
        for job in &due {
            match faults.get(&job.key) {
                Some(fault)
                    if feed.jobs.fail(&mut batch, job, fault, Duration::MAX) == Verdict::Park =>
                {
                    let receipt = feed.row_receipt(&job.payload, at, Outcome::Parked);
                    receipts.push(feed.with_cause(receipt, None, fault.reason()));
                }
                Some(_) => {}
                None => feed.jobs.finish(&mut batch, &[job.id]),
            }
        }
        feed.add_receipts(&mut batch, at, receipts);
        // The others may have been waiting for that row, in a chain of any length.
        if has_landed {
            feed.jobs.renew_tries(&mut batch);
        }
        feed.session.common.node.store.commit(batch).await?;
        feed.show(&self.target);
        Ok(())
    }

    /// Returns the faults of those that have failed again, by key.
    async fn try_again(&mut self, jobs: &[Job<RowId>]) -> Result<HashMap<String, Fault>> {
        let mut faults = HashMap::new();
        let mut rows = Vec::from_iter(jobs.iter().map(|job| job.payload.clone()));
        while !rows.is_empty() {
            let edits = self.gather(&mut rows).await?;
            let applied = self.write_refused(&edits).await?;
            let gone = || {
                Fault::Park(cause!(
                    "refused-row-gone",
                    "it was refused, and the source no longer has it; run `towpath parked drop`"
                ))
            };
            faults.extend(
                self.target
                    .rows(&edits)
                    .filter(|(_, is_kept)| *is_kept)
                    .map(|(row, _)| (row.fingerprint(), gone())),
            );
            faults.extend(
                applied
                    .refused
                    .iter()
                    .map(|refusal| (refusal.row.fingerprint(), fault(refusal))),
            );
        }
        Ok(faults)
    }
}
