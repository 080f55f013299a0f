//! The `only` setting of a table: which rows are taken.

use std::cmp::Ordering;

use anyhow::{Result, bail};
use towpath_config::ColumnCondition;
use towpath_wire::cause;

use crate::value::fit::{decimal, fit, fully_typed, interpret};
use crate::value::{ColumnLength, ColumnType, Value};

/// Refuses a condition that cannot be compared with the values of a column of this type. Such a
/// condition would silently drop every row.
pub fn check(condition: &ColumnCondition, kind: &ColumnType) -> Result<()> {
    let is_a_time = matches!(
        kind,
        ColumnType::Date | ColumnType::Time(_) | ColumnType::DateTime(_) | ColumnType::Instant(_)
    );
    let bounds = condition.min.iter().chain(&condition.max);
    for literal in condition.any_of.iter().chain(bounds) {
        match fit(Value::Text(literal.clone()), kind) {
            Err((value, _)) if matches!(kind, ColumnType::Instant(_)) => {
                bail!(cause!(
                    "filter-needs-offset",
                    "write {value} with its offset, as 2026-01-01T00:00:00+08:00",
                    value = value.brief()
                ))
            }
            Err((value, _))
                if is_a_time
                    || (decimal(&value).is_none() && !matches!(kind, ColumnType::Text(_))) =>
            {
                bail!(cause!(
                    "filter-value-unfit",
                    "{value} is not a value that the column can have",
                    value = value.brief()
                ))
            }
            _ => {}
        }
    }
    if condition.is_numeric && matches!(kind, ColumnType::Text(_)) {
        bail!(cause!(
            "filter-on-text",
            "the column holds text, in which 9 comes after 1000; if that order is meant, put min and max in quotes"
        ));
    }
    let typed = |bound: &String| interpret(Value::Text(bound.clone()), kind);
    if let Some(min) = &condition.min
        && let Some(max) = &condition.max
        && compare(&typed(min), &typed(max)) == Some(Ordering::Greater)
    {
        bail!(cause!(
            "filter-min-above-max",
            "min is above max, so no row would be taken"
        ));
    }
    Ok(())
}

/// Whether a value of a column of this type meets a condition. NULL meets no test.
pub fn holds(condition: &ColumnCondition, value: &Value, kind: &ColumnType) -> bool {
    let ColumnCondition {
        any_of, min, max, ..
    } = condition;
    let value = &*fully_typed(value, kind);
    let order_to = |literal: &String| match (value, kind) {
        // The padding of a `char(n)` does not count.
        (Value::Text(text), ColumnType::Text(ColumnLength::Fixed(_))) => {
            let unpadded = text.trim_end_matches(' ');
            Some(unpadded.cmp(literal.trim_end_matches(' ')))
        }
        _ => compare(value, &interpret(Value::Text(literal.clone()), kind)),
    };
    let is = |literal: &String, wanted: fn(Ordering) -> bool| order_to(literal).is_some_and(wanted);
    (any_of.is_empty() || any_of.iter().any(|literal| is(literal, Ordering::is_eq)))
        && min.iter().all(|min| is(min, Ordering::is_ge))
        && max.iter().all(|max| is(max, Ordering::is_le))
}

/// Compares two values. Numbers of different types are compared exactly. `None` if the two have no
/// order, as with NULL.
pub fn compare(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Value::Text(a), Value::Text(b)) => Some(a.cmp(b)),
        (Value::Bytes(a), Value::Bytes(b)) => Some(a.cmp(b)),
        (Value::Date(a), Value::Date(b)) => Some(a.cmp(b)),
        (Value::Time(a), Value::Time(b)) => Some(a.cmp(b)),
        (Value::DateTime(a), Value::DateTime(b)) => Some(a.cmp(b)),
        (Value::Instant(a), Value::Instant(b)) => Some(a.cmp(b)),
        _ => Some(decimal(a)?.cmp(&decimal(b)?)),
    }
}
