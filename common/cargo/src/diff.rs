//! Compares a converted document with the original, and separates lost details from changes of
//! meaning.
//!
//! The two are compared as JSON, so the lists below name fields of the model. A field that is in
//! none of the lists must survive a conversion exactly.

use std::collections::BTreeMap;

use serde_json::from_str;
use serde_json::value::RawValue;
use towpath_wire::{Cause, cause};

use crate::model::CargoDocument;

/// Free text for people. It may be cut, lose punctuation, or be left out.
const PROSE: [&str; 11] = [
    "name",
    "street",
    "place",
    "state",
    "goods",
    "description",
    "remarks",
    "accounting",
    "issued_at",
    "shipper_signature",
    "carrier_signature",
];
/// Optional details. Each may be left out whole, with everything below it, or lose its punctuation.
/// None may turn into another value.
const DETAILS: [&str; 26] = [
    "account",
    "post_code",
    "contacts",
    "reference",
    "registration",
    "first_arrival",
    "total_pieces",
    "volume",
    "density",
    "dimensions",
    "flights",
    "flight",
    "carrier",
    "departure",
    "arrival",
    "party_code",
    "manifest",
    "agent",
    "conversion",
    "goods",
    "tariff_code",
    "tariff_codes",
    "shippers_count",
    "loading",
    "space_left",
    "priority",
];
/// Weights and sizes. They may lose decimals within [`MAX_ROUNDING_ERROR`], which money may not.
const MEASURES: [&str; 5] = ["value", "length", "width", "height", "chargeable_weight"];
/// The relative error that a weight or size must stay below.
const MAX_ROUNDING_ERROR: f64 = 0.01;
/// Dates. They may lose their time of day, where the other format has only a date.
const DATES: [&str; 3] = ["when", "date", "issued"];

/// The differences between an original and its converted form.
#[derive(Default)]
pub(crate) struct ConversionDiff {
    /// Details that were dropped.
    pub(crate) lost: Vec<String>,
    /// Differences that would make the converted message say something else.
    pub(crate) changed: Vec<Cause>,
}

/// Where a value stands in the model.
#[derive(Clone, Default)]
struct FieldPath<'a> {
    /// The path as users see it, such as `stops 2 airport`.
    words: String,
    /// The name of the value's own field.
    field: &'a str,
    /// The name of the field that contains `field`.
    parent: &'a str,
    /// Whether the value is inside one of the [`DETAILS`] that was left out whole.
    is_dropped_detail: bool,
}

type JsonFields<'a> = BTreeMap<&'a str, &'a RawValue>;

impl ConversionDiff {
    /// Compares the original (`meant`) with what was read back from the converted text (`written`).
    pub(crate) fn between(meant: &CargoDocument, written: &CargoDocument) -> Self {
        let json = |document| serde_json::to_string(document).expect("the model is plain data");
        let mut differences = Self::default();
        differences.compare(&json(meant), &json(written), &FieldPath::default());
        differences
    }

