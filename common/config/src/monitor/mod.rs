//! `[monitor]`: the ledger, the alerts and the console.
//!
//! `alerting` gathers what the console can set too: each `rule` on a `metric`, each `expectation`,
//! and each `contact`.

mod alerting;
mod contact;
mod display_name;
mod expectation;
mod level;
mod metric;
mod rule;
mod threshold;

use std::path::Path;
use std::time::Duration;

pub use alerting::AlertingConfig;
pub use contact::{ContactConfig, EscalationConfig};
pub use expectation::{DatedPattern, ExpectationConfig, ExpectedSchedule};
pub use level::AlertLevel;
use level::read_channels_by_level;
pub use metric::{Metric, MetricUnit};
pub use rule::RuleConfig;
use towpath_wire::cause;

use crate::reader::TomlSection;
use crate::value::duration::{Interval, IntervalOrNever};
use crate::value::secret::SecretUrl;
use crate::{ChannelConfig, ChannelName, DatabaseUrl, ListenerConfig, SecretText, WEB_CHANNEL};

const DEFAULT_CONSOLE_PORT: u16 = 7470;

/// The settings of the monitor role.
#[derive(Debug, Clone, PartialEq)]
pub struct MonitorConfig {
    /// The console's listener.
    pub listener: ListenerConfig,
    /// The ledger's database.
    pub database: DatabaseUrl,
    /// How long transfers, logs and alerts are kept.
    pub keep_for: Duration,
    /// How long samples of machines are kept.
    pub keep_samples_for: Duration,
    /// How long daily totals are kept.
    pub keep_totals_for: Duration,
    /// The channels that get every alert, indexed by level.
    pub notify: [Vec<ChannelName>; 3],
    /// After a page, further alerts of the same kind are grouped for this long.
    pub group_for: Duration,
    /// How often an alert that stays open is paged again. `None` is never.
    pub remind_every: Option<Duration>,
    /// A URL that the monitor calls to show that it is alive, and the interval of those calls.
    pub heartbeat: Option<(SecretText, Duration)>,
    pub open_metrics: OpenMetrics,
    pub alerting: AlertingConfig,
}

/// When `/metrics` answers without a token.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OpenMetrics {
    Always,
    /// Only while no node has an organisation. After that, a caller might belong to any of them.
    WithoutOrganisations,
    Never,
}

impl MonitorConfig {
    pub(crate) fn read(
        section: &mut TomlSection,
        state_dir: &Path,
        channels: &[ChannelConfig],
    ) -> Self {
        let listener = ListenerConfig::read(section, DEFAULT_CONSOLE_PORT);
        let database = section
            .get("database")
            .unwrap_or_else(|| DatabaseUrl::of_file(&state_dir.join("ledger.db")));
        if database.file().is_none() && !database.location().starts_with("mysql") {
            section.reject(
                "database",
                cause!(
                    "config-ledger-database",
                    "the ledger lives in SQLite or MySQL; write mysql://, or remove the key"
                ),
            );
        }
        let mut days = |key, days: u64| {
            section
                .get(key)
                .map_or(Duration::from_secs(days * 86_400), |Interval(time)| time)
        };
        let keep_for = days("keep_for", 90);
        let keep_samples_for = days("keep_samples_for", 30);
        let keep_totals_for = days("keep_totals_for", 3660);
        let notify = read_notify(section, channels);
        let heartbeat_every = section
            .get("heartbeat_every")
            .map_or(Duration::from_secs(60), |Interval(every)| every);
        section.needs("heartbeat_every", "heartbeat");
        let is_private = listener.address.ip().is_loopback() && listener.advertise.is_none();
        Self {
            listener,
            database,
            keep_for,
            keep_samples_for,
            keep_totals_for,
            notify,
            group_for: section.get("group_for").unwrap_or(Duration::from_secs(60)),
            remind_every: section.get("remind_every").map_or(
                Some(Duration::from_secs(4 * 3600)),
                |IntervalOrNever(every)| every,
            ),
            heartbeat: section
                .get("heartbeat")
                .map(|SecretUrl(url)| (url, heartbeat_every)),
            open_metrics: match section.get("open_metrics") {
                Some(true) => OpenMetrics::Always,
                None if is_private => OpenMetrics::WithoutOrganisations,
                _ => OpenMetrics::Never,
            },
            alerting: AlertingConfig {
                channels: channels.to_vec(),
                ..AlertingConfig::read(section)
            },
        }
    }
}

/// Reads `[monitor.notify]`, in which a level that is left out goes to the console only. Without
/// the section, major and critical alerts also go to every channel that reaches somebody.
fn read_notify(section: &mut TomlSection, channels: &[ChannelConfig]) -> [Vec<ChannelName>; 3] {
    let console = Vec::from_iter(WEB_CHANNEL.parse().ok());
    let written = section.read_within("notify", |notify| read_channels_by_level(notify, &console));
    written.unwrap_or_else(|| {
        let reaching = channels.iter().filter(|channel| channel.has_recipients());
        let mut all = console.clone();
        all.extend(reaching.map(|channel| channel.name.clone()));
        [console, all.clone(), all]
    })
}
