//! The queries with which a dialect reads its database's catalogue and its list of sessions.

use towpath_wire::Cause;

use crate::table::TableName;

/// Queries about a table. Each takes its schema, which may be NULL, and its name.
pub(crate) struct CatalogueQueries {
    /// For each column: its name, its type, whether it is generated (`1`), and what
    /// [`Engine::column`] wants besides.
    pub(crate) columns: &'static str,
    /// The name of each unique index with each of its columns, in order, the primary key first.
    pub(crate) uniques: &'static str,
    /// The tables that its foreign keys point to.
    pub(crate) parents: &'static str,
    /// Its triggers that are switched on: the name, when it fires (see [`triggers::Trigger`]), and
    /// what changes when it is made anew.
    pub(crate) triggers: &'static str,
    /// For each trigger and rule that a write to it sets off, other than Towpath's: its name, its
    /// text, whether a delete may set
    /// it off (`1`), and whether it fires in spite of [`ForeignKeySwitch`] (`1`).
    pub(crate) user_triggers: &'static str,
    /// This one takes nothing, and lists what a trigger may run in turn: `table` or `routine`, that
    /// one's name, and the text of
    /// one of the table's triggers or of the routine. A text that the account may not read is NULL.
    pub(crate) stored_code: &'static str,
    /// A row if a policy hides some of its rows from the account. It says what to do about that.
    pub(crate) row_security: Option<DiagnosticQuery>,
    /// For each unique key that [`ForeignKeySwitch`] switches off too: its name, and the condition
    /// that the row `written` breaks it.
    pub(crate) deferrable_uniques: Option<&'static str>,
    /// This one takes a schema twice, and has a row for each column of each foreign key there, in
    /// order: its name; the schema and
    /// name of the child, of the child's root, of the parent and of the parent's root; its actions
    /// on delete and on update; and
    /// the column of the child and of the parent.
    pub(crate) foreign_keys: &'static str,
}

/// A query that finds a row if something is wrong.
pub(crate) struct DiagnosticQuery {
    pub(crate) query: &'static str,
    /// Says what is wrong, or what to do, given the row's one text.
    pub(crate) explain: fn(&str) -> Cause,
}

/// Queries about the server's sessions. The last two take what the first gives.
#[derive(Clone, Copy)]
pub(crate) struct SessionQueries {
    pub(crate) own_id: &'static str,
    /// A row if that session is running a statement.
    pub(crate) is_busy: &'static str,
    /// The statement that ends that session, if it is there.
    pub(crate) terminate: &'static str,
}

/// A list of the server's tables, each with an id that changes when it is emptied or rebuilt.
#[derive(Clone, Copy)]
pub(crate) struct StorageIds {
    /// For the name and the id of each.
    pub(crate) query: &'static str,
    /// What follows GRANT to let an account run that.
    pub(crate) right: &'static str,
    /// Whether a name in the list is that of this table, which is named with its schema, or of one
    /// of its partitions.
    pub(crate) is_of: fn(&str, &TableName) -> bool,
}
