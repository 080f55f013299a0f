//! A target with the source's schema reaches every state of the source, whatever its keys do on the way.

use super::*;

const FAMILY: &str = "CREATE TABLE p (id int PRIMARY KEY, code int UNIQUE);
    CREATE TABLE t (id int PRIMARY KEY, p int, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE)";
const FAMILY_ROWS: &str =
    "INSERT INTO p VALUES (1, 1), (2, 2); INSERT INTO t VALUES (1, 1), (2, 1), (3, 2)";
const PARENTS: &str = "SELECT * FROM p ORDER BY id";

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn children_live_on_when_their_parents_key_changes() {
    for engine in ENGINES {
        let link = alike(engine, FAMILY, FAMILY_ROWS, "['t', 'p']");
        // Only the target has these, so no row that is deleted and added again could pass for the one that lived on.
        link.to
            .run("ALTER TABLE t ADD note int; UPDATE t SET note = id");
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
    let rows = format!(
        "INSERT INTO p SELECT n, n FROM {}; INSERT INTO t VALUES (1, 1)",
        series(Postgres, 5000)
    );
    let link = alike(Postgres, FAMILY, &rows, "['t', 'p']");
    link.to
        .run("UPDATE p SET code = -code; UPDATE p SET code = 5001 + code; UPDATE p SET id = 0 WHERE id = 1");
    link.dst
        .run(&["verify", "--repair"])
        .expect(0, "5002 differences, repaired");
    assert_eq!(link.to.run(PARENTS), link.from.run(PARENTS));
    assert_eq!(link.to.run(ALL), ["1|1"]);
    link.dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn the_repair_of_one_table_takes_along_the_refused_rows_of_another() {
    let link = alike(Postgres, FAMILY, FAMILY_ROWS, "['t', 'p']");
    link.to.run("UPDATE p SET id = 0 WHERE id = 2");
    link.from.run("UPDATE t SET p = 2 WHERE id = 3");
    link.wait_parked(1);
    // Only the parents are compared after this. The wrong one holds the right one's code, and the parked child refers to it.
    link.from
        .run("ALTER TABLE p ALTER code TYPE int USING code + 0");
    link.wait_equal(PARENTS);
    link.wait_equal(ALL);
    link.dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn more_rows_than_one_request_may_name_are_mended_together() {
    let rows = format!("INSERT INTO p SELECT n, n FROM {}", series(Sqlite, 16_000));
    let link = alike(Sqlite, FAMILY, &rows, "['t', 'p']");
    link.to
        .run("UPDATE p SET code = -code; UPDATE p SET code = 16001 + code");
    link.dst
        .run(&["verify", "--repair"])
        .expect(0, "16000 differences, repaired");
    assert_eq!(link.to.run(PARENTS), link.from.run(PARENTS));
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn no_cascade_deletes_children_that_the_source_still_has() {
    for to in ENGINES {
        let loose = "CREATE TABLE p (id int PRIMARY KEY, code int); CREATE TABLE t (id int PRIMARY KEY, p int)";
        let link = Link::new(
            Sqlite,
            to,
            &format!("{loose}; {FAMILY_ROWS}"),
            "['t', 'p']",
            "",
        )
        .with_target(FAMILY)
        .in_sync();
        link.from
            .run("BEGIN; DELETE FROM p WHERE id = 1; INSERT INTO t VALUES (4, 7), (5, 2); COMMIT");
        let parked = link.wait_parked(2).join("\n");
        assert!(
            parked.contains("p: id = 1: rows of t still refer to it")
                && parked.contains("t: id = 4: "),
            "{parked}"
        );
        assert_eq!(link.to.run(ALL), ["1|1", "2|1", "3|2", "5|2"]);
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn without_the_right_to_bypass_foreign_keys_nothing_is_lost_and_the_grant_is_named() {
    let link = Link::new(
        Postgres,
        Postgres,
        &format!("{FAMILY}; {FAMILY_ROWS}"),
        "['t', 'p']",
        "",
    )
    .with_target(FAMILY);
    let (whom, limited) = account(&link.world, &link.to, "user");
    link.to.run(&format!(
        "GRANT ALL ON SCHEMA public TO {whom}; GRANT ALL ON p, t TO {whom}"
    ));
    link.dst.configure(&subscription("src@", &limited, ""));
    let grant = format!("GRANT SET ON PARAMETER session_replication_role TO {whom}");
    link.dst.run(&["check"]).expect(1, &grant);
    let link = link.in_sync();
    link.from.run("UPDATE p SET id = 9 WHERE id = 1");
    assert!(
        link.wait_parked(4)
            .iter()
            .all(|parked| parked.contains(&grant))
    );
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
            + &if engine == Sqlite {
                String::new()
            } else {
                format!("; ALTER TABLE u ADD {refers}")
            };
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
        let arguments = [
            "copy",
            &link.from.address(),
            &copy.address(),
            "--table",
            "t",
            "--table",
            "u",
        ];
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
        link.from
            .run("BEGIN; UPDATE t SET v = -v; UPDATE t SET v = 25001 + v; COMMIT");
        let sums = "SELECT sum(id + v), min(v) FROM t WHERE id < 99";
        link.to
            .wait_within(BULK_DEADLINE, sums, &link.from.run(sums));
        assert_eq!(
            link.to
                .run("SELECT sum(note), (SELECT count(*) FROM own) FROM t"),
            ["36|1"]
        );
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
    let link = alike(
        Postgres,
        schema,
        "INSERT INTO t VALUES (1, 1), (2, -1)",
        "['t']",
    );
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

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn no_cascade_reaches_live_rows_through_a_table_that_is_not_shared() {
    for engine in ENGINES {
        let schema = "CREATE TABLE top (id int PRIMARY KEY);
            CREATE TABLE middle (id int PRIMARY KEY, top int, FOREIGN KEY (top) REFERENCES top (id) ON DELETE CASCADE ON UPDATE CASCADE);
            CREATE TABLE t (id int PRIMARY KEY, middle int, FOREIGN KEY (middle) REFERENCES middle (id) ON DELETE CASCADE);
            INSERT INTO top VALUES (1), (2); INSERT INTO middle VALUES (1, 1), (2, 2); INSERT INTO t VALUES (1, 1), (2, 2)";
        let link = Link::new(engine, engine, schema, "['t', 'top']", "")
            .with_target(schema)
            .in_sync();
        link.from.run("DELETE FROM top WHERE id = 2");
        link.to.wait_for("SELECT id FROM middle", &["1"]);
        link.assert_nothing_refused();
        link.from.run("UPDATE top SET id = 9");
        assert!(link.wait_parked(1)[0].contains("top: id = 1: rows of middle still refer to it"));
        assert_eq!(link.to.run(ALL), ["1|1"]);
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn an_exchange_of_unique_values_deletes_nothing_whatever_the_account_may_do_or_see() {
    for engine in [Postgres, MariaDb] {
        let schema = "CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL UNIQUE, name varchar(9) NOT NULL UNIQUE, day date UNIQUE)";
        let rows = "INSERT INTO t VALUES (1, 1, 'a', '2026-01-01'), (2, 2, 'b', '2026-01-02')";
        let link = Link::of(engine, engine, &format!("{schema}; {rows}")).with_target(schema);
        let (whom, limited) = account(&link.world, &link.to, "user");
        link.to
            .run("CREATE TABLE own (t int, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE)");
        link.to.run(&match engine {
            Postgres => format!("GRANT ALL ON SCHEMA public TO {whom}; GRANT ALL ON t, own TO {whom}"),
            _ => format!(
                "GRANT ALL ON t TO {whom}; GRANT CREATE, SELECT, INSERT, UPDATE, DELETE ON towpath_positions TO {whom}"
            ),
        });
        link.dst.configure(&subscription("src@", &limited, ""));
        let link = link.in_sync();
        link.to.run("INSERT INTO own VALUES (1), (2)");
        let exchange = "BEGIN; DELETE FROM t; INSERT INTO t VALUES (2, 1, 'a', '2026-01-01'), (1, 2, 'b', '2026-01-02'); COMMIT";
        link.follows(ALL, &[exchange]);
        assert_eq!(link.to.run("SELECT count(*) FROM own"), ["2"]);
        link.assert_nothing_refused();
    }
}
