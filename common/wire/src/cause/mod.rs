//! Causes: messages about faults that the monitor can translate.
//!
//! A [`Cause`] is an English text, plus a code and parameters from which the same can be said in
//! another language.
//!
//! - `macros`: `cause!`, with which causes are made.
//! - `code`: the code and its parameters.
//! - [`beside`]: how codes are serialised next to their texts.
//! - `display_capture`, `os_errors`: how an error keeps or gets a code.

pub mod beside;
mod code;
mod display_capture;
mod macros;
mod os_errors;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::error::Error;
use std::ops::Deref;
use std::sync::Arc;
use std::{fmt, io};

pub use code::{CauseCode, CauseParam};
#[doc(hidden)]
pub use macros::CauseArgument;
#[doc(hidden)]
pub use macros::DisplayParam;
#[doc(hidden)]
pub use macros::ErrorParam;
pub use os_errors::system_codes;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The code of a cause that consists of several others. Its parameters are `separator` and `parts`.
pub const JOINED_CODE: &str = "joined";

/// An English text for people, with the code and the parameters from which it can be translated.
///
/// A cause dereferences to its text, and can be an error or the context of one. Other text converts
/// into a cause without a code. Serde writes only the text, and the types in [`beside`] add the
/// code.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause {
    text: String,
    coded: Option<Arc<CauseCode>>,
}

impl Cause {
    #[doc(hidden)]
    pub fn from_template<const N: usize>(
        code: &str,
        template: &str,
        params: [(&str, CauseParam); N],
    ) -> Self {
        let params = params
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .collect();
        let coded = CauseCode {
            code: code.to_owned(),
            params,
        };
        let text = coded
            .fill(template, CauseParam::text)
            .unwrap_or_else(|| template.to_owned());
        Self {
            text,
            coded: Some(Arc::new(coded)),
        }
    }

    /// Concatenates `parts`, with `separator` between them. Each part keeps its code.
    pub fn joined(separator: &str, parts: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let mut parts: Vec<Self> = parts.into_iter().map(Into::into).collect();
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let text = Vec::from_iter(parts.iter().map(Self::as_str)).join(separator);
        if parts.iter().all(|part| part.coded.is_none()) {
            return text.into();
        }
        let parts = CauseParam::List(parts.into_iter().map(CauseParam::from).collect());
        let params = [
            (
                "separator".to_owned(),
                CauseParam::Text(separator.to_owned()),
            ),
            ("parts".to_owned(), parts),
        ];
        Self::with_code(text, JOINED_CODE, params.into())
    }

    /// Returns `<subject>: <this cause>`.
    pub fn with_subject(&self, subject: impl fmt::Display) -> Self {
        Self::joined(": ", [Self::from_display(&subject), self.clone()])
    }

    /// Replaces the text by another system's own words, and keeps the code and parameters.
    pub fn with_text(self, text: String) -> Self {
        Self { text, ..self }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn coded(&self) -> Option<&CauseCode> {
        self.coded.as_deref()
    }

    /// Applies `change` to the text and to every parameter. So a secret that is removed from the
    /// text does not stay in a parameter.
    pub fn map_texts(&self, change: impl Fn(&str) -> String) -> Self {
        Self {
            text: change(&self.text),
            coded: self.coded().map(|coded| Arc::new(coded.map_texts(&change))),
        }
    }

    /// Cuts the text, and each parameter, to at most this many characters.
    pub fn truncated(&self, characters: usize) -> Self {
        self.map_texts(|text| text.chars().take(characters).collect())
    }

    /// Replaces line breaks and other control characters by spaces.
    pub fn on_one_line(&self) -> Self {
        self.map_texts(|text| text.replace(char::is_control, " "))
    }

    /// Returns the code and the parameters as JSON, for a database column next to that of the text.
    pub fn stored_code(&self) -> Option<String> {
        serde_json::to_string(self.coded().filter(|coded| coded.is_within_limits())?).ok()
    }

    /// Rebuilds a cause from its text and its [`Self::stored_code`]. A code that cannot be read is
    /// left out.
    pub fn from_stored(text: String, stored_code: Option<String>) -> Self {
        let mut cause = Self::from(text);
        if let Some(coded) = stored_code.and_then(|json| serde_json::from_str(&json).ok()) {
            cause.set_code(coded);
        }
        cause
    }

    /// As [`Self::from_stored`], for a text column that may be null.
    pub fn from_optional_stored(text: Option<String>, stored_code: Option<String>) -> Option<Self> {
        text.map(|text| Self::from_stored(text, stored_code))
    }

    /// Accepts a code from outside, unless it is too large or too deep.
    fn set_code(&mut self, coded: CauseCode) {
        self.coded = coded.is_within_limits().then(|| Arc::new(coded));
    }

    /// Converts an error and its sources. The text is what `anyhow` prints for `{:#}`.
    pub fn of(error: &anyhow::Error) -> Self {
        Self::joined(": ", error.chain().map(Self::of_single_error))
    }

    /// Converts one error, without its sources. An error of the operating system keeps its own
    /// text, and gets a code.
    pub fn of_single_error(error: &(dyn Error + 'static)) -> Self {
        let os_code = error
            .downcast_ref::<io::Error>()
            .and_then(os_errors::code_of);
        match os_code {
            Some(code) => Self::with_code(error.to_string(), code, BTreeMap::new()),
            None => Self::from_display(&error),
        }
    }

    /// Converts what `value` displays. If that is exactly one cause, the result has that cause's
    /// code.
    pub fn from_display(value: &dyn fmt::Display) -> Self {
        display_capture::display(value)
    }

    fn with_code(text: String, code: &str, params: BTreeMap<String, CauseParam>) -> Self {
        let coded = CauseCode {
            code: code.to_owned(),
            params,
        };
        Self {
            text,
            coded: Some(Arc::new(coded)),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        display_capture::record_display(self);
        f.pad(&self.text)
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl Error for Cause {}

impl Deref for Cause {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl From<String> for Cause {
    fn from(text: String) -> Self {
        Self { text, coded: None }
    }
}

impl From<&str> for Cause {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&Cause> for Cause {
    fn from(cause: &Cause) -> Self {
        cause.clone()
    }
}

impl From<anyhow::Error> for Cause {
    fn from(error: anyhow::Error) -> Self {
        Self::of(&error)
    }
}

impl From<&io::Error> for Cause {
    fn from(error: &io::Error) -> Self {
        Self::of_single_error(error)
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::of_single_error(&error)
    }
}

impl From<Cause> for String {
    fn from(cause: Cause) -> Self {
        cause.text
    }
}

impl PartialEq<&str> for Cause {
    fn eq(&self, text: &&str) -> bool {
        self.text == *text
    }
}

impl PartialEq<String> for Cause {
    fn eq(&self, text: &String) -> bool {
        self.text == *text
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Cause {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

impl JsonSchema for Cause {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        String::json_schema(generator)
    }
}

impl From<Cause> for CauseParam {
    fn from(Cause { text, coded }: Cause) -> Self {
        match coded {
            Some(coded) => Self::Cause {
                text,
                coded: Arc::unwrap_or_clone(coded),
            },
            None => Self::Text(text),
        }
    }
}
