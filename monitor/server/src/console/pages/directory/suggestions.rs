//! The names that the directory's forms suggest while somebody types.

use crate::console::pages::context::PageContext;
use crate::directory::NameSuggestions;

/// Returns the names of nodes, shares, groups and the like that the viewer may know of.
pub(super) fn directory_suggestions(ctx: &PageContext) -> NameSuggestions {
    ctx.caller.register().suggestions(&ctx.caller.actor())
}
