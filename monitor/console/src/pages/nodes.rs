//! The list of nodes, and each node's page with its feeds, its machine and its charts.

use std::collections::BTreeMap;

use askama::Template;
use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use towpath_alerts::readings;
use towpath_config::Metric;
use towpath_http::api::{ApiResult, QueryParameters, parse_parameter};
use towpath_wire::health::{DiskSample, HostSample};
use towpath_wire::{Cause, Name};

use super::alerts::OpenAlerts;
use super::chart::{ChartPoints, ChartSeries, LineChart};
use super::context::PageContext;
use super::render::render_or_error;
use crate::api::nodes as api;
use crate::api::nodes::{NodeHistory, NodeOverview};
use crate::api::overview::feed_state;
use crate::request::{ChartRange, ChartWindow};

#[derive(Template)]
#[template(path = "nodes.html")]
struct NodesPage<'a> {
    ctx: &'a PageContext,
    nodes: Vec<NodeOverview>,
}

fn fullest_disk(host: &HostSample) -> Option<&DiskSample> {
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
    /// The state of each of the node's subscriptions, in their order.
    feed_states: Vec<String>,
    charts: Vec<LineChart>,
    /// Why there are no charts, if the ledger cannot be read.
    ledger_problem: Option<String>,
}

pub(super) async fn one(
    ctx: PageContext,
    Path(name): Path<String>,
    range: ApiResult<QueryParameters<ChartRange>>,
) -> Response {
    render_or_error(&ctx, async {
        let QueryParameters(range) = range?;
        let window = range.window(ctx.locale)?;
        let Json(node) = api::one(ctx.caller(), Path(name.clone())).await?;
        let history = api::history(
            ctx.caller(),
            Path(name.clone()),
            QueryParameters(range.clone()),
        )
        .await;
        let charts = match &history {
            Ok(history) => charts(&parse_parameter(&name)?, &node, history, window, &ctx),
            Err(_) => Vec::new(),
        };
        let ledger_problem = history
            .err()
            .map(|refusal| describe_ledger_error(&refusal.cause, &ctx));
        let alerts = OpenAlerts::find(&ctx, Some(&node.name), 20).await;
        let alerts_view = ctx.caller.alerts_view().await;
        let feed_states = node
            .health
            .subscriptions
            .iter()
            .map(|feed| feed_state(&alerts_view, &node, feed).to_owned())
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

/// Says that the ledger cannot be read. An organisation is not told why, because the cause may name
/// the database.
fn describe_ledger_error(cause: &Cause, ctx: &PageContext) -> String {
    let headline = ctx.t("The ledger cannot be read");
    match ctx.organisation() {
        None => format!("{headline}: {}", ctx.cause(cause)),
        Some(_) => headline.to_owned(),
    }
}

/// Returns the values in a node's latest report by metric and subject, or none if that report is
/// not current.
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

/// Returns the points of each metric and subject, oldest first.
fn points_by_metric(name: &Name, history: &NodeHistory) -> BTreeMap<(Metric, String), ChartPoints> {
    let mut points = BTreeMap::<_, ChartPoints>::new();
    for host in &history.hosts {
        for reading in readings::of_host(name, host) {
            let key = (reading.key.metric, reading.key.subject);
            points
                .entry(key)
                .or_default()
                .push((reading.at, reading.value));
        }
    }
    for sample in &history.delays {
        for (metric, value) in [
            (Metric::LagSeconds, sample.lag_seconds),
            (Metric::Backlog, sample.backlog),
        ] {
            let key = (metric, String::new());
            points
                .entry(key)
                .or_default()
                .push((sample.at, value as f64));
        }
    }
    points
}

/// Makes the node's charts. A group of metrics without any samples gets none.
fn charts(
    name: &Name,
    node: &NodeOverview,
    history: &NodeHistory,
    window: ChartWindow,
    ctx: &PageContext,
) -> Vec<LineChart> {
    use Metric::*;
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
    let points = points_by_metric(name, history);
    let mut charts = Vec::new();
    for (title, metrics) in groups {
        let mut lines = Vec::new();
        for (key @ (metric, subject), points) in &points {
            if !metrics.contains(metric) {
                continue;
            }
            // The title of a chart with one metric names that metric already.
            let metric_name = if metrics.len() > 1 {
                ctx.metric(metric)
            } else {
                ""
            };
            lines.push(ChartSeries {
                name: format!("{metric_name} {subject}").trim().to_owned(),
                points: points.clone(),
                current: current.get(key).copied(),
            });
        }
        let unit = metrics[0].unit();
        charts.extend(LineChart::all(title, unit, &lines, window, ctx.locale));
    }
    charts
}
