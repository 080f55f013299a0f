//! The four ways of finding changes, and what a share holds back.

use serde_json::json;

use super::*;

fn own_tables(database: &Database) -> Vec<String> {
    let names = match database.engine {
        Postgres => "SELECT tablename AS name FROM pg_tables UNION ALL SELECT proname FROM pg_proc",
        MariaDb | MySql => {
            "SELECT table_name AS name FROM information_schema.tables WHERE table_schema = database()
            UNION ALL SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = database()"
        }
        Sqlite => "SELECT name FROM sqlite_schema",
    };
    database.run(&format!("SELECT name FROM ({names}) AS names WHERE name LIKE 'towpath%' AND name NOT IN ('towpath_checkpoints', 'towpath_trail')"))
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn run_alters_nothing_and_names_the_command_that_installs_triggers() {
    for from in ENGINES {
        let mut link = Link::of(
            from,
            Sqlite,
            &format!("{PLAIN} INSERT INTO t VALUES (1, 1)"),
        );
        link.src
            .run(&["check"])
            .expect(1, "towpath capture install");
        link.src.start();
        link.dst.start();
        link.src.wait_problem("towpath capture install");
        link.dst.wait_problem("towpath capture install");
        assert_eq!(own_tables(&link.from), [""; 0]);

        link.src
            .run(&["capture", "install"])
            .expect(0, "are installed");
        link.src
            .run(&["capture", "install"])
            .expect(0, "there already");
        link.wait_equal(ALL);
        link.src.run(&["capture", "remove"]).expect(0, "removed");
        assert_eq!(own_tables(&link.from), [""; 0]);

        // What changes without triggers is found by the comparison that follows their return.
        link.from
            .run("INSERT INTO t VALUES (2, 2); DELETE FROM t WHERE id = 1");
        link.src.wait_problem("towpath capture install");
        link.src
            .run(&["capture", "install", "rain"])
            .expect(0, "are installed");
        link.wait_equal(ALL);
        link.dst.wait_in_sync();
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn postgres_tells_of_a_change_without_being_polled() {
    let link = Link::of(Postgres, Sqlite, PLAIN);
    link.src
        .configure(&share(&link.from, "['t']").replace("50ms", "1h"));
    let link = link.in_sync();
    link.from.wait_for(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'",
        &["1"],
    );
    link.from.run("INSERT INTO t VALUES (1, 1)");
    link.wait_equal(ALL);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_change_table_of_the_users_is_followed_and_emptied_only_if_allowed() {
    for (from, mode) in [
        (Postgres, "delete = true }"),
        (MariaDb, "delete = true }"),
        (Sqlite, "}\ncursor = 'n'"),
        (MariaDb, "}\ncursor = 'n'"),
    ] {
        let schema = format!(
            "{PLAIN} CREATE TABLE log (n int PRIMARY KEY, subject varchar(9), op varchar(9), row_id varchar(9)); INSERT INTO t VALUES (1, 1), (2, 2)"
        );
        let changes = format!(
            "changes = {{ table = 'log', key = 'row_id', operation = 'op', table_column = 'subject'{}{mode}",
            if mode.starts_with('}') { "" } else { ", " }
        );
        let link = Link::new(
            from,
            Postgres,
            &schema,
            &format!("['t']\ncapture = 'change-table'\n{changes}"),
            "",
        )
        .in_sync();
        link.from.run(
            "BEGIN; DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, 3);
            INSERT INTO log VALUES (5, 'T', 'D', '1'), (6, 't', 'I', '3'), (7, 'other', 'D', '2'); COMMIT",
        );
        link.wait_equal(ALL);
        // An entry whose number is lower than those that were read.
        link.from
            .run("BEGIN; UPDATE t SET v = 9 WHERE id = 2; INSERT INTO log VALUES (4, 't', 'U', '2'); COMMIT");
        link.wait_equal(ALL);
        link.from.wait_for(
            "SELECT count(*) FROM log",
            &[if mode.contains("delete") { "1" } else { "4" }],
        );
        link.assert_never_compared();
        link.from
            .run("BEGIN; DELETE FROM t; INSERT INTO log VALUES (8, 't', 'TRUNCATE', NULL); COMMIT");
        link.wait_equal(ALL);
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_cursor_on_a_view_needs_only_the_right_to_read_and_waits_for_late_commits() {
    let schema =
        "CREATE TABLE base (id int PRIMARY KEY, at timestamptz); CREATE VIEW t AS SELECT * FROM base;
        INSERT INTO base VALUES (0, now() - interval '1 day'), (9, now() + interval '9 years')";
    let mut link = Link::new(Postgres, MariaDb, schema, "[]", "");
    let user = link.world.name("reader").replace('-', "_");
    link.from.run(&format!("CREATE USER {user}; ALTER USER {user} SET default_transaction_read_only = on; GRANT SELECT ON t TO {user}"));
    let reader = Database {
        engine: Postgres,
        url: link.from.url.replace("postgres@", &format!("{user}@")),
    };
    let keys = "['t']\ncapture = 'cursor'\ncursor = 'at'";
    link.src.configure(&share(&reader, keys));
    link.src
        .run(&["check"])
        .expect(1, "key = [...] under [share.table.t]");
    link.src
        .configure(&share(&reader, &format!("{keys}\ntable.t.key = ['id']")));
    link.src.start();
    link.dst.start();
    link.dst.wait_in_sync();

    let mut late = link.from.connect();
    late.run("BEGIN; INSERT INTO base VALUES (1, now())");
    link.from.run("INSERT INTO base VALUES (2, now())");
    link.wait_equal("SELECT id FROM t ORDER BY id");
    late.run("COMMIT");
    link.to
        .wait_for("SELECT id FROM t ORDER BY id", &["0", "1", "2", "9"]);
    link.assert_never_compared();
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_view_without_capture_is_carried_by_verification_deletes_too() {
    let schema = "CREATE TABLE base (id int, v int); CREATE VIEW t AS SELECT id, sum(v) AS total FROM base GROUP BY id; INSERT INTO base VALUES (1, 1), (2, 2)";
    let link = Link::new(
        MariaDb,
        Sqlite,
        schema,
        "['t']\n[share.table.t]\ncapture = 'none'\nkey = 'id'",
        "verify_every = '1s'",
    )
    .in_sync();
    link.from
        .run("INSERT INTO base VALUES (2, 5), (3, 3); DELETE FROM base WHERE id = 1");
    link.to.wait_for(ALL, &["2|7", "3|3"]);
    link.dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn what_a_share_holds_back_never_reaches_the_broker() {
    for from in ENGINES {
        let schema = "CREATE TABLE t (id varchar(20) PRIMARY KEY, v int, note text, public int); INSERT INTO t VALUES ('a', 1, 'secret', 1), ('secret-1', 2, '', 0)";
        let link = Link::new(
            from,
            Sqlite,
            schema,
            "['t']\n[share.table.t]\ncolumns = ['id', 'v']\nonly = { public = 1 }",
            "",
        )
        .in_sync();
        let spy = link.world.spy();
        link.from.run("INSERT INTO t VALUES ('b', 3, 'secret', 1), ('secret-2', 4, '', 0); UPDATE t SET v = v + 1; DELETE FROM t WHERE id = 'secret-1'");
        link.to.wait_for(ALL, &["a|2", "b|4"]);
        link.from.run("UPDATE t SET public = 0 WHERE id = 'a'");
        link.to.wait_for(ALL, &["b|4"]);
        let seen = eventually("the removal", || {
            Some(format!("{:?}", spy.all(json!({ "kind": "rows" }))))
                .filter(|seen| seen.contains("\"gone\": Array [Array"))
                .ok_or(())
        });
        assert!(
            !seen.contains("secret") && !seen.contains("public"),
            "{seen}"
        );
        link.assert_verified();
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn rows_that_a_key_does_not_tell_apart_are_reported_for_as_long_as_they_are_there() {
    let (twice, keyless) = (
        "several rows have the same id",
        "rows that lack a value for id",
    );
    let schema = "CREATE TABLE t (id int, v int); INSERT INTO t VALUES (1, 1), (1, 2), (NULL, 2)";
    for from in ENGINES {
        let link = Link::new(from, Sqlite, schema, "['t']\ntable.t.key = 'id'", "").started();
        link.src.run(&["check"]).expect(1, twice).expect(1, keyless);
        link.src.wait_problem(twice);
        link.from.run("DELETE FROM t WHERE v = 2");
        link.src.wait_in_sync();
        link.wait_equal(ALL);

        link.from.run("INSERT INTO t VALUES (NULL, 2)");
        link.src.wait_problem(keyless);
        link.from.run("DELETE FROM t WHERE v = 2");
        link.src.wait_in_sync();
        link.from.run("INSERT INTO t VALUES (1, 2)");
        link.src.wait_problem(twice);
        link.dst
            .run(&["verify"])
            .expect(1, "several rows of the source");
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_range_that_would_not_take_what_it_seems_to_is_refused() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, code text)";
    for (range, why) in [
        ("code = { max = 500 }", "9 comes after 1000"),
        ("id = { min = 5, max = 1 }", "min is above max"),
    ] {
        let link = Link::new(
            Postgres,
            Sqlite,
            schema,
            &format!("['t']\ncapture = 'none'\ntable.t.only.{range}"),
            "",
        );
        link.src.run(&["check"]).expect(1, why);
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_batch_and_its_receipt_are_plain_json() {
    let link = Link::of(
        Postgres,
        Sqlite,
        "CREATE TABLE t (id bigint PRIMARY KEY, n smallint, mm numeric(5,2), day date, raw bytea)",
    )
    .in_sync();
    let (spy, tail) = (
        link.world.spy(),
        Process::spawn(&link.dst.home, "tail", &["towpath", "tail", &link.src.name]),
    );
    tail.wait_for("listening");
    link.from
        .run("INSERT INTO t VALUES (9007199254740993, 1, 1.5, '2026-01-01', 'hi')");
    let batch = spy.wait_for(1, json!({ "kind": "rows" })).remove(0);
    let columns = [
        ("id", "int64"),
        ("n", "int16"),
        ("mm", "decimal(5,2)"),
        ("day", "date"),
        ("raw", "bytes"),
    ];
    let columns = columns.map(|(name, kind)| json!({ "name": name, "type": kind }));
    let rows = json!([["9007199254740993", 1, "1.50", "2026-01-01", "aGk="]]);
    assert_eq!(
        batch["tables"],
        json!([{ "table": "t", "columns": columns, "key": ["id"], "rows": rows, "gone": [] }])
    );
    assert_eq!(
        batch["seq"].as_u64(),
        batch["after"]["seq"].as_u64().map(|seq| seq + 1)
    );
    spy.wait_for(
        1,
        json!({ "epoch": batch["epoch"], "seq": batch["seq"], "outcome": "saved", "rows": 1 }),
    );
    tail.wait_for("t (1 put, 0 removed)");
    link.src.wait_status("a trimmed journal", |status| {
        status["shares"][0]["subscribers"][0]["in_sync"] == true
            && status["shares"][0]["journal_bytes"] == 0
    });
}
