//! Rows that were refused. A job holds only the key, so every try reads the source again.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use towpath_node::{AskError, crash};
use towpath_sql::target::{Edits, Reached, Refusal, RowId, Spill, Target};
use towpath_store::{Batch, Fault, Job, Lane, NewJob, Scheduler, Verdict};

use super::{Feed, writer::Writer};

const LANE: &str = "rows";
/// When so many are parked, something is wrong with the table and not with its rows.
const MOST_PARKED: u64 = 100_000;

/// It only says which jobs are due, since they are tried together.
pub(super) fn scheduler(feed: &Feed) -> Scheduler<RowId, ()> {
    Scheduler::new(feed.jobs.clone(), vec![Lane::new(LANE, 1000)], |_| std::future::ready(Ok(())))
}

fn fault(refusal: &Refusal) -> Fault {
    let reason = format!("{:.1000}", refusal.reason);
    if refusal.by_database { Fault::Unlikely(reason) } else { Fault::Park(reason) }
}

impl Feed {
    pub(super) async fn park(&self, refused: Vec<Refusal>) -> Result<()> {
        if let Some(Refusal { label, reason, .. }) = refused.first() {
            let backlog = self.jobs.backlog().await?;
            ensure!(
                backlog.jobs + backlog.parked < MOST_PARKED,
                "{MOST_PARKED} rows are parked, and the next is {label}: {reason}; mend the cause, and run `towpath parked retry`"
            );
            tracing::warn!("{}: {} refused, such as {label}: {reason}", self.name(), refused.len());
            let jobs = Vec::from_iter(refused.iter().map(|refusal| {
                let (key, label, payload) =
                    (refusal.row.fingerprint(), refusal.label.clone(), refusal.row.clone());
                (
                    NewJob { lane: LANE, key, label, head_start: Default::default(), bytes: 0, payload },
                    fault(refusal),
                )
            }));
            let mut batch = Batch::default();
            self.jobs.add_failed(&mut batch, &jobs);
            self.line.common.node.store.commit(batch).await?;
        }
        crash::point("rows-written");
        Ok(())
    }

    pub(super) async fn retry_parked(&self) -> Result<()> {
        let mut batch = Batch::default();
        self.jobs.unpark_all(&mut batch);
        self.line.common.node.store.commit(batch).await.map(drop)
    }

    /// Ends the jobs of the rows that a later version has replaced.
    pub(super) async fn unpark(
        &self,
        target: &Target,
        spill: Option<&Spill>,
        edits: &Edits,
        refused: &[Refusal],
    ) -> Result<()> {
        if (edits.is_empty() && spill.is_none_or(Spill::is_empty)) || !self.jobs.any().await? {
            return Ok(());
        }
        let refused: HashSet<_> = refused.iter().map(|refusal| refusal.row.fingerprint()).collect();
        let finishing = |edits: &Edits| {
            let settled =
                target.rows(edits).filter(|(_, is_kept)| !is_kept).map(|(row, _)| row.fingerprint());
            let mut batch = Batch::default();
            self.jobs.finish_keys(&mut batch, settled.filter(|key| !refused.contains(key)));
            batch
        };
        let store = &self.line.common.node.store;
        if let Some(spill) = spill {
            for part in target.unspill(spill) {
                store.commit(finishing(&part?)).await?;
            }
        }
        store.commit(finishing(edits)).await.map(drop)
    }
}

impl Writer {
    pub(super) async fn retry(&mut self, due: Vec<Job<RowId>>) -> Result<()> {
        let feed = self.feed.clone();
        let mut batch = Batch::default();
        let is_followed =
            |job: &Job<RowId>| self.target.tables().iter().any(|table| table.name() == job.payload.table);
        let (mut due, obsolete): (Vec<_>, Vec<_>) = due.into_iter().partition(is_followed);
        feed.jobs.finish(&mut batch, &Vec::from_iter(obsolete.iter().map(|job| job.id)));
        // Somebody who asks for another try may just have altered a table.
        self.review_target().await?;
        let faults = match self.try_again(&due).await {
            Err(error) if error.is::<AskError>() => {
                due.iter().map(|job| (job.key.clone(), Fault::Unlikely(error.to_string()))).collect()
            }
            faults => faults?,
        };
        let has_landed = faults.len() < due.len();
        due.sort_by(|a, b| a.payload.table.cmp(&b.payload.table));
        for jobs in due.chunk_by(|a, b| a.payload.table == b.payload.table) {
            let mut parked = Vec::new();
            for job in jobs {
                match faults.get(&job.key) {
                    Some(fault) if feed.jobs.fail(&mut batch, job, fault, Duration::MAX) == Verdict::Park => {
                        parked.push(fault.reason())
                    }
                    Some(_) => {}
                    None => feed.jobs.finish(&mut batch, &[job.id]),
                }
            }
            feed.send_parked(self.target.position(), &jobs[0].payload.table, &parked);
        }
        // The others may have been waiting for that row, in a chain of any length.
        if has_landed {
            feed.jobs.renew_tries(&mut batch);
        }
        feed.line.common.node.store.commit(batch).await?;
        feed.show(&self.target);
        Ok(())
    }

    /// Returns the faults of those that have failed again, by key.
    async fn try_again(&mut self, jobs: &[Job<RowId>]) -> Result<HashMap<String, Fault>> {
        let (feed, mut faults) = (self.feed.clone(), HashMap::new());
        let mut rows = Vec::from_iter(jobs.iter().map(|job| job.payload.clone()));
        while !rows.is_empty() {
            let edits = self.gather(&mut rows).await?;
            let mut lease = feed.lease().await?;
            let mut applied =
                self.target.apply(&mut lease.db, &edits, Reached::Nothing, |_| async { Ok(()) }).await?;
            lease.release();
            let gone = || {
                Fault::Park(
                    "it was refused, and the source no longer has it; run `towpath parked drop`".into(),
                )
            };
            faults.extend(
                self.target
                    .rows(&edits)
                    .filter(|(_, is_kept)| *is_kept)
                    .map(|(row, _)| (row.fingerprint(), gone())),
            );
            faults.extend(
                applied.refused.drain(..).map(|refusal| (refusal.row.fingerprint(), fault(&refusal))),
            );
            self.acknowledge(&applied);
        }
        Ok(faults)
    }
}
