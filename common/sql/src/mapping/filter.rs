//! `only`: which rows are taken.

use std::cmp::Ordering;

use anyhow::{Result, bail};
use towpath_config::Condition;
use towpath_wire::cause;

use crate::value::{
    Length, Type, Value,
    fit::{decimal, fit, fully_typed, interpret},
};

/// Refuses a condition that no value could be compared with, since it would drop every row in
/// silence.
pub(crate) fn check(condition: &Condition, kind: &Type) -> Result<()> {
    let is_a_time = matches!(
        kind,
        Type::Date | Type::Time(_) | Type::DateTime(_) | Type::Instant(_)
    );
    for literal in condition
        .any_of
        .iter()
        .chain(&condition.min)
        .chain(&condition.max)
    {
        match fit(Value::Text(literal.clone()), kind) {
            Err((value, _)) if matches!(kind, Type::Instant(_)) => {
                bail!(cause!(
                    "filter-needs-offset",
                    "write {value} with its offset, as 2026-01-01T00:00:00+08:00",
                    value = value.brief()
                ))
            }
            Err((value, _))
                if is_a_time || (decimal(&value).is_none() && !matches!(kind, Type::Text(_))) =>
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
    if condition.is_numeric && matches!(kind, Type::Text(_)) {
        bail!(cause!(
            "filter-on-text",
            "the column holds text, in which 9 comes after 1000; if that order is meant, put min and max in quotes"
        ));
    }
    let [min, max] = [&condition.min, &condition.max]
        .map(|bound| Some(interpret(Value::Text(bound.clone()?), kind)));
    if min
        .zip(max)
        .is_some_and(|(min, max)| compare(&min, &max) == Some(Ordering::Greater))
    {
        bail!(cause!(
            "filter-min-above-max",
            "min is above max, so no row would be taken"
        ));
    }
    Ok(())
}

pub(crate) fn holds(
    Condition {
        any_of, min, max, ..
    }: &Condition,
    value: &Value,
    kind: &Type,
) -> bool {
    let value = &*fully_typed(value, kind);
    let is = |literal: &String, wanted: fn(Ordering) -> bool| match (value, kind) {
        // The padding of a `char(n)` does not count.
        (Value::Text(text), Type::Text(Length::Fixed(_))) => wanted(
            text.trim_end_matches(' ')
                .cmp(literal.trim_end_matches(' ')),
        ),
        _ => compare(value, &interpret(Value::Text(literal.clone()), kind)).is_some_and(wanted),
    };
    (any_of.is_empty() || any_of.iter().any(|literal| is(literal, Ordering::is_eq)))
        && min.iter().all(|min| is(min, Ordering::is_ge))
        && max.iter().all(|max| is(max, Ordering::is_le))
}

/// `None` where there is no order, as with NULL.
pub(crate) fn compare(a: &Value, b: &Value) -> Option<Ordering> {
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
