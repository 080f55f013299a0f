//! The conversions that a mapping asks for in one column, as steps that each value goes through.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use bigdecimal::{BigDecimal, RoundingMode};
use chrono::TimeZone;
use chrono::format::{Parsed, StrftimeItems};
use chrono_tz::Tz;
use encoding_rs::Encoding;
use towpath_config::ColumnMapping;
use towpath_wire::{Cause, cause};

use crate::value::fit::{Misfit, decimal, interpret};
use crate::value::{ColumnType, Value, literal};

/// The steps for one column. Their order is fixed, whatever their order in the config.
pub struct ValueRule {
    steps: Vec<RuleStep>,
    /// The type of the values that come out.
    pub kind: ColumnType,
}

/// One conversion. Each is named after its setting.
enum RuleStep {
    /// `encoding`: reads bytes as text.
    Decode(&'static Encoding),
    /// Turns these codes into NULL.
    Null(Vec<Value>),
    /// Replaces codes by their meanings. The second value is for all other codes.
    Lookup(HashMap<String, String>, Option<String>),
    /// Reads a date or time by this strftime format.
    Parse(String),
    FromZone(Tz),
    ToZone(Tz),
    /// Prints a date or time by this strftime format.
    Format(String),
    /// Multiplies by the first number, and adds the second.
    Scale(BigDecimal, BigDecimal),
    /// Rounds to this many decimals, with halves away from zero.
    Round(u32),
}

impl ValueRule {
    /// Checks a column's settings. `kind` is the type of the values that go in.
    pub fn new(mapping: &ColumnMapping, kind: ColumnType) -> Result<Self> {
        let mut rule = Self {
            steps: Vec::new(),
            kind,
        };
        if let Some(label) = &mapping.encoding {
            rule.push(RuleStep::Decode(encoding(label)?), ColumnType::TEXT);
        }
        rule.add_code_steps(mapping);
        rule.add_time_steps(mapping)?;
        rule.add_number_steps(mapping)?;
        Ok(rule)
    }

    /// Adds a step whose results have the type `kind`.
    fn push(&mut self, step: RuleStep, kind: ColumnType) {
        self.steps.push(step);
        self.kind = kind;
    }

    /// Adds `null` and `lookup`.
    fn add_code_steps(&mut self, mapping: &ColumnMapping) {
        // Codes are text in the config. They get the column's type, so that `1.0` finds the number
        // 1.
        let typed = |code: &String| interpret(Value::Text(code.clone()), &self.kind);
        if !mapping.null.is_empty() {
            let codes = mapping.null.iter().map(typed).collect();
            self.steps.push(RuleStep::Null(codes));
        }
        if let Some(lookup) = &mapping.lookup {
            let codes = lookup
                .iter()
                .map(|(code, meaning)| (typed(code).to_string(), meaning.clone()))
                .collect();
            let kind = kind_of_literals(lookup.values().chain(&mapping.otherwise));
            self.push(RuleStep::Lookup(codes, mapping.otherwise.clone()), kind);
        }
    }

    /// Adds `parse`, `from_zone`, `to_zone` and `format`.
    fn add_time_steps(&mut self, mapping: &ColumnMapping) -> Result<()> {
        if let Some(form) = &mapping.parse {
            let has_any = |codes: &[&str]| codes.iter().any(|code| form.contains(code));
            let kind = if has_any(&["z", "%s", "%+"]) {
                ColumnType::Instant(6)
            } else if has_any(&["%H", "%I", "%T", "%R"]) {
                ColumnType::DateTime(6)
            } else {
                ColumnType::Date
            };
            self.push(RuleStep::Parse(checked_format(form)?), kind);
        }
        if let Some(zone) = &mapping.from_zone {
            self.push(RuleStep::FromZone(time_zone(zone)?), ColumnType::Instant(6));
        }
        if let Some(zone) = &mapping.to_zone {
            self.push(RuleStep::ToZone(time_zone(zone)?), ColumnType::DateTime(6));
        }
        if let Some(form) = &mapping.format {
            self.push(RuleStep::Format(checked_format(form)?), ColumnType::TEXT);
        }
        Ok(())
    }

