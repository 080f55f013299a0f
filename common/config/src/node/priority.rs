//! `[priority]`: which waiting letter or download goes first.
//!
//! Each item has a score in points, and gains points at the same rate while it waits. So the rest
//! of its score can be expressed as a head start in time, and the order of a backlog never has to
//! be computed again.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::TimeDelta;
use toml::de::DeValue;
use towpath_wire::{Priority, cause};

use crate::reader::{BoundedNumber, ConfigSource, FromToml, TomlSection, ValueError, ValueShape};

/// The points that each factor adds to a score.
#[derive(Debug, Clone, PartialEq)]
pub struct PriorityConfig {
    emergency: i64,
    urgent: i64,
    deferred: i64,
    /// The points for a letter that wants a receipt.
    receipt: i64,
    /// The points for each minute of waiting.
    per_minute: i64,
    /// The points for a deadline that is now. Each minute that is left takes `per_minute` off them.
    deadline: i64,
    /// The points by message type or file extension, in upper case.
    types: BTreeMap<String, i64>,
    /// The points by sender, in upper case.
    senders: BTreeMap<String, i64>,
}

/// The facts about a letter or a download that decide its score.
#[derive(Default)]
pub struct PriorityFactors<'a> {
    /// The priority that the sender has stated.
    pub stated: Priority,
    /// A message's type, or a file's extension.
    pub kind: Option<&'a str>,
    /// All names of the sender. The one with the most points counts.
    pub senders: &'a [&'a str],
    pub wants_receipt: bool,
    /// The time until the deadline.
    pub time_left: Option<TimeDelta>,
}

impl Default for PriorityConfig {
    fn default() -> Self {
        Self {
            emergency: 2000,
            urgent: 1000,
            deferred: -60,
            receipt: 5,
            per_minute: 1,
            deadline: 720,
            types: BTreeMap::new(),
            senders: BTreeMap::new(),
        }
    }
}

impl PriorityConfig {
    /// Returns the score as a time: the item is ordered as if it had arrived so much earlier.
    pub fn head_start(&self, factors: &PriorityFactors) -> TimeDelta {
        let time = |points: i64| TimeDelta::milliseconds(points * 60_000 / self.per_minute);
        let nearness = factors
            .time_left
            .map(|left| (time(self.deadline) - left).max(TimeDelta::zero()));
        time(self.points(factors)) + nearness.unwrap_or_default()
    }

    /// Whether a letter goes into its recipient's urgent queue, which overtakes the other.
    pub fn is_urgent(&self, factors: &PriorityFactors) -> bool {
        matches!(factors.stated, Priority::Emergency | Priority::Urgent)
            || self.points(factors) >= self.urgent
    }

    /// The score without the points for waiting and for a deadline.
    fn points(&self, factors: &PriorityFactors) -> i64 {
        let stated = match factors.stated {
            Priority::Emergency => self.emergency,
            Priority::Urgent => self.urgent,
            Priority::Normal => 0,
            Priority::Deferred => self.deferred,
        };
        let kind = factors
            .kind
            .and_then(|kind| self.types.get(&kind.to_uppercase()));
        let sender = factors
            .senders
            .iter()
            .filter_map(|sender| self.senders.get(&sender.to_uppercase()))
            .max();
        let receipt = if factors.wants_receipt {
            self.receipt
        } else {
            0
        };
        stated + kind.unwrap_or(&0) + sender.unwrap_or(&0) + receipt
    }

    pub(crate) fn read(root: &mut TomlSection) -> Arc<Self> {
        let read = root.read_within("priority", |section| {
            let default = Self::default();
            let mut points = |key, default| {
                section
                    .get(key)
                    .map_or(default, |PriorityPoints(points)| points)
            };
            let weights = Self {
                emergency: points("emergency", default.emergency),
                urgent: points("urgent", default.urgent),
                deferred: points("deferred", default.deferred),
                receipt: points("receipt", default.receipt),
                deadline: points("deadline", default.deadline),
                per_minute: section
                    .get("per_minute")
                    .map_or(default.per_minute, |BoundedNumber::<1, 100_000>(rate)| {
                        rate.into()
                    }),
                types: read_points_by_name(section, "types"),
                senders: read_points_by_name(section, "senders"),
            };
            if weights.urgent <= weights.receipt.max(0) {
                section.reject(
                    "urgent",
                    cause!(
                        "config-all-urgent",
                        "every letter would be urgent; make it more than 0 and than `receipt`"
                    ),
                );
            }
            weights
        });
        Arc::new(read.unwrap_or_default())
    }
}

fn read_points_by_name(section: &mut TomlSection, key: &'static str) -> BTreeMap<String, i64> {
    let named = section
        .read_named(key, |section, name| section.get(name))
        .into_iter();
    named
        .map(|(name, PriorityPoints(points))| (name.trim_start_matches('.').to_uppercase(), points))
        .collect()
}

struct PriorityPoints(i64);

impl FromToml for PriorityPoints {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        let points = value
            .as_integer()
            .and_then(|number| number.as_str().parse().ok());
        let points = points.filter(|points| (-100_000..=100_000).contains(points));
        Ok(Self(points.ok_or_else(|| {
            cause!(
                "config-points",
                "write a whole number from -100000 to 100000, without quotes"
            )
        })?))
    }

    fn shape() -> ValueShape {
        ValueShape::Integer(-100_000, 100_000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_of_a_score_is_worth_so_many_minutes_of_waiting() {
        let weights = PriorityConfig {
            types: [("FFM".into(), 30)].into(),
            senders: [("PEKFMXH".into(), 1000)].into(),
            ..PriorityConfig::default()
        };
        let plain = PriorityFactors::default;
        let stated = |code: &str| PriorityFactors {
            stated: code.parse().unwrap(),
            ..plain()
        };
        let due_in = |hours| PriorityFactors {
            time_left: Some(TimeDelta::hours(hours)),
            ..plain()
        };
        let deferred_manifest = PriorityFactors {
            kind: Some("ffm"),
            ..stated("QD")
        };
        let favoured_sender = PriorityFactors {
            senders: &["other", "PEKFMXH"],
            wants_receipt: true,
            ..plain()
        };
        let assert_score = |factors: PriorityFactors, minutes, is_urgent| {
            assert_eq!(weights.head_start(&factors).num_minutes(), minutes);
            assert_eq!(weights.is_urgent(&factors), is_urgent, "{minutes} minutes");
        };
        assert_score(plain(), 0, false);
        assert_score(stated("SS"), 2000, true);
        assert_score(stated("ff"), 1000, true);
        assert_score(deferred_manifest, -30, false);
        assert_score(favoured_sender, 1005, true);
        assert_score(due_in(1), 660, false);
        assert_score(due_in(100), 0, false);

        let impatient = PriorityConfig {
            per_minute: 100,
            ..weights
        };
        assert_eq!(impatient.head_start(&stated("urgent")).num_minutes(), 10);
    }
}
