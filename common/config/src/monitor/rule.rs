//! `[[monitor.rule]]`: thresholds on a metric.

use std::{fmt, time::Duration};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use toml::de::DeValue;
use towpath_wire::{Cause, Name, cause};

use super::{Metric, Unit};
use crate::{
    schema::ValueShape,
    section::{ConfigSource, TomlSection},
    setting::{FromToml, ValueError, parse_choice, parse_duration, parse_text},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Minor,
    Major,
    Critical,
}

impl Level {
    pub const ALL: [Self; 3] = [Self::Minor, Self::Major, Self::Critical];

    pub fn name(self) -> &'static str {
        ["minor", "major", "critical"][self as usize]
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromToml for Level {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_choice(value, &Self::ALL.map(|level| (level.name(), level)))
    }

    fn shape() -> ValueShape {
        ValueShape::Word(Self::ALL.map(Self::name).into())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    pub metric: Metric,
    pub node: Option<Name>,
    /// A mount point, process, share or subscription.
    pub subject: Option<String>,
    /// By level. A rule that is switched off has none.
    pub thresholds: [Option<f64>; 3],
    /// It is low values that are bad.
    pub below: bool,
    /// How long a threshold must have been passed.
    pub duration: Duration,
    /// How far the value must come back for a level to end. Without it, a twentieth of the threshold.
    pub margin: Option<f64>,
}

impl Rule {
    /// Two rules with the same are about the same.
    pub fn id(&self) -> String {
        let parts = [
            Some(self.metric.name()),
            self.node.as_ref().map(Name::as_str),
            self.subject.as_deref(),
        ];
        parts.map(|part| part.unwrap_or("*")).join(" ")
    }

    pub(super) fn read(section: &mut TomlSection) -> Option<Self> {
        let metric: Option<Metric> = section.require(
            "metric",
            cause!(
                "config-give-metric",
                "name one, as in metric = \"disk_used_percent\""
            ),
        );
        let node = section.get("node");
        let subject: Option<String> = section.get("subject");
        let below = section
            .get("below")
            .unwrap_or(metric == Some(Metric::DiskFreeBytes));
        let (duration, enabled) = (
            section.get("for").unwrap_or_default(),
            section.get("enabled").unwrap_or(true),
        );
        let [minor, major, critical, margin] =
            ["minor", "major", "critical", "margin"].map(|key| {
                let (amount, metric) = section.get::<RawThreshold>(key).zip(metric)?;
                amount
                    .in_unit(metric.unit())
                    .map_err(|why| section.reject(key, why))
                    .ok()
            });
        let (metric, thresholds) = (metric?, [minor, major, critical]);
        if metric.is_expected() {
            section.reject(
                "metric",
                cause!(
                    "config-rule-on-expected-data",
                    "data that must come is set in [[monitor.expect]]"
                ),
            );
        } else if enabled && !Level::ALL.iter().any(|level| section.has(level.name())) {
            section.reject(
                "metric",
                cause!(
                    "config-no-threshold",
                    "the rule has no threshold; give minor, major or critical, or enabled = false"
                ),
            );
        } else if !thresholds.iter().flatten().is_sorted_by(|lower, higher| {
            if below {
                lower > higher
            } else {
                lower < higher
            }
        }) {
            let why = if below {
                cause!(
                    "config-thresholds-must-fall",
                    "the thresholds must fall from minor to critical; `below` turns that round"
                )
            } else {
                cause!(
                    "config-thresholds-must-rise",
                    "the thresholds must rise from minor to critical; `below` turns that round"
                )
            };
            let key = if critical.is_some() {
                "critical"
            } else {
                "major"
            };
            section.reject(key, why);
        }
        if subject.is_some() && !has_subjects(metric) {
            section.reject(
                "subject",
                cause!(
                    "config-metric-without-subjects",
                    "{metric} is about a node as a whole; remove this, or name the `node`",
                    metric
                ),
            );
        }
        let is_share_of_whole =
            metric.unit() == Unit::Percent && metric != Metric::ProcessCpuPercent;
        for level in Level::ALL {
            if is_share_of_whole
                && thresholds[level as usize].is_some_and(|percent| percent > 100.0)
            {
                section.reject(
                    level.name(),
                    cause!(
                        "config-over-100-percent",
                        "{metric} never passes 100; write a lower number",
                        metric
                    ),
                );
            }
        }
        let thresholds = if enabled { thresholds } else { [None; 3] };
        Some(Self {
            metric,
            node,
            subject,
            thresholds,
            below,
            duration,
            margin,
        })
    }
}

fn has_subjects(metric: Metric) -> bool {
    use Metric::*;
    !matches!(
        metric,
        CpuPercent
            | MemoryUsedPercent
            | LoadPerCore
            | NetworkIn
            | NetworkOut
            | ClockOffsetSeconds
            | NodeProblems
            | ForgedMessages
            | MissedProbes
            | BrokerOutageSeconds
    )
}

/// A threshold as it was written. Its metric says what it means.
enum RawThreshold {
    Number(f64),
    Text(String),
}

impl FromToml for RawThreshold {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        Ok(match value {
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map(|n| RawThreshold::Number(n as f64))?,
            DeValue::Float(number) => RawThreshold::Number(number.as_str().parse()?),
            _ => parse_text(value, |text| {
                Ok::<_, &str>(
                    text.trim()
                        .parse()
                        .map_or(RawThreshold::Text(text.trim().into()), RawThreshold::Number),
                )
            })?,
        })
    }

    fn shape() -> ValueShape {
        ValueShape::Amount
    }
}

impl RawThreshold {
    fn in_unit(self, unit: Unit) -> Result<f64, Cause> {
        let bytes = |text: &str| text.parse().ok().map(|ByteSize(size)| size as f64);
        let amount = match (self, unit) {
            (Self::Number(number), _) => Some(number),
            (Self::Text(text), Unit::Percent) => text
                .strip_suffix('%')
                .and_then(|text| text.trim().parse().ok()),
            (Self::Text(text), Unit::Seconds) => {
                parse_duration(&text).ok().map(|time| time.as_secs_f64())
            }
            (Self::Text(text), Unit::Bytes) => bytes(&text),
            (Self::Text(text), Unit::BytesPerSecond) => bytes(text.trim_end_matches("/s")),
            (Self::Text(_), Unit::Count) => None,
        };
        amount
            .filter(|amount| amount.is_finite() && *amount >= 0.0)
            .ok_or_else(|| match unit {
                Unit::Count | Unit::Percent => {
                    cause!("config-threshold-number", "write a number, 0 or more")
                }
                Unit::Seconds => {
                    cause!(
                        "config-threshold-seconds",
                        "write a number of seconds, or a time such as '10m'"
                    )
                }
                Unit::Bytes | Unit::BytesPerSecond => {
                    cause!(
                        "config-threshold-bytes",
                        "write a number of bytes, or a size such as '10GB'"
                    )
                }
            })
    }
}