    /// Adds `scale` with `offset`, and `round`.
    fn add_number_steps(&mut self, mapping: &ColumnMapping) -> Result<()> {
        if mapping.scale.is_some() || mapping.offset.is_some() {
            let number = |text: &str| {
                decimal(&Value::Text(text.to_owned())).with_context(|| {
                    cause!(
                        "rule-not-decimal",
                        "`scale` and `offset` are decimal numbers"
                    )
                })
            };
            let factor = number(mapping.scale.as_deref().unwrap_or("1"))?;
            let offset = number(mapping.offset.as_deref().unwrap_or("0"))?;
            self.push(RuleStep::Scale(factor, offset), ColumnType::Decimal(None));
        }
        if let Some(decimals) = mapping.round {
            ensure!(
                decimals <= 30,
                cause!("rule-round-too-large", "`round` is at most 30")
            );
            let kind = ColumnType::Decimal(Some((35 + decimals, decimals)));
            self.push(RuleStep::Round(decimals), kind);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Runs a value through all steps. Once it is NULL, it stays NULL.
    pub fn apply(&self, mut value: Value) -> Result<Value, Misfit> {
        for step in &self.steps {
            if value == Value::Null {
                break;
            }
            value = step.apply(&value).map_err(|why| (value, why))?;
        }
        Ok(value)
    }

    /// Whether the rule, or the target's type, has lost something of `value` on its way to
    /// `stored`.
    ///
    /// Whenever two different values become the same, this holds for at least one of them.
    pub(crate) fn is_lossy(&self, mut value: Value, stored: &Value) -> bool {
        for step in &self.steps {
            let Ok(next) = step.apply(&value) else {
                return false;
            };
            if step.is_lossy(&value, &next) {
                return true;
            }
            value = next;
        }
        match self.kind {
            ColumnType::Any => value != *stored,
            _ => !matches!(stored, Value::Bytes(_)) && is_non_canonical(&value, stored),
        }
    }
}

/// Whether `given` is a text that differs from how its parsed value prints, as `007` does from 7.
fn is_non_canonical(given: &Value, read: &Value) -> bool {
    matches!(given, Value::Text(text) if *text != read.to_string())
}

/// The type for these literals of a config: integer if all are whole numbers, and else text. A code
/// such as `007` counts as text.
pub(crate) fn kind_of_literals<'a>(mut literals: impl Iterator<Item = &'a String>) -> ColumnType {
    let is_whole = |text: &String| {
        text.parse::<i64>()
            .is_ok_and(|number| number.to_string() == *text)
    };
    if literals.all(is_whole) {
        ColumnType::signed(64)
    } else {
        ColumnType::TEXT
    }
}

/// Finds a text encoding by its label.
pub fn encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label(label.as_bytes()).with_context(|| {
        cause!(
            "unknown-encoding",
            "{label} is no encoding; try \"gbk\"",
            label = format!("{label:?}")
        )
    })
}

/// Finds a time zone by its name.
pub fn time_zone(name: &str) -> Result<Tz> {
    towpath_config::find_time_zone(name).with_context(|| {
        cause!(
            "unknown-zone",
            "{name} is no time zone; write it as \"Asia/Shanghai\" or \"UTC\"",
            name = format!("{name:?}")
        )
    })
}

/// Refuses a strftime format that has no code, or an unknown one.
fn checked_format(form: &str) -> Result<String> {
    ensure!(
        form.contains('%'),
        cause!(
            "format-without-code",
            "{form} has no % code; write it as \"%Y-%m-%d %H:%M\"",
            form = format!("{form:?}")
        )
    );
    if StrftimeItems::new(form).parse().is_err() {
        bail!(cause!(
            "format-unknown-code",
            "{form} has a % code that strftime does not know",
            form = format!("{form:?}")
        ));
    }
    Ok(form.to_owned())
}

impl RuleStep {
    /// [`ValueRule::is_lossy`] for one step, which has turned `given` into `result`.
    fn is_lossy(&self, given: &Value, result: &Value) -> bool {
        let as_date_time = || literal::date_time(&given.to_string()).unwrap_or(Value::Null);
        match self {
            Self::Decode(_) | Self::Null(_) => false,
            Self::Lookup(codes, _) => {
                let meaning = result.to_string();
                !codes.contains_key(&given.to_string())
                    || codes.values().filter(|other| **other == meaning).count() > 1
            }
            Self::Parse(form) => {
                let printed = Self::Format(form.clone()).apply(result);
                !printed.is_ok_and(|text| text.to_string() == given.to_string())
            }
            Self::Format(form) => {
                parse_date_time(&result.to_string(), form) != Some(as_date_time())
                    || is_non_canonical(given, &as_date_time())
            }
            Self::FromZone(_) => is_non_canonical(given, &as_date_time()),
            Self::ToZone(zone) => {
                // A local time occurs twice when the clocks go back.
                let is_repeated = match result {
                    Value::DateTime(local) => zone.from_local_datetime(local).single().is_none(),
                    _ => false,
                };
                is_repeated || is_non_canonical(given, &as_date_time())
            }
            Self::Scale(..) => decimal(given).is_some_and(|number| {
                is_non_canonical(given, &Value::Decimal(number.normalized()))
            }),
            Self::Round(_) => decimal(given) != decimal(result) || is_non_canonical(given, result),
        }
    }

