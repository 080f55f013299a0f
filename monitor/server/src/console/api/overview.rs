//! The whole network at a glance.

use std::time::Duration;

use anyhow::Result;
use axum::Json;
use chrono::{TimeDelta, Utc};
use serde::Serialize;
use towpath_node::api::Query;
use towpath_wire::{Cause, cause, health::SubscriptionHealth};
use utoipa::ToSchema;

use super::nodes::{self, NodeOverview};
use crate::{
    alerts::{BoardView, readings},
    console::{
        access::ViewerCaller,
        request::{ChartRange, JsonReply},
    },
    ledger::{LagSample, PeriodTotal, TransferAmount},
};

/// What a flow's `recent` covers.
const RECENT_WINDOW: TimeDelta = TimeDelta::minutes(5);

#[derive(Serialize, ToSchema)]
pub(crate) struct NetworkOverview {
    pub(crate) nodes: usize,
    pub(crate) silent_nodes: usize,
    /// Those of which the monitor cannot tell yet whether they are silent.
    pub(crate) unknown_nodes: usize,
    /// Those that report a problem for which no alert is open.
    pub(crate) troubled_nodes: usize,
    /// Files, rows, and letters in ERR.
    pub(crate) parked: u64,
    pub(crate) flows: Vec<FeedFlow>,
    /// What subscribers have saved today.
    pub(crate) today: TransferAmount,
    pub(crate) throughput: Vec<PeriodTotal>,
    pub(crate) delays: Vec<LagSample>,
    /// Why the figures from the ledger are missing.
    pub(crate) ledger_problem: Option<String>,
}

/// One share on its way to one subscription.
#[derive(Serialize, ToSchema)]
pub(crate) struct FeedFlow {
    pub(crate) share: String,
    pub(crate) node: String,
    pub(crate) subscription: String,
    /// As in `status`; or `parked`, `different`, `retrying` or `problem` in place of `in_sync`; `silent` or `unknown`
    /// if the node at either end is; and `receives` for another organisation's node.
    #[serde(serialize_with = "either_end_silent")]
    pub(crate) state: String,
    pub(crate) lag_seconds: u64,
    /// What the node has saved of the share in the last five minutes.
    pub(crate) recent: TransferAmount,
}

fn either_end_silent<S: serde::Serializer>(state: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(if state == SOURCE_SILENT {
        nodes::SILENT
    } else {
        state
    })
}

/// A flow to another organisation's node has this state, and tells nothing else of that node.
pub(crate) const RECEIVES: &str = "receives";

/// The state of a feed whose own node is heard, and whose producer is not.
pub(crate) const SOURCE_SILENT: &str = "source_silent";

/// A feed's state, as far as it is known to be so now.
pub(crate) fn feed_state<'a>(
    board: &BoardView,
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
        .and_then(|share| board.presence_of_source(&share));
    match (nodes::absence_state(source), readings::feed_state(feed)) {
        (Some(nodes::SILENT), _) => SOURCE_SILENT,
        (Some(absence_state), "in_sync" | "syncing" | "first_sync") => absence_state,
        (_, state) => state,
    }
}

/// Who sends to whom, with throughput and lag.
#[utoipa::path(get, path = "/overview", params(ChartRange), responses((status = OK, body = NetworkOverview)))]
pub(crate) async fn overview(
    caller: ViewerCaller,
    Query(range): Query<ChartRange>,
) -> JsonReply<NetworkOverview> {
    let (ledger, window, now) = (caller.ledger(), range.window(caller.voice)?, Utc::now());
    let figures = async {
        let (minutes, today) = (window.in_minutes(), caller.voice.day(now));
        tokio::try_join!(
            ledger.throughput(minutes.from, minutes.step),
            // In a shorter stretch, the node with the worst lag might not have reported.
            ledger.lag_samples(None, window.from, window.step.max(30_000)),
            ledger.flows(now - RECENT_WINDOW),
            ledger.daily_totals([today; 2], None, None, 100_000),
        )
    };
    // Who is down matters most while the ledger's database is.
    let figures = tokio::time::timeout(Duration::from_secs(3), figures).await;
    let figures = figures.unwrap_or_else(|_| {
        Err(anyhow::anyhow!(cause!(
            "ledger-silent",
            "the ledger does not answer"
        )))
    });
    let ledger_problem = figures
        .as_ref()
        .err()
        .map(|error| match caller.scope.organisation() {
            None => caller
                .voice
                .cause(&Cause::of(error).about(caller.voice.say("The ledger cannot be read"))),
            Some(_) => caller.voice.say("The ledger cannot be read").to_owned(),
        });
    let (throughput, delays, recent, today) = figures.unwrap_or_default();
    let recent = std::collections::HashMap::<_, _>::from_iter(
        recent
            .into_iter()
            .map(|total| ((total.share, total.node), total.amount)),
    );

    let recent = |share: &str, node: &str| {
        recent
            .get(&(share.to_owned(), node.to_owned()))
            .copied()
            .unwrap_or_default()
    };

    let board = caller.board().await;
    let all = nodes::describe(&board, None);
    let count = |state| all.iter().filter(|node| node.state == state).count();
    let feeds = || {
        all.iter().flat_map(|node| {
            node.health
                .subscriptions
                .iter()
                .map(move |feed| (node, feed))
        })
    };
    let in_err = all
        .iter()
        .flat_map(|node| &node.health.mailboxes)
        .map(|mailbox| mailbox.parked);
    let own = feeds().map(|(node, feed)| FeedFlow {
        state: feed_state(&board, node, feed).to_owned(),
        recent: recent(&feed.from, &node.name),
        share: feed.from.clone(),
        node: node.name.clone(),
        subscription: readings::feed(feed),
        lag_seconds: feed.lag_seconds,
    });
    let outside = board
        .outside_receivers()
        .into_iter()
        .map(|(share, node)| FeedFlow {
            state: RECEIVES.to_owned(),
            recent: recent(&share.to_string(), node.as_str()),
            share: share.to_string(),
            node: node.to_string(),
            subscription: share.to_string(),
            lag_seconds: 0,
        });
    Ok(Json(NetworkOverview {
        nodes: all.len(),
        silent_nodes: count(nodes::SILENT),
        unknown_nodes: count(nodes::UNKNOWN),
        troubled_nodes: count("problem"),
        parked: feeds()
            .map(|(_, feed)| feed.parked)
            .chain(in_err)
            .fold(0, u64::saturating_add),
        flows: own.chain(outside).collect(),
        today: today
            .iter()
            .filter(|total| !total.node.is_empty())
            .map(|total| total.amount)
            .sum(),
        throughput,
        delays,
        ledger_problem,
    }))
}
