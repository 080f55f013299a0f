//! Shared tables and subscriptions to them, over RabbitMQ.

mod accounts;
mod applying;
mod capturing;
mod cases;
#[cfg(feature = "odbc")]
mod dialects;
mod evolving;
mod keys;
mod leaking;
mod merging;
mod overriding;
mod reacting;
mod recovering;
mod securing;
mod stalling;
mod transactions;
mod types;
mod unseen;
mod upgrading;
mod values;
mod verifying;
mod whole_schemas;

use serde_json::Value;

use crate::harness::Engine::*;
use crate::harness::*;

/// A source and a target, each with its node.
struct Link {
    src: Node,
    dst: Node,
    from: Database,
    to: Database,
    world: World,
}

/// Shares `database` as `rain`. `keys` start with its tables.
fn share(database: &Database, keys: &str) -> String {
    format!(
        "[[share]]\nname = 'rain'\ndatabase = '{}'\npoll_every = '50ms'\ntables = {keys}\n",
        database.address()
    )
}

fn subscription(from: &str, database: &Database, keys: &str) -> String {
    format!(
        "[[subscribe]]\nfrom = '{from}.rain'\ndatabase = '{}'\n{keys}\n",
        database.address()
    )
}

/// The numbers from 1 to `count` as a table with the column `n`.
fn series(engine: Engine, count: usize) -> String {
    match engine {
        Postgres => format!("generate_series(1::bigint, {count}) AS series (n)"),
        MariaDb | MySql => {
            let digits = Vec::from_iter((0..10).map(|digit| format!("SELECT {digit} AS d")))
                .join(" UNION ALL ");
            let places = 0..count.to_string().len() as u32;
            let sum = String::from_iter(
                places
                    .clone()
                    .map(|place| format!(" + p{place}.d * {}", 10u64.pow(place))),
            );
            let tables =
                Vec::from_iter(places.map(|place| format!("({digits}) AS p{place}"))).join(", ");
            format!("(SELECT 1{sum} AS n FROM {tables} WHERE 1{sum} <= {count}) AS series")
        }
        Sqlite => format!(
            "(WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < {count}) SELECT n FROM up)"
        ),
    }
}

/// For the tests that draw random values. `TOWPATH_TEST_SEED` chooses another.
fn seed() -> u64 {
    std::env::var("TOWPATH_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// Has a subscriber log each comparison that finds a difference.
const DEBUG_LOG: &str = "[log]\nlevel = 'debug'\n";

const PLAIN: &str = "CREATE TABLE t (id int PRIMARY KEY, v int);";
const ALL: &str = "SELECT * FROM t ORDER BY id";

/// The table `t`, with ids from 1 to `count`.
fn filled(engine: Engine, count: usize) -> String {
    format!(
        "{PLAIN} INSERT INTO t SELECT n, 0 FROM {}",
        series(engine, count)
    )
}

/// Both sides have `schema`, and the source has `rows`.
fn alike(engine: Engine, schema: &str, rows: &str, tables: &str) -> Link {
    Link::new(engine, engine, &format!("{schema}; {rows}"), tables, "")
        .with_target(schema)
        .in_sync()
}

/// A new account without rights: as a GRANT names it, and the database as it reaches that.
fn account(world: &World, database: &Database, role: &str) -> (String, Database) {
    let user = world.name(role).replace('-', "_");
    let whom = if database.engine == Postgres {
        user.clone()
    } else {
        format!("'{user}'@'localhost'")
    };
    database.run(&format!("CREATE USER {whom}"));
    let mut url = url::Url::parse(&database.url).unwrap();
    url.set_username(&user).unwrap();
    (
        whom,
        Database {
            engine: database.engine,
            url: url.into(),
        },
    )
}

/// The database as it is reached through a proxy.
fn behind(proxy: &Proxy, database: &Database) -> Database {
    let (login, place) = database.url.split_once('@').unwrap();
    let (server, name) = place.split_once('/').unwrap();
    proxy.forward_to(server);
    Database {
        engine: database.engine,
        url: format!("{login}@{}/{name}", proxy.address()),
    }
}

/// Waits until a session of a PostgreSQL database waits for a lock.
#[track_caller]
fn wait_until_blocked(database: &Database) {
    let waiting = "SELECT pid::text FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    until("a session to wait for the lock", || {
        !database.run(waiting).is_empty()
    });
}

/// No comparison has made up for the stream. `status` shows only a comparison of all tables, so the node needs `DEBUG_LOG`.
#[track_caller]
fn assert_never_compared(subscriber: &Node) {
    assert_eq!(
        subscriber.status()["subscriptions"][0]["last_verify"],
        Value::Null
    );
    assert!(!subscriber.process().log().contains("verification found"));
}

impl Link {
    /// Nothing runs yet.
    fn new(
        from: Engine,
        to: Engine,
        schema: &str,
        share_keys: &str,
        subscription_keys: &str,
    ) -> Self {
        let world = World::new();
        let (from, to) = (
            Database::new(&world, from, "from"),
            Database::new(&world, to, "to"),
        );
        from.run(schema);
        let (src, dst) = (
            world.node("src", &share(&from, share_keys)),
            world.node(
                "dst",
                &(subscription("src@", &to, subscription_keys) + DEBUG_LOG),
            ),
        );
        Self {
            src,
            dst,
            from,
            to,
            world,
        }
    }

    /// The table `t` of `schema`, as it is.
    fn of(from: Engine, to: Engine, schema: &str) -> Self {
        Self::new(from, to, schema, "['t']", "")
    }

    fn with_target(self, schema: &str) -> Self {
        self.to.run(schema);
        self
    }

    fn started(mut self) -> Self {
        self.src.run(&["capture", "install"]).expect(0, "");
        self.src.start();
        self.dst.start();
        self
    }

    fn in_sync(self) -> Self {
        let link = self.started();
        link.dst.wait_in_sync();
        link
    }

    /// Waits until a query gives in the target what it now gives in the source.
    #[track_caller]
    fn wait_equal(&self, sql: &str) {
        self.to.wait_for(sql, &self.from.run(sql));
    }

    /// Makes each change in turn, and waits until the query gives the same on both sides.
    #[track_caller]
    fn follows(&self, query: &str, changes: &[&str]) {
        for change in changes {
            let before = self.from.run(query);
            self.from.run(change);
            assert_ne!(self.from.run(query), before, "{change}");
            self.wait_equal(query);
        }
        self.dst.wait_in_sync();
    }

    #[track_caller]
    fn assert_verified(&self) {
        self.dst.run(&["verify"]).expect(0, "no difference");
    }

    /// The subscriber has come to rest, and no row was ever refused.
    #[track_caller]
    fn assert_nothing_refused(&self) {
        self.dst.wait_in_sync();
        assert!(!self.dst.process().log().contains("refused"));
    }

    /// The stream alone has brought the target to where it is.
    #[track_caller]
    fn assert_never_compared(&self) {
        assert_never_compared(&self.dst);
    }

    /// Waits until so many rows are parked, and returns each with its reason.
    #[track_caller]
    fn wait_parked(&self, count: usize) -> Vec<String> {
        let text = |parked: &Value| {
            format!(
                "{}: {}",
                parked["item"].as_str().unwrap(),
                parked["reason"].as_str().unwrap()
            )
        };
        self.dst.wait_parked(count).iter().map(text).collect()
    }
}
