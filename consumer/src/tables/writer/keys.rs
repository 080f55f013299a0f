//! Divides the keys of the rows that are read again into queries.

use towpath_sql::JsonCell;
use towpath_wire::MAX_KEYS_PER_QUERY;

use crate::sink::row_sink::RowId;

/// The most bytes of keys in one query.
const MAX_KEY_BYTES: usize = 512 << 10;

/// How many of the first keys fit into one query. That is at least one, if there is one.
pub(super) fn keys_per_query(keys: &[JsonCell]) -> usize {
    let running_sizes = keys.iter().scan(0, |total, key| {
        *total += key.to_string().len();
        Some(*total)
    });
    let fitting = running_sizes
        .take(MAX_KEYS_PER_QUERY)
        .take_while(|total| *total < MAX_KEY_BYTES)
        .count();
    fitting.max(1).min(keys.len())
}

/// The keys of each table. Tables come in the order of their first rows.
pub(super) fn group_by_table(rows: Vec<RowId>) -> Vec<(String, Vec<JsonCell>)> {
    let mut groups: Vec<(String, Vec<JsonCell>)> = Vec::new();
    for row in rows {
        match groups.iter_mut().find(|(table, _)| *table == row.table) {
            Some((_, keys)) => keys.push(row.key.into()),
            None => groups.push((row.table, vec![row.key.into()])),
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_is_limited_by_count_and_by_size_but_always_has_a_key() {
        let small = vec![JsonCell::from(1); MAX_KEYS_PER_QUERY + 1];
        assert_eq!(keys_per_query(&small), MAX_KEYS_PER_QUERY);
        let of_size = |bytes| vec![JsonCell::from("k".repeat(bytes)); 5];
        assert_eq!(keys_per_query(&of_size(MAX_KEY_BYTES / 3)), 2);
        assert_eq!(keys_per_query(&of_size(MAX_KEY_BYTES)), 1);
        assert_eq!(keys_per_query(&[]), 0);
    }
}
