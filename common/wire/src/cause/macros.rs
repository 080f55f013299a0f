//! The `cause!` macro, and the traits with which it converts its arguments.

use std::fmt::Display;
use std::io;

use super::CauseParam;
use crate::Cause;

/// Makes a [`Cause`] from its code, its English text, and a value for each `{name}` in that text.
///
/// A value that is a cause or an error keeps its own codes. Any other value is taken as text. A
/// code must have the same text wherever it is used, and its Chinese translation must be in
/// `monitor/words/zh/causes.toml`.
///
/// ```
/// let path = "/data";
/// let error = std::io::Error::from(std::io::ErrorKind::NotFound);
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

/// Wraps an argument of `cause!`, so that its type chooses the conversion. Method lookup finds
/// [`ErrorParam`] first. [`DisplayParam`] needs one more reference, so it is the fallback.
pub struct CauseArgument<'a, T: ?Sized>(pub &'a T);

/// Converts an error, with the codes of its sources or of the operating system.
pub trait ErrorParam {
    fn param(&self) -> CauseParam;
}

/// Converts any other value by displaying it.
pub trait DisplayParam {
    fn param(&self) -> CauseParam;
}

impl ErrorParam for CauseArgument<'_, anyhow::Error> {
    fn param(&self) -> CauseParam {
        Cause::of(self.0).into()
    }
}

impl ErrorParam for CauseArgument<'_, &anyhow::Error> {
    fn param(&self) -> CauseParam {
        Cause::of(self.0).into()
    }
}

impl ErrorParam for CauseArgument<'_, io::Error> {
    fn param(&self) -> CauseParam {
        Cause::of_single_error(self.0).into()
    }
}

impl ErrorParam for CauseArgument<'_, &io::Error> {
    fn param(&self) -> CauseParam {
        Cause::of_single_error(*self.0).into()
    }
}

impl<T: Display + ?Sized> DisplayParam for &CauseArgument<'_, T> {
    fn param(&self) -> CauseParam {
        Cause::from_display(&self.0).into()
    }
}
