//! Changes that fire no ordinary trigger, or that a cursor could pass by.

use super::*;

const PARTITIONED: &str = "CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (1000);
    CREATE TABLE high PARTITION OF t FOR VALUES FROM (1000) TO (2000);";

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn writes_that_name_a_partition_a_child_or_a_parent_come_by_the_stream() {
    let link = Link::of(Postgres, Sqlite, PARTITIONED).in_sync();
    let changes = [
        "INSERT INTO low VALUES (1, 1), (2, 2)",
        "UPDATE low SET v = 3",
        "UPDATE t SET id = 1001 WHERE id = 1",
        "DELETE FROM high",
        "SET session_replication_role = replica; INSERT INTO high VALUES (1500, 0)",
    ];
    link.follows(ALL, &changes);
    link.assert_never_compared();

    let family =
        "CREATE TABLE parent (id int, v int); CREATE TABLE t (PRIMARY KEY (id)) INHERITS (parent);
        CREATE TABLE child () INHERITS (t)";
    let link = Link::of(Postgres, Sqlite, family).in_sync();
    link.follows(
        ALL,
        &[
            "INSERT INTO child VALUES (1, 1); INSERT INTO t VALUES (2, 2)",
            "UPDATE parent SET v = 5",
        ],
    );
    link.assert_never_compared();

    // A new child has no triggers until they are installed.
    link.follows(
        ALL,
        &[
            "CREATE TABLE late () INHERITS (t); INSERT INTO late VALUES (3, 3)",
            "UPDATE late SET v = 4",
        ],
    );
    link.src
        .run(&["check"])
        .expect(0, "do not see every kind of write");
    link.src
        .run(&["status"])
        .expect(0, "towpath capture install");
    link.src
        .run(&["capture", "install"])
        .expect(0, "are installed");
    link.src.wait_status("no note", |status| {
        status["shares"][0]["notes"].is_null() && status["ok"] == true
    });
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn partitions_that_come_go_and_are_emptied_are_followed() {
    let schema = format!(
        "{PARTITIONED} INSERT INTO t SELECT n, 0 FROM {}",
        series(Postgres, 1100)
    );
    let link = Link::of(Postgres, MariaDb, &schema).in_sync();
    let changes = [
        "ALTER TABLE t DETACH PARTITION low",
        "UPDATE low SET v = 1; ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (1000)",
        "UPDATE low SET v = 2 WHERE id = 5",
        "TRUNCATE low",
        "CREATE TABLE new PARTITION OF t FOR VALUES FROM (2000) TO (3000); INSERT INTO new VALUES (2001, 0)",
        "DROP TABLE high",
    ];
    link.follows(ALL, &changes);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn what_bypasses_the_triggers_of_postgres_is_followed() {
    let mut link = Link::of(Postgres, Sqlite, &filled(Postgres, 300)).in_sync();
    link.follows(
        ALL,
        &["SET session_replication_role = replica; UPDATE t SET v = 1; DELETE FROM t WHERE id = 1"],
    );
    link.assert_never_compared();
    let changes = [
        "ALTER TABLE t ALTER v TYPE int USING v + 1",
        "ALTER TABLE t DROP v, ADD v int DEFAULT 7",
        "ALTER TABLE t DISABLE TRIGGER ALL; DELETE FROM t WHERE id > 20; ALTER TABLE t ENABLE TRIGGER ALL",
        "SET session_replication_role = replica; UPDATE t SET v = 8",
    ];
    link.follows(ALL, &changes);

    link.src
        .run(&["capture", "install"])
        .expect(0, "are installed");
    link.assert_verified();
    link.src.stop();
    link.from.run("ALTER TABLE t ALTER v TYPE int USING v + 1");
    link.src.start();
    link.wait_equal(ALL);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_truncate_on_mariadb_is_followed_with_or_without_the_right_to_see_it() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY HASH (id) PARTITIONS 2;";
    let fill = format!("INSERT INTO t SELECT n, 0 FROM {}", series(MariaDb, 500));
    let changes = [
        "ALTER TABLE t TRUNCATE PARTITION p0",
        "TRUNCATE t; INSERT INTO t VALUES (1, 1)",
        "TRUNCATE t",
    ];
    Link::of(MariaDb, Sqlite, &format!("{schema} {fill}"))
        .in_sync()
        .follows(ALL, &changes);

    let mut link = Link::of(MariaDb, Sqlite, &format!("{PLAIN} {fill}"));
    link.src.run(&["capture", "install"]).expect(0, "installed");
    let (whom, limited) = account(&link.world, &link.from, "user");
    link.from.run(&format!(
        "GRANT SELECT, UPDATE, DELETE, TRIGGER ON * TO {whom}"
    ));
    link.src.configure(&share(&limited, "['t']"));
    link.src
        .run(&["check"])
        .expect(0, &format!("GRANT PROCESS ON *.* TO {whom}"));
    link.src.start();
    link.dst.start();
    link.dst.wait_in_sync();
    link.follows(ALL, &changes[1..]);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn cascades_on_mariadb_come_by_the_stream() {
    let schema = "CREATE TABLE top (id int PRIMARY KEY);
        CREATE TABLE middle (id int PRIMARY KEY, top int, FOREIGN KEY (top) REFERENCES top (id) ON DELETE CASCADE);
        CREATE TABLE kind (code varchar(9) PRIMARY KEY);
        CREATE TABLE t (id int, middle int, kind varchar(9), PRIMARY KEY (middle, id),
            FOREIGN KEY (middle) REFERENCES middle (id) ON DELETE CASCADE ON UPDATE CASCADE,
            FOREIGN KEY (kind) REFERENCES kind (code) ON DELETE SET NULL ON UPDATE CASCADE);
        INSERT INTO top VALUES (1), (2); INSERT INTO middle VALUES (1, 1), (2, 2), (3, 2); INSERT INTO kind VALUES ('a'), ('b');
        INSERT INTO t VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 2, 'a'), (4, 3, 'b')";
    let link = Link::of(MariaDb, Postgres, schema).in_sync();
    let changes = [
        "UPDATE kind SET code = 'A' WHERE code = 'a'",
        "DELETE FROM kind WHERE code = 'b'",
        "UPDATE middle SET id = 9 WHERE id = 1",
        "DELETE FROM middle WHERE id = 3",
        "DELETE FROM top WHERE id = 2",
    ];
    link.follows(ALL, &changes);
    link.assert_never_compared();
    link.src.run(&["capture", "remove"]).expect(0, "removed");
    link.from.run("DELETE FROM top");
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_cascade_down_a_deep_tree_or_by_a_new_foreign_key_is_followed() {
    let tree = format!(
        "{PLAIN} INSERT INTO t SELECT n, nullif(n - 1, 0) FROM {}",
        series(MariaDb, 14)
    );
    let link = Link::of(MariaDb, Sqlite, &tree).in_sync();
    link.from
        .run("ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES t (id) ON DELETE CASCADE");
    link.src
        .wait_status("a note", |status| status["shares"][0]["notes"].is_array());
    link.follows(ALL, &["DELETE FROM t WHERE id = 13"]);
    link.src
        .run(&["capture", "install"])
        .expect(0, "are installed");
    link.src.wait_status("no note", |status| {
        status["shares"][0]["notes"].is_null() && status["ok"] == true
    });
    link.assert_verified();
    link.follows(
        ALL,
        &["DELETE FROM t WHERE id = 10", "DELETE FROM t WHERE id = 2"],
    );
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn rows_that_a_replace_removes_in_sqlite_come_by_the_stream() {
    let schema = "CREATE TABLE t (id INTEGER PRIMARY KEY, v int UNIQUE, name text, mail text, shown int);
        CREATE UNIQUE INDEX \"by (name\" ON t (name COLLATE NOCASE DESC, shown); CREATE UNIQUE INDEX by_mail ON t (lower(trim(mail, ',')) ASC);
        INSERT INTO t VALUES (1, 1, 'a', 'a@', 1), (2, 2, 'b', 'b@', 1), (3, 3, 'c', 'c@', 1), (4, 4, 'd', 'd@', 1)";
    let link = Link::new(
        Sqlite,
        Postgres,
        schema,
        "['t']\ntable.t.only = { shown = 1 }",
        "",
    )
    .in_sync();
    let changes = [
        "INSERT OR REPLACE INTO t VALUES (5, 1, 'e', 'e@', 1)",
        "UPDATE OR REPLACE t SET name = 'B' WHERE id = 5",
        "REPLACE INTO t VALUES (6, 6, 'f', 'C@,', 1)",
        "REPLACE INTO t VALUES (4, 9, 'g', 'g@', 0)",
    ];
    link.follows("SELECT * FROM t WHERE shown = 1 ORDER BY id", &changes);
    link.assert_never_compared();
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn rows_with_a_cursor_far_ahead_hide_no_later_ones() {
    for (from, kind, now, ahead) in [
        (
            Postgres,
            "timestamptz",
            "now()",
            "now() + interval '8 hours'",
        ),
        (MariaDb, "datetime(6)", "now(6)", "now(6) + INTERVAL 8 HOUR"),
        (Sqlite, "int", "1", "1000000"),
    ] {
        let schema = format!(
            "CREATE TABLE t (id int PRIMARY KEY, at {kind}); INSERT INTO t VALUES (0, {now})"
        );
        let link = Link::new(
            from,
            Sqlite,
            &schema,
            "['t']\ncapture = 'cursor'\ncursor = 'at'\nwindow = '0s'",
            "",
        )
        .in_sync();
        for (id, at) in (1..).zip([ahead, now, ahead, now, now]) {
            link.follows(
                "SELECT id FROM t ORDER BY id",
                &[&format!("INSERT INTO t VALUES ({id}, {at})")],
            );
            // That takes the source through more polls.
            link.assert_verified();
        }
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn an_idle_table_is_not_read_at_each_poll_after_a_bulk_update() {
    let schema = format!(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz); CREATE INDEX ON t (at); INSERT INTO t SELECT n, now() FROM {};
        CREATE TABLE clock (id int PRIMARY KEY, at timestamptz)",
        series(Postgres, 5000)
    );
    let keys = "['t', 'clock']\ncapture = 'cursor'\ncursor = 'at'";
    let link = Link::new(Postgres, Sqlite, &schema, keys, "");
    let proxy = Proxy::start();
    link.src
        .configure(&share(&behind(&proxy, &link.from), keys));
    let link = link.in_sync();
    link.from.run("UPDATE t SET at = now()");
    link.dst.wait_status("the update", |status| {
        status["subscriptions"][0]["saved"] == 10_000
    });

    // Each of these takes a poll of both tables.
    let before = proxy.carried();
    for id in 1..=20 {
        link.follows(
            "SELECT count(*) FROM clock",
            &[&format!("INSERT INTO clock VALUES ({id}, now())")],
        );
    }
    let one_reading = 5000 * 70;
    assert!(
        proxy.carried() - before < 12 * one_reading,
        "{}",
        proxy.carried() - before
    );
    link.follows(
        "SELECT count(*) FROM t",
        &[
            "INSERT INTO t VALUES (0, now())",
            "INSERT INTO t VALUES (-1, now() - interval '1 minute')",
        ],
    );
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_connection_that_goes_silent_is_made_again() {
    let start = |engine| {
        let link = Link::of(engine, engine, PLAIN);
        let proxies = [Proxy::start(), Proxy::start()];
        link.src
            .configure(&share(&behind(&proxies[0], &link.from), "['t']"));
        link.dst
            .configure(&subscription("src@", &behind(&proxies[1], &link.to), ""));
        (link.in_sync(), proxies)
    };
    let links = [Postgres, MariaDb].map(start);
    for (link, proxies) in &links {
        proxies.iter().for_each(Proxy::abandon_connections);
        link.from.run("INSERT INTO t VALUES (1, 1)");
    }
    for (link, _) in &links {
        link.wait_equal(ALL);
        for log in [&link.src, &link.dst].map(|node| node.process().log()) {
            // It did not take the deadline for a query that is slow.
            assert!(
                log.contains("has gone silent") && !log.contains("given up"),
                "{log}"
            );
        }
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_difference_that_a_comparison_has_left_is_still_told_after_a_restart() {
    let schema = format!(
        "{}; CREATE TABLE other (id int PRIMARY KEY)",
        filled(MariaDb, 2)
    );
    let mut link = Link::new(MariaDb, Sqlite, &schema, "['t', 'other']", "")
        .with_target(&format!("{PLAIN} INSERT INTO t VALUES (9, 9)"))
        .started();
    link.dst.wait_problem("left 1 different");
    link.dst.stop();
    link.dst.start();
    link.dst
        .wait_problem("the last comparison of t left 1 different");
    link.dst.run(&["verify", "--repair"]).expect(0, "repaired");
    link.dst
        .wait_status("all to be well", |status| status["ok"] == true);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_cursor_finds_an_update_below_many_rows_that_are_ahead() {
    let schema = format!(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz);
        INSERT INTO t SELECT n, now() + CASE WHEN n <= 200 THEN interval '8 hours' ELSE '0' END FROM {}",
        series(Postgres, 2000)
    );
    let link = Link::new(
        Postgres,
        Postgres,
        &schema,
        "['t']\ncapture = 'cursor'\ncursor = 'at'",
        "",
    )
    .in_sync();
    link.follows(
        "SELECT at FROM t WHERE id = 500",
        &["UPDATE t SET at = now() WHERE id = 500"; 3],
    );
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_change_table_whose_numbers_begin_again_is_still_followed() {
    for (from, counter, emptying, entries) in [
        (Postgres, "serial", "TRUNCATE log RESTART IDENTITY", 12_000),
        (MariaDb, "int AUTO_INCREMENT", "TRUNCATE log", 1),
        (Sqlite, "INTEGER", "DELETE FROM log", 12_000),
    ] {
        let schema = format!(
            "{}; CREATE TABLE log (n {counter} PRIMARY KEY, id int); INSERT INTO log (id) SELECT 1 FROM {}",
            filled(from, 1),
            series(from, entries)
        );
        let keys = "['t']\ncapture = 'change-table'\nchanges = { table = 'log' }\ncursor = 'n'";
        let link = Link::new(from, Sqlite, &schema, keys, "").in_sync();
        let change = "UPDATE t SET v = v + 1; INSERT INTO log (id) VALUES (1)";
        link.follows(ALL, &[&format!("{emptying}; {change}"), change, change]);
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn rows_whose_cursor_is_null_are_followed() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, at int)";
    let link = Link::new(
        Postgres,
        Postgres,
        schema,
        "['t']\ncapture = 'cursor'\ncursor = 'at'",
        "",
    )
    .in_sync();
    link.follows(
        ALL,
        &[
            "INSERT INTO t VALUES (1, NULL)",
            "UPDATE t SET at = 1",
            "UPDATE t SET at = NULL",
        ],
    );
    link.assert_never_compared();
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_change_of_a_type_deep_within_a_column_is_followed() {
    let schema = "CREATE TYPE mood AS ENUM ('a'); CREATE TYPE pair AS (m mood[]); CREATE TABLE t (id int PRIMARY KEY, v pair);
        INSERT INTO t VALUES (1, '({a})')";
    let link = Link::of(Postgres, Sqlite, schema).in_sync();
    let changes = [
        "ALTER TYPE mood RENAME VALUE 'a' TO 'b'",
        "ALTER TYPE pair ADD ATTRIBUTE n int",
    ];
    link.follows("SELECT CAST(v AS text) FROM t", &changes);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_row_that_a_replace_removes_by_its_rowid_comes_by_the_stream() {
    let link = Link::of(Sqlite, Sqlite, &filled(Sqlite, 2)).in_sync();
    link.follows(ALL, &["REPLACE INTO t (rowid, id, v) VALUES (1, 9, 9)"]);
    link.assert_never_compared();
}
