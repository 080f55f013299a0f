//! Serves `/metrics` for Prometheus: each node's latest readings, under the names by which alert
//! rules know them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use chrono::Utc;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use towpath_access::AccessScope;
use towpath_alerts::{AlertsView, NodePresence, readings, wording};
use towpath_config::{AlertLevel, OpenMetrics};
use towpath_http::api::ApiResult;
use towpath_words::Locale;

use crate::access::ViewerCaller;
use crate::services::SharedServices;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Returns the metrics of the caller's scope. If the setting `open_metrics` allows it, a request
/// without a valid login gets those of the whole network.
pub(crate) async fn metrics(
    State(services): State<SharedServices>,
    caller: ApiResult<ViewerCaller>,
) -> ApiResult<impl IntoResponse> {
    let settings = services.alerts.settings();
    let is_open = match settings.monitor_config.open_metrics {
        OpenMetrics::Always => true,
        OpenMetrics::WithoutOrganisations => !settings.has_organisations(),
        OpenMetrics::Never => false,
    };
    let scope = match caller {
        Ok(caller) => caller.scope,
        Err(_) if is_open => AccessScope::Network,
        Err(refusal) => return Err(refusal),
    };

    let mut gauges = GaugeSet::default();
    let alerts_view = services.alerts.view(&scope).await;
    add_node_readings(&mut gauges, &alerts_view);
    add_open_alerts(&mut gauges, &alerts_view);
    drop(alerts_view);
    let is_broker_up = services.node.messenger.bus().status().problem.is_none();
    gauges.set(
        "broker_up",
        "Whether the monitor can use the broker",
        &[("node", services.node.name.as_str())],
        is_broker_up.into(),
    );
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], gauges.into_text()?))
}

fn add_node_readings(gauges: &mut GaugeSet, alerts_view: &AlertsView) {
    let english = Locale {
        language: Default::default(),
        zone: chrono_tz::UTC,
    };
    let now = Utc::now();
    for (node, known) in alerts_view.nodes() {
        let silent_seconds = (now - known.last_seen_at).num_milliseconds() as f64 / 1000.0;
        gauges.set(
            "node_silent_seconds",
            "Time since the node was last heard",
            &[("node", node.as_str())],
            silent_seconds,
        );
        // The last readings of a silent node would be taken for current ones.
        if alerts_view.presence(node) != Some(NodePresence::Reporting) {
            continue;
        }
        for readings::MetricReading { key, value, .. } in
            readings::of_health(node, &known.health, now)
        {
            let help = wording::metric_name(key.metric, english);
            let labels = [("node", node.as_str()), ("subject", &key.subject)];
            gauges.set(key.metric.name(), help, &labels, value);
        }
    }
}

fn add_open_alerts(gauges: &mut GaugeSet, alerts_view: &AlertsView) {
    for level in AlertLevel::ALL {
        let open = alerts_view
            .open_alerts()
            .filter(|alert| alert.level == level);
        gauges.set(
            "open_alerts",
            "Alerts that are open",
            &[("level", level.name())],
            open.count() as f64,
        );
    }
}

/// The gauges of one metric, by their labels.
type GaugeFamily = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;

/// The gauges of one response.
#[derive(Default)]
struct GaugeSet {
    /// Each metric's help text and gauges, by its name.
    families: BTreeMap<&'static str, (&'static str, GaugeFamily)>,
}

impl GaugeSet {
    /// Sets a gauge. A label whose value is empty is left out.
    fn set(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &str)],
        value: f64,
    ) {
        let labels: Vec<_> = labels
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|&(label, text)| (label, text.to_owned()))
            .collect();
        let (_, family) = self
            .families
            .entry(name)
            .or_insert_with(|| (help, GaugeFamily::default()));
        family.get_or_create(&labels).set(value);
    }

    /// Encodes all gauges in the OpenMetrics text format.
    fn into_text(self) -> ApiResult<String> {
        let mut registry = Registry::with_prefix("towpath");
        for (name, (help, family)) in self.families {
            registry.register(name, help, family);
        }
        let mut text = String::new();
        encode(&mut text, &registry)?;
        Ok(text)
    }
}
