//! `[monitor]`: the ledger, the alerts and the console.

mod contact;
mod expectation;
mod metric;
mod rule;

use std::{path::Path, time::Duration};

use towpath_wire::{Cause, cause};

pub use contact::{Contact, Escalation};
pub use expectation::{DatedPattern, Due, Expectation};
pub use metric::{Metric, Unit};
pub use rule::{Level, Rule};

use crate::{
    Channel, ChannelName, DatabaseUrl, Listener, Mistake, Secret, WEB,
    secret::SecretUrl,
    section::{TomlSection, reject_duplicates},
    setting::{Interval, IntervalOrNever},
};

#[derive(Debug, Clone, PartialEq)]
pub struct Monitor {
    pub listener: Listener,
    pub database: DatabaseUrl,
    /// How long transfers, logs and alerts are kept, and samples, and daily totals.
    pub keep_for: Duration,
    pub keep_samples_for: Duration,
    pub keep_totals_for: Duration,
    /// By level: the channels that hear of every alert.
    pub notify: [Vec<ChannelName>; 3],
    /// After a page, more alerts of its kind are gathered for this long.
    pub group_for: Duration,
    pub remind_every: Option<Duration>,
    pub heartbeat: Option<(Secret, Duration)>,
    pub open_metrics: OpenMetrics,
    pub alerting: Alerting,
}

/// When `/metrics` answers without a token.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OpenMetrics {
    Always,
    /// While no node has an organisation. After that, whoever asks might be of any.
    WithoutOrganisations,
    Never,
}

/// What can be set in the console as well as in the file.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Alerting {
    pub rules: Vec<Rule>,
    pub expectations: Vec<Expectation>,
    pub contacts: Vec<Contact>,
    pub escalations: Vec<Escalation>,
    pub channels: Vec<Channel>,
}

impl Monitor {
    pub(crate) fn read(section: &mut TomlSection, state_dir: &Path, channels: &[Channel]) -> Self {
        let listener = Listener::read(section, 7470);
        let database = section
            .get("database")
            .unwrap_or_else(|| DatabaseUrl::of_file(&state_dir.join("ledger.db")));
        if database.file().is_none() && !database.place().starts_with("mysql") {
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
        let (keep_for, keep_samples_for, keep_totals_for) = (
            days("keep_for", 90),
            days("keep_samples_for", 30),
            days("keep_totals_for", 3660),
        );
        let web = Vec::from_iter(WEB.parse().ok());
        let all = channels
            .iter()
            .filter(|channel| channel.reaches_somebody())
            .map(|channel| channel.name.clone());
        let all = Vec::from_iter(web.iter().cloned().chain(all));
        let notify = section.read_within("notify", |notify| {
            read_channels_by_level(notify, [web.clone(), web.clone(), web.clone()])
        });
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
            notify: notify.unwrap_or([web, all.clone(), all]),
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
            alerting: Alerting {
                channels: channels.to_vec(),
                ..Alerting::read(section)
            },
        }
    }
}

impl Alerting {
    /// Reads `[[rule]]`, `[[expect]]`, `[[contact]]`, `[[escalation]]` and `[[channel]]` from a text that
    /// the console has made. It reads no variable, and relative paths start at `file`.
    pub fn parse(text: &str, file: &Path) -> Result<Self, Vec<Mistake>> {
        let (alerting, mistakes) = crate::read_text(
            &text.replace("${", "$${"),
            file,
            file.to_owned(),
            |mut root, _| {
                let channels = root
                    .read_each("channel", Channel::read)
                    .into_iter()
                    .map(|(channel, _)| channel)
                    .collect();
                let alerting = Self {
                    channels,
                    ..Self::read(&mut root)
                };
                root.finish();
                alerting
            },
        );
        if mistakes.is_empty() {
            Ok(alerting)
        } else {
            Err(mistakes.list)
        }
    }

    fn read(section: &mut TomlSection) -> Self {
        Self {
            rules: reject_duplicates(section.read_each("rule", Rule::read), "metric", Rule::id),
            expectations: reject_duplicates(
                section.read_each("expect", Expectation::read),
                "name",
                |one| one.name.clone(),
            ),
            contacts: reject_duplicates(
                section.read_each("contact", Contact::read),
                "name",
                |one| one.name.clone(),
            ),
            escalations: reject_duplicates(
                section.read_each("escalation", Escalation::read),
                "after",
                Escalation::id,
            ),
            channels: Vec::new(),
        }
    }
}

fn read_channels_by_level(
    section: &mut TomlSection,
    mut default: [Vec<ChannelName>; 3],
) -> [Vec<ChannelName>; 3] {
    Level::ALL.map(|level| {
        section
            .get(level.name())
            .unwrap_or(std::mem::take(&mut default[level as usize]))
    })
}

/// A name that only people read, in any script.
fn read_display_name(section: &mut TomlSection, advice: Cause) -> Option<String> {
    let name = section.require::<String>("name", advice)?.trim().to_owned();
    let is_fit = (1..=60).contains(&name.chars().count())
        && !name.contains(|c: char| c.is_control() || c == ',');
    if !is_fit {
        section.reject(
            "name",
            cause!(
                "config-label",
                "a name has 1 to 60 characters, and no comma"
            ),
        );
    }
    is_fit.then_some(name)
}
