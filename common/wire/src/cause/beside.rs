//! Serialises the codes of a field's causes in a second field: `problems_coded` beside `problems`.
//!
//! A field opts in with the type that is named after it, as in `#[serde(flatten, with =
//! "beside::Problems")]`. If a code is absent, malformed or too large, the text is kept and the
//! message stays valid.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::CauseCode;
use crate::Cause;

/// The ending of the name of every field that holds codes.
const SUFFIX: &str = "_coded";

/// A value that contains causes, of which serde writes only the text.
pub trait HasCodes {
    type Codes: Serialize + DeserializeOwned + JsonSchema;

    /// Returns the codes to send, or `None` if there are none.
    fn codes(&self) -> Option<Self::Codes>;
    /// Attaches codes that were received to their texts.
    fn set_codes(&mut self, codes: Self::Codes);
}

impl HasCodes for Cause {
    type Codes = CauseCode;

    fn codes(&self) -> Option<CauseCode> {
        self.coded()
            .filter(|coded| coded.is_within_limits())
            .cloned()
    }

    fn set_codes(&mut self, coded: CauseCode) {
        self.set_code(coded);
    }
}

impl<T: HasCodes> HasCodes for Option<T> {
    type Codes = T::Codes;

    fn codes(&self) -> Option<T::Codes> {
        self.as_ref()?.codes()
    }

    fn set_codes(&mut self, codes: T::Codes) {
        if let Some(value) = self {
            value.set_codes(codes);
        }
    }
}

/// The codes are in the order of the texts, with `null` for a text that has none.
impl<T: HasCodes> HasCodes for Vec<T> {
    type Codes = Vec<Option<T::Codes>>;

    fn codes(&self) -> Option<Self::Codes> {
        let codes = Vec::from_iter(self.iter().map(T::codes));
        codes.iter().any(Option::is_some).then_some(codes)
    }

    fn set_codes(&mut self, codes: Self::Codes) {
        if codes.len() != self.len() {
            return;
        }
        for (value, codes) in self.iter_mut().zip(codes) {
            if let Some(codes) = codes {
                value.set_codes(codes);
            }
        }
    }
}

/// Deserialises a value, and gives `None` instead of an error if it is malformed.
pub(crate) fn if_well_formed<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
) -> Result<Option<T>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(from)?).ok())
}

/// Returns the size of a value's JSON in a message that is too large to carry codes.
pub fn size_without_codes(value: &impl Serialize) -> usize {
    let mut json = serde_json::to_value(value).unwrap_or_default();
    remove_codes(&mut json);
    json.to_string().len()
}

/// Removes all fields with codes from a message, at any depth.
pub(crate) fn remove_codes(json: &mut Value) {
    match json {
        Value::Array(values) => values.iter_mut().for_each(remove_codes),
        Value::Object(fields) => {
            fields.retain(|name, _| !name.ends_with(SUFFIX));
            fields.values_mut().for_each(remove_codes);
        }
        _ => {}
    }
}

/// Defines types for serde's `with`, each as `Name { field: Type, field_coded }`.
macro_rules! coded_fields {
    ($(
        $vis:vis $name:ident { $(#[$attribute:meta])* $text:ident: $type:ty, $coded:ident }
    )*) => {$(
        #[derive(Serialize, Deserialize, JsonSchema)]
        $vis struct $name {
            $(#[$attribute])*
            $text: $type,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            #[serde(deserialize_with = "crate::cause::beside::if_well_formed")]
            $coded: Option<<$type as HasCodes>::Codes>,
        }

        impl $name {
            $vis fn serialize<S: Serializer>(value: &$type, to: S) -> Result<S::Ok, S::Error> {
                let fields = Self { $text: value.clone(), $coded: value.codes() };
                Serialize::serialize(&fields, to)
            }

            $vis fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<$type, D::Error> {
                let Self { $text: mut value, $coded: codes } = Deserialize::deserialize(from)?;
                if let Some(codes) = codes {
                    value.set_codes(codes);
                }
                Ok(value)
            }
        }
    )*};
}

pub(crate) use coded_fields;

coded_fields! {
    pub CauseField { cause: Cause, cause_coded }
    pub Detail { #[serde(default)] detail: Cause, detail_coded }
    pub Error { error: Option<Cause>, error_coded }
    pub Fault { fault: Option<Cause>, fault_coded }
    pub Halted {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        halted: Option<Cause>, halted_coded
    }
    pub Last { last: Cause, last_coded }
    pub Notes {
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        notes: Vec<Cause>, notes_coded
    }
    pub NullableReason { reason: Option<Cause>, reason_coded }
    pub OptionalReason {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<Cause>, reason_coded
    }
    pub Problem { problem: Option<Cause>, problem_coded }
    pub Problems { #[serde(default)] problems: Vec<Cause>, problems_coded }
    pub Reason { reason: Cause, reason_coded }
    pub What { what: Cause, what_coded }
    pub Why { why: Cause, why_coded }
}