    /// Compares two JSON texts. They are parsed one level at a time, and only where they differ,
    /// because whole trees would take ten times the memory.
    fn compare(&mut self, meant: &str, written: &str, place: &FieldPath) {
        fn or_null<'a>(part: Option<&&'a RawValue>) -> &'a str {
            part.map_or("null", |part| part.get())
        }
        if meant == written || meant == "false" || is_blank(meant) {
            return;
        }
        let is_dropped_detail =
            place.is_dropped_detail || (DETAILS.contains(&place.field) && is_blank(written));
        match meant.as_bytes()[0] {
            b'{' => {
                let [fields, others]: [JsonFields; 2] =
                    [meant, written].map(|json| from_str(json).unwrap_or_default());
                for (field, value) in fields {
                    let words = format!("{} {}", place.words, field.replace('_', " "));
                    let place = FieldPath {
                        words,
                        field,
                        parent: place.field,
                        is_dropped_detail,
                    };
                    self.compare(value.get(), or_null(others.get(field)), &place);
                }
            }
            // A long request or remark is wrapped into several lines, which is no difference.
            b'[' if ["requests", "remarks"].contains(&place.field)
                && concatenated_texts(meant) == concatenated_texts(written) => {}
            b'[' => {
                let [items, others]: [Vec<&RawValue>; 2] =
                    [meant, written].map(|json| from_str(json).unwrap_or_default());
                for (number, item) in items.iter().enumerate() {
                    let mut place = FieldPath {
                        is_dropped_detail,
                        ..place.clone()
                    };
                    if items.len() > 1 {
                        place.words += &format!(" {}", number + 1);
                    }
                    self.compare(item.get(), or_null(others.get(number)), &place);
                }
            }
            _ => self.compare_values(
                meant,
                written,
                &FieldPath {
                    is_dropped_detail,
                    ..place.clone()
                },
            ),
        }
    }

    /// Compares two single values, and files a difference as either lost or changed.
    fn compare_values(&mut self, meant_json: &str, written_json: &str, place: &FieldPath) {
        let meant = normalized_text(meant_json);
        let written = normalized_text(written_json);
        if meant == written || without_trailing_zeros(&meant) == without_trailing_zeros(&written) {
            return;
        }
        let words = place.words.trim();
        let difference = if written.is_empty() {
            format!("{words}: {meant_json}").into()
        } else {
            cause!(
                "cargo-value-changed",
                "{place}: {meant} became {written}",
                place = words,
                meant = meant_json,
                written = written_json
            )
        };
        if place.keeps_meaning(&meant, &written) {
            self.lost.push(difference.into());
        } else {
            self.changed.push(difference);
        }
    }
}

impl FieldPath<'_> {
    /// Whether the value at this path may change from `meant` to `written`.
    fn keeps_meaning(&self, meant: &str, written: &str) -> bool {
        let only_signs_differ = letters_and_digits(meant) == letters_and_digits(written);
        match (self.parent, self.field) {
            _ if self.is_dropped_detail => true,
            ("shipper" | "consignee", "name") => !written.is_empty(),
            ("customs", "value") | (_, "requests") => only_signs_differ,
            (_, field) if PROSE.contains(&field) => true,
            (_, field) if DATES.contains(&field) => {
                !written.is_empty() && meant.starts_with(written)
            }
            (_, field) if MEASURES.contains(&field) => {
                let numbers = meant.parse::<f64>().ok().zip(written.parse::<f64>().ok());
                numbers.is_some_and(|(meant, written)| {
                    (meant - written).abs() < meant * MAX_ROUNDING_ERROR
                })
            }
            (_, field) => DETAILS.contains(&field) && only_signs_differ,
        }
    }
}

/// Whether this JSON holds no text and no number.
fn is_blank(json: &str) -> bool {
    match json.as_bytes()[0] {
        b'{' => from_str::<JsonFields>(json)
            .is_ok_and(|fields| fields.values().all(|value| is_blank(value.get()))),
        _ => ["null", "\"\"", "[]"].contains(&json),
    }
}

/// A JSON value as text in upper case, with single spaces.
fn normalized_text(json: &str) -> String {
    let text = from_str::<Option<String>>(json)
        .map_or_else(|_| json.to_owned(), Option::unwrap_or_default);
    Vec::from_iter(text.split_whitespace())
        .join(" ")
        .to_uppercase()
}

/// Joins the texts of a JSON list, in upper case and without spaces.
fn concatenated_texts(json: &str) -> String {
    let texts: Vec<String> = from_str(json).unwrap_or_default();
    texts
        .concat()
        .replace(char::is_whitespace, "")
        .to_uppercase()
}

fn letters_and_digits(text: &str) -> String {
    text.replace(|c: char| !c.is_alphanumeric(), "")
}

/// Drops the zeros at the end of a decimal, so that 12.50 equals 12.5.
fn without_trailing_zeros(text: &str) -> &str {
    match fields!(text, r"[0-9]+\.[0-9]*") {
        Some([]) => text.trim_end_matches('0').trim_end_matches('.'),
        None => text,
    }
}
