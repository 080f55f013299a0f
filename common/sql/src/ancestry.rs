//! Which tables must be written before which.

use std::collections::BTreeSet;

/// For each of some tables, the places of those that it depends on, directly or through others.
pub(crate) struct Ancestry(Vec<BTreeSet<usize>>);

impl Ancestry {
    /// `is_parent` takes the place of a child, and then that of a table which may be its parent.
    pub(crate) fn new(count: usize, is_parent: impl Fn(usize, usize) -> bool) -> Self {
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

    pub(crate) fn descends(&self, child: usize, ancestor: usize) -> bool {
        self.0[child].contains(&ancestor)
    }

    /// Puts each table after its ancestors. Otherwise, and within a circle, the order given
    /// decides.
    pub(crate) fn parents_first<T>(&self, tables: Vec<T>) -> Vec<T> {
        let mut unsorted = Vec::from_iter(tables.into_iter().map(Some));
        let mut sorted = Vec::new();
        let is_free = |unsorted: &[Option<T>], table: usize| {
            let is_no_obstacle =
                |&ancestor: &usize| unsorted[ancestor].is_none() || self.descends(ancestor, table);
            unsorted[table].is_some() && self.0[table].iter().all(is_no_obstacle)
        };
        while let Some(next) = (0..unsorted.len()).find(|&table| is_free(&unsorted, table)) {
            sorted.extend(unsorted[next].take());
        }
        sorted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_children_of_a_circle_come_after_it_and_its_parents_before() {
        let tables = vec!["rental", "staff", "store", "address"];
        let keys = [
            ("rental", "staff"),
            ("staff", "store"),
            ("store", "staff"),
            ("store", "address"),
        ];
        let ancestry = Ancestry::new(4, |child, parent| {
            keys.contains(&(tables[child], tables[parent]))
        });
        assert_eq!(
            ancestry.parents_first(tables.clone()),
            ["address", "staff", "store", "rental"]
        );
    }
}
