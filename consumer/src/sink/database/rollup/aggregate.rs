//! Computes one aggregate over the rows of a group. As in SQL, NULL values are ignored.

use std::cmp::Ordering;

use anyhow::{Result, bail};
use bigdecimal::{BigDecimal, RoundingMode};
use towpath_config::{Aggregate, AggregateFunction};
use towpath_sql::mapping::filter::compare;
use towpath_sql::table::Column;
use towpath_sql::value::fit::decimal;
use towpath_sql::value::{ColumnType, Value};
use towpath_wire::cause;

/// The type of an aggregate of the column `input`. Fails if the function needs numbers and the
/// column has none.
pub(super) fn result_type(aggregate: &Aggregate, input: &Column) -> Result<ColumnType> {
    Ok(match (aggregate.function, &input.kind, aggregate.round) {
        (AggregateFunction::Count, ..) => ColumnType::signed(64),
        (
            AggregateFunction::Min
            | AggregateFunction::Max
            | AggregateFunction::First
            | AggregateFunction::Last,
            kind,
            _,
        ) => kind.clone(),
        (_, kind, _) if kind.family() != "numbers" => {
            bail!(cause!(
                "rollup-not-numbers",
                "{column} does not hold numbers",
                column = input.name
            ))
        }
        (_, _, Some(decimals)) => ColumnType::Decimal(Some((35 + decimals, decimals))),
        (AggregateFunction::Avg, ..) | (_, ColumnType::Float32 | ColumnType::Float64, _) => {
            ColumnType::Float64
        }
        (_, ColumnType::Decimal(Some((digits, scale))), _) => {
            ColumnType::Decimal(Some((digits + 10, *scale)))
        }
        (_, ColumnType::Decimal(None) | ColumnType::Numeric, _) => ColumnType::Decimal(None),
        _ => ColumnType::signed(64),
    })
}

/// The running state of one aggregate.
#[derive(Default)]
pub(super) struct Accumulator {
    /// How many values were not NULL.
    count: u64,
    /// The sum of the finite values. It is exact, so it does not depend on the order of the rows.
    sum: BigDecimal,
    /// The sum of the infinite and NaN values.
    non_finite_sum: f64,
    /// The minimum, maximum, first or last value so far.
    chosen: Option<Value>,
}

impl Accumulator {
    /// Adds a value. Values must come in the order of their time.
    pub(super) fn add(&mut self, function: AggregateFunction, value: &Value) {
        if *value == Value::Null {
            return;
        }
        self.count += 1;
        let beats = |wanted| {
            self.chosen
                .as_ref()
                .is_none_or(|chosen| compare(value, chosen) == Some(wanted))
        };
        let is_chosen = match function {
            AggregateFunction::Min => beats(Ordering::Less),
            AggregateFunction::Max => beats(Ordering::Greater),
            AggregateFunction::First => self.chosen.is_none(),
            AggregateFunction::Last => true,
            AggregateFunction::Count => false,
            AggregateFunction::Sum | AggregateFunction::Avg => {
                match (decimal(value), value) {
                    (Some(number), _) => self.sum += number,
                    (None, Value::Float(special)) => self.non_finite_sum += special,
                    (None, _) => self.non_finite_sum = f64::NAN,
                }
                false
            }
        };
        if is_chosen {
            self.chosen = Some(value.clone());
        }
    }

    /// The result, as a value for a column of the type `kind`.
    pub(super) fn finish(self, aggregate: &Aggregate, kind: &ColumnType) -> Value {
        let exact = match aggregate.function {
            AggregateFunction::Count => return Value::Int(self.count.into()),
            _ if !self.non_finite_sum.is_finite() => return Value::Float(self.non_finite_sum),
            AggregateFunction::Sum if self.count > 0 => self.sum,
            AggregateFunction::Avg if self.count > 0 => self.sum / BigDecimal::from(self.count),
            _ => return self.chosen.unwrap_or(Value::Null),
        };
        match (aggregate.round, kind) {
            (Some(decimals), _) => {
                Value::Decimal(exact.with_scale_round(decimals.into(), RoundingMode::HalfUp))
            }
            (None, ColumnType::Float64) => {
                Value::Float(exact.to_scientific_notation().parse().unwrap_or(f64::NAN))
            }
            _ => Value::Decimal(exact),
        }
    }
}
