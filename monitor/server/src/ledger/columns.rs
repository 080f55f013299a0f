//! x

use towpath_wire::Hash;

/// Names a row by what it is about.
pub(super) fn row_id(parts: &[&dyn std::fmt::Display]) -> String {
    let text = Vec::from_iter(parts.iter().map(ToString::to_string)).join("\n");
    hex::encode(&Hash::of(text.as_bytes()).0[..16])
}

/// Text from outside, cut to its column.
pub(super) fn truncated(text: &str, characters: usize) -> String {
    text.chars().take(characters).collect()
}
