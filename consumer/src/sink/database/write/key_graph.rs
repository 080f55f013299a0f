//! The foreign keys around the tables of one write: what each means for the write, and in which
//! order the tables must be written.
//!
//! A table is called *synced* if Towpath writes it, by this feed or by another.

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::ancestry::TableAncestry;
use towpath_sql::foreign_key::{ForeignKey, ForeignKeyEnd, ReferentialAction};
use towpath_sql::table::{Table, TableName};

/// A cascade is followed through at most this many tables that are not synced.
const MAX_CASCADE_DEPTH: usize = 4;

/// A table whose rules are to be read.
pub(crate) struct RulesSubject<'a> {
    pub(crate) target: &'a TableName,
    /// The source table, if the target gets all its rows.
    pub(crate) source: Option<&'a Table>,
}

/// A foreign key, and what it means for a write.
#[derive(PartialEq)]
pub(super) struct ForeignKeyRule {
    pub(super) key: ForeignKey,
    /// The child table is synced. So the source decides what becomes of the children, and no
    /// cascade may do that.
    pub(super) is_synced: bool,
    /// If the child table is not synced: each chain of foreign keys by which a delete cascades from
    /// it into a synced table.
    pub(super) indirect_cascades: Vec<Vec<ForeignKey>>,
    /// The key is part of a cycle, so its tables cannot be filled one after the other.
    pub(super) is_circular: bool,
    /// The source has the same cycle and enforces it, so Towpath does not check this key.
    pub(super) is_trusted: bool,
}

impl ForeignKeyRule {
    /// Whether removing a parent, or updating it, would change rows of a synced table.
    pub(super) fn would_cascade(&self, is_removal: bool) -> bool {
        if is_removal {
            (self.is_synced && self.key.on_delete != ReferentialAction::Restrict)
                || !self.indirect_cascades.is_empty()
        } else {
            self.is_synced && self.key.on_update != ReferentialAction::Restrict
        }
    }
}

/// The foreign keys in the schemas of some subjects. Tables are identified by their index among the
/// subjects.
pub(super) struct SubjectGraph<'a> {
    subjects: &'a [RulesSubject<'a>],
    /// The name of each subject, with its schema where that is needed to tell it from a namesake.
    names: Vec<TableName>,
    /// The tables that other feeds write.
    others: &'a [TableName],
    keys: Vec<ForeignKey>,
    /// For each of `keys`, the subjects that it connects.
    edges: Vec<SubjectEdge>,
    /// The ancestors of each subject by these edges alone.
    ancestry: TableAncestry,
}

/// The two tables of a foreign key. `None` stands for a table that is not a subject.
#[derive(PartialEq)]
pub(super) struct SubjectEdge {
    pub(super) child: Option<usize>,
    pub(super) parent: Option<usize>,
}

