//! Every type that can be a key is found again, alone and in a composite: by a first load, the stream and `verify`.
//!
//! Each row has its own number in `v`, so rows are compared without knowing how another engine spells their keys.

mod types;

use std::collections::BTreeSet;

use fastrand::Rng;
use types::KeyType;

use super::*;

/// More than the 64 rows of a first page, even where a collation takes some values for the same.
const ROWS: usize = 100;

struct Table {
    name: String,
    is_composite: bool,
    stays_on_its_engine: bool,
    create: String,
    insert: String,
}

impl Table {
    /// One table whose key is the type alone, and one that has it in the middle of its key.
    fn pair(engine: Engine, key: &KeyType, rng: &mut Rng) -> [Self; 2] {
        let mut values = Vec::from_iter(key.edges.split(';').map(|edge| edge.trim().to_owned()));
        if let Some(random) = key.random {
            values.resize_with(ROWS, || random(rng));
        }
        rng.shuffle(&mut values);
        let alone = Vec::from_iter(
            values
                .iter()
                .enumerate()
                .map(|(v, k)| format!("({k}, {v})")),
        );
        // Each value comes twice or more, so that a page can end among rows that share it.
        let repeated = values.iter().cycle().take(2 * ROWS).enumerate();
        let composite =
            Vec::from_iter(repeated.map(|(v, k)| format!("({}, {k}, {v}, {v})", rng.u8(..2))));

        let table = |is_composite, columns: String, rows: Vec<String>| {
            let name = format!(
                "{}_{}",
                key.name,
                if is_composite { "composite" } else { "alone" }
            );
            // The engine judges which values are the same key.
            let rows = rows.join(", ");
            let insert = match engine {
                Postgres | Sqlite => {
                    format!("INSERT INTO {name} VALUES {rows} ON CONFLICT DO NOTHING")
                }
                _ => format!("INSERT INTO {name} VALUES {rows} ON DUPLICATE KEY UPDATE v = v"),
            };
            let create = format!("CREATE TABLE {name} ({columns})");
            Self {
                name,
                is_composite,
                stays_on_its_engine: key.stays_on_its_engine,
                create,
                insert,
            }
        };
        let declared = key.declared;
        [
            table(false, format!("k {declared} PRIMARY KEY, v int"), alone),
            table(
                true,
                format!("a int, k {declared}, b int, v int, PRIMARY KEY (a, k, b)"),
                composite,
            ),
        ]
    }
}

/// Runs statements for each table, all in one transaction.
fn change<'a>(
    database: &Database,
    tables: impl IntoIterator<Item = &'a Table>,
    sql: impl Fn(&Table) -> String,
) {
    let mut session = database.connect();
    // A value that its type cannot hold is the test's mistake, and must not be cut to fit.
    if matches!(database.engine, MariaDb | MySql) {
        session.run("SET sql_mode = concat(@@sql_mode, ',STRICT_ALL_TABLES')");
    }
    session.run("BEGIN");
    for table in tables {
        session.run(&sql(table));
    }
    session.run("COMMIT");
}

fn create(database: &Database, tables: &[Table]) {
    let statements = Vec::from_iter(tables.iter().map(|table| table.create.as_str()));
    database.run(&format!(
        "{} {}",
        types::prelude(database.engine),
        statements.join("; ")
    ));
}

struct Target<'a> {
    node: Node,
    database: Database,
    tables: Vec<&'a Table>,
    /// What is compared of each row.
    columns: &'static str,
}

impl<'a> Target<'a> {
    /// Towpath makes its tables.
    fn empty(world: &World, from: Engine, to: Engine, tables: &'a [Table]) -> Self {
        let database = Database::new(world, to, "empty");
        let tables = Vec::from_iter(
            tables
                .iter()
                .filter(|table| from == to || !table.stays_on_its_engine),
        );
        let include = format!(
            "include = {:?}",
            Vec::from_iter(tables.iter().map(|table| &table.name))
        );
        let role = format!("empty-{to:?}").to_lowercase();
        let node = world
            .node(
                &role,
                &(subscription("src@", &database, &include) + DEBUG_LOG),
            )
            .started();
        Self {
            node,
            database,
            tables,
            columns: "v",
        }
    }

    /// It has the source's schema, so its keys must print as the source's do.
    fn alike(world: &World, engine: Engine, tables: &'a [Table]) -> Self {
        let database = Database::new(world, engine, "alike");
        create(&database, tables);
        let node = world
            .node("alike", &(subscription("src@", &database, "") + DEBUG_LOG))
            .started();
        let columns = match engine {
            Postgres => "v, k",
            Sqlite => "v, quote(k)",
            _ => "v, hex(CAST(k AS BINARY))",
        };
        Self {
            node,
            database,
            tables: tables.iter().collect(),
            columns,
        }
    }

