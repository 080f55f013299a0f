//! x

use crate::{console::pages::context::PageContext, directory::Suggestions};

pub(super) fn directory_suggestions(ctx: &PageContext) -> Suggestions {
    ctx.caller.register().suggestions(&ctx.caller.actor())
}
