//! The `name` of a contact or an expectation.

use towpath_wire::{Cause, cause};

use crate::reader::TomlSection;

/// Reads a `name` that is only shown to people, and so may be in any script.
pub(super) fn read_display_name(section: &mut TomlSection, advice: Cause) -> Option<String> {
    let name = section.require::<String>("name", advice)?.trim().to_owned();
    let is_valid = (1..=60).contains(&name.chars().count())
        && !name.contains(|c: char| c.is_control() || c == ',');
    if !is_valid {
        section.reject(
            "name",
            cause!(
                "config-label",
                "a name has 1 to 60 characters, and no comma"
            ),
        );
    }
    is_valid.then_some(name)
}
