//! `[tables.NAME.rollups.TARGET]`: a table of totals that is kept up to date from a table of rows.

use std::collections::BTreeMap;

use chrono::{NaiveTime, Timelike};
use serde::Serialize;
use toml::de::DeValue;
use towpath_wire::cause;

use crate::reader::{ConfigSource, FromToml, TomlSection, ValueError, choices, parse_text};

/// The settings of one roll-up. It refers to columns by their names in the target table.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RollupConfig {
    /// The column with each row's time.
    pub time: String,
    pub every: RollupPeriod,
    pub zone: Option<String>,
    /// When a day begins, in minutes after midnight.
    pub day_starts: u32,
    /// The columns to group by, besides the period.
    pub by: Vec<String>,
    pub columns: BTreeMap<String, Aggregate>,
}

/// The span of time that one row of totals covers.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum RollupPeriod {
    Hour,
    Day,
    Month,
}

/// One column of totals, such as `avg(mm, 2)`.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Aggregate {
    pub function: AggregateFunction,
    /// The column to aggregate. It is `None` in `count(*)`.
    pub of: Option<String>,
    /// The number of decimal places.
    pub round: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum AggregateFunction {
    Sum,
    Avg,
    Min,
    Max,
    Count,
    First,
    Last,
}

impl RollupConfig {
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
        let zone = section.get("zone");
        let by = section.get("by").unwrap_or_default();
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

choices!(RollupPeriod: "hour" => Self::Hour, "day" => Self::Day, "month" => Self::Month);

impl FromToml for Aggregate {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        let expected_format = || {
            cause!(
                "config-aggregate",
                "write sum, avg, min, max, count, first or last with a column, \
            as in 'sum(mm)' or, rounded, 'avg(mm, 2)'"
            )
        };
        parse_text(value, |text| {
            parse_aggregate(text).ok_or_else(expected_format)
        })
    }
}

/// Parses `sum(mm)`, `count(*)`, or a sum or average with its decimal places, as in `avg(mm, 2)`.
fn parse_aggregate(text: &str) -> Option<Aggregate> {
    let (name, arguments) = text.trim().strip_suffix(')')?.split_once('(')?;
    let function = match name.trim().to_ascii_lowercase().as_str() {
        "sum" => AggregateFunction::Sum,
        "avg" => AggregateFunction::Avg,
        "min" => AggregateFunction::Min,
        "max" => AggregateFunction::Max,
        "count" => AggregateFunction::Count,
        "first" => AggregateFunction::First,
        "last" => AggregateFunction::Last,
        _ => return None,
    };
    let can_round = matches!(function, AggregateFunction::Sum | AggregateFunction::Avg);
    let (column, round) = match arguments.rsplit_once(',') {
        Some((column, places)) if can_round => {
            let places = places.trim().parse().ok().filter(|places| *places <= 30)?;
            (column, Some(places))
        }
        _ => (arguments, None),
    };
    let of = match column.trim() {
        "*" | "" if function == AggregateFunction::Count => None,
        "*" | "" => return None,
        column => Some(column.to_owned()),
    };
    Some(Aggregate {
        function,
        of,
        round,
    })
}
