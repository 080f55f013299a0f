//! Hashes of keys and rows. Values that a database holds to be one, as the decimals 1.0 and 1.00,
//! hash alike.

use std::{collections::BTreeMap, io::Write};

use serde::Serialize;
use serde_json::value::RawValue;

use super::{Value, fit::decimal, literal};

const MAX_JSON_DEPTH: u32 = 64;

/// Each value comes with whether it is JSON of which only the meaning counts.
pub(crate) fn hash_values<'a>(values: impl Iterator<Item = (&'a Value, bool)>) -> u128 {
    let mut bytes = Vec::with_capacity(128);
    for (value, is_json) in values {
        let start = bytes.len();
        let _ = match value {
            Value::Null => Ok(()),
            Value::Int(number) => write!(bytes, "i{number}"),
            Value::Decimal(number) => write!(bytes, "d{}", Value::Decimal(number.normalized())),
            // Adding zero takes the sign off a zero, as SQLite and MariaDB do.
            Value::Float(number) => write!(bytes, "f{}", Value::Float(number + 0.0)),
            Value::Text(text)
                if is_json && let Some(meaning) = canonical_json(text, MAX_JSON_DEPTH) =>
            {
                write!(bytes, "t{meaning}")
            }
            Value::Text(text) => write!(bytes, "t{text}"),
            Value::Bytes(raw) => bytes.write_all(b"b").and_then(|()| bytes.write_all(raw)),
            other => write!(bytes, "o{other}"),
        };
        bytes.extend(((bytes.len() - start) as u64).to_le_bytes());
    }
    u128::from_le_bytes(std::array::from_fn({
        let hash = blake3::hash(&bytes);
        move |index| hash.as_bytes()[index]
    }))
}

/// A short name for some settings.
pub(crate) fn fingerprint(settings: &impl Serialize) -> String {
    towpath_wire::Hash::of(&serde_json::to_vec(settings).expect("settings are text and numbers"))
        .short()
}

/// JSON in one spelling: keys in order, no spaces, and numbers exact and shortest.
fn canonical_json(json: &str, depth: u32) -> Option<String> {
    let json = json.trim();
    let deeper = |inner: &RawValue| canonical_json(inner.get(), depth.checked_sub(1)?);
    Some(match json.bytes().next()? {
        b'{' => {
            let members = serde_json::from_str::<BTreeMap<String, &RawValue>>(json)
                .ok()?
                .into_iter();
            let members = members.map(|(name, value)| {
                Some(format!(
                    "{}:{}",
                    serde_json::Value::from(name),
                    deeper(value)?
                ))
            });
            format!("{{{}}}", members.collect::<Option<Vec<_>>>()?.join(","))
        }
        b'[' => {
            let items = serde_json::from_str::<Vec<&RawValue>>(json)
                .ok()?
                .into_iter()
                .map(deeper);
            format!("[{}]", items.collect::<Option<Vec<_>>>()?.join(","))
        }
        b'-' | b'0'..=b'9' => decimal(&literal::number(json)?)?
            .normalized()
            .to_scientific_notation(),
        _ => serde_json::from_str::<serde_json::Value>(json)
            .ok()?
            .to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_database_tells_apart_differs() {
        let json = |text: &str| hash_values([(&Value::Text(text.into()), true)].into_iter());
        assert_eq!(
            json(r#"{"b": [1e2, "\u0041"], "a": 1.50}"#),
            json(r#"{"a":1.5,"b":[100,"A"]}"#)
        );
        assert_ne!(json("[9007199254740993]"), json("[9007199254740992]"));
        let row = |values: &[Value]| hash_values(values.iter().map(|value| (value, false)));
        let (text, decimal) = (
            |text: &str| Value::Text(text.into()),
            |text: &str| Value::Decimal(text.parse().unwrap()),
        );
        assert_eq!(
            row(&[decimal("10.0"), Value::Float(-0.0)]),
            row(&[decimal("10.00"), Value::Float(0.0)])
        );
        assert_ne!(row(&[text("a"), text("b")]), row(&[text("ab"), text("")]));
        assert_ne!(row(&[text("NULL")]), row(&[Value::Null]));
        assert_ne!(row(&[text("1")]), row(&[Value::Int(1)]));
    }
}