impl<'a> SubjectGraph<'a> {
    pub(super) async fn read(
        db: &mut Database,
        subjects: &'a [RulesSubject<'a>],
        others: &'a [TableName],
    ) -> Result<Self> {
        let targets = subjects.iter().map(|subject| subject.target).collect();
        let keys = db.foreign_keys(targets).await?;
        let mut names = Vec::new();
        for subject in subjects {
            names.push(unambiguous_name(db, subject.target, &keys).await?);
        }
        let edges = Vec::from_iter(keys.iter().map(|key| SubjectEdge {
            child: subject_at(&names, &key.child),
            parent: subject_at(&names, &key.parent),
        }));
        let ancestry = TableAncestry::new(subjects.len(), |child, parent| {
            has_edge(&edges, child, parent)
        });
        Ok(Self {
            subjects,
            names,
            others,
            keys,
            edges,
            ancestry,
        })
    }

    /// The rules for the foreign keys whose edges pass a test.
    pub(super) fn rules_where(
        &self,
        is_wanted: impl Fn(&SubjectEdge) -> bool,
    ) -> Vec<ForeignKeyRule> {
        self.keys
            .iter()
            .zip(&self.edges)
            .filter(|(_, edge)| is_wanted(edge))
            .map(|(key, edge)| self.rule(key, edge))
            .collect()
    }

    fn rule(&self, key: &ForeignKey, edge: &SubjectEdge) -> ForeignKeyRule {
        let in_cycle = edge
            .child
            .zip(edge.parent)
            .filter(|&(child, parent)| self.ancestry.descends(parent, child));
        let sources = in_cycle.and_then(|(child, parent)| {
            self.subjects[child]
                .source
                .zip(self.subjects[parent].source)
        });
        ForeignKeyRule {
            key: key.clone(),
            is_synced: self.has_synced_child(key),
            indirect_cascades: self.indirect_cascades(&mut vec![key]),
            is_circular: in_cycle.is_some(),
            is_trusted: sources.is_some_and(|(child, parent)| child.points_to(&parent.name)),
        }
    }

    fn has_synced_child(&self, key: &ForeignKey) -> bool {
        subject_at(&self.names, &key.child).is_some()
            || self
                .others
                .iter()
                .any(|other| other.may_be(&key.child.root))
    }

    /// The chains that continue `path` into a synced table, each without the first key of `path`.
    fn indirect_cascades<'k>(&'k self, path: &mut Vec<&'k ForeignKey>) -> Vec<Vec<ForeignKey>> {
        let last = path[path.len() - 1];
        let mut chains = Vec::new();
        if self.has_synced_child(last)
            || last.on_delete != ReferentialAction::Cascade
            || path.len() > MAX_CASCADE_DEPTH
        {
            return chains;
        }
        for next in &self.keys {
            if next.parent.root != last.child.root || next.on_delete == ReferentialAction::Restrict
            {
                continue;
            }
            path.push(next);
            if self.has_synced_child(next) {
                chains.push(path[1..].iter().copied().cloned().collect());
            }
            chains.extend(self.indirect_cascades(path));
            path.pop();
        }
        chains
    }

    /// Which subjects must be written before which.
    ///
    /// For each subject, `writes_into` gives the tables that its triggers write, and `children` the
    /// foreign keys that refer to it.
    pub(super) fn write_order<'r>(
        &self,
        writes_into: impl Fn(usize) -> &'r [TableName],
        children: impl Fn(usize) -> &'r [ForeignKeyRule],
    ) -> TableAncestry {
        // A trigger that adds rows to another table would find their keys taken if that table came
        // first.
        let is_filled_by = |table: usize, writer: usize| {
            writes_into(writer).contains(self.subjects[table].target)
                && !self.ancestry.descends(writer, table)
        };
        let is_cascaded_from = |table: usize, ancestor: usize| {
            children(ancestor)
                .iter()
                .flat_map(|child| &child.indirect_cascades)
                .filter_map(|chain| chain.last())
                .any(|key| subject_at(&self.names, &key.child) == Some(table))
        };
        TableAncestry::new(self.subjects.len(), |late, early| {
            has_edge(&self.edges, late, early)
                || is_filled_by(late, early)
                || is_cascaded_from(late, early)
        })
    }
}

fn has_edge(edges: &[SubjectEdge], child: usize, parent: usize) -> bool {
    edges.contains(&SubjectEdge {
        child: Some(child),
        parent: Some(parent),
    })
}

/// The index of the subject at this end of a foreign key.
fn subject_at(names: &[TableName], end: &ForeignKeyEnd) -> Option<usize> {
    names
        .iter()
        .position(|name| name.may_be(&end.root) || name.may_be(&end.table))
}

/// Adds the default schema to a table's name, if a foreign key could otherwise be taken for that of
/// a namesake in another schema.
async fn unambiguous_name(
    db: &mut Database,
    table: &TableName,
    keys: &[ForeignKey],
) -> Result<TableName> {
    let is_mentioned = keys
        .iter()
        .any(|key| key.child.root.may_be(table) || key.parent.root.may_be(table));
    if table.schema.is_some() || !is_mentioned {
        return Ok(table.clone());
    }
    let qualified = TableName {
        schema: db.default_schema().await?,
        ..table.clone()
    };
    let exists = db.describe(&qualified).await?.is_some();
    Ok(if exists { qualified } else { table.clone() })
}
