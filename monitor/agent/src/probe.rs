//! Probes the broker with heartbeats, records its outages, and pages about them.
//!
//! The monitor cannot be reached during an outage, so the node sends these pages itself.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono::Utc;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use towpath_config::{AlertLevel, HealthConfig, Metric};
use towpath_node::Node;
use towpath_pager::{AlertEvent, AlertUpdate, Page, PageRoute, Pager};
use towpath_runtime::time::{Instant, sleep_until, timeout};
use towpath_store::{Batch, Store, datetime_from_millis, now};
use towpath_wire::health::{Heartbeat, ReportedOutage};
use towpath_wire::{Body, Cause, cause};

use crate::report::LastReport;

/// How long the broker may take to confirm a heartbeat.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a probe waits for a connection that is being made.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How many outages stay in the state, and in health reports.
const MAX_KEPT_OUTAGES: u32 = 20;

/// The task that sends a heartbeat every `probe_every`.
#[derive(Clone)]
pub(crate) struct BrokerProber {
    pub(crate) node: Arc<Node>,
    pub(crate) pager: Pager,
    pub(crate) settings: HealthConfig,
    pub(crate) last_report: Arc<LastReport>,
}

/// An outage that has not ended. It is also in the table `outages`, so it outlives a restart.
struct OngoingOutage {
    /// When the first probe that failed began, in Unix milliseconds.
    began: i64,
    cause: Cause,
    /// Whether a page about it has been queued.
    paged: bool,
}

impl BrokerProber {
    pub(crate) async fn run(self) -> Result<()> {
        let store = &self.node.store;
        store.wait_for_commits().await?;
        let mut ongoing = ongoing_outage(store).await?;
        loop {
            // Each heartbeat promises the next one within `probe_every`. So the interval runs from
            // the start of a probe, and not from its end as a `Periodic` would have it.
            let next = Instant::now() + self.settings.probe_every;
            let began = now();
            let mut batch = Batch::default();
            match (self.probe().await, ongoing.take()) {
                (Ok(()), None) => {}
                (Ok(()), Some(outage)) => self.record_recovery(&mut batch, &outage),
                (Err(cause), outage) => {
                    let outage = outage.unwrap_or(OngoingOutage {
                        began,
                        cause: Cause::default(),
                        paged: false,
                    });
                    ongoing = Some(self.record_failure(&mut batch, outage, cause));
                }
            }
            store.commit(batch).await?;
            sleep_until(next).await;
        }
    }

