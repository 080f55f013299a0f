//! Orders tables so that each is written after the tables that it depends on.

use std::collections::BTreeSet;

/// For each table, the indexes of the tables that it depends on, directly or through others.
pub struct TableAncestry(Vec<BTreeSet<usize>>);

impl TableAncestry {
    /// Computes the ancestry of `count` tables. `is_parent` gets the index of a child, and then
    /// that of a possible parent.
    pub fn new(count: usize, is_parent: impl Fn(usize, usize) -> bool) -> Self {
        let parents_of =
            |child| Vec::from_iter((0..count).filter(|&parent| is_parent(child, parent)));
        let parents = Vec::from_iter((0..count).map(parents_of));
        let ancestors_of = |child: usize| {
            let mut found = BTreeSet::new();
            let mut unvisited = parents[child].clone();
            while let Some(table) = unvisited.pop() {
                if found.insert(table) {
                    unvisited.extend(&parents[table]);
                }
            }
            found
        };
        Self((0..count).map(ancestors_of).collect())
    }

    /// Whether `child` depends on `ancestor`. A table in a cycle descends from itself.
    pub fn descends(&self, child: usize, ancestor: usize) -> bool {
        self.0[child].contains(&ancestor)
    }

    /// Puts each table after its ancestors. Otherwise, and within a cycle, the given order is kept.
    pub fn parents_first<T>(&self, tables: Vec<T>) -> Vec<T> {
        let mut unsorted = Vec::from_iter(tables.into_iter().map(Some));
        let mut sorted = Vec::new();
        let is_ready = |unsorted: &[Option<T>], table: usize| {
            let is_sorted_or_in_cycle =
                |&ancestor: &usize| unsorted[ancestor].is_none() || self.descends(ancestor, table);
            unsorted[table].is_some() && self.0[table].iter().all(is_sorted_or_in_cycle)
        };
        while let Some(next) = (0..unsorted.len()).find(|&table| is_ready(&unsorted, table)) {
            sorted.extend(unsorted[next].take());
        }
        sorted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_children_of_a_cycle_come_after_it_and_its_parents_before() {
        let tables = vec!["rental", "staff", "store", "address"];
        let keys = [
            ("rental", "staff"),
            ("staff", "store"),
            ("store", "staff"),
            ("store", "address"),
        ];
        let ancestry = TableAncestry::new(4, |child, parent| {
            keys.contains(&(tables[child], tables[parent]))
        });
        assert_eq!(
            ancestry.parents_first(tables.clone()),
            ["address", "staff", "store", "rental"]
        );
    }
}
