//! A whole application's schema loads and follows random changes, between every two of the servers.
//!
//! Each source has two targets: an empty database, and one with the target engine's own form of the schema.

mod checksum;
mod workload;

use checksum::{Comparison, TABLES, VIEW};
use workload::Application;

use super::*;

/// Turns off every periodic verification, so that none can pass for capture, however long a round takes.
const NO_SCHEDULE: &str = "verify_every = 'never'\n";

fn schema(engine: Engine) -> &'static str {
    if engine == Postgres {
        include_str!("postgres.sql")
    } else {
        include_str!("mysql.sql")
    }
}

struct Target {
    node: Node,
    database: Database,
    comparison: Comparison,
}

impl Target {
    /// Towpath makes its tables, and one for the view.
    fn empty(world: &World, from: Engine, to: Engine) -> Self {
        let database = Database::new(world, to, "empty");
        let view = format!(
            "[[subscribe]]\nname = 'view'\nfrom = 'src@.view'\ndatabase = '{}'",
            database.address()
        );
        let node = world.node(
            "empty",
            &subscription("src@", &database, &format!("{NO_SCHEDULE}{view}")),
        );
        let left_out: &[&str] = if from == Postgres { &[] } else { &["words"] };
        Self {
            node,
            database,
            comparison: Comparison {
                left_out,
                ignores_padding: false,
            },
        }
    }

    /// It has a view of its own.
    fn with_schema(world: &World, from: Engine, to: Engine) -> Self {
        let database = Database::new(world, to, "own");
        database.run(schema(to));
        // A set and an array are spelt differently, and only PostgreSQL has a tsvector.
        let (mapping, left_out): (&str, &[&str]) = match (from == Postgres, to == Postgres) {
            (true, true) => ("", &[]),
            (false, false) => ("", &["words"]),
            (true, false) => (
                "tables.shipment = { ignore = ['handling'], new_columns = 'ignore' }",
                &["handling", "words"],
            ),
            (false, true) => (
                "tables.shipment = { ignore = ['handling'] }",
                &["handling", "words"],
            ),
        };
        let node = world.node(
            "own",
            &subscription("src@", &database, &format!("{NO_SCHEDULE}{mapping}")),
        );
        Self {
            node,
            database,
            comparison: Comparison {
                left_out,
                ignores_padding: true,
            },
        }
    }

    fn compare(
        &self,
        source: &Database,
        tables: &[(&str, &str)],
    ) -> Result<(), (&str, Vec<String>)> {
        self.comparison
            .compare(source, &self.database, tables)
            .map_err(|complaints| (&*self.node.name, complaints))
    }
}

fn loads_and_follows(from: Engine, to: Engine) {
    let world = World::new();
    let source = Database::new(&world, from, "from");
    source.run(schema(from));
    let mut application = Application::fill(&source, seed());
    let view = format!(
        "[[share]]\nname = 'view'\ndatabase = '{}'\ntables = ['{}']\ntable.{1} = {{ key = ['code'], capture = 'none' }}",
        source.address(),
        VIEW.0
    );
    let mut src = world.node(
        "src",
        &(share(&source, &format!("{:?}", TABLES.map(|(name, _)| name))) + &view),
    );
    src.run(&["capture", "install"]).expect(0, "");
    src.start();

    let mut targets = [
        Target::empty(&world, from, to),
        Target::with_schema(&world, from, to),
    ];
    for target in &mut targets {
        target.node.run(&["check"]).expect(0, "");
        target.node.start();
    }
    let compare = |tables: &[_]| {
        targets
            .iter()
            .try_for_each(|target| target.compare(&source, tables))
    };
    let with_view = [&TABLES[..], &[VIEW]].concat();
    eventually("the first load", || compare(&with_view));

    for round in 0..4 {
        // While the source's node is away, the changes pile up and then travel together.
        let is_away = round == 2;
        if is_away {
            src.stop();
        }
        application.change_everything();
        if is_away {
            assert!(
                compare(&TABLES).is_err(),
                "the checksums must notice the changes"
            );
            src.start();
        }
        eventually(&format!("the changes of round {round}"), || {
            compare(&TABLES)
        });
    }

    // A view has no capture, so only a verification brings its changes.
    targets[0]
        .node
        .run(&["verify", "view", "--repair"])
        .expect(0, "");
    src.wait_in_sync();
    for target in &targets {
        target.node.wait_in_sync();
        assert_eq!(target.node.parked(), Vec::<Value>::new());
        target.node.run(&["verify"]).expect(0, "no difference");
    }
    assert_eq!(compare(&with_view), Ok(()));
}

macro_rules! pairs {
    ($($name:ident: $from:ident, $to:ident;)*) => {$(
        #[test]
        #[ignore = "needs RabbitMQ and databases, with PostGIS: run tests/run"]
        fn $name() {
            loads_and_follows($from, $to);
        }
    )*};
}

pairs! {
    postgres_to_postgres: Postgres, Postgres;
    postgres_to_mariadb: Postgres, MariaDb;
    postgres_to_mysql: Postgres, MySql;
    mariadb_to_postgres: MariaDb, Postgres;
    mariadb_to_mariadb: MariaDb, MariaDb;
    mariadb_to_mysql: MariaDb, MySql;
    mysql_to_postgres: MySql, Postgres;
    mysql_to_mariadb: MySql, MariaDb;
    mysql_to_mysql: MySql, MySql;
}
