//! The API for the overview of the whole network: its nodes, its feeds and its throughput.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use axum::Json;
use chrono::{TimeDelta, Utc};
use serde::Serialize;
use towpath_alerts::{AlertsView, readings};
use towpath_http::api::QueryParameters;
use towpath_ledger::{LagSample, PeriodTotal, TransferAmount};
use towpath_wire::health::SubscriptionHealth;
use towpath_wire::{Cause, cause};
use utoipa::ToSchema;

use super::nodes::{self, NodeOverview};
use crate::access::ViewerCaller;
use crate::request::{ChartRange, ChartWindow, JsonReply};

/// The period that a flow's `recent` covers.
const RECENT_WINDOW: TimeDelta = TimeDelta::minutes(5);

/// The overview waits no longer than this for the ledger. It must still show who is down while the
/// ledger's database is down too.
const LEDGER_TIMEOUT: Duration = Duration::from_secs(3);
/// In a shorter bucket of the lag chart, the node with the worst lag might not have reported.
const MIN_LAG_BUCKET_MILLIS: i64 = 30_000;

/// The state of all that is in the caller's scope.
#[derive(Serialize, ToSchema)]
pub(crate) struct NetworkOverview {
    pub(crate) nodes: usize,
    pub(crate) silent_nodes: usize,
    /// The nodes of which the monitor cannot tell yet whether they are silent.
    pub(crate) unknown_nodes: usize,
    /// The nodes that report a problem for which no alert is open.
    pub(crate) troubled_nodes: usize,
    /// The number of parked files and rows, and of letters in ERR.
    pub(crate) parked: u64,
    pub(crate) flows: Vec<FeedFlow>,
    /// What subscribers have saved today.
    pub(crate) today: TransferAmount,
    pub(crate) throughput: Vec<PeriodTotal>,
    pub(crate) delays: Vec<LagSample>,
    /// Why the figures from the ledger are missing, if they are.
    pub(crate) ledger_problem: Option<String>,
}

/// One share on its way to one subscription.
#[derive(Serialize, ToSchema)]
pub(crate) struct FeedFlow {
    pub(crate) share: String,
    pub(crate) node: String,
    pub(crate) subscription: String,
    /// The state as `towpath status` shows it, with `parked`, `different`, `retrying` or `problem`
    /// in place of `in_sync`. It is `silent` or `unknown` if the node at either end is, and
    /// `receives` for another organisation's node.
    #[serde(serialize_with = "either_end_silent")]
    pub(crate) state: String,
    pub(crate) lag_seconds: u64,
    /// What the node has saved of the share in the last five minutes.
    pub(crate) recent: TransferAmount,
}

/// Serialises a state. The API says `silent` for either end of a feed, and only the pages tell the
/// two apart.
fn either_end_silent<S: serde::Serializer>(state: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(if state == SOURCE_SILENT {
        nodes::SILENT
    } else {
        state
    })
}

/// The state of a flow to another organisation's node. Nothing else is shown of that node.
pub(crate) const RECEIVES: &str = "receives";

/// The state of a feed whose own node reports, and whose producer is silent.
pub(crate) const SOURCE_SILENT: &str = "source_silent";

/// Returns a feed's state. A feed counts as healthy only while the nodes at both its ends report.
pub(crate) fn feed_state<'a>(
    alerts_view: &AlertsView,
    node: &NodeOverview,
    feed: &'a SubscriptionHealth,
) -> &'a str {
    if !node.is_current() {
        return node.state;
    }
    let source = feed
        .from
        .parse()
        .ok()
        .and_then(|share| alerts_view.producer_presence(&share));
    match (nodes::absence_state(source), readings::feed_state(feed)) {
        (Some(nodes::SILENT), _) => SOURCE_SILENT,
        (Some(absence_state), "in_sync" | "syncing" | "first_sync") => absence_state,
        (_, state) => state,
    }
}