    /// Publishes one heartbeat, and waits for the broker's confirm. Fails with the likely cause.
    async fn probe(&self) -> Result<(), Cause> {
        let messenger = &self.node.messenger;
        let interval_ms = Some(self.settings.probe_every.as_millis() as u64);
        let _ = timeout(CONNECT_TIMEOUT, messenger.bus().connected()).await;
        let heartbeat = Heartbeat {
            interval_ms,
            reported_at: *towpath_runtime::lock(&self.last_report.sent_at),
        };
        let publish = messenger.announce([Body::Heartbeat(heartbeat)]);
        let why = match timeout(PROBE_TIMEOUT, publish).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.into(),
            Err(_) => {
                cause!(
                    "broker-no-confirm",
                    "the broker did not confirm a message within 10 s; it, or the link to it, is stalled"
                )
            }
        };
        Err(messenger.bus().status().problem.unwrap_or(why))
    }

    /// Updates the outage after a failed probe, and pages once it has lasted `page_after`. The page
    /// and the record of it are in one batch, so a restart neither repeats nor loses the page.
    fn record_failure(
        &self,
        batch: &mut Batch,
        before: OngoingOutage,
        cause: Cause,
    ) -> OngoingOutage {
        let is_due = now() - before.began >= self.settings.page_after.as_millis() as i64;
        let outage = OngoingOutage {
            cause,
            paged: before.paged || is_due,
            ..before
        };
        if outage.paged && !before.paged {
            self.page(batch, &outage, AlertEvent::Opened);
        }
        if (&outage.cause, outage.paged) != (&before.cause, before.paged) {
            let sql = "REPLACE INTO outages (began, paged, cause, cause_coded) VALUES (?, ?, ?, ?)";
            let query = sqlx::query(sql)
                .bind(outage.began)
                .bind(outage.paged)
                .bind(outage.cause.to_string())
                .bind(outage.cause.stored_code());
            batch.push(query);
        }
        outage
    }

    /// Ends the outage, and pages about the recovery if the outage was paged about.
    fn record_recovery(&self, batch: &mut Batch, outage: &OngoingOutage) {
        let seconds = (now() - outage.began) / 1000;
        tracing::warn!(
            "the broker was out of reach for {seconds} s, from {}: {}",
            datetime_from_millis(outage.began),
            outage.cause
        );
        if outage.paged {
            self.page(batch, outage, AlertEvent::Recovered);
        }
        batch.push(sqlx::query("UPDATE outages SET ended = ? WHERE ended IS NULL").bind(now()));
        let trim = "DELETE FROM outages WHERE began IN (SELECT began FROM outages ORDER BY began DESC LIMIT -1 OFFSET ?)";
        batch.push(sqlx::query(trim).bind(MAX_KEPT_OUTAGES));
    }

    /// Queues a page for each recipient of the channels in `notify`.
    fn page(&self, batch: &mut Batch, outage: &OngoingOutage, event: AlertEvent) {
        let channels = self
            .settings
            .notify
            .iter()
            .filter_map(|name| self.pager.channel(name));
        let at = Utc::now();
        let seconds = (now() - outage.began) as f64 / 1000.0;
        let pages = channels
            .flat_map(|channel| PageRoute::to_channel_recipients(&channel))
            .map(|route| {
                let locale = self.pager.locale(route.language);
                let span = locale.format_duration(seconds.round());
                let (text, detail) = match event {
                    AlertEvent::Recovered => (
                        locale.count("the broker is back after {n}", span),
                        String::new(),
                    ),
                    _ => (
                        locale.count("no broker for {n}", span),
                        locale.cause(&outage.cause),
                    ),
                };
                let news = AlertUpdate {
                    alert: None,
                    event,
                    level: AlertLevel::Critical,
                    metric: Some(Metric::BrokerOutageSeconds),
                    node: self.node.name.clone(),
                    text,
                    detail,
                    at,
                    unwatched: false,
                };
                Page::new(route, vec![news])
            });
        self.pager.enqueue(batch, pages);
    }
}

/// The outage that was going on when the task last stopped, if any.
async fn ongoing_outage(store: &Store) -> Result<Option<OngoingOutage>> {
    let sql = "SELECT began, cause, cause_coded, paged FROM outages WHERE ended IS NULL";
    let row = sqlx::query(sql).fetch_optional(store.reader()).await?;
    let Some(row) = row else { return Ok(None) };
    Ok(Some(OngoingOutage {
        began: row.try_get("began")?,
        cause: stored_cause(&row)?,
        paged: row.try_get("paged")?,
    }))
}

/// The latest outages that have ended, oldest first.
pub(crate) async fn outages(store: &Store) -> Result<Vec<ReportedOutage>> {
    let sql = "SELECT began, ended, cause, cause_coded FROM outages WHERE ended IS NOT NULL ORDER BY began";
    let mut outages = Vec::new();
    for row in sqlx::query(sql).fetch_all(store.reader()).await? {
        outages.push(ReportedOutage {
            from: datetime_from_millis(row.try_get("began")?),
            until: datetime_from_millis(row.try_get("ended")?),
            cause: stored_cause(&row)?,
        });
    }
    Ok(outages)
}

fn stored_cause(row: &SqliteRow) -> Result<Cause> {
    Ok(Cause::from_stored(
        row.try_get("cause")?,
        row.try_get("cause_coded")?,
    ))
}
