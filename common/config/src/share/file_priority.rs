//! A share's `priority` key.

use std::path::Path;

use towpath_wire::{Filter, Priority, RelPath, Selector};

use crate::reader::TomlSection;
use crate::value::file_pattern::read_patterns;

/// The priority of a share's files: one for all of them, or patterns for each priority.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FilePriority {
    default: Priority,
    /// The most urgent comes first, and the first match counts.
    by_pattern: Vec<(Priority, Selector)>,
}

impl FilePriority {
    /// Returns the priority of the file at `path`.
    pub fn of(&self, path: &RelPath) -> Priority {
        self.by_pattern
            .iter()
            .find(|(_, files)| files.selects(path))
            .map_or(self.default, |(priority, _)| *priority)
    }

    pub(crate) fn read(section: &mut TomlSection, folder: Option<&Path>) -> Self {
        if !section.is_table("priority") {
            return Self {
                default: section.get("priority").unwrap_or_default(),
                by_pattern: Vec::new(),
            };
        }
        let keys = [
            ("emergency", Priority::Emergency),
            ("urgent", Priority::Urgent),
            ("deferred", Priority::Deferred),
        ];
        let by_pattern = section.read_within("priority", |section| {
            let mut by_pattern = Vec::new();
            for (key, priority) in keys {
                let include = read_patterns(section, key, folder);
                if include.is_empty() {
                    continue;
                }
                let filter = Filter {
                    include,
                    ..Filter::default()
                };
                if let Some(files) = section.accept(key, Selector::new(filter)) {
                    by_pattern.push((priority, files));
                }
            }
            by_pattern
        });
        Self {
            default: Priority::Normal,
            by_pattern: by_pattern.unwrap_or_default(),
        }
    }
}
