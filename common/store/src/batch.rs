//! A batch: the statements that are committed together.

use sqlx::Sqlite;
use sqlx::sqlite::SqliteArguments;

/// An SQL statement with its parameters, which can be sent to the writer.
pub type StoreQuery = sqlx::query::Query<'static, Sqlite, SqliteArguments>;

/// Changes that take effect together or not at all.
#[derive(Default)]
#[must_use]
pub struct Batch {
    pub(crate) queries: Vec<StoreQuery>,
    /// The names whose listeners are woken after the commit. A scheduler listens under the name of
    /// its jobs' owner.
    pub(crate) wakes: Vec<String>,
}

impl Batch {
    /// Appends a statement. Statements run in the order in which they were added.
    pub fn push(&mut self, query: StoreQuery) {
        self.queries.push(query);
    }

    /// Makes the commit wake the tasks that [listen](crate::Store::listen) under this name.
    pub fn wake(&mut self, name: &str) {
        self.wakes.push(name.to_owned());
    }
}

impl<const N: usize> From<[StoreQuery; N]> for Batch {
    fn from(queries: [StoreQuery; N]) -> Self {
        Self::from_iter(queries)
    }
}

impl FromIterator<StoreQuery> for Batch {
    fn from_iter<I: IntoIterator<Item = StoreQuery>>(queries: I) -> Self {
        Self {
            queries: queries.into_iter().collect(),
            wakes: Vec::new(),
        }
    }
}
