//! The list of nodes, and each node's page.

use std::collections::BTreeMap;

use askama::Template;
use axum::{Json, extract::Path, response::Response};
use towpath_config::Metric;
use towpath_node::api::{Answer, Query, parsed};
use towpath_wire::{
    Name,
    health::{Disk, Host},
};

use super::{
    alerts::OpenAlerts,
    chart::{ChartSeries, LineChart},
    context::PageContext,
    render::render_or_error,
};
use crate::{
    alerts::readings,
    console::{
        api::{
            nodes as api,
            nodes::{NodeHistory, NodeOverview},
            overview::feed_state,
        },
        request::{ChartRange, ChartWindow},
    },
};

#[derive(Template)]
#[template(path = "nodes.html")]
struct NodesPage<'a> {
    ctx: &'a PageContext,
    nodes: Vec<NodeOverview>,
}

fn fullest_disk(host: &Host) -> Option<&Disk> {
    host.disks
        .iter()
        .min_by_key(|disk| readings::percent(disk.free, disk.total) as u64)
}

pub(super) async fn list(ctx: PageContext) -> Response {
    render_or_error(&ctx, async {
        Ok(NodesPage {
            ctx: &ctx,
            nodes: api::list(ctx.caller()).await.0,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "node.html")]
struct NodePage<'a> {
    ctx: &'a PageContext,
    node: NodeOverview,
    range: ChartRange,
    alerts: OpenAlerts,
    /// In the order of the node's subscriptions.
    feed_states: Vec<String>,
    charts: Vec<LineChart>,
    ledger_problem: Option<String>,
}

pub(super) async fn one(
    ctx: PageContext,
    Path(name): Path<String>,
    range: Answer<Query<ChartRange>>,
) -> Response {
    render_or_error(&ctx, async {
        let Query(range) = range?;
        let window = range.window(ctx.voice)?;
        let Json(node) = api::one(ctx.caller(), Path(name.clone())).await?;
        let (charts, ledger_problem) =
            match api::history(ctx.caller(), Path(name.clone()), Query(range.clone())).await {
                Ok(Json(history)) => (charts(&parsed(&name)?, &node, &history, window, &ctx), None),
                Err(_) if ctx.organisation().is_some() => (
                    Vec::new(),
                    Some(ctx.t("The ledger cannot be read").to_owned()),
                ),
                Err(refusal) => (
                    Vec::new(),
                    Some(format!(
                        "{}: {}",
                        ctx.t("The ledger cannot be read"),
                        ctx.cause(&refusal.why)
                    )),
                ),
            };
        let alerts = OpenAlerts::find(&ctx, Some(&node.name), 20).await;
        let board = ctx.caller.board().await;
        let feed_states = node
            .health
            .subscriptions
            .iter()
            .map(|feed| feed_state(&board, &node, feed).to_owned())
            .collect();
        Ok(NodePage {
            ctx: &ctx,
            alerts,
            feed_states,
            node,
            range,
            charts,
            ledger_problem,
        })
    })
    .await
}

/// The values in a node's latest report, if that is current.
fn current_values(name: &Name, node: &NodeOverview) -> BTreeMap<(Metric, String), f64> {
    if !node.is_current() {
        return BTreeMap::new();
    }
    let readings = node
        .health
        .host
        .iter()
        .flat_map(|host| readings::of_host(name, host));
    let mut values = BTreeMap::from_iter(
        readings.map(|reading| ((reading.key.metric, reading.key.subject), reading.value)),
    );
    let feeds = &node.health.subscriptions;
    let lag = feeds.iter().map(|feed| feed.lag_seconds).max().unwrap_or(0);
    values.insert((Metric::LagSeconds, String::new()), lag as f64);
    values.insert(
        (Metric::Backlog, String::new()),
        feeds.iter().map(|feed| feed.backlog as f64).sum(),
    );
    values
}

fn charts(
    name: &Name,
    node: &NodeOverview,
    history: &NodeHistory,
    window: ChartWindow,
    ctx: &PageContext,
) -> Vec<LineChart> {
    use Metric::*;
    let mut series = BTreeMap::<(Metric, String), Vec<_>>::new();
    for reading in history
        .hosts
        .iter()
        .flat_map(|host| readings::of_host(name, host))
    {
        series
            .entry((reading.key.metric, reading.key.subject))
            .or_default()
            .push((reading.at, reading.value));
    }
    for delay in &history.delays {
        series
            .entry((LagSeconds, String::new()))
            .or_default()
            .push((delay.at, delay.lag_seconds as f64));
        series
            .entry((Backlog, String::new()))
            .or_default()
            .push((delay.at, delay.backlog as f64));
    }
    let groups: [(&str, &[Metric]); 10] = [
        (ctx.t("CPU and memory"), &[CpuPercent, MemoryUsedPercent]),
        (ctx.metric(&LoadPerCore), &[LoadPerCore]),
        (ctx.metric(&DiskUsedPercent), &[DiskUsedPercent]),
        (ctx.t("Disk traffic"), &[DiskRead, DiskWritten]),
        (ctx.t("Network"), &[NetworkIn, NetworkOut]),
        (ctx.metric(&LagSeconds), &[LagSeconds]),
        (ctx.metric(&Backlog), &[Backlog]),
        (ctx.metric(&ClockOffsetSeconds), &[ClockOffsetSeconds]),
        (ctx.metric(&ProcessCpuPercent), &[ProcessCpuPercent]),
        (ctx.metric(&ProcessMemoryBytes), &[ProcessMemoryBytes]),
    ];
    let current = current_values(name, node);
    let charts = groups.into_iter().flat_map(|(title, metrics)| {
        let lines = series
            .iter()
            .filter(|((metric, _), _)| metrics.contains(metric))
            .map(|(key, points)| {
                let (metric, subject) = key;
                let name = if metrics.len() > 1 {
                    ctx.metric(metric)
                } else {
                    ""
                };
                let name = format!("{name} {subject}").trim().to_owned();
                ChartSeries {
                    name,
                    points: points.clone(),
                    current: current.get(key).copied(),
                }
            });
        LineChart::all(
            title,
            metrics[0].unit(),
            &Vec::from_iter(lines),
            window,
            ctx.voice,
        )
    });
    charts.collect()
}
