//! A mapping file: `[tables.NAME]` sections outside a config, as `towpath copy` takes them.

use std::collections::BTreeMap;
use std::path::Path;

use crate::reader::read_toml_file;
use crate::{ConfigMistakes, TableMapping};

/// Reads a mapping file. The result is keyed by the source's name for each table.
pub fn load_mapping_file(file: &Path) -> Result<BTreeMap<String, TableMapping>, ConfigMistakes> {
    let read = read_toml_file(file, |mut root, _| {
        let tables = root.read_named("tables", |tables, name| {
            tables.read_within(name, TableMapping::read)
        });
        root.finish();
        tables
    });
    match read {
        Ok((tables, mistakes)) if mistakes.is_empty() => Ok(tables),
        Ok((_, mistakes)) => Err(ConfigMistakes::new(file, mistakes)),
        Err(unreadable) => Err(ConfigMistakes::new(file, vec![unreadable])),
    }
}
