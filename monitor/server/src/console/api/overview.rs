//! The whole network at a glance.

use std::time::Duration;

use axum::Json;
use chrono::{TimeDelta, Utc};
use serde::Serialize;
use towpath_node::api::Query;
use utoipa::ToSchema;

use super::{Reply, nodes};
use crate::{
    alerts::readings,
    console::{access::Viewer, ask::Range},
    ledger::{Amount, Delay, Total},
};

/// What a flow's `recent` covers.
const RECENT: TimeDelta = TimeDelta::minutes(5);

#[derive(Serialize, ToSchema)]
pub(crate) struct Overview {
    pub(crate) nodes: usize,
    pub(crate) silent_nodes: usize,
    pub(crate) parked: u64,
    pub(crate) flows: Vec<Flow>,
    /// What subscribers have saved today.
    pub(crate) today: Amount,
    pub(crate) throughput: Vec<Total>,
    pub(crate) delays: Vec<Delay>,
    /// Why the figures from the ledger are missing.
    pub(crate) ledger_problem: Option<String>,
}

/// One share on its way to one subscription.
#[derive(Serialize, ToSchema)]
pub(crate) struct Flow {
    pub(crate) share: String,
    pub(crate) node: String,
    pub(crate) subscription: String,
    /// As in `status`, or `silent` if the node at either end is.
    pub(crate) state: String,
    pub(crate) lag_seconds: u64,
    /// What the node has saved of the share in the last five minutes.
    pub(crate) recent: Amount,
}

/// Who sends to whom, with throughput and lag.
#[utoipa::path(get, path = "/overview", params(Range), responses((status = OK, body = Overview)))]
pub(crate) async fn overview(caller: Viewer, Query(range): Query<Range>) -> Reply<Overview> {
    let (ledger, window, now) = (caller.monitor.ledger.view(&caller.scope), range.window()?, Utc::now());
    let figures = async {
        let (minutes, today) = (window.in_minutes(), caller.voice.day(now));
        tokio::try_join!(
            ledger.throughput(minutes.from, minutes.step),
            // In a shorter stretch, the node with the worst lag might not have reported.
            ledger.delays(None, window.from, window.step.max(30_000)),
            ledger.flows(now - RECENT),
            ledger.daily([today; 2], None, None, 100_000),
        )
    };
    // Who is down matters most while the ledger's database is.
    let figures = tokio::time::timeout(Duration::from_secs(3), figures).await;
    let figures = figures.unwrap_or_else(|_| Err(anyhow::anyhow!("the ledger does not answer")));
    let ledger_problem = figures.as_ref().err().map(|error| format!("{error:#}"));
    let (throughput, delays, recent, today) = figures.unwrap_or_default();
    let recent = std::collections::HashMap::<_, _>::from_iter(
        recent.into_iter().map(|one| ((one.share, one.node), one.amount)),
    );

    let Json(all) = nodes::list(caller.clone()).await;
    let silent =
        Vec::from_iter(all.iter().filter(|node| node.state == nodes::SILENT).map(|node| node.name.as_str()));
    let subscriptions =
        || all.iter().flat_map(|node| node.health.subscriptions.iter().map(move |one| (&node.name, one)));
    let flows = subscriptions().map(|(node, one)| {
        let ends = [node.as_str(), one.from.split('.').next().unwrap_or_default()];
        Flow {
            state: if ends.iter().any(|end| silent.contains(end)) { nodes::SILENT } else { &one.state }
                .to_owned(),
            recent: recent.get(&(one.from.clone(), node.clone())).copied().unwrap_or_default(),
            share: one.from.clone(),
            node: node.clone(),
            subscription: readings::feed(one),
            lag_seconds: one.lag_seconds,
        }
    });
    Ok(Json(Overview {
        nodes: all.len(),
        silent_nodes: silent.len(),
        parked: subscriptions().fold(0, |sum, (_, one)| one.parked.saturating_add(sum)),
        flows: flows.collect(),
        today: today.iter().filter(|total| !total.node.is_empty()).map(|total| total.amount).sum(),
        throughput,
        delays,
        ledger_problem,
    }))
}