    fn apply(&self, value: &Value) -> Result<Value, Cause> {
        let date_time = || literal::date_time(&value.to_string());
        let number = || decimal(value).ok_or_else(|| cause!("value-not-number", "is not a number"));
        match self {
            Self::Decode(encoding) => {
                let Value::Bytes(bytes) = value else {
                    return Ok(value.clone());
                };
                let text = encoding.decode_without_bom_handling_and_without_replacement(bytes);
                text.map(|text| Value::Text(text.into()))
                    .ok_or_else(|| cause!("value-not-in-encoding", "is not in that `encoding`"))
            }
            Self::Null(codes) if codes.iter().any(|code| code.is(value)) => Ok(Value::Null),
            Self::Null(_) => Ok(value.clone()),
            Self::Lookup(codes, otherwise) => {
                let meaning = codes.get(&value.to_string()).or(otherwise.as_ref());
                meaning.cloned().map(Value::Text).ok_or_else(|| {
                    cause!(
                        "value-not-in-lookup",
                        "is not in the `lookup`; add it, or give `otherwise`"
                    )
                })
            }
            Self::Parse(form) => parse_date_time(&value.to_string(), form)
                .ok_or_else(|| cause!("value-not-parsed", "does not match `parse`")),
            Self::FromZone(zone) => {
                let local = match date_time() {
                    Some(Value::DateTime(local)) => local,
                    Some(Value::Date(date)) => date.into(),
                    Some(instant) => return Ok(instant),
                    None => return Err(cause!("value-not-datetime", "is not a date and time")),
                };
                let instant = zone.from_local_datetime(&local).single();
                instant
                    .map(|instant| Value::Instant(instant.to_utc()))
                    .ok_or_else(|| {
                        cause!(
                            "value-at-clock-change",
                            "is skipped or repeated in `from_zone`, where the clocks change"
                        )
                    })
            }
            Self::ToZone(zone) => match date_time() {
                Some(Value::Instant(instant)) => {
                    Ok(Value::DateTime(instant.with_timezone(zone).naive_local()))
                }
                _ => Err(cause!(
                    "value-has-no-zone",
                    "has no time zone to be moved from; give `from_zone`"
                )),
            },
            Self::Format(form) => {
                let mut text = String::new();
                let written =
                    match date_time().ok_or_else(|| cause!("value-not-date", "is not a date"))? {
                        Value::Instant(time) => write!(text, "{}", time.format(form)),
                        Value::DateTime(time) => write!(text, "{}", time.format(form)),
                        Value::Date(date) => {
                            write!(text, "{}", chrono::NaiveDateTime::from(date).format(form))
                        }
                        _ => Err(std::fmt::Error),
                    };
                written.map(|()| Value::Text(text)).map_err(|_| {
                    cause!(
                        "value-lacks-format-part",
                        "lacks something that `format` asks for"
                    )
                })
            }
            Self::Scale(factor, offset) => Ok(Value::Decimal(number()? * factor + offset)),
            Self::Round(decimals) => {
                let rounded = number()?.with_scale_round((*decimals).into(), RoundingMode::HalfUp);
                Ok(Value::Decimal(rounded))
            }
        }
    }
}

/// Parses a date or time by a strftime format. An hour without minutes is a full hour.
fn parse_date_time(text: &str, form: &str) -> Option<Value> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(form)).ok()?;
    let has_hour = parsed.hour_mod_12().is_some();
    if has_hour && parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    if parsed.offset().is_some() || parsed.timestamp().is_some() {
        Some(Value::Instant(parsed.to_datetime().ok()?.to_utc()))
    } else if has_hour {
        let time = parsed.to_naive_datetime_with_offset(0).ok()?;
        Some(Value::DateTime(time))
    } else {
        parsed.to_naive_date().ok().map(Value::Date)
    }
}
