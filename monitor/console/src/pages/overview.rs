//! The console's first page: the verdict on the network, the map of flows, the open alerts, and
//! charts of throughput and lag.

use std::collections::HashMap;

use askama::Template;
use axum::Json;
use axum::response::Response;
use chrono::{DateTime, Utc};
use towpath_config::MetricUnit;
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_ledger::{PeriodTotal, TransferAmount};

use super::alerts::OpenAlerts;
use super::chart::{ChartSeries, LineChart};
use super::context::PageContext;
use super::flow_map::FlowMap;
use super::render::render_or_error;
use crate::api::overview::{FeedFlow, NetworkOverview, RECEIVES};
use crate::api::{self, nodes};
use crate::request::{ChartRange, ChartWindow};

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
    /// Returns the colour and the words of the first tile. All is well only if every node reports,
    /// and none has a problem.
    fn verdict(&self) -> (&'static str, String) {
        let ctx = self.ctx;
        let overview = &self.overview;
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

pub(super) async fn overview(
    ctx: PageContext,
    range: ApiResult<QueryParameters<ChartRange>>,
) -> Response {
    render_or_error(&ctx, async {
        let QueryParameters(range) = range?;
        let Json(overview) =
            api::overview::overview(ctx.caller(), QueryParameters(range.clone())).await?;
        let charts = charts(&overview, range.window(ctx.locale)?, &ctx);
        Ok(OverviewPage {
            ctx: &ctx,
            alerts: OpenAlerts::find(&ctx, None, 6).await,
            waiting_requests: ctx.caller.waiting_requests(),
            map: FlowMap::new(&overview.flows, &ctx),
            range,
            overview,
            charts,
        })
    })
    .await
}

fn charts(overview: &NetworkOverview, window: ChartWindow, ctx: &PageContext) -> Vec<LineChart> {
    let buckets = throughput_buckets(&overview.throughput, window);
    let rate = |name: &str, per_millis: f64, quantity: fn(&TransferAmount) -> u64| {
        let points = Vec::from_iter(buckets.iter().map(|bucket| {
            let rate = quantity(&bucket.amount) as f64 * per_millis / bucket.millis as f64;
            (bucket.start, rate)
        }));
        // Without a broker, the monitor does not know the rate now.
        let latest = points.last().filter(|_| ctx.broker_problem.is_none());
        ChartSeries {
            name: name.to_owned(),
            current: latest.map(|(_, rate)| *rate),
            points,
        }
    };
    let items = [
        rate(ctx.t("Files"), 60_000.0, |sum| sum.files),
        rate(ctx.t("Rows"), 60_000.0, |sum| sum.records),
    ];
    let bytes = [rate(ctx.t("Files"), 1000.0, |sum| sum.bytes)];
    let lag = [worst_lag(overview, ctx)];

    let draw = |title, unit, series| LineChart::all(title, unit, series, window, ctx.locale);
    let mut charts = draw(ctx.t("Saved per minute"), MetricUnit::Count, &items[..]);
    charts.extend(draw(
        ctx.t("Throughput"),
        MetricUnit::BytesPerSecond,
        &bytes,
    ));
    charts.extend(draw(ctx.t("Lag"), MetricUnit::Seconds, &lag));
    charts
}

/// What was saved in one interval of the charts.
struct ThroughputBucket {
    start: DateTime<Utc>,
    /// How much of the interval has passed. Only the last one may still be running.
    millis: i64,
    amount: TransferAmount,
}

/// Returns the intervals of the window, including those in which nothing was saved.
fn throughput_buckets(totals: &[PeriodTotal], window: ChartWindow) -> Vec<ThroughputBucket> {
    let step = window.in_minutes().step;
    let amounts: HashMap<_, _> = totals
        .iter()
        .map(|total| (total.at, total.amount))
        .collect();
    let first = window.from.timestamp_millis() / step + 1;
    let last = window.to.timestamp_millis() / step;
    (first..=last)
        .filter_map(|number| DateTime::from_timestamp_millis(number * step))
        .map(|start| ThroughputBucket {
            start,
            millis: (window.to - start).num_milliseconds().min(step),
            amount: amounts.get(&start).copied().unwrap_or_default(),
        })
        // An interval that has only just begun would look like a standstill.
        .filter(|bucket| bucket.millis >= step / 3)
        .collect()
}

/// Returns the worst lag over time. Its current value leaves out the flows whose lag is not known.
fn worst_lag(overview: &NetworkOverview, ctx: &PageContext) -> ChartSeries {
    let is_known = |flow: &&FeedFlow| {
        ![nodes::SILENT, nodes::UNKNOWN, RECEIVES].contains(&flow.state.as_str())
    };
    let known_flows = overview.flows.iter().filter(is_known);
    let current = known_flows.map(|flow| flow.lag_seconds).max();
    let points = overview
        .delays
        .iter()
        .map(|sample| (sample.at, sample.lag_seconds as f64));
    ChartSeries {
        name: ctx.t("Worst").to_owned(),
        points: points.collect(),
        current: current.map(|lag| lag as f64),
    }
}
