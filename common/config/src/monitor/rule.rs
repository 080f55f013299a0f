//! `[[monitor.rule]]`: thresholds on a metric.

use std::time::Duration;

use towpath_wire::{Name, cause};

use super::threshold::RawThreshold;
use super::{AlertLevel, Metric, MetricUnit};
use crate::reader::TomlSection;

/// Raises an alert when a metric passes a threshold.
#[derive(Debug, Clone, PartialEq)]
pub struct RuleConfig {
    pub metric: Metric,
    /// Limits the rule to one node.
    pub node: Option<Name>,
    /// Limits the rule to one mount point, process, share or subscription.
    pub subject: Option<String>,
    /// The thresholds, indexed by level. A rule that is switched off has none.
    pub thresholds: [Option<f64>; 3],
    /// Low values are bad, and not high ones.
    pub below: bool,
    /// How long a threshold must have been passed before the alert is raised.
    pub duration: Duration,
    /// How far the value must come back for a level to end. The default is a twentieth of the
    /// threshold.
    pub margin: Option<f64>,
}

impl RuleConfig {
    /// Two rules with the same id apply to the same readings.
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
        let duration = section.get("for").unwrap_or_default();
        let enabled = section.get("enabled").unwrap_or(true);
        let mut read_amount = |key| {
            let amount: RawThreshold = section.get(key)?;
            section.accept(key, amount.in_unit(metric?.unit()))
        };
        let thresholds = AlertLevel::ALL.map(|level| read_amount(level.name()));
        let margin = read_amount("margin");
        let mut rule = Self {
            metric: metric?,
            node,
            subject,
            thresholds,
            below,
            duration,
            margin,
        };
        rule.check_thresholds(section, enabled);
        rule.check_subject(section);
        rule.check_percentages(section);
        if !enabled {
            rule.thresholds = [None; 3];
        }
        Some(rule)
    }

    fn check_thresholds(&self, section: &TomlSection, enabled: bool) {
        let is_worse = |lower: &&f64, higher: &&f64| {
            if self.below {
                lower > higher
            } else {
                lower < higher
            }
        };
        if self.metric.is_expected() {
            section.reject(
                "metric",
                cause!(
                    "config-rule-on-expected-data",
                    "data that must come is set in [[monitor.expect]]"
                ),
            );
        } else if enabled
            && !AlertLevel::ALL
                .iter()
                .any(|level| section.has(level.name()))
        {
            section.reject(
                "metric",
                cause!(
                    "config-no-threshold",
                    "the rule has no threshold; give minor, major or critical, or enabled = false"
                ),
            );
        } else if !self.thresholds.iter().flatten().is_sorted_by(is_worse) {
            let why = if self.below {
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
            let key = if self.thresholds[AlertLevel::Critical as usize].is_some() {
                "critical"
            } else {
                "major"
            };
            section.reject(key, why);
        }
    }

    fn check_subject(&self, section: &TomlSection) {
        let metric = self.metric;
        if self.subject.is_some() && !has_subjects(metric) {
            section.reject(
                "subject",
                cause!(
                    "config-metric-without-subjects",
                    "{metric} is about a node as a whole; remove this, or name the `node`",
                    metric
                ),
            );
        }
    }

    fn check_percentages(&self, section: &TomlSection) {
        let metric = self.metric;
        // A process's CPU use is measured against one core, so it can pass 100.
        let is_share_of_whole =
            metric.unit() == MetricUnit::Percent && metric != Metric::ProcessCpuPercent;
        for level in AlertLevel::ALL {
            if is_share_of_whole
                && self.thresholds[level as usize].is_some_and(|percent| percent > 100.0)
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
    }
}

/// Whether a node has several readings of `metric`, such as one for each disk.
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
