//! Causes: what a node tells people about a fault, in a form that the monitor can translate.

pub mod beside;
mod coded;
mod errors;
mod system;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, fmt, ops::Deref, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use coded::{Coded, Param};
#[doc(hidden)]
pub use errors::{CauseArgument, DisplayParam, ErrorParam};
pub use system::system_codes;

/// The code of a cause that is several others in a row. Its parameters are `separator` and `parts`.
pub const JOINED: &str = "joined";

/// Makes a [`Cause`] from its code, its English text, and a value for each `{name}` in that text.
///
/// A value that is a cause, or an error, keeps its own codes. Any other is taken as text. A code has one text
/// wherever it is used, and its Chinese is in `monitor/words/zh/causes.toml`.
///
/// ```
/// let (path, error) = ("/data", std::io::Error::from(std::io::ErrorKind::NotFound));
/// let cause = towpath_wire::cause!("cannot-read", "cannot read {path}: {why}", path, why = error);
/// assert_eq!(cause, "cannot read /data: entity not found");
/// ```
#[macro_export]
macro_rules! cause {
    ($code:literal, $text:literal $(, $name:ident $(= $value:expr)?)* $(,)?) => {
        $crate::Cause::from_template(
            $code,
            $text,
            [$((stringify!($name), $crate::cause!(@param $name $($value)?))),*],
        )
    };
    (@param $name:ident) => {
        $crate::cause!(@param $name $name)
    };
    (@param $name:ident $value:expr) => {{
        #[allow(unused_imports)]
        use $crate::cause::{ErrorParam as _, DisplayParam as _};
        (&$crate::cause::CauseArgument(&$value)).param()
    }};
}

/// An English text for people, with the code and the parameters from which it can be said in another language.
///
/// A cause reads as its text, and is an error or the context of one. Text from elsewhere converts into a cause
/// without a code. Serde writes the text alone, and the types in [`beside`] add the code.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause {
    text: String,
    coded: Option<Arc<Coded>>,
}

impl Cause {
    #[doc(hidden)]
    pub fn from_template<const N: usize>(
        code: &str,
        template: &str,
        params: [(&str, Param); N],
    ) -> Self {
        let params = params
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .collect();
        let coded = Coded {
            code: code.to_owned(),
            params,
        };
        let text = coded
            .fill(template, Param::text)
            .unwrap_or_else(|| template.to_owned());
        Self {
            text,
            coded: Some(Arc::new(coded)),
        }
    }

    /// The parts in a row, with `separator` between them.
    pub fn joined(separator: &str, parts: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let mut parts: Vec<Self> = parts.into_iter().map(Into::into).collect();
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let text = Vec::from_iter(parts.iter().map(Self::as_str)).join(separator);
        if parts.iter().all(|part| part.coded.is_none()) {
            return text.into();
        }
        let params = [
            ("separator".to_owned(), Param::Text(separator.to_owned())),
            (
                "parts".to_owned(),
                Param::List(parts.into_iter().map(Param::from).collect()),
            ),
        ];
        Self {
            text,
            coded: Some(Arc::new(Coded {
                code: JOINED.to_owned(),
                params: params.into(),
            })),
        }
    }

    /// `<subject>: <this cause>`.
    pub fn about(&self, subject: impl fmt::Display) -> Self {
        Self::joined(": ", [Self::shown(&subject), self.clone()])
    }

    /// The same code and parameters, for the words in which another system has said it.
    pub fn with_text(self, text: String) -> Self {
        Self { text, ..self }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn coded(&self) -> Option<&Coded> {
        self.coded.as_deref()
    }

    /// Changes the text and every parameter, so that what is taken out of one does not stay in another.
    pub fn map_texts(&self, change: impl Fn(&str) -> String) -> Self {
        Self {
            text: change(&self.text),
            coded: self.coded().map(|coded| Arc::new(coded.map_texts(&change))),
        }
    }

    /// With at most this many characters in the text, and in each parameter.
    pub fn shortened(&self, characters: usize) -> Self {
        self.map_texts(|text| text.chars().take(characters).collect())
    }

    /// With spaces in place of line breaks and other control characters.
    pub fn on_one_line(&self) -> Self {
        self.map_texts(|text| text.replace(char::is_control, " "))
    }

    /// The code and the parameters as JSON, for a column beside that of the text.
    pub fn stored_code(&self) -> Option<String> {
        serde_json::to_string(self.coded().filter(|coded| coded.is_within_limits())?).ok()
    }

    /// Puts together a text and its [`Self::stored_code`]. A code that cannot be read is left out.
    pub fn restored(text: String, stored_code: Option<String>) -> Self {
        let mut cause = Self::from(text);
        if let Some(coded) = stored_code.and_then(|json| serde_json::from_str(&json).ok()) {
            cause.set_code(coded);
        }
        cause
    }

    /// As [`Self::restored`], for a column that may be null.
    pub fn restored_if_any(text: Option<String>, stored_code: Option<String>) -> Option<Self> {
        text.map(|text| Self::restored(text, stored_code))
    }

    /// Takes a code from outside, unless it is past the limits.
    fn set_code(&mut self, coded: Coded) {
        self.coded = coded.is_within_limits().then(|| Arc::new(coded));
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        errors::record_display(self);
        f.pad(&self.text)
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl std::error::Error for Cause {}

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
