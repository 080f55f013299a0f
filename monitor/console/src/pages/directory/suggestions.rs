//! The names that the directory's forms suggest while somebody types.

use towpath_registry::NameSuggestions;

use crate::pages::context::PageContext;

/// Returns the names of nodes, shares, groups and the like that the viewer may know of.
pub(super) fn directory_suggestions(ctx: &PageContext) -> NameSuggestions {
    ctx.caller.registry().suggestions(&ctx.caller.actor())
}
