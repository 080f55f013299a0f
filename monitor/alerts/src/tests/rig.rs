//! The alert state of a monitor called `mon`, with a clock that the test advances.

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};
use towpath_config::{Config, Metric};
use towpath_wire::{Cause, Message};

use crate::alert::EventAuthor;
use crate::paging;
use crate::settings::EffectiveSettings;
use crate::state::AlertState;

/// The result of [`AlertRig::advance`] when nobody is paged.
pub(super) const NO_PAGES: [&str; 0] = [];

/// Drives the alerts. The clock starts at the Unix epoch, so a page's timestamp is its second in
/// the test.
pub(super) struct AlertRig {
    pub(super) state: AlertState,
    pub(super) settings: EffectiveSettings,
    pub(super) now: DateTime<Utc>,
    pub(super) broker_problem: Option<Cause>,
    /// Whether the monitor's barriers come back, as they do when it has no backlog.
    pub(super) barriers_return: bool,
}

impl AlertRig {
    /// `monitor_keys` are added to `[monitor]`. The channels `duty` and `chief` exist, and `duty`
    /// is paged at every level.
    pub(super) fn new(monitor_keys: &str) -> Self {
        let now = DateTime::UNIX_EPOCH;
        Self {
            state: AlertState::new("mon".parse().unwrap(), now),
            settings: settings(monitor_keys),
            now,
            broker_problem: None,
            barriers_return: true,
        }
    }

    /// Replaces the keys that [`Self::new`] was given, as a reload does.
    pub(super) fn reconfigure(&mut self, monitor_keys: &str) {
        let old = std::mem::replace(&mut self.settings, settings(monitor_keys));
        self.state
            .apply_new_settings(&old, &self.settings, self.now);
    }

    /// Receives a message that the node sends now.
    pub(super) fn receive(&mut self, node: &str, body: Value) {
        let body = serde_json::from_value(body).unwrap();
        let mut message = Message::new(node.parse().unwrap(), None, body);
        message.sent_at = self.now;
        self.state.receive(message, &self.settings, self.now);
    }

    /// Receives a heartbeat from a node that probes every 15 s.
    pub(super) fn heartbeat(&mut self, node: &str) {
        self.receive(node, json!({ "kind": "pulse", "every_ms": 15_000 }));
    }

    /// Receives a health report with these fields.
    pub(super) fn report(&mut self, node: &str, mut health: Value) {
        health["kind"] = json!("health");
        health["version"] = json!("1");
        self.receive(node, health);
    }

    /// Receives a report about one subscription to `jx.grid`, which has these fields.
    pub(super) fn report_subscription(&mut self, node: &str, mut fields: Value) {
        fields["name"] = json!("s");
        fields["from"] = json!("jx.grid");
        self.report(node, json!({ "subscriptions": [fields] }));
    }

    /// Receives a report about one subscription to `jx.grid`, in which one number is set.
    pub(super) fn report_feed(&mut self, node: &str, field: &str, value: u64) {
        self.report_subscription(node, json!({ field: value }));
    }

    pub(super) fn acknowledge_all(&mut self) {
        let author = EventAuthor {
            name: "night",
            organisation: None,
        };
        for alert in self.state.alerts.open.values_mut() {
            alert.acknowledge(author, "", self.now);
        }
    }

    pub(super) fn is_open(&self, metric: Metric) -> bool {
        self.state
            .alerts
            .open
            .keys()
            .any(|key| key.metric == metric)
    }

    /// Advances the clock, with one evaluation each second. Returns each page as `<second>
    /// <channel>: <event> <node>, …`.
    pub(super) fn advance(&mut self, seconds: i64) -> Vec<String> {
        let mut pages = Vec::new();
        for _ in 0..seconds {
            self.now += TimeDelta::seconds(1);
            if self.barriers_return {
                self.receive("mon", json!({ "kind": "pulse" }));
            }
            self.state
                .evaluate_liveness(self.broker_problem.clone(), &self.settings, self.now);
            paging::make_due_pages(&mut self.state, &self.settings, "", self.now);
            for page in self.state.unsaved_pages.drain(..) {
                let updates = page
                    .news
                    .iter()
                    .map(|news| format!("{:?} {}", news.event, news.node));
                let updates = Vec::from_iter(updates).join(", ");
                let second = self.now.timestamp();
                pages.push(format!("{second} {}: {updates}", page.route.channel));
            }
        }
        pages
    }
}

fn settings(monitor_keys: &str) -> EffectiveSettings {
    let channel = |name| {
        format!("[[channel]]\nname = '{name}'\nkind = 'webhook'\nurl = 'http://127.0.0.1:1'\n")
    };
    let channels = channel("duty") + &channel("chief");
    let notify = "notify = { minor = 'duty', major = 'duty', critical = 'duty' }";
    let text = format!("node = 'mon'\n{channels}[monitor]\n{notify}\n{monitor_keys}");

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("towpath.toml");
    std::fs::write(&file, text).unwrap();
    let config = Config::load(&file).unwrap();
    EffectiveSettings::new(&config, Vec::new(), Default::default()).unwrap()
}