    /// `verify` must agree before the damage, and not after it.
    fn damage_and_repair(&self) {
        self.node.wait_in_sync();
        assert_never_compared(&self.node);
        self.node.run(&["verify"]).expect(0, "no difference");
        change(
            &self.database,
            self.tables.iter().copied(),
            |Table {
                 name, is_composite, ..
             }| {
                let strays = if *is_composite {
                    ", a = a + 10 * (v % 2)"
                } else {
                    ""
                };
                format!(
                    "DELETE FROM {name} WHERE v % 5 = 0; UPDATE {name} SET v = v + 5000{strays} WHERE v % 5 = 1"
                )
            },
        );
        self.node.run(&["verify"]).expect(1, "missing");
        self.node.run(&["verify", "--repair"]).expect(0, "");
    }

    /// One line for each table that differs from the source's.
    fn differences(&self, source: &Database) -> Vec<String> {
        let mut sessions = [source, &self.database].map(Database::connect);
        let difference = |table: &&Table| {
            let sql = format!("SELECT {} FROM {} ORDER BY v", self.columns, table.name);
            let [wanted, found] = sessions.each_mut().map(|session| session.try_run(&sql));
            let wanted = wanted.unwrap();
            let why = match found {
                Ok(found) if found == wanted => return None,
                Ok(found) => {
                    let [wanted, found] = [&wanted, &found].map(BTreeSet::from_iter);
                    let lacking = Vec::from_iter(wanted.difference(&found).take(3));
                    let extra = Vec::from_iter(found.difference(&wanted).take(3));
                    format!(
                        "{} rows for {}; it lacks {lacking:?} and has {extra:?}",
                        found.len(),
                        wanted.len()
                    )
                }
                Err(error) => error.to_string(),
            };
            Some(format!("{} of {}: {why}", table.name, self.node.name))
        };
        self.tables.iter().filter_map(difference).collect()
    }
}

#[track_caller]
fn wait_equal(what: &str, source: &Database, targets: &[Target]) {
    within(BULK_DEADLINE, what, || {
        let differences =
            Vec::from_iter(targets.iter().flat_map(|target| target.differences(source)));
        if differences.is_empty() {
            Ok(())
        } else {
            Err(differences)
        }
    });
}

fn keys_are_found_again(from: Engine) {
    let mut rng = Rng::with_seed(seed());
    let tables = Vec::from_iter(
        types::of(from)
            .iter()
            .flat_map(|key| Table::pair(from, key, &mut rng)),
    );
    let world = World::new();
    let source = Database::new(&world, from, "from");
    create(&source, &tables);
    change(&source, &tables, |table| table.insert.clone());
    let names = Vec::from_iter(tables.iter().map(|table| &table.name));
    let mut src = world.node("src", &share(&source, &format!("{names:?}")));
    src.run(&["capture", "install"]).expect(0, "");
    src.start();

    let mut targets = vec![Target::alike(&world, from, &tables)];
    targets.extend(ENGINES.map(|to| Target::empty(&world, from, to, &tables)));
    wait_equal("the first load", &source, &targets);
    for target in &targets {
        target.node.wait_in_sync();
    }

    // Every row is updated, and every row is deleted in one of two steps. So each edge is looked up in both ways.
    let half = rng.u8(..2);
    let step = |what, sql: &dyn Fn(&Table) -> String| {
        change(&source, &tables, sql);
        wait_equal(what, &source, &targets);
    };
    step("updates", &|table| {
        format!("UPDATE {} SET v = v + 1000", table.name)
    });
    step("deletes", &|table| {
        format!("DELETE FROM {} WHERE v % 2 = {half}", table.name)
    });
    step("inserts", &|table| table.insert.clone());
    step("the other deletes", &|table| {
        format!("DELETE FROM {} WHERE v >= 1000", table.name)
    });
    step(
        "changed keys, and the other inserts",
        &|table| match table.is_composite {
            true => format!(
                "UPDATE {} SET a = a + 2, v = v + 2000 WHERE v % 3 = 0",
                table.name
            ),
            false => table.insert.clone(),
        },
    );

    std::thread::scope(|scope| {
        for target in &targets {
            scope.spawn(|| target.damage_and_repair());
        }
    });
    wait_equal("the repair", &source, &targets);
    for target in &targets {
        assert_eq!(target.node.parked(), Vec::<Value>::new());
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn every_key_of_postgres_is_found_again() {
    keys_are_found_again(Postgres);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn every_key_of_mariadb_is_found_again() {
    keys_are_found_again(MariaDb);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn every_key_of_sqlite_is_found_again() {
    keys_are_found_again(Sqlite);
}
