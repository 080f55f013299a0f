//! Frees the unique values of rows that may not be deleted, by giving those rows temporary values.

use chrono::{DateTime, Days, NaiveDate};
use towpath_sql::table::Column;
use towpath_sql::value::fit::fit;
use towpath_sql::value::{ColumnType, Row, Value};

use super::table::WriteTable;

/// The stored row with a placeholder in each unique key that `wanted` changes.
///
/// Returns `None` if no such key can take a placeholder. `number` makes the placeholders unique, so
/// it must differ for each row of a table within one transaction.
pub(super) fn with_placeholders(
    destination: &WriteTable,
    stored: &Row,
    wanted: &Row,
    number: u32,
    is_unchecked: bool,
) -> Option<Row> {
    let shape = destination.plan.shape();
    let rules = destination.rules;
    // A foreign key that is on would pass the placeholder on to the children.
    let would_cascade = |name| {
        !is_unchecked
            && rules
                .children
                .iter()
                .any(|child| child.key.parent.columns.contains(name))
    };
    let mut changed_row = None;
    for unique in rules.table.iter().flat_map(|table| &table.uniques) {
        let is_in_key = |&index: &usize| unique.contains(&shape.columns[index].name);
        let indexes = Vec::from_iter(shape.updatable_indexes().filter(is_in_key));
        if indexes
            .iter()
            .all(|&index| stored[index].is(&wanted[index]))
        {
            continue;
        }
        let replacement = indexes
            .into_iter()
            .filter(|&index| !would_cascade(&shape.columns[index].name))
            .find_map(|index| Some((index, placeholder(&shape.columns[index], number)?)));
        if let Some((index, value)) = replacement {
            let row = changed_row.get_or_insert_with(|| stored.clone());
            row[index] = value;
        }
    }
    changed_row
}

/// NULL if the column allows it. Otherwise a value from the far end of the column's range, which no
/// real row is likely to have.
fn placeholder(column: &Column, number: u32) -> Option<Value> {
    let below_digits =
        |digits: u32| Value::Int(10i128.pow(digits.min(15)) - 1 - i128::from(number));
    let value = match column.kind {
        _ if !column.is_required => Value::Null,
        ColumnType::Int { max, .. } => Value::Int(max - i128::from(number)),
        ColumnType::Decimal(Some((digits, scale))) => below_digits(digits.saturating_sub(scale)),
        ColumnType::Decimal(None) | ColumnType::Numeric | ColumnType::Float64 => below_digits(15),
        ColumnType::Text(_) | ColumnType::Any => Value::Text(format!("~{number:x}")),
        ColumnType::Bytes(_) => Value::Bytes(format!("~{number:x}").into()),
        ColumnType::Uuid => Value::Text(format!("00000000-0000-4000-8000-{number:012x}")),
        ColumnType::Date | ColumnType::DateTime(_) => {
            let last_day = NaiveDate::from_ymd_opt(9999, 12, 31)?;
            Value::Date(last_day.checked_sub_days(Days::new(number.into()))?)
        }
        ColumnType::Instant(_) => {
            Value::Instant(DateTime::from_timestamp(1 + i64::from(number), 0)?)
        }
        _ => return None,
    };
    fit(value, &column.kind).ok()
}
