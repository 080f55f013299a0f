//! Hashes of keys, rows and settings.
//!
//! Values that a database treats as equal, such as the decimals 1.0 and 1.00, have the same hash.
//! Producers and subscribers compare these hashes, so their form must not change.

use std::collections::BTreeMap;
use std::io::Write;

use serde::Serialize;
use serde_json::value::RawValue;

use super::fit::decimal;
use super::{Value, literal};

/// JSON that is nested deeper than this is hashed as plain text.
const MAX_JSON_DEPTH: u32 = 64;

/// Hashes a list of values. Each comes with whether it is JSON of which only the meaning counts,
/// and not the spelling.
pub fn hash_values<'a>(values: impl Iterator<Item = (&'a Value, bool)>) -> u128 {
    let mut bytes = Vec::with_capacity(128);
    for (value, is_json) in values {
        let start = bytes.len();
        let _ = match value {
            Value::Null => Ok(()),
            Value::Int(number) => write!(bytes, "i{number}"),
            Value::Decimal(number) => write!(bytes, "d{}", Value::Decimal(number.normalized())),
            // Adding zero turns -0.0 into 0.0, as SQLite and MariaDB do.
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
        // The length keeps ("a", "b") apart from ("ab", "").
        let length = (bytes.len() - start) as u64;
        bytes.extend(length.to_le_bytes());
    }
    let hash = blake3::hash(&bytes);
    u128::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
}

/// A short text that changes when these settings do.
pub fn fingerprint(settings: &impl Serialize) -> String {
    let json = serde_json::to_vec(settings).expect("settings are text and numbers");
    towpath_wire::Hash::of(&json).short()
}

/// Rewrites JSON in one spelling: keys sorted, no spaces, and numbers exact and as short as
/// possible. `None` if it is invalid, or nested deeper than `depth`.
fn canonical_json(json: &str, depth: u32) -> Option<String> {
    let json = json.trim();
    let nested = |inner: &RawValue| canonical_json(inner.get(), depth.checked_sub(1)?);
    match json.bytes().next()? {
        b'{' => {
            let object: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            let mut members = Vec::new();
            for (name, value) in object {
                let name = serde_json::Value::from(name);
                members.push(format!("{name}:{}", nested(value)?));
            }
            Some(format!("{{{}}}", members.join(",")))
        }
        b'[' => {
            let array: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            let items: Vec<String> = array.into_iter().map(nested).collect::<Option<_>>()?;
            Some(format!("[{}]", items.join(",")))
        }
        b'-' | b'0'..=b'9' => {
            let number = decimal(&literal::number(json)?)?;
            Some(number.normalized().to_scientific_notation())
        }
        _ => {
            let scalar: serde_json::Value = serde_json::from_str(json).ok()?;
            Some(scalar.to_string())
        }
    }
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
        let text = |text: &str| Value::Text(text.into());
        let decimal = |text: &str| Value::Decimal(text.parse().unwrap());
        assert_eq!(
            row(&[decimal("10.0"), Value::Float(-0.0)]),
            row(&[decimal("10.00"), Value::Float(0.0)])
        );
        assert_ne!(row(&[text("a"), text("b")]), row(&[text("ab"), text("")]));
        assert_ne!(row(&[text("NULL")]), row(&[Value::Null]));
        assert_ne!(row(&[text("1")]), row(&[Value::Int(1)]));
    }
}
