//! Nodes, and what is asked of them.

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
    alerts::open_alerts,
    chart::{Chart, Series},
    show,
    view::View,
};
use crate::{
    alerts::readings,
    console::{
        api::{
            alerts::Alert,
            nodes::{self as api, History, Node, OfNode},
        },
        ask::{Range, Window},
    },
    ledger::Verified,
};

#[derive(Template)]
#[template(path = "nodes.html")]
struct List<'a> {
    v: &'a View,
    nodes: Vec<Node>,
}

fn fullest(host: &Host) -> Option<&Disk> {
    host.disks.iter().min_by_key(|disk| readings::percent(disk.free, disk.total) as u64)
}

pub(super) async fn list(v: View) -> Response {
    show(&v, async { Ok(List { v: &v, nodes: api::list(v.caller()).await.0 }) }).await
}

#[derive(Template)]
#[template(path = "node.html")]
struct One<'a> {
    v: &'a View,
    node: Node,
    range: Range,
    alerts: Vec<Alert>,
    charts: Vec<Chart>,
    ledger_problem: Option<String>,
}

pub(super) async fn one(v: View, Path(name): Path<String>, range: Answer<Query<Range>>) -> Response {
    show(&v, async {
        let (Query(range), Json(node)) = (range?, api::one(v.caller(), Path(name.clone())).await?);
        let (charts, ledger_problem) =
            match api::history(v.caller(), Path(name.clone()), Query(range.clone())).await {
                Ok(Json(history)) => (charts(&parsed(&name)?, &history, range.window()?, &v), None),
                Err(refusal) => (Vec::new(), Some(refusal.why)),
            };
        Ok(One { v: &v, alerts: open_alerts(&v, &name, 20).await?, node, range, charts, ledger_problem })
    })
    .await
}

fn charts(node: &Name, history: &History, window: Window, v: &View) -> Vec<Chart> {
    use Metric::*;
    let mut series = BTreeMap::<(Metric, String), Vec<_>>::new();
    for reading in history.hosts.iter().flat_map(|host| readings::of_host(node, host)) {
        series
            .entry((reading.key.metric, reading.key.subject))
            .or_default()
            .push((reading.at, reading.value));
    }
    for delay in &history.delays {
        series.entry((LagSeconds, String::new())).or_default().push((delay.at, delay.lag_seconds as f64));
        series.entry((Backlog, String::new())).or_default().push((delay.at, delay.backlog as f64));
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
    let charts = groups.into_iter().map(|(title, metrics)| {
        let lines = series.iter().filter(|((metric, _), _)| metrics.contains(metric)).map(
            |((metric, subject), points)| -> Series {
                let name = if metrics.len() > 1 { v.metric(metric) } else { "" };
                (format!("{name} {subject}").trim().to_owned(), points.clone())
            },
        );
        Chart::new(title, metrics[0].unit(), lines.collect(), window, v.voice)
    });
    charts.filter(|chart| !chart.lines.is_empty()).collect()
}

#[derive(Template)]
#[template(path = "verify.html")]
struct Verify<'a> {
    v: &'a View,
    q: OfNode,
    nodes: Vec<Node>,
    history: Vec<Verified>,
}

pub(super) async fn verify(v: View, asked: Answer<Query<OfNode>>) -> Response {
    show(&v, async {
        let (Query(q), Json(mut nodes)) = (asked?, api::list(v.caller()).await);
        nodes.retain(|node| q.node.is_empty() || node.name == q.node);
        Ok(Verify { v: &v, history: api::verifications(v.caller(), Query(q.clone())).await?.0, q, nodes })
    })
    .await
}
