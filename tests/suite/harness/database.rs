//! An empty database of a test's own, reached with no code of Towpath's.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection, Row, SqliteConnection};

use super::{DEADLINE, World, setting, within};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Engine {
    Postgres,
    /// With `TOWPATH_TEST_MYSQL_FOR_MARIADB`, MySQL serves in its place.
    MariaDb,
    /// A test that names it has `mysql` in its name, so that it can be left out where that server is missing.
    MySql,
    Sqlite,
}

impl Engine {
    /// Whether MySQL itself is the server.
    pub(crate) fn is_real_mysql(self) -> bool {
        self == Self::MySql
            || (self == Self::MariaDb
                && std::env::var_os("TOWPATH_TEST_MYSQL_FOR_MARIADB").is_some())
    }
}

pub(crate) const ENGINES: [Engine; 3] = [Engine::Postgres, Engine::MariaDb, Engine::Sqlite];

#[derive(Clone)]
pub(crate) struct Database {
    pub(crate) engine: Engine,
    pub(crate) url: String,
}

impl Database {
    pub(crate) fn new(world: &World, engine: Engine, role: &str) -> Self {
        let name = format!("{}_{engine:?}", world.name(role))
            .replace('-', "_")
            .to_lowercase();
        match engine {
            Engine::Postgres => Self::on(engine, &setting("TOWPATH_TEST_POSTGRES"), &name),
            _ if engine.is_real_mysql() => Self::on(engine, &setting("TOWPATH_TEST_MYSQL"), &name),
            Engine::MariaDb | Engine::MySql => {
                Self::on(engine, &setting("TOWPATH_TEST_MARIADB"), &name)
            }
            Engine::Sqlite => {
                std::fs::write(world.path(&name), "").unwrap();
                Self::at(&world.path(&name))
            }
        }
    }

    fn on(engine: Engine, server: &str, name: &str) -> Self {
        let system = if engine == Engine::Postgres {
            "postgres"
        } else {
            "mysql"
        };
        Self {
            engine,
            url: format!("{server}/{system}"),
        }
        .run(&format!("CREATE DATABASE {name}"));
        Self {
            engine,
            url: format!("{server}/{name}"),
        }
    }

    /// An SQLite file that is there already.
    pub(crate) fn at(file: &std::path::Path) -> Self {
        Self {
            engine: Engine::Sqlite,
            url: format!("sqlite://{}", file.display()),
        }
    }

    /// What Towpath is told. With `TOWPATH_TEST_ODBC`, it reaches the servers through their ODBC drivers.
    pub(crate) fn address(&self) -> String {
        self.by_odbc()
            .filter(|_| std::env::var_os("TOWPATH_TEST_ODBC").is_some())
            .unwrap_or(self.url.clone())
    }

    pub(crate) fn by_odbc(&self) -> Option<String> {
        let driver = match self.engine {
            Engine::Postgres => "Driver={PostgreSQL Unicode};UseDeclareFetch=1",
            Engine::MariaDb => "Driver={MariaDB Unicode}",
            Engine::MySql | Engine::Sqlite => return None,
        };
        let url = url::Url::parse(&self.url).unwrap();
        let (port, name, user) = (url.port().unwrap(), &url.path()[1..], url.username());
        let password = url
            .password()
            .map_or(String::new(), |password| format!(";PWD={{{password}}}"));
        Some(format!(
            "odbc:{driver};Server=127.0.0.1;Port={port};Database={name};UID={user}{password}"
        ))
    }

    /// Runs statements on a connection of their own.
    #[track_caller]
    pub(crate) fn run(&self, sql: &str) -> Vec<String> {
        self.connect().run(sql)
    }

    pub(crate) fn connect(&self) -> Session {
        self.try_connect().unwrap()
    }

