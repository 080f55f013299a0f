//! The queries with which a dialect reads its database's catalogue and its list of sessions.

use towpath_wire::Cause;

use crate::table::TableName;

/// Queries about tables. Unless a field says otherwise, its query takes two parameters: a table's
/// schema, which may be NULL, and its name.
pub struct CatalogueQueries {
    /// For each column: its name, its type, whether it is generated (`1`), and then the details
    /// that the dialect's `column` method reads.
    pub columns: &'static str,
    /// For each column of each unique index: the names of the index and the column. The rows are in
    /// order, with the primary key first.
    pub uniques: &'static str,
    /// The names of the tables that the table's foreign keys refer to.
    pub parents: &'static str,
    /// For each enabled trigger: its name, its mode, and a value that changes when it is created
    /// anew. The mode is one of PostgreSQL's letters: it fires for (O)rdinary writes, for those of
    /// a (R)eplica, or (A)lways.
    pub triggers: &'static str,
    /// For each trigger and rule that a write fires, other than Towpath's: its name, its text,
    /// whether a delete may fire it (`1`), and whether it fires while foreign keys are switched off
    /// (`1`).
    pub user_triggers: &'static str,
    /// All code that a trigger may cause to run. This query has no parameters. Each row has `table`
    /// or `routine`, the name of that, and the text of one of the table's triggers or of the
    /// routine. A text that the account may not read is NULL.
    pub stored_code: &'static str,
    /// Finds a policy that hides rows of the table from the account, and says what to do about it.
    pub row_security: Option<DiagnosticQuery>,
    /// For each unique key that is switched off together with the foreign keys: its name, and the
    /// condition that the row `written` breaks it.
    pub deferrable_uniques: Option<&'static str>,
    /// One row for each column of each foreign key of a schema, in order. This query takes the
    /// schema twice. A row has:
    ///
    /// - the name of the key;
    /// - the schema and name of the child, of the child's root, of the parent and of the parent's
    ///   root;
    /// - the actions on delete and on update;
    /// - the column of the child, and that of the parent.
    pub foreign_keys: &'static str,
}

/// A query that returns a row if something is wrong.
pub struct DiagnosticQuery {
    pub query: &'static str,
    /// Says what is wrong, or what to do, given the text in that row.
    pub explain: fn(&str) -> Cause,
}

/// Queries about the server's sessions, with which a lost connection is detected.
#[derive(Clone, Copy)]
pub struct SessionQueries {
    /// Returns the id of the session that runs it.
    pub(crate) own_id: &'static str,
    /// Takes such an id, and returns a row if that session is running a statement.
    pub is_busy: &'static str,
    /// Takes such an id, and returns the statement that ends that session, if it exists.
    pub(crate) terminate: &'static str,
}

/// A list of the server's tables, each with an id that changes when it is truncated or rebuilt.
#[derive(Clone, Copy)]
pub struct StorageIds {
    /// Returns the name and the id of each table.
    pub query: &'static str,
    /// What follows GRANT to let an account run the query.
    pub right: &'static str,
    /// Whether a name in the list is that of a table, or of one of its partitions. The table's name
    /// must include its schema.
    pub(crate) is_of: fn(&str, &TableName) -> bool,
}
