//! When a feed's tables are compared with their source: by hand, on a schedule, and whenever the stream may not have told all.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use chrono::{SubsecRound, Utc};
use futures_util::StreamExt;
use tokio::time::{Instant, sleep};
use towpath_node::{commands::Replies, lock};
use towpath_sql::target::Touched;
use towpath_wire::{Kind, cause, command::Verification, jitter};

use super::{
    RowFeed,
    check::{ComparisonTrigger, RowComparison, RowTally, TableResult},
};

/// How often tables with `capture = "none"` are compared, unless `verify_every` is shorter.
const UNCAPTURED_EVERY: Duration = Duration::from_secs(60);
/// The first pause before the tables that a comparison has left different are compared again.
const DIFFERING_AGAIN_AFTER: Duration = Duration::from_secs(30);

impl RowFeed {
    pub(super) async fn verify_all(
        self: &Arc<Self>,
        repair: bool,
        replies: &Replies,
    ) -> Result<Verification> {
        let verifying = self.verify(ComparisonTrigger::ByHand, repair, Some(replies));
        self.stopped
            .run_until_cancelled(verifying)
            .await
            .with_context(|| {
                cause!(
                    "subscription-restarted",
                    "the subscription was restarted; try again"
                )
            })?
    }

    pub(super) async fn verify_on_schedule(self: Arc<Self>) -> Result<()> {
        let settings = &self.session.common.settings;
        let Some(period) = settings.verify_every else {
            return Ok(());
        };
        let mut ticks = self.record.verification_ticks(period).await?;
        while ticks.next().await.is_some() {
            while self
                .verify(ComparisonTrigger::Schedule, settings.repair, None)
                .await?
                .error
                .is_some()
            {
                sleep(jitter(period.min(Duration::from_secs(300)))).await;
            }
        }
        Ok(())
    }

    pub(super) async fn verify_uncaptured(self: Arc<Self>) -> Result<()> {
        let settings = &self.session.common.settings;
        let mut pause = UNCAPTURED_EVERY;
        while settings
            .verify_every
            .is_some_and(|period| period > UNCAPTURED_EVERY)
        {
            sleep(pause).await;
            let began = Instant::now();
            if lock(&self.view).has_uncaptured {
                self.verify(ComparisonTrigger::Uncaptured, settings.repair, None)
                    .await?;
            }
            // Large tables leave their databases nine tenths of the time.
            pause = UNCAPTURED_EVERY.max(began.elapsed() * 9);
        }
        Ok(())
    }

    /// What kept a difference from being mended may pass, and the stream may mend it too. Only a comparison can tell.
    pub(super) async fn verify_differing(self: Arc<Self>) -> Result<()> {
        let settings = &self.session.common.settings;
        let (mut tables, mut pause, mut since) =
            (Vec::new(), DIFFERING_AGAIN_AFTER, Instant::now());
        while settings.verify_every.is_some() {
            sleep(DIFFERING_AGAIN_AFTER).await;
            let differing = Vec::from_iter(lock(&self.view).differing.keys().cloned());
            if differing != tables {
                (tables, pause, since) = (differing, DIFFERING_AGAIN_AFTER, Instant::now());
            } else if !tables.is_empty() && since.elapsed() >= pause {
                let began = Instant::now();
                self.verify(ComparisonTrigger::Differing, settings.repair, None)
                    .await?;
                // A difference that stays costs ever less.
                (pause, since) = ((pause * 2).max(began.elapsed() * 9), Instant::now());
            }
        }
        Ok(())
    }

    pub(super) async fn verify_doubted(self: Arc<Self>) -> Result<()> {
        loop {
            self.doubting.notified().await;
            while !lock(&self.view).unconfirmed.is_empty() {
                let doubted = Vec::from_iter(lock(&self.view).unconfirmed.keys().cloned());
                if doubted
                    .iter()
                    .all(|table| lock(&self.cooldowns).is_on(table, Instant::now()))
                {
                    sleep(Duration::from_millis(250)).await;
                } else if let Some(why) = self
                    .verify(ComparisonTrigger::Doubt, true, None)
                    .await?
                    .error
                {
                    anyhow::ensure!(
                        !lock(&self.view).is_open || self.session.unanswered().is_some(),
                        why
                    );
                    sleep(jitter(Duration::from_secs(1))).await;
                }
            }
        }
    }

