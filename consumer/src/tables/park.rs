//! Rows that were refused. A job holds only the key, so every try reads the source again.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use towpath_node::{AskError, crash};
use towpath_sql::target::{Edits, Reached, Refusal, RowId, Target};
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

    /// Ends the jobs of the rows that a later version has replaced.
    pub(super) async fn unpark(&self, target: &Target, edits: &Edits, refused: &[Refusal]) -> Result<()> {
        if !edits.is_empty() && self.jobs.any().await? {
            let refused: HashSet<_> = refused.iter().map(|refusal| refusal.row.fingerprint()).collect();
            let settled =
                target.rows(edits).filter(|(_, is_kept)| !is_kept).map(|(row, _)| row.fingerprint());
            let mut batch = Batch::default();
            self.jobs.finish_keys(&mut batch, settled.filter(|key| !refused.contains(key)));
            self.line.common.node.store.commit(batch).await?;
        }
        Ok(())
    }
}

impl Writer {
    pub(super) async fn retry(&mut self, due: Vec<Job<RowId>>) -> Result<()> {
        let (feed, mut by_table, mut batch) =
            (self.feed.clone(), BTreeMap::<_, Vec<_>>::new(), Batch::default());
        for job in due {
            match self.target.tables().iter().position(|table| table.name() == job.payload.table) {
                Some(place) => by_table.entry(place).or_default().push(job),
                None => feed.jobs.finish(&mut batch, &[job.id]),
            }
        }
        let mut has_landed = false;
        for jobs in by_table.into_values() {
            let faults = match self.try_again(&jobs).await {
                Err(error) if error.is::<AskError>() => {
                    jobs.iter().map(|job| (job.key.clone(), Fault::Unlikely(error.to_string()))).collect()
                }
                faults => faults?,
            };
            has_landed |= faults.len() < jobs.len();
            let mut parked = Vec::new();
            for job in &jobs {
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

    /// For jobs of one table. Returns the faults of those that have failed again, by key.
    async fn try_again(&mut self, jobs: &[Job<RowId>]) -> Result<HashMap<String, Fault>> {
        let (feed, mut faults) = (self.feed.clone(), HashMap::new());
        let mut keys = Vec::from_iter(jobs.iter().map(|job| job.payload.key.clone().into()));
        while !keys.is_empty() {
            let edits = self.reread(&jobs[0].payload.table, &mut keys).await?;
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
