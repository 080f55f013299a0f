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
    chart::{Chart, Series},
    show,
    view::View,
};
use crate::{
    alerts::readings,
    console::{
        api::{
            nodes::{self as api, History, Node},
            overview::feed_state,
        },
        ask::{Range, Window},
    },
};

#[derive(Template)]
#[template(path = "nodes.html")]
struct List<'a> {
    v: &'a View,
    nodes: Vec<Node>,
}

fn fullest(host: &Host) -> Option<&Disk> {
    host.disks
        .iter()
        .min_by_key(|disk| readings::percent(disk.free, disk.total) as u64)
}

pub(super) async fn list(v: View) -> Response {
    show(&v, async {
        Ok(List {
            v: &v,
            nodes: api::list(v.caller()).await.0,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "node.html")]
struct One<'a> {
    v: &'a View,
    node: Node,
    range: Range,
    alerts: OpenAlerts,
    /// In the order of the node's subscriptions.
    feed_states: Vec<String>,
    charts: Vec<Chart>,
    ledger_problem: Option<String>,
}

pub(super) async fn one(
    v: View,
    Path(name): Path<String>,
    range: Answer<Query<Range>>,
) -> Response {
    show(&v, async {
        let Query(range) = range?;
        let window = range.window(v.voice)?;
        let Json(node) = api::one(v.caller(), Path(name.clone())).await?;
        let (charts, ledger_problem) =
            match api::history(v.caller(), Path(name.clone()), Query(range.clone())).await {
                Ok(Json(history)) => (charts(&parsed(&name)?, &node, &history, window, &v), None),
                Err(_) if v.organisation().is_some() => (
                    Vec::new(),
                    Some(v.t("The ledger cannot be read").to_owned()),
                ),
                Err(refusal) => (
                    Vec::new(),
                    Some(format!(
                        "{}: {}",
                        v.t("The ledger cannot be read"),
                        v.cause(&refusal.why)
                    )),
                ),
            };
        let alerts = OpenAlerts::find(&v, Some(&node.name), 20).await;
        let board = v.caller.monitor.board_view(&v.caller.scope).await;
        let feed_states = node
            .health
            .subscriptions
            .iter()
            .map(|feed| feed_state(&board, &node, feed).to_owned())
            .collect();
        Ok(One {
            v: &v,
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
fn current_values(name: &Name, node: &Node) -> BTreeMap<(Metric, String), f64> {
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

fn charts(name: &Name, node: &Node, history: &History, window: Window, v: &View) -> Vec<Chart> {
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
        (v.t("CPU and memory"), &[CpuPercent, MemoryUsedPercent]),
        (v.metric(&LoadPerCore), &[LoadPerCore]),
        (v.metric(&DiskUsedPercent), &[DiskUsedPercent]),
        (v.t("Disk traffic"), &[DiskRead, DiskWritten]),
        (v.t("Network"), &[NetworkIn, NetworkOut]),
        (v.metric(&LagSeconds), &[LagSeconds]),
        (v.metric(&Backlog), &[Backlog]),
        (v.metric(&ClockOffsetSeconds), &[ClockOffsetSeconds]),
        (v.metric(&ProcessCpuPercent), &[ProcessCpuPercent]),
        (v.metric(&ProcessMemoryBytes), &[ProcessMemoryBytes]),
    ];
    let current = current_values(name, node);
    let charts = groups.into_iter().flat_map(|(title, metrics)| {
        let lines = series
            .iter()
            .filter(|((metric, _), _)| metrics.contains(metric))
            .map(|(key, points)| {
                let (metric, subject) = key;
                let name = if metrics.len() > 1 {
                    v.metric(metric)
                } else {
                    ""
                };
                let name = format!("{name} {subject}").trim().to_owned();
                Series {
                    name,
                    points: points.clone(),
                    current: current.get(key).copied(),
                }
            });
        Chart::all(
            title,
            metrics[0].unit(),
            &Vec::from_iter(lines),
            window,
            v.voice,
        )
    });
    charts.collect()
}