    pub(crate) fn try_connect(&self) -> sqlx::Result<Session> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let (open, setup) = runtime.block_on(async {
            Ok::<_, sqlx::Error>(match self.engine {
                Engine::Postgres => (
                    Open::Postgres(PgConnection::connect(&self.url).await?),
                    "SET TimeZone = 'UTC'; SET DateStyle = ISO",
                ),
                Engine::MariaDb | Engine::MySql => (
                    Open::MySql(MySqlConnection::connect(&self.url).await?),
                    "SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES', time_zone = '+00:00'",
                ),
                Engine::Sqlite => (
                    Open::Sqlite(SqliteConnection::connect(&self.url).await?),
                    "PRAGMA busy_timeout = 120000",
                ),
            })
        })?;
        let mut session = Session { open, runtime };
        session.try_run(setup).map(|_| session)
    }

    /// Waits until a query gives these rows. Its table need not be there yet.
    #[track_caller]
    pub(crate) fn wait_for(&self, sql: &str, expected: &[impl AsRef<str>]) {
        self.wait_within(DEADLINE, sql, expected);
    }

    #[track_caller]
    pub(crate) fn wait_within(&self, deadline: Duration, sql: &str, expected: &[impl AsRef<str>]) {
        let expected = Vec::from_iter(expected.iter().map(AsRef::as_ref));
        let what = format!(
            "{:?} to give {:.500} for {sql}",
            self.engine,
            format!("{expected:?}")
        );
        within(deadline, &what, || {
            let rows = self
                .connect()
                .try_run(sql)
                .map_err(|error| error.to_string())?;
            if rows == expected {
                Ok(())
            } else {
                Err(format!("{:.2000}", format!("{rows:?}")))
            }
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
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
}

impl Session {
    /// Runs statements, in which names are quoted with `"` on every engine. Returns each row of their
    /// results as the database prints it in UTC, with `|` between its values.
    #[track_caller]
    pub(crate) fn run(&mut self, sql: &str) -> Vec<String> {
        self.try_run(sql)
            .unwrap_or_else(|error| panic!("{error}: {sql:.300}"))
    }

    pub(crate) fn try_run(&mut self, sql: &str) -> sqlx::Result<Vec<String>> {
        macro_rules! run {
            ($connection:expr) => {{
                let rows = self
                    .runtime
                    .block_on(sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all($connection))?;
                let lines = rows.iter().map(|row| {
                    let text = |place| {
                        row.try_get_unchecked::<Option<String>, _>(place)
                            .unwrap()
                            .unwrap_or("NULL".into())
                    };
                    Vec::from_iter((0..row.len()).map(text)).join("|")
                });
                Ok(lines.collect())
            }};
        }
        match &mut self.open {
            Open::Postgres(connection) => run!(connection),
            Open::MySql(connection) => run!(connection),
            Open::Sqlite(connection) => run!(connection),
        }
    }
}

/// A PostgreSQL and a MariaDB of a test's own, for tests that stop them.
pub(crate) struct Servers(tempfile::TempDir);

impl Servers {
    /// With an empty database on each.
    pub(crate) fn start() -> (Self, [Database; 2]) {
        let servers = Self(tempfile::tempdir().unwrap());
        let urls = servers.start_again();
        let (postgres, mariadb) = urls.trim().split_once(' ').unwrap();
        (
            servers,
            [(Engine::Postgres, postgres), (Engine::MariaDb, mariadb)]
                .map(|(engine, url)| Database::on(engine, url, "own")),
        )
    }

    /// One server that takes nothing but TLS, with an empty database.
    pub(crate) fn start_with_tls(engine: Engine) -> (Self, Database) {
        let servers = Self(tempfile::tempdir().unwrap());
        super::script("databases", "certify", servers.0.path(), &[]).unwrap();
        let server = format!("{engine:?}").to_lowercase();
        let url = super::script("databases", "start", servers.0.path(), &[&server]).unwrap();
        (servers, Database::on(engine, url.trim(), "own"))
    }

    /// `ca.pem`, `server.pem` or `server.key`.
    pub(crate) fn tls_file(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn start_again(&self) -> String {
        super::script("databases", "start", self.0.path(), &[]).unwrap()
    }

    /// `kill`, `dump` or `load`.
    pub(crate) fn act(&self, action: &str, engine: Engine) -> Result<String, String> {
        super::script(
            "databases",
            action,
            self.0.path(),
            &[&format!("{engine:?}").to_lowercase(), "own"],
        )
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        let _ = super::script("databases", "stop", self.0.path(), &[]);
    }
}
