//! The first page.

use std::collections::HashMap;

use askama::Template;
use axum::{Json, response::Response};
use chrono::{DateTime, Utc};
use towpath_config::Unit;
use towpath_node::api::{Answer, Query};

use super::{alerts::open_alerts, chart::Chart, map::Map, show, view::View};
use crate::{
    console::{
        api::{self, alerts::Alert, overview::Overview},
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
    alerts: Vec<Alert>,
    map: Map,
    charts: [Chart; 3],
}

pub(super) async fn overview(v: View, range: Answer<Query<Range>>) -> Response {
    show(&v, async {
        let (v, Query(range)) = (&v, range?);
        let (Json(overview), window) =
            (api::overview::overview(v.caller(), Query(range.clone())).await?, range.window()?);
        let (step, totals) = (
            window.in_minutes().step,
            HashMap::<_, _>::from_iter(overview.throughput.iter().map(|total| (total.at, total.amount))),
        );
        let stretches = (window.from.timestamp_millis() / step + 1..=window.to.timestamp_millis() / step)
            .filter_map(|n| DateTime::from_timestamp_millis(n * step));
        // The last stretch is still running. While it has only just begun, it would look like a standstill.
        let passed = |at: DateTime<Utc>| (window.to - at).num_milliseconds().min(step);
        let rate = |name: &str, per_ms: f64, of: fn(&Amount) -> u64| {
            let stretches = stretches.clone().filter(|&at| passed(at) >= step / 3);
            let points =
                stretches.map(|at| (at, totals.get(&at).map_or(0, of) as f64 * per_ms / passed(at) as f64));
            (name.to_owned(), points.collect())
        };
        let items = vec![
            rate(v.t("Files"), 60_000.0, |sum| sum.files),
            rate(v.t("Rows"), 60_000.0, |sum| sum.records),
        ];
        let lag = overview.delays.iter().map(|delay| (delay.at, delay.lag_seconds as f64)).collect();
        let charts = [
            (v.t("Saved per minute"), Unit::Count, items),
            (v.t("Throughput"), Unit::BytesPerSecond, vec![rate(v.t("Files"), 1000.0, |sum| sum.bytes)]),
            (v.t("Lag"), Unit::Seconds, vec![(v.t("Worst").to_owned(), lag)]),
        ];
        let charts = charts.map(|(title, unit, series)| Chart::new(title, unit, series, window, v.voice));
        Ok(Page {
            v,
            alerts: open_alerts(v, "", 6).await?,
            map: Map::new(&overview.flows, v),
            range,
            overview,
            charts,
        })
    })
    .await
}
