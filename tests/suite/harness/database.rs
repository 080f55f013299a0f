//! An empty database of a test's own, reached with no code of Towpath's.

use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection, Row, SqliteConnection};

use super::{World, eventually, setting};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Engine {
    Postgres,
    MariaDb,
    Sqlite,
}

pub(crate) const ENGINES: [Engine; 3] = [Engine::Postgres, Engine::MariaDb, Engine::Sqlite];

pub(crate) struct Database {
    pub(crate) engine: Engine,
    pub(crate) url: String,
}

impl Database {
    pub(crate) fn new(world: &World, engine: Engine, role: &str) -> Self {
        let name = format!("{}_{engine:?}", world.name(role)).replace('-', "_").to_lowercase();
        let (server, system) = match engine {
            Engine::Postgres => (setting("TOWPATH_TEST_POSTGRES"), "postgres"),
            Engine::MariaDb => (setting("TOWPATH_TEST_MYSQL"), "mysql"),
            Engine::Sqlite => {
                std::fs::write(world.path(&name), "").unwrap();
                return Self { engine, url: format!("sqlite://{}", world.path(&name).display()) };
            }
        };
        Self { engine, url: format!("{server}/{system}") }.run(&format!("CREATE DATABASE {name}"));
        Self { engine, url: format!("{server}/{name}") }
    }

    /// An SQLite file that is there already.
    pub(crate) fn at(file: &std::path::Path) -> Self {
        Self { engine: Engine::Sqlite, url: format!("sqlite://{}", file.display()) }
    }

    /// Runs statements on a connection of their own.
    #[track_caller]
    pub(crate) fn run(&self, sql: &str) -> Vec<String> {
        self.connect().run(sql)
    }

    pub(crate) fn connect(&self) -> Session {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (open, setup) = runtime.block_on(async {
            match self.engine {
                Engine::Postgres => (
                    Open::Postgres(PgConnection::connect(&self.url).await.unwrap()),
                    "SET TimeZone = 'UTC'; SET DateStyle = ISO",
                ),
                Engine::MariaDb => (
                    Open::MariaDb(MySqlConnection::connect(&self.url).await.unwrap()),
                    "SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES', time_zone = '+00:00'",
                ),
                Engine::Sqlite => (
                    Open::Sqlite(SqliteConnection::connect(&self.url).await.unwrap()),
                    "PRAGMA busy_timeout = 120000",
                ),
            }
        });
        let mut session = Session { open, runtime };
        session.run(setup);
        session
    }

    /// Waits until a query gives these rows. Its table need not be there yet.
    #[track_caller]
    pub(crate) fn wait_for(&self, sql: &str, expected: &[impl AsRef<str>]) {
        let expected = Vec::from_iter(expected.iter().map(AsRef::as_ref));
        eventually(&format!("{:?} to give {:.500} for {sql}", self.engine, format!("{expected:?}")), || {
            let rows = self.connect().try_run(sql).map_err(|error| error.to_string())?;
            if rows == expected { Ok(()) } else { Err(format!("{:.2000}", format!("{rows:?}"))) }
        });
    }
}

/// A connection, which can keep a transaction open.
pub(crate) struct Session {
    open: Open,
    runtime: tokio::runtime::Runtime,
}

enum Open {
    Postgres(PgConnection),
    MariaDb(MySqlConnection),
    Sqlite(SqliteConnection),
}

impl Session {
    /// Runs statements, in which names are quoted with `"` on every engine. Returns each row of their
    /// results as the database prints it in UTC, with `|` between its values.
    #[track_caller]
    pub(crate) fn run(&mut self, sql: &str) -> Vec<String> {
        self.try_run(sql).unwrap_or_else(|error| panic!("{error}: {sql:.300}"))
    }

    pub(crate) fn try_run(&mut self, sql: &str) -> sqlx::Result<Vec<String>> {
        macro_rules! run {
            ($connection:expr) => {{
                let rows = self.runtime.block_on(sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all($connection))?;
                let lines = rows.iter().map(|row| {
                    let text = |place| {
                        row.try_get_unchecked::<Option<String>, _>(place).unwrap().unwrap_or("NULL".into())
                    };
                    Vec::from_iter((0..row.len()).map(text)).join("|")
                });
                Ok(lines.collect())
            }};
        }
        match &mut self.open {
            Open::Postgres(connection) => run!(connection),
            Open::MariaDb(connection) => run!(connection),
            Open::Sqlite(connection) => run!(connection),
        }
    }
}
