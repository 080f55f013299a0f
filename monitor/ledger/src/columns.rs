//! Makes values that fit the ledger's columns.

use towpath_wire::Hash;

/// Returns an id of 32 hex digits that depends only on `parts`. A record that comes twice gets the
/// same id, and so is stored once.
pub(crate) fn row_id(parts: &[&dyn std::fmt::Display]) -> String {
    let text = Vec::from_iter(parts.iter().map(ToString::to_string)).join("\n");
    hex::encode(&Hash::of(text.as_bytes()).0[..16])
}

/// Cuts text from another node to the length of its column.
pub(crate) fn truncated(text: &str, characters: usize) -> String {
    text.chars().take(characters).collect()
}
