//! What a mapping says about one column, as steps that a value goes through.

use std::{collections::HashMap, fmt::Write};

use anyhow::{Context, Result, bail, ensure};
use bigdecimal::{BigDecimal, RoundingMode};
use chrono::{
    TimeZone,
    format::{Parsed, StrftimeItems},
};
use chrono_tz::Tz;
use encoding_rs::Encoding;
use towpath_config::ColumnMapping;
use towpath_wire::{Cause, cause};

use crate::value::{
    Type, Value,
    fit::{Misfit, decimal, interpret},
    literal,
};

pub(crate) struct ValueRule {
    steps: Vec<RuleStep>,
    /// The type of what comes out.
    pub(crate) kind: Type,
}

enum RuleStep {
    Decode(&'static Encoding),
    Null(Vec<Value>),
    Lookup(HashMap<String, String>, Option<String>),
    Parse(String),
    FromZone(Tz),
    ToZone(Tz),
    Format(String),
    Scale(BigDecimal, BigDecimal),
    Round(u32),
}

impl ValueRule {
    /// `kind` is the type of what goes in.
    pub(crate) fn new(mapping: &ColumnMapping, mut kind: Type) -> Result<Self> {
        let mut steps = Vec::new();
        if let Some(label) = &mapping.encoding {
            steps.push(RuleStep::Decode(encoding(label)?));
            kind = Type::TEXT;
        }
        // Codes are written as text, and `1.0` must find the number 1.
        let typed = |code: &String| interpret(Value::Text(code.clone()), &kind);
        steps.extend(
            (!mapping.null.is_empty())
                .then(|| RuleStep::Null(mapping.null.iter().map(typed).collect())),
        );
        if let Some(lookup) = &mapping.lookup {
            let codes = lookup
                .iter()
                .map(|(code, meaning)| (typed(code).to_string(), meaning.clone()));
            steps.push(RuleStep::Lookup(codes.collect(), mapping.otherwise.clone()));
            kind = kind_of_literals(lookup.values().chain(&mapping.otherwise));
        }
        if let Some(form) = &mapping.parse {
            let has = |codes: &[&str]| codes.iter().any(|code| form.contains(code));
            kind = match (has(&["z", "%s", "%+"]), has(&["%H", "%I", "%T", "%R"])) {
                (true, _) => Type::Instant(6),
                (_, true) => Type::DateTime(6),
                _ => Type::Date,
            };
            steps.push(RuleStep::Parse(checked_format(form)?));
        }
        for (zone, step, result) in [
            (
                &mapping.from_zone,
                RuleStep::FromZone as fn(Tz) -> RuleStep,
                Type::Instant(6),
            ),
            (&mapping.to_zone, RuleStep::ToZone, Type::DateTime(6)),
        ] {
            if let Some(zone) = zone {
                steps.push(step(time_zone(zone)?));
                kind = result;
            }
        }
        if let Some(form) = &mapping.format {
            steps.push(RuleStep::Format(checked_format(form)?));
            kind = Type::TEXT;
        }
        if mapping.scale.is_some() || mapping.offset.is_some() {
            let number = |text: &Option<String>, usual: &str| {
                decimal(&Value::Text(text.as_deref().unwrap_or(usual).to_owned())).with_context(
                    || {
                        cause!(
                            "rule-not-decimal",
                            "`scale` and `offset` are decimal numbers"
                        )
                    },
                )
            };
            steps.push(RuleStep::Scale(
                number(&mapping.scale, "1")?,
                number(&mapping.offset, "0")?,
            ));
            kind = Type::Decimal(None);
        }
        if let Some(indexes) = mapping.round {
            ensure!(
                indexes <= 30,
                cause!("rule-round-too-large", "`round` is at most 30")
            );
            steps.push(RuleStep::Round(indexes));
            kind = Type::Decimal(Some((35 + indexes, indexes)));
        }
        Ok(Self { steps, kind })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub(crate) fn apply(&self, value: Value) -> Result<Value, Misfit> {
        self.steps
            .iter()
            .try_fold(value, |value, step| match value {
                Value::Null => Ok(value),
                _ => step.apply(&value).map_err(|why| (value, why)),
            })
    }

    /// Whether this value is one that the rule or the column's type takes for another. Of two
    /// values that become one, that
    /// holds for at least one.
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
            Type::Any => value != *stored,
            _ => !matches!(stored, Value::Bytes(_)) && is_non_canonical(&value, stored),
        }
    }
}

