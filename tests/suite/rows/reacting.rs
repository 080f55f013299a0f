//! The target's triggers fire, and leave no row other than it is at the source.

use super::*;

/// Triggers that stamp `at` and count `version` up, and that note each insert in a table of the target's own.
fn stamping(engine: Engine) -> &'static str {
    match engine {
        Postgres => {
            "CREATE TABLE t (id int PRIMARY KEY, v int, at timestamp, version int); CREATE TABLE audit (id int);
            CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS
                'BEGIN NEW.at = now(); NEW.version = coalesce(OLD.version + 1, NEW.version); INSERT INTO audit VALUES (NEW.id); RETURN NEW; END';
            CREATE TRIGGER stamp BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION stamp()"
        }
        Sqlite => {
            "CREATE TABLE t (id int PRIMARY KEY, v int, at DATETIME, version int); CREATE TABLE audit (id int);
            CREATE TRIGGER added AFTER INSERT ON t BEGIN UPDATE t SET at = datetime() WHERE id = NEW.id; INSERT INTO audit VALUES (NEW.id); END;
            CREATE TRIGGER changed AFTER UPDATE ON t BEGIN UPDATE t SET at = datetime(), version = OLD.version + 1 WHERE id = NEW.id; END"
        }
        _ => {
            "CREATE TABLE t (id int PRIMARY KEY, v int, at datetime(6), version int); CREATE TABLE audit (id int);
            CREATE TRIGGER added BEFORE INSERT ON t FOR EACH ROW BEGIN SET NEW.at = now(6); INSERT INTO audit VALUES (NEW.id); END;
            CREATE TRIGGER changed BEFORE UPDATE ON t FOR EACH ROW SET NEW.at = now(6), NEW.version = OLD.version + 1"
        }
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn triggers_at_the_target_fire_and_what_they_alter_is_put_right() {
    for to in ENGINES {
        let schema = "CREATE TABLE t (id int PRIMARY KEY, v int, at DATETIME, version int);
            INSERT INTO t VALUES (1, 1, '2020-01-01 08:00:00', 1)";
        let link = Link::of(Sqlite, to, schema)
            .with_target(stamping(to))
            .in_sync();
        let rows = "SELECT id, v, substr(concat(at, ''), 1, 19), version FROM t ORDER BY id";
        for change in [
            "UPDATE t SET v = 2, at = '2020-01-02 08:00:00', version = 2",
            "UPDATE t SET v = 3, at = '2020-01-03 08:00:00', version = 7; INSERT INTO t VALUES (2, 0, '2021-01-01 00:00:00', 1)",
        ] {
            link.from.run(change);
            link.wait_equal(rows);
        }
        assert_eq!(
            link.to.run("SELECT DISTINCT id FROM audit ORDER BY id"),
            ["1", "2"]
        );
        link.assert_verified();
        link.assert_nothing_refused();
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_trigger_that_cannot_be_undone_is_named() {
    let target = format!(
        "{PLAIN} CREATE TRIGGER no_negatives BEFORE INSERT ON t FOR EACH ROW SET NEW.v = abs(NEW.v);
        CREATE TRIGGER none_later BEFORE UPDATE ON t FOR EACH ROW SET NEW.v = abs(NEW.v)"
    );
    let link = Link::of(Sqlite, MariaDb, PLAIN)
        .with_target(&target)
        .in_sync();
    link.from.run("INSERT INTO t VALUES (1, 1), (2, -2)");
    let parked = link.wait_parked(1).remove(0);
    assert!(
        parked.contains("v: -2 would be stored as 2") && parked.contains("no_negatives"),
        "{parked}"
    );
    assert_eq!(link.to.run(ALL), ["1|1"]);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn what_a_trigger_writes_into_another_shared_table_is_not_written_twice() {
    for engine in ENGINES {
        let body = "UPDATE total SET v = v + NEW.v; INSERT INTO log (note) VALUES (NEW.v)";
        let (counter, trigger) = match engine {
            Postgres => (
                "serial",
                format!(
                    "CREATE FUNCTION add() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {body}; RETURN NULL; END';
                    CREATE TRIGGER adding AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION add()"
                ),
            ),
            Sqlite => ("INTEGER", format!("CREATE TRIGGER adding AFTER INSERT ON t BEGIN {body}; END")),
            _ => ("int AUTO_INCREMENT", format!("CREATE TRIGGER adding AFTER INSERT ON t FOR EACH ROW BEGIN {body}; END")),
        };
        let schema = format!(
            "CREATE TABLE total (id int PRIMARY KEY, v int); CREATE TABLE log (id {counter} PRIMARY KEY, note int);
            CREATE TABLE t (id int PRIMARY KEY, v int, total int, FOREIGN KEY (total) REFERENCES total (id)); {trigger}"
        );
        let rows = "INSERT INTO total VALUES (1, 0); INSERT INTO t VALUES (1, 5, 1), (2, 6, 1); DELETE FROM log WHERE id = 1";
        let link = alike(engine, &schema, rows, "['log', 'total', 't']");
        link.from.run("INSERT INTO t VALUES (3, 7, 1)");
        link.wait_equal(ALL);
        link.wait_equal("SELECT * FROM log ORDER BY id");
        link.to.wait_for("SELECT v FROM total", &["18"]);
        link.assert_verified();
    }
}

/// A trigger that runs `body` for each row.
fn trigger(engine: Engine, event: &str, table: &str, body: &str) -> String {
    let head = format!("CREATE TRIGGER on_{table} AFTER {event} ON {table} FOR EACH ROW");
    match engine {
        Postgres => format!(
            "CREATE FUNCTION on_{table}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {body}; RETURN NULL; END';
            {head} EXECUTE FUNCTION on_{table}();"
        ),
        _ => format!("{head} BEGIN {body}; END;"),
    }
}

const ACCOUNTS: &str = "CREATE TABLE total (id int PRIMARY KEY, v int); CREATE TABLE queue (v int);
    CREATE TABLE t (id int PRIMARY KEY, v int, total int, FOREIGN KEY (total) REFERENCES total (id));";
const PAYMENTS: &str = "INSERT INTO total VALUES (1, 0); INSERT INTO t VALUES (1, 5, 1), (2, 6, 1)";
const TOTAL: &str = "SELECT v FROM total";

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn what_a_trigger_writes_by_a_detour_is_not_written_twice() {
    let add = "UPDATE total SET v = v + NEW.v";
    let paying = |engine, body| trigger(engine, "INSERT", "t", body);
    let by_queue = |engine| {
        paying(engine, "INSERT INTO queue VALUES (NEW.v)")
            + &trigger(engine, "INSERT", "queue", add)
    };
    let credit = "UPDATE total SET v = v + amount";
    for (engine, triggers) in [
        (Sqlite, by_queue(Sqlite)),
        (
            MariaDb,
            format!(
                "CREATE PROCEDURE credit(amount int) {credit}; {}",
                paying(MariaDb, "CALL credit(NEW.v)")
            ),
        ),
        (
            Postgres,
            format!(
                "CREATE FUNCTION credit(amount int) RETURNS void LANGUAGE sql AS '{credit}'; {}",
                paying(Postgres, "PERFORM credit(NEW.v)")
            ),
        ),
        (
            Postgres,
            paying(
                Postgres,
                "EXECUTE $$UPD$$ || $$ATE total SET v = v + $1$$ USING NEW.v",
            ),
        ),
        (
            Postgres,
            paying(Postgres, add) + "ALTER TABLE t ENABLE ALWAYS TRIGGER on_t;",
        ),
    ] {
        let schema = format!("{ACCOUNTS} {triggers}");
        let schema = schema.trim_end_matches(';');
        let link = alike(engine, schema, PAYMENTS, "['total', 't']");
        assert_eq!(link.to.run(TOTAL), ["11"], "{triggers}");
        link.follows(ALL, &["INSERT INTO t VALUES (3, 7, 1)"]);
        assert_eq!(link.to.run(TOTAL), ["18"], "{triggers}");

        let copy = Database::new(&link.world, engine, "copy");
        copy.run(schema);
        let arguments = [
            "copy",
            &link.from.address(),
            &copy.address(),
            "--table",
            "t",
            "--table",
            "total",
        ];
        towpath(&link.world.path(""), &arguments).expect(0, "3 added");
        assert_eq!(copy.run(TOTAL), ["18"], "{triggers}");
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_trigger_that_the_account_cannot_see_writes_nothing_twice() {
    let schema = format!(
        "{ACCOUNTS} {}",
        trigger(MariaDb, "INSERT", "t", "UPDATE total SET v = v + NEW.v")
    );
    let link = Link::new(
        MariaDb,
        MariaDb,
        &format!("{schema} {PAYMENTS}"),
        "['total', 't']",
        "",
    )
    .with_target(&schema);
    let (whom, limited) = account(&link.world, &link.to, "user");
    link.to.run(&format!(
        "GRANT CREATE, SELECT, INSERT, UPDATE, DELETE ON * TO {whom}"
    ));
    link.dst.configure(&subscription("src@", &limited, ""));
    assert_eq!(link.in_sync().to.run(TOTAL), ["11"]);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_trigger_that_writes_its_own_table_counts_nothing_twice() {
    for engine in [Postgres, Sqlite] {
        let counting = trigger(
            engine,
            "INSERT",
            "t",
            "UPDATE t SET v = v + 1 WHERE id = NEW.id / 10",
        );
        let rows = format!("INSERT INTO t SELECT n, 0 FROM {}", series(engine, 500));
        let link = alike(
            engine,
            &format!("{PLAIN} {counting} SELECT 1"),
            &rows,
            "['t']",
        );
        assert_eq!(link.to.run(ALL), link.from.run(ALL));
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn an_exchange_of_unique_values_fires_no_trigger_on_deletes() {
    for engine in ENGINES {
        let schema = "CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL UNIQUE); INSERT INTO t VALUES (1, 1), (2, 2);";
        let cleaning = trigger(engine, "DELETE", "t", "DELETE FROM own WHERE t = OLD.id");
        let target = format!(
            "{schema} CREATE TABLE own (t int); INSERT INTO own VALUES (1), (2); {cleaning}"
        );
        let link = Link::of(engine, engine, schema)
            .with_target(&target)
            .in_sync();
        link.follows(
            ALL,
            &["BEGIN; UPDATE t SET v = -v; UPDATE t SET v = 3 + v; COMMIT"],
        );
        assert_eq!(link.to.run("SELECT count(*) FROM own"), ["2"]);
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_table_whose_triggers_are_kept_from_firing_still_cascades_into_one_of_the_targets_own() {
    let schema = format!(
        "{ACCOUNTS} {} SELECT 1",
        trigger(Postgres, "INSERT", "t", "UPDATE total SET v = v + NEW.v")
    );
    let link = alike(Postgres, &schema, PAYMENTS, "['total', 't']");
    link.to.run(
        "CREATE TABLE own (t int REFERENCES t ON DELETE CASCADE); INSERT INTO own VALUES (1), (2)",
    );
    link.assert_verified();
    link.follows(ALL, &["DELETE FROM t WHERE id = 1"]);
    assert_eq!(link.to.run("TABLE own"), ["2"]);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_trigger_that_writes_a_namesake_in_another_schema_fires() {
    let history = trigger(Postgres, "INSERT", "t", "INSERT INTO audit.t SELECT NEW.*");
    let target = format!("{PLAIN} CREATE SCHEMA audit; CREATE TABLE audit.t (LIKE t); {history}");
    let link = Link::of(Sqlite, Postgres, &filled(Sqlite, 1))
        .with_target(&target)
        .in_sync();
    assert_eq!(link.to.run("TABLE audit.t"), ["1|0"]);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn what_a_trigger_of_the_target_alone_does_to_other_rows_is_undone() {
    let target = format!(
        "{PLAIN} {}",
        trigger(
            Sqlite,
            "INSERT",
            "t",
            "UPDATE t SET v = 9 WHERE id <> NEW.id"
        )
    );
    let link = Link::of(Sqlite, Sqlite, &filled(Sqlite, 1))
        .with_target(&target)
        .in_sync();
    link.follows(ALL, &["INSERT INTO t VALUES (2, 0)"]);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn the_fear_of_a_hidden_trigger_does_not_empty_a_mirror_whose_source_has_lost_its_rows() {
    let schema = format!(
        "{}; CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)",
        filled(Sqlite, 200)
    );
    let link = Link::new(Sqlite, MariaDb, &schema, "['t', 'u']\ncapture = 'none'", "");
    let (whom, limited) = account(&link.world, &link.to, "user");
    link.to.run(&format!(
        "GRANT CREATE, SELECT, INSERT, UPDATE, DELETE ON * TO {whom}"
    ));
    link.dst
        .configure(&subscription("src@", &limited, "verify_every = '1s'"));
    let link = link.in_sync();
    link.dst.run(&["check"]).expect(0, "GRANT TRIGGER ON");
    link.from.run("DELETE FROM t; INSERT INTO u VALUES (2)");
    link.wait_equal("SELECT * FROM u ORDER BY id");
    link.dst.wait_status("the comparisons to end", |status| {
        status["subscriptions"][0]["state"] == "in_sync"
            && status["subscriptions"][0]["different"] == 200
    });
    assert_eq!(link.to.run("SELECT count(*) FROM t"), ["200"]);
}
