//! Finds the chains of foreign keys by which a change of another table cascades into a shared
//! table. MySQL fires no trigger for such a cascade.

use std::collections::HashSet;

use towpath_sql::foreign_key::{ForeignKey, ReferentialAction};
use towpath_sql::table::TableName;

/// A cycle of foreign keys, as in a tree of rows, is followed this many times.
const MAX_CYCLE_LAPS: usize = 3;
/// One trigger follows at most this many chains.
const MAX_CHAINS: usize = 48;

/// A change that can cascade.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum CascadeEvent {
    Delete,
    Update,
}

/// All the ways in which one kind of change of one ancestor reaches the shared table.
pub(super) struct Cascade<'a> {
    pub(super) ancestor: &'a TableName,
    pub(super) event: CascadeEvent,
    pub(super) chains: Vec<CascadeChain<'a>>,
}

/// Consecutive foreign keys, from the ancestor down.
pub(super) struct CascadeChain<'a> {
    pub(super) keys: Vec<&'a ForeignKey>,
    /// The chain ends in the shared table. Otherwise it leads towards that, and was cut off by a
    /// limit.
    pub(super) is_complete: bool,
}

/// One step of a cascade.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CascadeHop {
    /// The index of the foreign key.
    key: usize,
    /// What the step does to that key's children.
    effect: CascadeEvent,
}

struct ForeignKeyGraph<'a> {
    keys: &'a [ForeignKey],
    shared: &'a TableName,
}

/// All cascades that lead into the table `shared`, whose name must include its schema.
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
            let at = known.unwrap_or(cascades.len());
            if known.is_none() {
                cascades.push(Cascade {
                    ancestor,
                    event,
                    chains: Vec::new(),
                });
            }
            graph.follow(&mut vec![first], &mut cascades[at].chains);
        }
    }
    cascades
}

impl<'a> ForeignKeyGraph<'a> {
    /// What the foreign key with this index does when `event` happens to its parent. `None` if it
    /// does not cascade.
    fn hop(&self, key: usize, event: CascadeEvent) -> Option<CascadeHop> {
        let action = match event {
            CascadeEvent::Delete => self.keys[key].on_delete,
            CascadeEvent::Update => self.keys[key].on_update,
        };
        let effect = match (event, action) {
            (_, ReferentialAction::Restrict) => return None,
            (CascadeEvent::Delete, ReferentialAction::Cascade) => CascadeEvent::Delete,
            _ => CascadeEvent::Update,
        };
        Some(CascadeHop { key, effect })
    }

    /// The steps that this step causes in turn.
    fn next_hops(&self, hop: CascadeHop) -> impl Iterator<Item = CascadeHop> {
        let event = hop.effect;
        let changed = &self.keys[hop.key].child;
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

    fn is_at_shared(&self, hop: CascadeHop) -> bool {
        self.keys[hop.key].child.table.may_be(self.shared)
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

    /// Adds every chain that begins with `path` and leads to the shared table.
    fn follow(&self, path: &mut Vec<CascadeHop>, chains: &mut Vec<CascadeChain<'a>>) {
        let Some(&last) = path.last() else { return };
        let keys = Vec::from_iter(path.iter().map(|hop| &self.keys[hop.key]));
        let laps = path.iter().filter(|hop| **hop == last).count();
        if laps > MAX_CYCLE_LAPS || chains.len() >= MAX_CHAINS {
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
    use towpath_sql::foreign_key::ForeignKeyEnd;

    use super::*;

    /// A foreign key by which `child.column` refers to `parent.id`.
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