/// Whether a text is not the one that its value prints as, like `007`.
fn is_non_canonical(given: &Value, read: &Value) -> bool {
    matches!(given, Value::Text(text) if *text != read.to_string())
}

/// Whole numbers stay numbers, unless they are written as codes such as `007`.
pub(crate) fn kind_of_literals<'a>(mut literals: impl Iterator<Item = &'a String>) -> Type {
    let is_whole = |text: &String| {
        text.parse::<i64>()
            .is_ok_and(|number| number.to_string() == *text)
    };
    if literals.all(is_whole) {
        Type::signed(64)
    } else {
        Type::TEXT
    }
}

pub(crate) fn encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label(label.as_bytes()).with_context(|| {
        cause!(
            "unknown-encoding",
            "{label} is no encoding; try \"gbk\"",
            label = format!("{label:?}")
        )
    })
}

pub(crate) fn time_zone(name: &str) -> Result<Tz> {
    towpath_config::zone_named(name).with_context(|| {
        cause!(
            "unknown-zone",
            "{name} is no time zone; write it as \"Asia/Shanghai\" or \"UTC\"",
            name = format!("{name:?}")
        )
    })
}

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
    /// See [`ValueRule::is_lossy`].
    fn is_lossy(&self, given: &Value, result: &Value) -> bool {
        let as_moment = || literal::date_time(&given.to_string()).unwrap_or(Value::Null);
        match self {
            Self::Decode(_) | Self::Null(_) => false,
            Self::Lookup(codes, _) => {
                let meaning = result.to_string();
                !codes.contains_key(&given.to_string())
                    || codes.values().filter(|other| **other == meaning).count() > 1
            }
            Self::Parse(form) => !Self::Format(form.clone())
                .apply(result)
                .is_ok_and(|text| text.to_string() == given.to_string()),
            Self::Format(form) => {
                parse_date_time(&result.to_string(), form) != Some(as_moment())
                    || is_non_canonical(given, &as_moment())
            }
            Self::FromZone(_) => is_non_canonical(given, &as_moment()),
            Self::ToZone(zone) => {
                let is_repeated = matches!(result, Value::DateTime(local) if zone.from_local_datetime(local).single().is_none());
                is_repeated || is_non_canonical(given, &as_moment())
            }
            Self::Scale(..) => decimal(given).is_some_and(|number| {
                is_non_canonical(given, &Value::Decimal(number.normalized()))
            }),
            Self::Round(_) => decimal(given) != decimal(result) || is_non_canonical(given, result),
        }
    }

    fn apply(&self, value: &Value) -> Result<Value, Cause> {
        let moment = || literal::date_time(&value.to_string());
        match self {
            Self::Decode(encoding) => {
                let Value::Bytes(bytes) = value else {
                    return Ok(value.clone());
                };
                let text = encoding.decode_without_bom_handling_and_without_replacement(bytes);
                text.map(|text| Value::Text(text.into()))
                    .ok_or_else(|| cause!("value-not-in-encoding", "is not in that `encoding`"))
            }
            Self::Null(codes) => Ok(if codes.iter().any(|code| code.is(value)) {
                Value::Null
            } else {
                value.clone()
            }),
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
                let local = match moment() {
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
            Self::ToZone(zone) => match moment() {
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
                    match moment().ok_or_else(|| cause!("value-not-date", "is not a date"))? {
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
            Self::Scale(factor, offset) => Ok(Value::Decimal(
                decimal(value).ok_or_else(|| cause!("value-not-number", "is not a number"))?
                    * factor
                    + offset,
            )),
            Self::Round(indexes) => Ok(Value::Decimal(
                decimal(value)
                    .ok_or_else(|| cause!("value-not-number", "is not a number"))?
                    .with_scale_round((*indexes).into(), RoundingMode::HalfUp),
            )),
        }
    }
}

fn parse_date_time(text: &str, form: &str) -> Option<Value> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(form)).ok()?;
    if parsed.hour_mod_12().is_some() && parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    match (
        parsed.offset().is_some() || parsed.timestamp().is_some(),
        parsed.hour_mod_12(),
    ) {
        (true, _) => parsed
            .to_datetime()
            .ok()
            .map(|time| Value::Instant(time.to_utc())),
        (_, Some(_)) => parsed
            .to_naive_datetime_with_offset(0)
            .ok()
            .map(Value::DateTime),
        _ => parsed.to_naive_date().ok().map(Value::Date),
    }
}
