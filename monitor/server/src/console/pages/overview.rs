//! The first page.

use std::collections::HashMap;

use askama::Template;
use axum::{Json, response::Response};
use chrono::{DateTime, Utc};
use towpath_config::Unit;
use towpath_node::api::{Answer, Query};

use super::{
    alerts::OpenAlerts,
    chart::{ChartSeries, LineChart},
    context::PageContext,
    flow_map::FlowMap,
    render::render_or_error,
};
use crate::{
    console::{
        api::{
            self, nodes,
            overview::{FeedFlow, NetworkOverview, RECEIVES},
        },
        request::ChartRange,
    },
    ledger::TransferAmount,
};

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage<'a> {
    ctx: &'a PageContext,
    range: ChartRange,
    overview: NetworkOverview,
    alerts: OpenAlerts,
    map: FlowMap,
    charts: Vec<LineChart>,
    waiting_requests: usize,
}

impl OverviewPage<'_> {
    /// The colour and the words of the first tile. All is well only if every node is heard, and none has a problem.
    fn verdict(&self) -> (&'static str, String) {
        let (ctx, overview) = (self.ctx, &self.overview);
        if ctx.broker_problem.is_some() {
            ("critical", ctx.t("nothing is being heard").into())
        } else if ctx.open_alert_count > 0 {
            (
                ctx.worst_level,
                ctx.n("worst: {n}", ctx.word(ctx.worst_level)),
            )
        } else if overview.silent_nodes + overview.unknown_nodes > 0 {
            ("minor", ctx.t("not every node is heard").into())
        } else if overview.troubled_nodes > 0 {
            (
                "minor",
                ctx.n("nodes with a problem: {n}", overview.troubled_nodes),
            )
        } else if overview.ledger_problem.is_some() {
            ("minor", ctx.t("The ledger cannot be read").into())
        } else if overview.nodes == 0 {
            ("plain", ctx.t("No node has been heard of yet.").into())
        } else {
            ("ok", ctx.t("all is well").into())
        }
    }
}

pub(super) async fn overview(ctx: PageContext, range: Answer<Query<ChartRange>>) -> Response {
    render_or_error(&ctx, async {
        let (ctx, Query(range)) = (&ctx, range?);
        let (Json(overview), window) = (
            api::overview::overview(ctx.caller(), Query(range.clone())).await?,
            range.window(ctx.voice)?,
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
        let rate = |name: &str, per_ms: f64, of: fn(&TransferAmount) -> u64| {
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
                .filter(|_| ctx.broker_problem.is_none());
            ChartSeries {
                name: name.to_owned(),
                points,
                current,
            }
        };
        let items = vec![
            rate(ctx.t("Files"), 60_000.0, |sum| sum.files),
            rate(ctx.t("Rows"), 60_000.0, |sum| sum.records),
        ];
        let lag = overview
            .delays
            .iter()
            .map(|delay| (delay.at, delay.lag_seconds as f64))
            .collect();
        let is_known = |flow: &&FeedFlow| {
            ![nodes::SILENT, nodes::UNKNOWN, RECEIVES].contains(&flow.state.as_str())
        };
        let current = overview
            .flows
            .iter()
            .filter(is_known)
            .map(|flow| flow.lag_seconds)
            .max();
        let lag = ChartSeries {
            name: ctx.t("Worst").to_owned(),
            points: lag,
            current: current.map(|lag| lag as f64),
        };
        let charts = [
            (ctx.t("Saved per minute"), Unit::Count, items),
            (
                ctx.t("Throughput"),
                Unit::BytesPerSecond,
                vec![rate(ctx.t("Files"), 1000.0, |sum| sum.bytes)],
            ),
            (ctx.t("Lag"), Unit::Seconds, vec![lag]),
        ];
        let charts = charts
            .iter()
            .flat_map(|(title, unit, series)| {
                LineChart::all(title, *unit, series, window, ctx.voice)
            })
            .collect();
        Ok(OverviewPage {
            ctx,
            alerts: OpenAlerts::find(ctx, None, 6).await,
            waiting_requests: ctx.caller.register().waiting_requests(&ctx.caller.actor()),
            map: FlowMap::new(&overview.flows, ctx),
            range,
            overview,
            charts,
        })
    })
    .await
}
