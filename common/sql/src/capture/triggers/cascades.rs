//! The ways in which foreign keys carry a change of another table into a shared one. MySQL fires no
//! trigger along them.

use std::collections::HashSet;

use crate::{
    foreign_key::{ForeignKey, ReferentialAction},
    table::TableName,
};

/// A circle of foreign keys, as in a tree of rows, is followed so many times.
const MAX_CYCLE_LAPS: usize = 3;
/// One trigger follows at most so many chains.
const MAX_CHAINS: usize = 48;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum CascadeEvent {
    Delete,
    Update,
}

/// What one kind of change of an ancestor does to the shared table.
pub(super) struct Cascade<'a> {
    pub(super) ancestor: &'a TableName,
    pub(super) event: CascadeEvent,
    pub(super) chains: Vec<CascadeChain<'a>>,
}

/// Foreign keys that follow each other, from the ancestor down.
pub(super) struct CascadeChain<'a> {
    pub(super) keys: Vec<&'a ForeignKey>,
    /// It ends in the shared table. Otherwise it leads on towards that, and was not followed
    /// further.
    pub(super) is_complete: bool,
}

/// A foreign key by its place, and what it does to its children.
type CascadeHop = (usize, CascadeEvent);

struct ForeignKeyGraph<'a> {
    keys: &'a [ForeignKey],
    shared: &'a TableName,
}

/// `shared` is named with its schema.
pub(super) fn leading_to<'a>(shared: &'a TableName, keys: &'a [ForeignKey]) -> Vec<Cascade<'a>> {
    let graph = ForeignKeyGraph { keys, shared };
    let mut cascades: Vec<Cascade> = Vec::new();
    for (index, key) in keys.iter().enumerate() {
        for event in [CascadeEvent::Delete, CascadeEvent::Update] {
            let Some(first) = graph
                .hop(index, event)
                .filter(|hop| graph.leads_to_shared(*hop))
            else {
                continue;
            };
            let ancestor = &key.parent.table;
            let known = cascades
                .iter()
                .position(|other| other.ancestor == ancestor && other.event == event);
            let at = known.unwrap_or_else(|| {
                cascades.push(Cascade {
                    ancestor,
                    event,
                    chains: Vec::new(),
                });
                cascades.len() - 1
            });
            graph.follow(&mut vec![first], &mut cascades[at].chains);
        }
    }
    cascades
}

impl<'a> ForeignKeyGraph<'a> {
    /// What a foreign key does when that happens to its parent.
    fn hop(&self, index: usize, event: CascadeEvent) -> Option<CascadeHop> {
        let key = &self.keys[index];
        match (
            event,
            if event == CascadeEvent::Delete {
                key.on_delete
            } else {
                key.on_update
            },
        ) {
            (_, ReferentialAction::Restrict) => None,
            (CascadeEvent::Delete, ReferentialAction::Cascade) => {
                Some((index, CascadeEvent::Delete))
            }
            _ => Some((index, CascadeEvent::Update)),
        }
    }

    fn next_hops(&self, (index, event): CascadeHop) -> impl Iterator<Item = CascadeHop> {
        let changed = &self.keys[index].child;
        let is_affected = move |next: &ForeignKey| {
            let is_referred_to = || {
                changed
                    .columns
                    .iter()
                    .any(|column| next.parent.columns.contains(column))
            };
            next.parent.table == changed.table
                && (event == CascadeEvent::Delete || is_referred_to())
        };
        let affected = self
            .keys
            .iter()
            .enumerate()
            .filter(move |(_, next)| is_affected(next));
        affected.filter_map(move |(next, _)| self.hop(next, event))
    }

    fn is_at_shared(&self, (index, _): CascadeHop) -> bool {
        self.keys[index].child.table.may_be(self.shared)
    }

    fn leads_to_shared(&self, first: CascadeHop) -> bool {
        let mut seen = HashSet::new();
        let mut unvisited = vec![first];
        while let Some(hop) = unvisited.pop() {
            if self.is_at_shared(hop) {
                return true;
            }
            unvisited.extend(self.next_hops(hop).filter(|next| seen.insert(*next)));
        }
        false
    }

    fn follow(&self, path: &mut Vec<CascadeHop>, chains: &mut Vec<CascadeChain<'a>>) {
        let Some(&last) = path.last() else { return };
        let keys = Vec::from_iter(path.iter().map(|(index, _)| &self.keys[*index]));
        if path.iter().filter(|hop| **hop == last).count() > MAX_CYCLE_LAPS
            || chains.len() >= MAX_CHAINS
        {
            chains.push(CascadeChain {
                keys,
                is_complete: false,
            });
            return;
        }
        if self.is_at_shared(last) {
            chains.push(CascadeChain {
                keys,
                is_complete: true,
            });
        }
        for next in self
            .next_hops(last)
            .filter(|next| self.leads_to_shared(*next))
        {
            path.push(next);
            self.follow(path, chains);
            path.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::foreign_key::ForeignKeyEnd;

    /// `child.column` refers to `parent.id`.
    fn key(
        child: &str,
        column: &str,
        parent: &str,
        on_delete: ReferentialAction,
        on_update: ReferentialAction,
    ) -> ForeignKey {
        let end = |table: &str, column: &str| ForeignKeyEnd {
            table: TableName::parse(table),
            root: TableName::parse(table),
            columns: vec![column.into()],
        };
        ForeignKey {
            name: child.into(),
            child: end(child, column),
            parent: end(parent, "id"),
            on_delete,
            on_update,
        }
    }

    fn chains(keys: &[ForeignKey]) -> Vec<String> {
        let shared = TableName::parse("t");
        let mut all = Vec::new();
        for Cascade {
            ancestor,
            event,
            chains,
        } in leading_to(&shared, keys)
        {
            for CascadeChain {
                keys,
                is_complete: is_whole,
            } in chains
            {
                let path = String::from_iter(keys.iter().map(|key| format!(" {}", key.name)));
                all.push(format!(
                    "{event:?} {ancestor}{path}{}",
                    if is_whole { "" } else { " and on" }
                ));
            }
        }
        all
    }

    #[test]
    fn only_what_reaches_the_shared_table_is_followed() {
        use ReferentialAction::*;
        let keys = [
            key("t", "p", "p", Cascade, Cascade),
            key("p", "deleting", "a", Cascade, Cascade),
            key("p", "clearing", "b", Clear, Restrict),
            key("p", "id", "c", Restrict, Cascade),
            key("other", "p", "p", Cascade, Cascade),
        ];
        assert_eq!(
            chains(&keys),
            ["Delete p t", "Update p t", "Delete a p t", "Update c p t"]
        );
        let tree = [
            "Delete t t",
            "Delete t t t",
            "Delete t t t t",
            "Delete t t t t t and on",
        ];
        assert_eq!(chains(&[key("t", "boss", "t", Cascade, Restrict)]), tree);
    }
}
