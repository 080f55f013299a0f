//! A target with the source's schema reaches every state of the source, whatever its keys and triggers do on the way.

use super::*;

/// Both sides have `schema`, and the source has `rows`.
fn alike(engine: Engine, schema: &str, rows: &str, tables: &str) -> Link {
    Link::new(engine, engine, &format!("{schema}; {rows}"), tables, "").with_target(schema).in_sync()
}

const FAMILY: &str = "CREATE TABLE p (id int PRIMARY KEY, code int UNIQUE);
    CREATE TABLE t (id int PRIMARY KEY, p int, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE)";
const FAMILY_ROWS: &str = "INSERT INTO p VALUES (1, 1), (2, 2); INSERT INTO t VALUES (1, 1), (2, 1), (3, 2)";
const PARENTS: &str = "SELECT * FROM p ORDER BY id";

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn children_live_on_when_their_parents_key_changes() {
    for engine in ENGINES {
        let link = alike(engine, FAMILY, FAMILY_ROWS, "['t', 'p']");
        // Only the target has these, so no row that is deleted and added again could pass for the one that lived on.
        link.to.run("ALTER TABLE t ADD note int; UPDATE t SET note = id");
        link.from.run("UPDATE p SET id = 9 WHERE id = 1");
        link.wait_equal(PARENTS);
        assert_eq!(link.to.run(ALL), ["1|9|1", "2|9|2", "3|2|3"]);
        link.from.run("DELETE FROM p WHERE id = 9");
        link.to.wait_for(ALL, &["3|2|3"]);
        link.assert_nothing_refused();
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_repair_mends_rows_that_stand_in_each_others_way() {
    let rows =
        format!("INSERT INTO p SELECT n, n FROM {}; INSERT INTO t VALUES (1, 1)", series(Postgres, 5000));
    let link = alike(Postgres, FAMILY, &rows, "['t', 'p']");
    link.to
        .run("UPDATE p SET code = -code; UPDATE p SET code = 5001 + code; UPDATE p SET id = 0 WHERE id = 1");
    link.dst.run(&["verify", "--repair"]).expect(0, "5002 differences, repaired");
    assert_eq!(link.to.run(PARENTS), link.from.run(PARENTS));
    assert_eq!(link.to.run(ALL), ["1|1"]);
    link.dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn no_cascade_deletes_children_that_the_source_still_has() {
    for to in ENGINES {
        let loose =
            "CREATE TABLE p (id int PRIMARY KEY, code int); CREATE TABLE t (id int PRIMARY KEY, p int)";
        let link = Link::new(Sqlite, to, &format!("{loose}; {FAMILY_ROWS}"), "['t', 'p']", "")
            .with_target(FAMILY)
            .in_sync();
        link.from.run("BEGIN; DELETE FROM p WHERE id = 1; INSERT INTO t VALUES (4, 7), (5, 2); COMMIT");
        let parked = link.wait_parked(2).join("\n");
        assert!(
            parked.contains("p: id = 1: rows of t still refer to it") && parked.contains("t: id = 4: "),
            "{parked}"
        );
        assert_eq!(link.to.run(ALL), ["1|1", "2|1", "3|2", "5|2"]);
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn without_the_right_to_bypass_foreign_keys_nothing_is_lost_and_the_grant_is_named() {
    let link = Link::new(Postgres, Postgres, &format!("{FAMILY}; {FAMILY_ROWS}"), "['t', 'p']", "")
        .with_target(FAMILY);
    let (whom, limited) = account(&link.world, &link.to, "user");
    link.to.run(&format!("GRANT ALL ON SCHEMA public TO {whom}; GRANT ALL ON p, t TO {whom}"));
    link.dst.configure(&subscription("src@", &limited, ""));
    let grant = format!("GRANT SET ON PARAMETER session_replication_role TO {whom}");
    link.dst.run(&["check"]).expect(1, &grant);
    let link = link.in_sync();
    link.from.run("UPDATE p SET id = 9 WHERE id = 1");
    assert!(link.wait_parked(4).iter().all(|parked| parked.contains(&grant)));
    assert_eq!(link.to.run(ALL), ["1|1", "2|1", "3|2"]);

    link.to.run(&grant);
    link.dst.run(&["check"]).expect(0, "");
    link.wait_equal(ALL);
    link.wait_equal(PARENTS);
    link.dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn tables_that_refer_to_each_other_are_loaded_followed_and_copied() {
    for engine in ENGINES {
        let refers = "FOREIGN KEY (v) REFERENCES t (id)";
        let schema = match engine {
            Sqlite => format!("CREATE TABLE u (id int PRIMARY KEY, v int NOT NULL, {refers});"),
            _ => "CREATE TABLE u (id int PRIMARY KEY, v int NOT NULL);".into(),
        } + "CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL, FOREIGN KEY (v) REFERENCES u (id))"
            + &if engine == Sqlite { String::new() } else { format!("; ALTER TABLE u ADD {refers}") };
        let unchecked = match engine {
            Postgres => "SET session_replication_role = replica;",
            Sqlite => "PRAGMA foreign_keys = OFF;",
            _ => "SET foreign_key_checks = 0;",
        };
        let numbers = series(engine, 300);
        let rows = format!(
            "{unchecked} INSERT INTO t SELECT n, 301 - n FROM {numbers}; INSERT INTO u SELECT n, 301 - n FROM {numbers}"
        );
        let link = alike(engine, &schema, &rows, "['t', 'u']");
        link.wait_equal(ALL);
        link.from.run(&format!(
            "{unchecked} BEGIN; INSERT INTO t VALUES (0, 0); INSERT INTO u VALUES (0, 0);
            DELETE FROM t WHERE id = 1; DELETE FROM u WHERE id = 300; COMMIT"
        ));
        link.wait_equal(ALL);
        link.wait_equal("SELECT * FROM u ORDER BY id");
        link.assert_nothing_refused();

        let copy = Database::new(&link.world, engine, "copy");
        copy.run(&schema);
        let arguments = ["copy", &link.from.address(), &copy.address(), "--table", "t", "--table", "u"];
        towpath(&link.world.path(""), &arguments).expect(0, "300 added");
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn rows_exchange_unique_values_and_keep_what_only_the_target_has() {
    for engine in ENGINES {
        let schema = "CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL UNIQUE)";
        // The exchange spans several batches.
        let rows = format!("INSERT INTO t SELECT n, n FROM {}", series(engine, 25_000));
        let link = alike(engine, schema, &rows, "['t']");
        link.to.run(
            "ALTER TABLE t ADD note int; UPDATE t SET note = id WHERE id < 9;
            CREATE TABLE own (t int, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE); INSERT INTO own VALUES (1)",
        );
        link.assert_verified();
        link.from.run("BEGIN; UPDATE t SET v = -v; UPDATE t SET v = 25001 + v; COMMIT");
        link.wait_equal("SELECT sum(id + v), min(v) FROM t WHERE id < 99");
        assert_eq!(link.to.run("SELECT sum(note), (SELECT count(*) FROM own) FROM t"), ["36|1"]);
        link.assert_verified();
        link.assert_nothing_refused();
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn an_identity_outside_the_key_and_deferred_constraints_are_no_obstacle() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v int UNIQUE DEFERRABLE, serial int GENERATED ALWAYS AS IDENTITY);
        CREATE FUNCTION balanced() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN IF (SELECT sum(v) FROM t) <> 0 THEN RAISE ''unbalanced''; END IF; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER balanced AFTER INSERT OR UPDATE OR DELETE ON t DEFERRABLE INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION balanced()";
    let link = alike(Postgres, schema, "INSERT INTO t VALUES (1, 1), (2, -1)", "['t']");
    for change in [
        "UPDATE t SET v = -v",
        "UPDATE t SET serial = DEFAULT WHERE id = 1",
        "UPDATE t SET v = 5 WHERE id = 1; INSERT INTO t VALUES (3, -5); DELETE FROM t WHERE id = 2",
    ] {
        link.from.run(change);
        link.wait_equal(ALL);
    }
    link.assert_nothing_refused();
}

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
        let link = Link::of(Sqlite, to, schema).with_target(stamping(to)).in_sync();
        let rows = "SELECT id, v, substr(concat(at, ''), 1, 19), version FROM t ORDER BY id";
        for change in [
            "UPDATE t SET v = 2, at = '2020-01-02 08:00:00', version = 2",
            "UPDATE t SET v = 3, at = '2020-01-03 08:00:00', version = 7; INSERT INTO t VALUES (2, 0, '2021-01-01 00:00:00', 1)",
        ] {
            link.from.run(change);
            link.wait_equal(rows);
        }
        assert_eq!(link.to.run("SELECT DISTINCT id FROM audit ORDER BY id"), ["1", "2"]);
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
    let link = Link::of(Sqlite, MariaDb, PLAIN).with_target(&target).in_sync();
    link.from.run("INSERT INTO t VALUES (1, 1), (2, -2)");
    let parked = link.wait_parked(1).remove(0);
    assert!(parked.contains("v: -2 would be stored as 2") && parked.contains("no_negatives"), "{parked}");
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
