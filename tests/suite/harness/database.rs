//! An empty database of a test's own, reached with no code of Towpath's.

use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection, Row, SqliteConnection};

use super::{World, setting};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Engine {
    Postgres,
    MariaDb,
    Sqlite,
}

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

    /// Runs statements, in which names are quoted with `"` on every engine. Returns each row of their
    /// results as the database prints it in UTC, with `|` between its values.
    #[track_caller]
    pub(crate) fn run(&self, sql: &str) -> Vec<String> {
        macro_rules! run {
            ($connection:ty, $session:literal) => {{
                let mut connection = <$connection>::connect(&self.url).await?;
                let rows = sqlx::raw_sql(AssertSqlSafe(format!("{}; {sql}", $session)))
                    .fetch_all(&mut connection)
                    .await?;
                let text = |row: &<<$connection as Connection>::Database as sqlx::Database>::Row, place| {
                    row.try_get_unchecked::<Option<String>, _>(place).unwrap().unwrap_or("NULL".into())
                };
                rows.iter()
                    .map(|row| Vec::from_iter((0..row.len()).map(|place| text(row, place))).join("|"))
                    .collect()
            }};
        }
        let rows =
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                Ok::<_, sqlx::Error>(match self.engine {
                    // A database cannot be made together with another statement.
                    Engine::Postgres if sql.starts_with("CREATE DATABASE") => {
                        sqlx::raw_sql(AssertSqlSafe(sql))
                            .execute(&mut PgConnection::connect(&self.url).await?)
                            .await
                            .map(|_| Vec::new())?
                    }
                    Engine::Postgres => run!(PgConnection, "SET TimeZone = 'UTC'"),
                    Engine::MariaDb => run!(
                        MySqlConnection,
                        "SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES', time_zone = '+00:00'"
                    ),
                    Engine::Sqlite => run!(SqliteConnection, "PRAGMA foreign_keys = ON"),
                })
            });
        rows.unwrap_or_else(|error| panic!("{:?}: {error}: {sql:.300}", self.engine))
    }
}