/// Returns who sends to whom, with throughput and lag.
#[utoipa::path(get, path = "/overview", params(ChartRange), responses((status = OK, body = NetworkOverview)))]
pub(crate) async fn overview(
    caller: ViewerCaller,
    QueryParameters(range): QueryParameters<ChartRange>,
) -> JsonReply<NetworkOverview> {
    let window = range.window(caller.locale)?;
    let figures = LedgerFigures::read(&caller, window).await;
    let ledger_problem = figures
        .as_ref()
        .err()
        .map(|error| describe_ledger_error(&caller, error));
    let figures = figures.unwrap_or_default();
    let saved_today = figures.today.iter().filter(|total| !total.node.is_empty());

    let alerts_view = caller.alerts_view().await;
    let nodes = nodes::describe(&alerts_view, None);
    let count_in = |state| nodes.iter().filter(|node| node.state == state).count();
    Ok(Json(NetworkOverview {
        nodes: nodes.len(),
        silent_nodes: count_in(nodes::SILENT),
        unknown_nodes: count_in(nodes::UNKNOWN),
        troubled_nodes: count_in("problem"),
        parked: parked_count(&nodes),
        flows: flows(&alerts_view, &nodes, &figures.recent),
        today: saved_today.map(|total| total.amount).sum(),
        throughput: figures.throughput,
        delays: figures.delays,
        ledger_problem,
    }))
}

/// The parts of the overview that come from the ledger.
#[derive(Default)]
struct LedgerFigures {
    throughput: Vec<PeriodTotal>,
    delays: Vec<LagSample>,
    /// What each subscriber saved of each share within [`RECENT_WINDOW`].
    recent: Vec<PeriodTotal>,
    today: Vec<PeriodTotal>,
}

impl LedgerFigures {
    /// Runs the queries side by side, for no longer than [`LEDGER_TIMEOUT`].
    async fn read(caller: &ViewerCaller, window: ChartWindow) -> anyhow::Result<Self> {
        let ledger = caller.ledger();
        let now = Utc::now();
        let minutes = window.in_minutes();
        let today = caller.locale.day(now);
        let queries = async {
            tokio::try_join!(
                ledger.throughput(minutes.from, minutes.step),
                ledger.lag_samples(None, window.from, window.step.max(MIN_LAG_BUCKET_MILLIS)),
                ledger.flows(now - RECENT_WINDOW),
                ledger.daily_totals([today; 2], None, None, 100_000),
            )
        };
        let Ok(results) = towpath_runtime::time::timeout(LEDGER_TIMEOUT, queries).await else {
            anyhow::bail!(cause!("ledger-silent", "the ledger does not answer"));
        };
        let (throughput, delays, recent, today) = results?;
        Ok(Self {
            throughput,
            delays,
            recent,
            today,
        })
    }
}

/// Says that the ledger cannot be read. An organisation is not told why, because the error may name
/// the database.
fn describe_ledger_error(caller: &ViewerCaller, error: &anyhow::Error) -> String {
    let locale = caller.locale;
    let headline = locale.say("The ledger cannot be read");
    match caller.scope.organisation() {
        None => locale.cause(&Cause::of(error).with_subject(headline)),
        Some(_) => headline.to_owned(),
    }
}

/// Counts the parked files and rows, and the letters in ERR.
fn parked_count(nodes: &[NodeOverview]) -> u64 {
    let feeds = nodes.iter().flat_map(|node| &node.health.subscriptions);
    let mailboxes = nodes.iter().flat_map(|node| &node.health.mailboxes);
    feeds
        .map(|feed| feed.parked)
        .chain(mailboxes.map(|mailbox| mailbox.parked))
        .fold(0, u64::saturating_add)
}

/// Lists the feeds of the scope's nodes, and then those by which other organisations receive its
/// shares.
fn flows(
    alerts_view: &AlertsView,
    nodes: &[NodeOverview],
    recent: &[PeriodTotal],
) -> Vec<FeedFlow> {
    let recent: HashMap<(&str, &str), TransferAmount> = recent
        .iter()
        .map(|total| ((total.share.as_str(), total.node.as_str()), total.amount))
        .collect();
    let recent_of =
        |share: &str, node: &str| recent.get(&(share, node)).copied().unwrap_or_default();
    let mut flows = Vec::new();
    for node in nodes {
        for feed in &node.health.subscriptions {
            flows.push(FeedFlow {
                state: feed_state(alerts_view, node, feed).to_owned(),
                recent: recent_of(&feed.from, &node.name),
                share: feed.from.clone(),
                node: node.name.clone(),
                subscription: readings::feed_name(feed),
                lag_seconds: feed.lag_seconds,
            });
        }
    }
    for (share, node) in alerts_view.outside_receivers() {
        flows.push(FeedFlow {
            state: RECEIVES.to_owned(),
            recent: recent_of(&share.to_string(), node.as_str()),
            share: share.to_string(),
            node: node.to_string(),
            subscription: share.to_string(),
            lag_seconds: 0,
        });
    }
    flows
}
