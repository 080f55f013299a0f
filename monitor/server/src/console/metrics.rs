//! `/metrics`, for Prometheus: each node's latest readings, under the names that rules know them by.

use std::{collections::BTreeMap, sync::atomic::AtomicU64};

use axum::{extract::State, http::header, response::IntoResponse};
use chrono::Utc;
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use towpath_config::{Level, OpenMetrics};
use towpath_node::api::Answer;
use towpath_words::Voice;

use super::access::ViewerCaller;
use crate::{
    Monitor,
    access_scope::AccessScope,
    alerts::{Presence, readings, wording},
};

type Gauges = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;

pub(super) async fn metrics(
    State(monitor): State<Monitor>,
    caller: Answer<ViewerCaller>,
) -> Answer<impl IntoResponse> {
    let setup = monitor.setup();
    let is_open = match setup.settings.open_metrics {
        OpenMetrics::Always => true,
        OpenMetrics::WithoutOrganisations => !setup.has_organisations(),
        OpenMetrics::Never => false,
    };
    let scope = match caller {
        Ok(caller) => caller.scope,
        Err(_) if is_open => AccessScope::Network,
        Err(refusal) => return Err(refusal),
    };
    let (mut families, english) = (
        BTreeMap::new(),
        Voice {
            language: Default::default(),
            zone: chrono_tz::UTC,
        },
    );
    let mut set =
        |name: &'static str, help: &'static str, labels: &[(&'static str, &str)], value: f64| {
            let labels = Vec::from_iter(
                labels
                    .iter()
                    .filter(|(_, text)| !text.is_empty())
                    .map(|&(label, text)| (label, text.to_owned())),
            );
            families
                .entry(name)
                .or_insert_with(|| (help, Gauges::default()))
                .1
                .get_or_create(&labels)
                .set(value);
        };
    let board = monitor.board_view(&scope).await;
    let now = Utc::now();
    for (node, known) in board.nodes() {
        let quiet = (now - known.heard_at).num_milliseconds() as f64 / 1000.0;
        set(
            "node_silent_seconds",
            "Time since the node was last heard",
            &[("node", node.as_str())],
            quiet,
        );
        // The last readings of a node that is not heard would pass for current ones.
        if board.presence(node) != Some(Presence::Heard) {
            continue;
        }
        for readings::Reading { key, value, .. } in readings::of_health(node, &known.health, now) {
            set(
                key.metric.name(),
                wording::name(key.metric, english),
                &[("node", node.as_str()), ("subject", &key.subject)],
                value,
            );
        }
    }
    for level in Level::ALL {
        let open = board
            .open_alerts()
            .filter(|alert| alert.level == level)
            .count();
        set(
            "open_alerts",
            "Alerts that are open",
            &[("level", level.name())],
            open as f64,
        );
    }
    drop(board);
    let is_up = monitor.node.post.bus().status().problem.is_none();
    set(
        "broker_up",
        "Whether the monitor can use the broker",
        &[("node", monitor.node.name.as_str())],
        is_up.into(),
    );

    let (mut registry, mut text) = (Registry::with_prefix("towpath"), String::new());
    families
        .into_iter()
        .for_each(|(name, (help, gauges))| registry.register(name, help, gauges));
    encode(&mut text, &registry)?;
    Ok((
        [(
            header::CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        text,
    ))
}
