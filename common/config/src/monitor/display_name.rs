use towpath_wire::{Cause, cause};

use crate::reader::TomlSection;

/// A name that only people read, in any script.
pub(super) fn read_display_name(section: &mut TomlSection, advice: Cause) -> Option<String> {
    let name = section.require::<String>("name", advice)?.trim().to_owned();
    let is_fit = (1..=60).contains(&name.chars().count())
        && !name.contains(|c: char| c.is_control() || c == ',');
    if !is_fit {
        section.reject(
            "name",
            cause!(
                "config-label",
                "a name has 1 to 60 characters, and no comma"
            ),
        );
    }
    is_fit.then_some(name)
}
