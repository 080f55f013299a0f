//! `[tables.NAME.rollups.TARGET]`: a table of totals that follows a table of rows.

use std::collections::BTreeMap;

use chrono::{NaiveTime, Timelike};
use serde::Serialize;
use toml::de::DeValue;
use towpath_wire::cause;

use crate::{
    section::{ConfigSource, TomlSection},
    setting::{FromToml, ValueError, choices, parse_text},
};

/// Its columns are named as the target table has them.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Rollup {
    pub time: String,
    pub every: Period,
    pub zone: Option<String>,
    /// In minutes after midnight.
    pub day_starts: u32,
    pub by: Vec<String>,
    pub columns: BTreeMap<String, Aggregate>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum Period {
    Hour,
    Day,
    Month,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Aggregate {
    pub function: Function,
    /// `None` in `count(*)`.
    pub of: Option<String>,
    pub round: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum Function {
    Sum,
    Avg,
    Min,
    Max,
    Count,
    First,
    Last,
}

impl Rollup {
    pub(crate) fn read(section: &mut TomlSection) -> Option<Self> {
        let time = section.require(
            "time",
            cause!(
                "config-give-time-column",
                "name the column that has each row's time"
            ),
        );
        let every = section.require(
            "every",
            cause!("config-give-period", "choose one of hour, day, month"),
        );
        let (zone, by) = (section.get("zone"), section.get("by").unwrap_or_default());
        let day_starts = section.get::<NaiveTime>("day_starts").unwrap_or_default();
        if day_starts.second() > 0 {
            section.reject(
                "day_starts",
                cause!(
                    "config-day-starts",
                    "write a time of day without seconds, such as '08:00'"
                ),
            );
        }
        let day_starts = day_starts.num_seconds_from_midnight() / 60;
        let columns = section.read_named("columns", TomlSection::get);
        if !section.has("columns") {
            section.reject(
                "columns",
                cause!(
                    "config-rollup-columns",
                    "missing; write them as in columns = {example}",
                    example = "{ mm = \"sum(drp)\" }"
                ),
            );
        }
        Some(Self {
            time: time?,
            every: every?,
            zone,
            day_starts,
            by,
            columns,
        })
    }
}

choices!(Period: "hour" => Self::Hour, "day" => Self::Day, "month" => Self::Month);

impl FromToml for Aggregate {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        let parse = |text: &str| {
            let (name, inside) = text.trim().strip_suffix(')')?.split_once('(')?;
            let all = [
                Function::Sum,
                Function::Avg,
                Function::Min,
                Function::Max,
                Function::Count,
                Function::First,
                Function::Last,
            ];
            let function = all
                .into_iter()
                .find(|function| format!("{function:?}").eq_ignore_ascii_case(name.trim()))?;
            let (of, round) = match (inside.rsplit_once(','), function) {
                (Some((of, places)), Function::Sum | Function::Avg) => (
                    of,
                    Some(places.trim().parse().ok().filter(|places| *places <= 30)?),
                ),
                _ => (inside, None),
            };
            let of = Some(of.trim().to_owned()).filter(|of| !matches!(of.as_str(), "*" | ""));
            (of.is_some() || function == Function::Count).then_some(Self {
                function,
                of,
                round,
            })
        };
        parse_text(value, |text| {
            parse(text).ok_or_else(|| cause!("config-aggregate", "write sum, avg, min, max, count, first or last with a column, as in 'sum(mm)' or, rounded, 'avg(mm, 2)'"))
        })
    }
}
