//! Recovers the cause inside a value that can only be displayed.
//!
//! A link of an error chain is a `dyn Error` whose type may be private, as that of an `anyhow`
//! context is, so it cannot be downcast. It can only be displayed. Therefore a cause records itself
//! in a thread-local whenever it is displayed, and [`display`] picks it up. So a cause keeps its
//! code inside any error that displays that cause and nothing else.

use std::cell::RefCell;
use std::fmt::Display;

use crate::Cause;

thread_local! {
    /// The cause that was displayed last. It is `Some` only while [`display`] runs.
    static LAST_DISPLAYED: RefCell<Option<Cause>> = const { RefCell::new(None) };
}

/// Returns the text of `value`, with a cause's code if that text is exactly one cause.
pub(super) fn display(value: &dyn Display) -> Cause {
    // Calls can nest, so the outer call's state is put back afterwards.
    let outer = LAST_DISPLAYED.replace(Some(Cause::default()));
    let text = value.to_string();
    match LAST_DISPLAYED.replace(outer) {
        Some(cause) if cause == text => cause,
        _ => text.into(),
    }
}

/// Records that `cause` is being displayed. Outside [`display`], this does nothing.
pub(super) fn record_display(cause: &Cause) {
    // A cause may be logged while its thread ends, when the thread-local is already gone.
    let _ = LAST_DISPLAYED.try_with(|last| {
        if let Some(last) = last.borrow_mut().as_mut() {
            last.clone_from(cause);
        }
    });
}
