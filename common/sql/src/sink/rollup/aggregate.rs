//! Computes one aggregate over the rows of a group. As in SQL, NULL values are ignored.

use std::cmp::Ordering;

use anyhow::{Result, bail};
use bigdecimal::{BigDecimal, RoundingMode};
use towpath_config::{Aggregate, Function};
use towpath_wire::cause;

use crate::{
    mapping::filter::compare,
    table::Column,
    value::{Type, Value, fit::decimal},
};

/// The type of an aggregate of the column `input`. Fails if the function needs numbers and the
/// column has none.
pub(super) fn result_type(aggregate: &Aggregate, input: &Column) -> Result<Type> {
    Ok(match (aggregate.function, &input.kind, aggregate.round) {
        (Function::Count, ..) => Type::signed(64),
        (Function::Min | Function::Max | Function::First | Function::Last, kind, _) => kind.clone(),
        (_, kind, _) if kind.family() != "numbers" => {
            bail!(cause!(
                "rollup-not-numbers",
                "{column} does not hold numbers",
                column = input.name
            ))
        }
        (_, _, Some(decimals)) => Type::Decimal(Some((35 + decimals, decimals))),
        (Function::Avg, ..) | (_, Type::Float32 | Type::Float64, _) => Type::Float64,
        (_, Type::Decimal(Some((digits, scale))), _) => Type::Decimal(Some((digits + 10, *scale))),
        (_, Type::Decimal(None) | Type::Numeric, _) => Type::Decimal(None),
        _ => Type::signed(64),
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
    pub(super) fn add(&mut self, function: Function, value: &Value) {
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
            Function::Min => beats(Ordering::Less),
            Function::Max => beats(Ordering::Greater),
            Function::First => self.chosen.is_none(),
            Function::Last => true,
            Function::Count => false,
            Function::Sum | Function::Avg => {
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
    pub(super) fn finish(self, aggregate: &Aggregate, kind: &Type) -> Value {
        let exact = match aggregate.function {
            Function::Count => return Value::Int(self.count.into()),
            _ if !self.non_finite_sum.is_finite() => return Value::Float(self.non_finite_sum),
            Function::Sum if self.count > 0 => self.sum,
            Function::Avg if self.count > 0 => self.sum / BigDecimal::from(self.count),
            _ => return self.chosen.unwrap_or(Value::Null),
        };
        match (aggregate.round, kind) {
            (Some(decimals), _) => {
                Value::Decimal(exact.with_scale_round(decimals.into(), RoundingMode::HalfUp))
            }
            (None, Type::Float64) => {
                Value::Float(exact.to_scientific_notation().parse().unwrap_or(f64::NAN))
            }
            _ => Value::Decimal(exact),
        }
    }
}
