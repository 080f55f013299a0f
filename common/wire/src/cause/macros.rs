//! Finds the causes in errors.
//!
//! A link of an error chain is a `dyn Error` whose type may be private, as that of an `anyhow` context is. All that
//! such a link can be asked is to display itself. So a cause that is displayed notes itself for the thread, and
//! whoever has asked picks it up. Thus a cause keeps its code inside any error that displays it and nothing else.

use std::{fmt::Display, io};

use super::Param;
use crate::Cause;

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

pub struct CauseArgument<'a, T: ?Sized>(pub &'a T);

pub trait ErrorParam {
    fn param(&self) -> Param;
}

pub trait DisplayParam {
    fn param(&self) -> Param;
}

impl ErrorParam for CauseArgument<'_, anyhow::Error> {
    fn param(&self) -> Param {
        Cause::of(self.0).into()
    }
}

impl ErrorParam for CauseArgument<'_, &anyhow::Error> {
    fn param(&self) -> Param {
        Cause::of(self.0).into()
    }
}

impl ErrorParam for CauseArgument<'_, io::Error> {
    fn param(&self) -> Param {
        Cause::of_link(self.0).into()
    }
}

impl ErrorParam for CauseArgument<'_, &io::Error> {
    fn param(&self) -> Param {
        Cause::of_link(*self.0).into()
    }
}

impl<T: Display + ?Sized> DisplayParam for &CauseArgument<'_, T> {
    fn param(&self) -> Param {
        Cause::shown(&self.0).into()
    }
}