    async fn verify(
        self: &Arc<Self>,
        occasion: ComparisonTrigger,
        repair: bool,
        replies: Option<&Replies>,
    ) -> Result<Verification> {
        let _alone = self.verifying.lock().await;
        let touched = Arc::default();
        let (tally, error) = match (RowComparison {
            feed: self,
            occasion,
            repair,
            replies,
            touched: &touched,
        })
        .run()
        .await
        {
            Ok(tally) => (tally, None),
            Err(error) => (RowTally::default(), Some(error.into())),
        };
        if tally.remaining > 0
            || (tally.found > tally.uncaptured
                && matches!(
                    occasion,
                    ComparisonTrigger::ByHand | ComparisonTrigger::Schedule
                ))
        {
            tracing::warn!(
                "{}: verification found {} different, and left {}",
                self.name(),
                tally.found,
                tally.remaining
            );
        } else if tally.found > 0 {
            tracing::debug!(
                "{}: verification found {} different, and left none",
                self.name(),
                tally.found
            );
        }
        let verification = Verification {
            subscription: self.session.common.settings.id(),
            share: self.session.share.clone(),
            at: Utc::now().trunc_subsecs(3),
            of: Kind::Rows,
            compared: tally.rows,
            found: tally.found,
            remaining: tally.remaining,
            uncaptured: tally.uncaptured,
            extra: Some(tally.differences.extra),
            differences: tally.differences.named.clone(),
            checked: Default::default(),
            notes: Vec::new(),
            error,
        };
        self.keep(&verification, tally.is_whole, &tally.compared)
            .await?;
        if verification.error.is_none() {
            self.settle(&tally.compared, &touched).await?;
        }
        // A repair removes a row without knowing its key at the source, and so cannot end its job.
        if repair && tally.found > 0 && tally.remaining == 0 {
            self.retry_parked().await?;
        }
        Ok(verification)
    }

    /// One that failed, or left out a table, must not hide what the last whole one found, unless it has mended just that.
    async fn keep(
        &self,
        verification: &Verification,
        is_whole: bool,
        compared: &[TableResult],
    ) -> Result<()> {
        let mut differing = lock(&self.view).differing.clone();
        let had_some = !differing.is_empty();
        differing.retain(|name, _| compared.iter().all(|one| one.table != *name));
        let has_mended_all = had_some && differing.is_empty() && verification.remaining == 0;
        if is_whole {
            self.record.save_verification(verification).await?;
        } else if has_mended_all && let Some(last) = self.record.verification().await? {
            self.record
                .save_verification(&Verification {
                    remaining: 0,
                    ..last
                })
                .await?;
        }
        if is_whole || has_mended_all {
            lock(&self.view).partial_verification = None;
        } else if verification.remaining > 0 {
            lock(&self.view).partial_verification = Some(verification.clone());
        }
        Ok(())
    }

    /// Only now that the result shows may the feed count as in sync.
    async fn settle(&self, compared: &[TableResult], touched: &Arc<Mutex<Touched>>) -> Result<()> {
        if let Some(writer) = self
            .writer
            .lock()
            .await
            .as_mut()
            .filter(|writer| writer.touched.ptr_eq(&Arc::downgrade(touched)))
        {
            let mut lease = self.lease().await?;
            for TableResult {
                table,
                doubts,
                remaining,
                has_extra,
                ..
            } in compared
            {
                writer
                    .target
                    .compared(&mut lease.db, table, *doubts, *remaining, *has_extra)
                    .await?;
                // If it has cleared some doubts, one that is left has come up since it began.
                if *doubts > 0 {
                    lock(&self.view)
                        .unconfirmed
                        .entry(table.clone())
                        .and_modify(|since| *since = Instant::now());
                }
            }
            lease.release();
            self.show(&writer.target);
        }
        Ok(())
    }
}
