//! `[priority]`: what decides which waiting letter or download goes first.
//!
//! All that waits gains points at the same rate. So the rest of a score comes to a head start in time,
//! and the order of a backlog needs no recomputing as time passes.

use std::{collections::BTreeMap, sync::Arc};

use chrono::TimeDelta;
use toml::de::DeValue;
use towpath_wire::{Priority, cause};

use crate::reader::{BoundedNumber, ConfigSource, FromToml, TomlSection, ValueError, ValueShape};

#[derive(Debug, Clone, PartialEq)]
pub struct Weights {
    emergency: i64,
    urgent: i64,
    deferred: i64,
    receipt: i64,
    per_minute: i64,
    /// For a deadline that is now. Each minute that is left takes `per_minute` off it.
    deadline: i64,
    /// These two have their keys in upper case.
    types: BTreeMap<String, i64>,
    senders: BTreeMap<String, i64>,
}

/// What speaks for a letter or a download.
#[derive(Default)]
pub struct Claim<'a> {
    pub stated: Priority,
    /// A message's type, or a file's extension.
    pub kind: Option<&'a str>,
    /// The names that its sender goes by.
    pub senders: &'a [&'a str],
    pub wants_receipt: bool,
    pub time_left: Option<TimeDelta>,
}

impl Default for Weights {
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

impl Weights {
    pub fn head_start(&self, factors: &Claim) -> TimeDelta {
        let time = |points: i64| TimeDelta::milliseconds(points * 60_000 / self.per_minute);
        let nearness = factors
            .time_left
            .map(|left| (time(self.deadline) - left).max(TimeDelta::zero()));
        time(self.points(factors)) + nearness.unwrap_or_default()
    }

    /// Whether a letter takes the queue that overtakes the other.
    pub fn is_urgent(&self, factors: &Claim) -> bool {
        matches!(factors.stated, Priority::Emergency | Priority::Urgent)
            || self.points(factors) >= self.urgent
    }

    fn points(&self, factors: &Claim) -> i64 {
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
        let weights = Weights {
            types: [("FFM".into(), 30)].into(),
            senders: [("PEKFMXH".into(), 1000)].into(),
            ..Weights::default()
        };
        let plain = Claim::default;
        let stated = |code: &str| Claim {
            stated: code.parse().unwrap(),
            ..plain()
        };
        let due_in = |hours| Claim {
            time_left: Some(TimeDelta::hours(hours)),
            ..plain()
        };
        let deferred_manifest = Claim {
            kind: Some("ffm"),
            ..stated("QD")
        };
        let favoured_sender = Claim {
            senders: &["other", "PEKFMXH"],
            wants_receipt: true,
            ..plain()
        };
        let assert_score = |factors: Claim, minutes, is_urgent| {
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

        let impatient = Weights {
            per_minute: 100,
            ..weights
        };
        assert_eq!(impatient.head_start(&stated("urgent")).num_minutes(), 10);
    }
}
