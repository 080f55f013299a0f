//! Finds a table in InnoDB's own list of tables, which spells names as file names.

use crate::table::TableName;

/// Whether InnoDB's name `stored` is that of this table, or of one of its partitions. InnoDB calls
/// a table `schema/table`, and a partition `schema/table#p#name`.
pub(super) fn is_stored_as(stored: &str, table: &TableName) -> bool {
    let Some((schema, rest)) = stored.split_once('/') else {
        return false;
    };
    let name = rest
        .split('#')
        .next()
        .unwrap_or_default()
        .trim_end_matches("@@@");
    is_file_name_of(name, &table.name)
        && table
            .schema
            .as_ref()
            .is_some_and(|ours| is_file_name_of(schema, ours))
}

/// Whether `stored` is the file name for `name`. In a file name, a special character is `@` and
/// four hexadecimal digits, but some letters are `@` and two characters.
fn is_file_name_of(stored: &str, name: &str) -> bool {
    let rest = name.chars().try_fold(stored, |rest, character| {
        if character.is_ascii_alphanumeric() || character == '_' {
            return rest.strip_prefix(|other: char| other.eq_ignore_ascii_case(&character));
        }
        let short = || {
            rest.strip_prefix('@')
                .filter(|_| character.is_alphabetic())?
                .get(2..)
        };
        rest.strip_prefix(&format!("@{:04x}", u32::from(character)))
            .or_else(short)
    });
    rest == Some("")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_found_among_innodbs_names() {
        let table = TableName::parse("x-1.雨-Té");
        for (stored, is_it) in [
            ("x@002d1/@96e8@002dT@0p", true),
            ("x@002d1/@96e8@002dt@0p#P#p0", true),
            ("x@002d1/@96e9@002dT@0p", false),
            ("x@002d1/@96e8@002dT@0p2", false),
            ("x/@96e8@002dT@0p", false),
        ] {
            assert_eq!(is_stored_as(stored, &table), is_it, "{stored}");
        }
    }
}
