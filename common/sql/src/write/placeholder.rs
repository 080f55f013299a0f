//! Frees the unique values of rows that cannot be deleted for a moment, by giving them others until they get their own.

use chrono::{DateTime, Days, NaiveDate};

use super::WriteTable;
use crate::{
    fit::fit,
    table::Column,
    value::{Row, Type, Value},
};

/// The stored row with a placeholder in each unique key that `wanted` changes. `None` if it changes none that can take one.
/// No two rows of a transaction may have the same `number`.
pub(super) fn with_placeholders(
    destination: &WriteTable,
    stored: &Row,
    wanted: &Row,
    number: u32,
    is_unchecked: bool,
) -> Option<Row> {
    let shape = destination.plan.shape();
    // A foreign key that is on would hand the placeholder down to the children.
    let is_referred_to = |name| {
        !is_unchecked
            && destination
                .rules
                .children
                .iter()
                .any(|child| child.key.parent.columns.contains(name))
    };
    let mut aside = None;
    for unique in destination
        .rules
        .table
        .iter()
        .flat_map(|table| &table.uniques)
    {
        let indexes = Vec::from_iter(
            shape
                .updatable_indexes()
                .filter(|&index| unique.contains(&shape.columns[index].name)),
        );
        if indexes
            .iter()
            .all(|&index| stored[index].is(&wanted[index]))
        {
            continue;
        }
        let mut free = indexes
            .into_iter()
            .filter(|&index| !is_referred_to(&shape.columns[index].name));
        if let Some((index, value)) =
            free.find_map(|index| Some((index, placeholder(&shape.columns[index], number)?)))
        {
            aside.get_or_insert_with(|| stored.clone())[index] = value;
        }
    }
    aside
}

/// NULL, or else a value from the far end of the column's range, which no row is likely to have.
fn placeholder(column: &Column, number: u32) -> Option<Value> {
    let below_digits =
        |digits: u32| Value::Int(10i128.pow(digits.min(15)) - 1 - i128::from(number));
    let value = match column.kind {
        _ if !column.is_required => Value::Null,
        Type::Int { max, .. } => Value::Int(max - i128::from(number)),
        Type::Decimal(Some((digits, scale))) => below_digits(digits.saturating_sub(scale)),
        Type::Decimal(None) | Type::Numeric | Type::Float64 => below_digits(15),
        Type::Text(_) | Type::Any => Value::Text(format!("~{number:x}")),
        Type::Bytes(_) => Value::Bytes(format!("~{number:x}").into()),
        Type::Uuid => Value::Text(format!("00000000-0000-4000-8000-{number:012x}")),
        Type::Date | Type::DateTime(_) => Value::Date(
            NaiveDate::from_ymd_opt(9999, 12, 31)?.checked_sub_days(Days::new(number.into()))?,
        ),
        Type::Instant(_) => Value::Instant(DateTime::from_timestamp(1 + i64::from(number), 0)?),
        _ => return None,
    };
    fit(value, &column.kind).ok()
}
