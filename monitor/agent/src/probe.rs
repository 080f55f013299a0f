//! Probes the broker, records its outages, and pages about them without the monitor.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use chrono::Utc;
use tokio::time::{Instant, sleep_until, timeout};
use towpath_config::{Health, Level, Metric};
use towpath_node::Node;
use towpath_pager::{Event, News, Page, Pager, Route};
use towpath_store::time;
use towpath_store::{Batch, Store, now};
use towpath_wire::{
    Body, Cause, cause,
    health::{Outage, Pulse},
};

use crate::report::LastReport;

/// For the broker to confirm a probe.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a connection that is being made.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_KEPT_OUTAGES: u32 = 20;

#[derive(Clone)]
pub(crate) struct BrokerProber {
    pub(crate) node: Arc<Node>,
    pub(crate) pager: Pager,
    pub(crate) settings: Health,
    pub(crate) last_report: Arc<LastReport>,
}

/// The outage that is going on.
struct OngoingOutage {
    began: i64,
    cause: Cause,
    paged: bool,
}

impl BrokerProber {
    pub(crate) async fn run(self) -> Result<()> {
        let store = &self.node.store;
        store.settled().await?;
        let sql = "SELECT began, cause, cause_coded, paged FROM outages WHERE ended IS NULL";
        let open = sqlx::query_as(sql).fetch_optional(store.reader()).await?;
        let mut open = open.map(|(began, cause, coded, paged)| OngoingOutage {
            began,
            cause: Cause::restored(cause, coded),
            paged,
        });
        loop {
            let (next, began, mut batch) = (
                Instant::now() + self.settings.probe_every,
                now(),
                Batch::default(),
            );
            match (self.probe().await, open.take()) {
                (Ok(()), None) => {}
                (Ok(()), Some(outage)) => self.record_recovery(&mut batch, &outage),
                (Err(cause), outage) => {
                    let outage = outage.unwrap_or(OngoingOutage {
                        began,
                        cause: Cause::default(),
                        paged: false,
                    });
                    open = Some(self.record_failure(&mut batch, outage, cause));
                }
            }
            store.commit(batch).await?;
            sleep_until(next).await;
        }
    }

    /// Fails with the likely cause.
    async fn probe(&self) -> Result<(), Cause> {
        let (post, every_ms) = (
            &self.node.post,
            Some(self.settings.probe_every.as_millis() as u64),
        );
        let _ = timeout(CONNECT_TIMEOUT, post.bus().connected()).await;
        let pulse = Pulse {
            every_ms,
            reported_at: *towpath_node::lock(&self.last_report.sent_at),
        };
        let why = match timeout(PROBE_TIMEOUT, post.announce([Body::Pulse(pulse)])).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.into(),
            Err(_) => {
                cause!(
                    "broker-no-confirm",
                    "the broker did not confirm a message within 10 s; it, or the link to it, is stalled"
                )
            }
        };
        Err(post.bus().status().problem.unwrap_or(why))
    }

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
            self.page(batch, &outage, Event::Opened);
        }
        if (&outage.cause, outage.paged) != (&before.cause, before.paged) {
            let query = sqlx::query(
                "REPLACE INTO outages (began, paged, cause, cause_coded) VALUES (?, ?, ?, ?)",
            );
            let query = query.bind(outage.began).bind(outage.paged);
            batch.push(
                query
                    .bind(outage.cause.to_string())
                    .bind(outage.cause.stored_code()),
            );
        }
        outage
    }

    fn record_recovery(&self, batch: &mut Batch, outage: &OngoingOutage) {
        let seconds = (now() - outage.began) / 1000;
        tracing::warn!(
            "the broker was out of reach for {seconds} s, from {}: {}",
            time(outage.began),
            outage.cause
        );
        if outage.paged {
            self.page(batch, outage, Event::Recovered);
        }
        batch.push(sqlx::query("UPDATE outages SET ended = ? WHERE ended IS NULL").bind(now()));
        let trim = "DELETE FROM outages WHERE began IN (SELECT began FROM outages ORDER BY began DESC LIMIT -1 OFFSET ?)";
        batch.push(sqlx::query(trim).bind(MAX_KEPT_OUTAGES));
    }

    fn page(&self, batch: &mut Batch, outage: &OngoingOutage, event: Event) {
        let channels = self
            .settings
            .notify
            .iter()
            .filter_map(|name| self.pager.channel(name));
        let (at, seconds) = (Utc::now(), (now() - outage.began) as f64 / 1000.0);
        let pages = channels
            .flat_map(|channel| Route::all_of(&channel))
            .map(|route| {
                let voice = self.pager.voice(route.language);
                let span = voice.span(seconds.round());
                let (text, detail) = match event {
                    Event::Recovered => (
                        voice.count("the broker is back after {n}", span),
                        String::new(),
                    ),
                    _ => (
                        voice.count("no broker for {n}", span),
                        voice.cause(&outage.cause),
                    ),
                };
                let (metric, node) = (Some(Metric::BrokerOutageSeconds), self.node.name.clone());
                let news = News {
                    alert: None,
                    event,
                    level: Level::Critical,
                    metric,
                    node,
                    text,
                    detail,
                    at,
                    unwatched: false,
                };
                Page {
                    route,
                    news: vec![news],
                    console: None,
                    tried: Default::default(),
                }
            });
        self.pager.add(batch, pages);
    }
}

/// The latest that have ended.
pub(crate) async fn outages(store: &Store) -> Result<Vec<Outage>> {
    let sql = "SELECT began, ended, cause, cause_coded FROM outages WHERE ended IS NOT NULL ORDER BY began";
    let rows = sqlx::query_as(sql).fetch_all(store.reader()).await?;
    Ok(rows
        .into_iter()
        .map(|(from, until, cause, coded)| Outage {
            from: time(from),
            until: time(until),
            cause: Cause::restored(cause, coded),
        })
        .collect())
}
