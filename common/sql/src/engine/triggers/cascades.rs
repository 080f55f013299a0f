//! The ways in which foreign keys carry a change of another table into a shared one. MySQL fires no trigger along them.

use std::collections::HashSet;

use crate::{
    foreign_key::{Action, ForeignKey},
    table::TableName,
};

/// A circle of foreign keys, as in a tree of rows, is followed so many times.
const MAX_LAPS: usize = 3;
/// One trigger follows at most so many chains.
const MAX_CHAINS: usize = 48;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Event {
    Delete,
    Update,
}

/// What one kind of change of an ancestor does to the shared table.
pub(super) struct Cascade<'a> {
    pub(super) ancestor: &'a TableName,
    pub(super) event: Event,
    pub(super) chains: Vec<Chain<'a>>,
}

/// Foreign keys that follow each other, from the ancestor down.
pub(super) struct Chain<'a> {
    pub(super) keys: Vec<&'a ForeignKey>,
    /// It ends in the shared table. Otherwise it leads on towards that, and was not followed further.
    pub(super) is_whole: bool,
}

/// A foreign key by its place, and what it does to its children.
type Hop = (usize, Event);

struct Graph<'a> {
    keys: &'a [ForeignKey],
    shared: &'a TableName,
}

/// `shared` is named with its schema.
pub(super) fn leading_to<'a>(shared: &'a TableName, keys: &'a [ForeignKey]) -> Vec<Cascade<'a>> {
    let graph = Graph { keys, shared };
    let mut cascades: Vec<Cascade> = Vec::new();
    for (place, key) in keys.iter().enumerate() {
        for event in [Event::Delete, Event::Update] {
            let Some(first) = graph
                .hop(place, event)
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

impl<'a> Graph<'a> {
    /// What a foreign key does when that happens to its parent.
    fn hop(&self, place: usize, event: Event) -> Option<Hop> {
        let key = &self.keys[place];
        match (
            event,
            if event == Event::Delete {
                key.on_delete
            } else {
                key.on_update
            },
        ) {
            (_, Action::Restrict) => None,
            (Event::Delete, Action::Cascade) => Some((place, Event::Delete)),
            _ => Some((place, Event::Update)),
        }
    }

    fn after(&self, (place, event): Hop) -> impl Iterator<Item = Hop> {
        let changed = &self.keys[place].child;
        let is_affected = move |next: &ForeignKey| {
            let is_referred_to = || {
                changed
                    .columns
                    .iter()
                    .any(|column| next.parent.columns.contains(column))
            };
            next.parent.table == changed.table && (event == Event::Delete || is_referred_to())
        };
        let affected = self
            .keys
            .iter()
            .enumerate()
            .filter(move |(_, next)| is_affected(next));
        affected.filter_map(move |(next, _)| self.hop(next, event))
    }

    fn is_at_shared(&self, (place, _): Hop) -> bool {
        self.keys[place].child.table.may_be(self.shared)
    }

    fn leads_to_shared(&self, first: Hop) -> bool {
        let mut seen = HashSet::new();
        let mut unvisited = vec![first];
        while let Some(hop) = unvisited.pop() {
            if self.is_at_shared(hop) {
                return true;
            }
            unvisited.extend(self.after(hop).filter(|next| seen.insert(*next)));
        }
        false
    }

    fn follow(&self, path: &mut Vec<Hop>, chains: &mut Vec<Chain<'a>>) {
        let Some(&last) = path.last() else { return };
        let keys = Vec::from_iter(path.iter().map(|(place, _)| &self.keys[*place]));
        if path.iter().filter(|hop| **hop == last).count() > MAX_LAPS || chains.len() >= MAX_CHAINS
        {
            chains.push(Chain {
                keys,
                is_whole: false,
            });
            return;
        }
        if self.is_at_shared(last) {
            chains.push(Chain {
                keys,
                is_whole: true,
            });
        }
        for next in self.after(last).filter(|next| self.leads_to_shared(*next)) {
            path.push(next);
            self.follow(path, chains);
            path.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::foreign_key::End;

    /// `child.column` refers to `parent.id`.
    fn key(
        child: &str,
        column: &str,
        parent: &str,
        on_delete: Action,
        on_update: Action,
    ) -> ForeignKey {
        let end = |table: &str, column: &str| End {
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
            for Chain { keys, is_whole } in chains {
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
        use Action::*;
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
