//! The first page.

use std::collections::HashMap;

use askama::Template;
use axum::{Json, response::Response};
use chrono::{DateTime, Utc};
use towpath_config::Unit;
use towpath_node::api::{Answer, Query};

use super::{
    alerts::OpenAlerts,
    chart::{Chart, Series},
    map::Map,
    show,
    view::View,
};
use crate::{
    console::{
        api::{
            self, nodes,
            overview::{Flow, Overview, RECEIVES},
        },
        ask::Range,
    },
    ledger::Amount,
};

#[derive(Template)]
#[template(path = "overview.html")]
struct Page<'a> {
    v: &'a View,
    range: Range,
    overview: Overview,
    alerts: OpenAlerts,
    map: Map,
    charts: Vec<Chart>,
    waiting_requests: usize,
}

impl Page<'_> {
    /// The colour and the words of the first tile. All is well only if every node is heard, and none has a problem.
    fn verdict(&self) -> (&'static str, String) {
        let (v, overview) = (self.v, &self.overview);
        if v.broker_problem.is_some() {
            ("critical", v.t("nothing is being heard").into())
        } else if v.open > 0 {
            (v.worst, v.n("worst: {n}", v.word(v.worst)))
        } else if overview.silent_nodes + overview.unknown_nodes > 0 {
            ("minor", v.t("not every node is heard").into())
        } else if overview.troubled_nodes > 0 {
            (
                "minor",
                v.n("nodes with a problem: {n}", overview.troubled_nodes),
            )
        } else if overview.ledger_problem.is_some() {
            ("minor", v.t("The ledger cannot be read").into())
        } else if overview.nodes == 0 {
            ("plain", v.t("No node has been heard of yet.").into())
        } else {
            ("ok", v.t("all is well").into())
        }
    }
}

pub(super) async fn overview(v: View, range: Answer<Query<Range>>) -> Response {
    show(&v, async {
        let (v, Query(range)) = (&v, range?);
        let (Json(overview), window) = (
            api::overview::overview(v.caller(), Query(range.clone())).await?,
            range.window(v.voice)?,
        );
        let (step, totals) = (
            window.in_minutes().step,
            HashMap::<_, _>::from_iter(
                overview
                    .throughput
                    .iter()
                    .map(|total| (total.at, total.amount)),
            ),
        );
        let stretches = (window.from.timestamp_millis() / step + 1
            ..=window.to.timestamp_millis() / step)
            .filter_map(|n| DateTime::from_timestamp_millis(n * step));
        // The last stretch is still running. While it has only just begun, it would look like a standstill.
        let passed = |at: DateTime<Utc>| (window.to - at).num_milliseconds().min(step);
        let rate = |name: &str, per_ms: f64, of: fn(&Amount) -> u64| {
            let stretches = stretches.clone().filter(|&at| passed(at) >= step / 3);
            let points = stretches.map(|at| {
                (
                    at,
                    totals.get(&at).map_or(0, of) as f64 * per_ms / passed(at) as f64,
                )
            });
            let points = Vec::from_iter(points);
            let current = points
                .last()
                .map(|(_, rate)| *rate)
                .filter(|_| v.broker_problem.is_none());
            Series {
                name: name.to_owned(),
                points,
                current,
            }
        };
        let items = vec![
            rate(v.t("Files"), 60_000.0, |sum| sum.files),
            rate(v.t("Rows"), 60_000.0, |sum| sum.records),
        ];
        let lag = overview
            .delays
            .iter()
            .map(|delay| (delay.at, delay.lag_seconds as f64))
            .collect();
        let is_known = |flow: &&Flow| {
            ![nodes::SILENT, nodes::UNKNOWN, RECEIVES].contains(&flow.state.as_str())
        };
        let current = overview
            .flows
            .iter()
            .filter(is_known)
            .map(|flow| flow.lag_seconds)
            .max();
        let lag = Series {
            name: v.t("Worst").to_owned(),
            points: lag,
            current: current.map(|lag| lag as f64),
        };
        let charts = [
            (v.t("Saved per minute"), Unit::Count, items),
            (
                v.t("Throughput"),
                Unit::BytesPerSecond,
                vec![rate(v.t("Files"), 1000.0, |sum| sum.bytes)],
            ),
            (v.t("Lag"), Unit::Seconds, vec![lag]),
        ];
        let charts = charts
            .iter()
            .flat_map(|(title, unit, series)| Chart::all(title, *unit, series, window, v.voice))
            .collect();
        Ok(Page {
            v,
            alerts: OpenAlerts::find(v, None, 6).await,
            waiting_requests: v
                .caller
                .monitor
                .directory
                .register()
                .waiting_requests(&v.caller.actor()),
            map: Map::new(&overview.flows, v),
            range,
            overview,
            charts,
        })
    })
    .await
}
