//! Finds the causes in errors.
//!
//! A link of an error chain is a `dyn Error` whose type may be private, as that of an `anyhow` context is. All that
//! such a link can be asked is to display itself. So a cause that is displayed notes itself for the thread, and
//! whoever has asked picks it up. Thus a cause keeps its code inside any error that displays it and nothing else.

use std::{cell::RefCell, error::Error, fmt::Display, io};

use super::{Cause, Param, system};

thread_local! {
    /// `Some` while [`Cause::shown`] runs. It holds the cause that was displayed last.
    static LAST_DISPLAYED: RefCell<Option<Cause>> = const { RefCell::new(None) };
}

pub(super) fn record_display(cause: &Cause) {
    // A cause may be logged while its thread ends, when there is nowhere to note it.
    let _ = LAST_DISPLAYED.try_with(|shown| {
        if let Some(last) = shown.borrow_mut().as_mut() {
            last.clone_from(cause);
        }
    });
}

impl Cause {
    /// An error and its sources, with the text that `anyhow` prints for `{:#}`.
    pub fn of(error: &anyhow::Error) -> Self {
        Self::joined(": ", error.chain().map(Self::of_link))
    }

    /// One error, without its sources.
    pub fn of_link(error: &(dyn Error + 'static)) -> Self {
        let of_system = error.downcast_ref::<io::Error>().and_then(system::cause);
        of_system.unwrap_or_else(|| Self::shown(&error))
    }

    /// What a value displays. If that is exactly one cause, it has that cause's code.
    pub fn shown(value: &dyn Display) -> Self {
        let outer = LAST_DISPLAYED.replace(Some(Self::default()));
        let text = value.to_string();
        let last = LAST_DISPLAYED.replace(outer);
        last.filter(|cause| cause.text == text)
            .unwrap_or_else(|| text.into())
    }
}

impl From<anyhow::Error> for Cause {
    fn from(error: anyhow::Error) -> Self {
        Self::of(&error)
    }
}

impl From<crate::Invalid> for Cause {
    fn from(invalid: crate::Invalid) -> Self {
        invalid.0
    }
}

impl From<&io::Error> for Cause {
    fn from(error: &io::Error) -> Self {
        Self::of_link(error)
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::of_link(&error)
    }
}

/// A value in `cause!`. Method lookup takes [`ChainParam`] where that applies, and otherwise [`ShownParam`].
pub struct CauseArgument<'a, T: ?Sized>(pub &'a T);

pub trait ErrorParam {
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

pub trait DisplayParam {
    fn param(&self) -> Param;
}

impl<T: Display + ?Sized> DisplayParam for &CauseArgument<'_, T> {
    fn param(&self) -> Param {
        Cause::shown(&self.0).into()
    }
}
