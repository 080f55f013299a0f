//! The ways in which similar products have lost or bent rows.

use super::*;

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_01_a_transaction_that_commits_late_arrives() {
    for from in [Postgres, MariaDb] {
        let link = Link::of(from, Sqlite, PLAIN).in_sync();
        let mut late = link.from.connect();
        late.run("BEGIN; INSERT INTO t VALUES (1, 1)");
        for id in 2..=4 {
            link.from.run(&format!("INSERT INTO t VALUES ({id}, {id})"));
            link.wait_equal(ALL);
        }
        late.run("COMMIT");
        link.to.wait_for(ALL, &["1|1", "2|2", "3|3", "4|4"]);
        link.assert_never_compared();
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_02_rows_that_share_a_cursor_value_survive_a_restart() {
    for from in ENGINES {
        let mut link = Link::new(
            from,
            Sqlite,
            PLAIN,
            "['t']\ncapture = 'cursor'\ncursor = 'v'\nwindow = '0s'",
            "",
        )
        .in_sync();
        for id in 1..=2 {
            link.from.run(&format!("INSERT INTO t VALUES ({id}, 7)"));
            link.wait_equal(ALL);
        }
        link.src.kill();
        link.from.run("INSERT INTO t VALUES (3, 7), (4, 7), (0, 7)");
        link.src.start();
        link.to.wait_for("SELECT count(*) FROM t", &["5"]);
        link.assert_never_compared();
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_03_a_changed_key_leaves_only_the_new_row() {
    for engine in ENGINES {
        let schema = "CREATE TABLE t (id int PRIMARY KEY, v int UNIQUE);";
        let link = Link::of(
            engine,
            engine,
            &format!("{schema} INSERT INTO t VALUES (1, 5)"),
        )
        .with_target(schema)
        .in_sync();
        link.from.run("UPDATE t SET id = 2");
        link.to.wait_for(ALL, &["2|5"]);
        assert!(!link.dst.process().log().contains("refused"));
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_04_the_last_change_of_a_key_wins() {
    for engine in ENGINES {
        let mut link = Link::of(engine, engine, PLAIN).in_sync();
        link.from.run("BEGIN; INSERT INTO t VALUES (1, 1), (2, 1); UPDATE t SET v = 2; DELETE FROM t WHERE id = 2; COMMIT");
        link.to.wait_for(ALL, &["1|2"]);
        // These are batches of their own, which the subscriber then writes as one.
        link.dst.stop();
        for change in [
            "UPDATE t SET v = 3",
            "DELETE FROM t",
            "INSERT INTO t VALUES (1, 4), (3, 4)",
            "DELETE FROM t WHERE id = 3",
        ] {
            let before = link.src.shared("seq");
            link.from.run(change);
            until("the batch", || link.src.shared("seq") > before);
        }
        link.dst.start();
        link.to.wait_for(ALL, &["1|4"]);
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_05_a_zero_date_is_parked_between_good_rows() {
    let link = Link::of(
        MariaDb,
        Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, day date)",
    )
    .in_sync();
    link.from
        .run("INSERT INTO t VALUES (1, '2026-01-01'), (2, '0000-00-00'), (3, '0009-12-04')");
    link.to.wait_for(ALL, &["1|2026-01-01", "3|0009-12-04"]);
    assert!(link.wait_parked(1)[0].starts_with("t: id = 2: day: \"0000-00-00\" is not a valid"));
    link.dst.reload(&subscription(
        "src@",
        &link.to,
        "tables.t.columns.day = { null = '0000-00-00' }",
    ));
    link.to
        .wait_for(ALL, &["1|2026-01-01", "2|NULL", "3|0009-12-04"]);
    link.dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_06_huge_numbers_are_exact_or_parked() {
    let (most, long) = (u64::MAX, "123456789012345678901234567890");
    let schema = "CREATE TABLE t (id bigint unsigned PRIMARY KEY, n decimal(30,0))";
    let rows = format!("INSERT INTO t VALUES ({most}, 1), (1, {long}), (2, 2)");
    for to in ENGINES {
        let link = Link::of(MariaDb, to, schema).in_sync();
        link.from.run(&rows);
        link.wait_equal("SELECT * FROM t ORDER BY length(concat(n, '')), n");
        link.from.run(&format!("DELETE FROM t WHERE id = {most}"));
        link.wait_equal(ALL);
    }
    let narrow = Link::of(MariaDb, Sqlite, schema)
        .with_target("CREATE TABLE t (id INTEGER PRIMARY KEY, n DECIMAL(30,0))")
        .in_sync();
    narrow.from.run(&rows);
    let parked = narrow.wait_parked(2).join("\n");
    assert!(
        parked.contains("out of the column's range") && parked.contains("would be made a float"),
        "{parked}"
    );
    narrow.to.wait_for(ALL, &["2|2"]);

    let schema = "CREATE TABLE t (id int PRIMARY KEY, n numeric, f float8); INSERT INTO t VALUES (1, 'NaN', 0), (2, 0, 'NaN')";
    Link::of(Postgres, Postgres, schema)
        .in_sync()
        .wait_equal(ALL);
    for to in [MariaDb, Sqlite] {
        assert!(
            Link::of(Postgres, to, schema)
                .started()
                .wait_parked(2)
                .iter()
                .all(|parked| parked.contains("NaN"))
        );
    }
}

/// The two servers have zones of their own.
#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_07_no_time_shifts_between_zones() {
    for (from, to, instant, local, session) in [
        (
            MariaDb,
            Postgres,
            "timestamp",
            "datetime",
            "SET time_zone = '+08:00'",
        ),
        (
            Postgres,
            MariaDb,
            "timestamptz",
            "timestamp",
            "SET TimeZone = 'Asia/Shanghai'; SET DateStyle = 'SQL, DMY'",
        ),
    ] {
        let mut link = Link::of(
            from,
            to,
            &format!("CREATE TABLE t (moment {instant} PRIMARY KEY, wall {local})"),
        );
        link.src.run(&["capture", "install"]).expect(0, "installed");
        link.src.start_under(&["env", "TZ=Pacific/Auckland"]);
        link.dst.start_under(&["env", "TZ=America/Los_Angeles"]);
        link.dst.wait_in_sync();
        link.from.run(&format!(
            "{session}; INSERT INTO t VALUES ('2026-03-08 10:30:00', '2026-03-08 02:30:00')"
        ));
        let sql = "SELECT count(*) FROM t WHERE moment = '2026-03-08 02:30:00' AND wall = '2026-03-08 02:30:00'";
        link.to.wait_for(sql, &["1"]);
        link.assert_verified();
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_08_a_nul_is_parked_and_emoji_keep_their_bytes() {
    let link = Link::of(
        MariaDb,
        Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, '🌧👩‍🔬')",
    )
    .in_sync();
    link.from
        .run("INSERT INTO t VALUES (2, concat('a', char(0), 'b')), (3, '🌧👩‍🔬')");
    assert!(link.wait_parked(1)[0].contains("has a NUL character"));
    let bytes = link.from.run("SELECT lower(hex(v)) FROM t WHERE id <> 2");
    link.to
        .wait_for("SELECT encode(convert_to(v, 'UTF8'), 'hex') FROM t", &bytes);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_09_keys_that_differ_in_case_or_spaces_are_kept_or_refused() {
    let (schema, rows) = (
        "CREATE TABLE t (id text PRIMARY KEY, v int)",
        "INSERT INTO t VALUES ('a', 1), ('A', 2), ('a ', 3)",
    );
    let made = Link::of(Postgres, MariaDb, schema).in_sync();
    made.from.run(rows);
    made.wait_equal("SELECT * FROM t ORDER BY v");

    let given = Link::of(Postgres, MariaDb, schema)
        .with_target("CREATE TABLE t (id varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v int)")
        .in_sync();
    given.from.run(rows);
    assert!(
        given
            .wait_parked(2)
            .iter()
            .all(|parked| parked.contains("Duplicate entry"))
    );
    given.from.run("DELETE FROM t WHERE v > 1");
    given.dst.wait_in_sync();
    assert_eq!(given.to.run(ALL), ["a|1"]);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_10_a_collision_on_a_second_unique_column_overwrites_nothing() {
    for to in ENGINES {
        let replacing = if to == Sqlite {
            "ON CONFLICT REPLACE"
        } else {
            ""
        };
        let link = Link::of(Postgres, to, PLAIN)
            .with_target(&format!(
                "CREATE TABLE t (id int PRIMARY KEY, v int UNIQUE {replacing})"
            ))
            .in_sync();
        link.from.run("INSERT INTO t VALUES (1, 7), (2, 7), (3, 8)");
        assert!(link.wait_parked(1)[0].starts_with("t: id = 2: "));
        assert_eq!(link.to.run(ALL), ["1|7", "3|8"]);
        link.dst.run(&["verify"]).expect(1, "missing   t: id = 2");
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_11_deletes_without_a_trigger_are_followed() {
    let link = Link::of(
        Postgres,
        Sqlite,
        &format!("{PLAIN} INSERT INTO t VALUES (1, 1), (2, 2)"),
    )
    .in_sync();
    link.from
        .run("BEGIN; TRUNCATE t; INSERT INTO t VALUES (3, 3); COMMIT");
    link.to.wait_for(ALL, &["3|3"]);

    let cascading = "CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1), (2);
        CREATE TABLE t (id int PRIMARY KEY, v int, FOREIGN KEY (v) REFERENCES p (id) ON DELETE CASCADE);";
    for (from, schema, change) in [
        (MariaDb, PLAIN, "TRUNCATE t"),
        (MariaDb, cascading, "DELETE FROM p WHERE id = 1"),
        (
            Sqlite,
            "CREATE TABLE t (id int PRIMARY KEY, v int UNIQUE);",
            "INSERT OR REPLACE INTO t VALUES (3, 1)",
        ),
    ] {
        let link = Link::of(
            from,
            Postgres,
            &format!("{schema} INSERT INTO t VALUES (1, 1), (2, 2)"),
        )
        .in_sync();
        link.from.run(change);
        link.wait_equal(ALL);
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_12_awkward_names_work_in_load_stream_and_verify() {
    for (from, to) in [(Postgres, MariaDb), (MariaDb, Sqlite), (Sqlite, Postgres)] {
        let (name, home) = (
            r#""雨量 'a' ""b"" `c` ?""#,
            if from == Postgres { "my-schema." } else { "" },
        );
        let table = if from == Postgres {
            format!(r#""my-schema".{name}"#)
        } else {
            name.to_owned()
        };
        let schema = format!(
            r#"{} CREATE TABLE {table} ("order" int, "it's ""点"" $1" int, "se`lect" int, PRIMARY KEY ("order", "it's ""点"" $1"));
            INSERT INTO {table} VALUES (1, 1, 1), (2, 2, 2)"#,
            if from == Postgres {
                r#"CREATE SCHEMA "my-schema";"#
            } else {
                ""
            }
        );
        let link = Link::new(
            from,
            to,
            &schema,
            &format!(r#"["{home}雨量 'a' \"b\" `c` ?"]"#),
            "",
        )
        .in_sync();
        link.from.run(&format!(r#"INSERT INTO {table} VALUES (3, 3, 3); UPDATE {table} SET "se`lect" = 9; DELETE FROM {table} WHERE "order" = 1"#));
        link.to.wait_for(
            &format!("SELECT * FROM {name} ORDER BY 1"),
            &["2|2|9", "3|3|9"],
        );
        link.to
            .run(&format!(r#"DELETE FROM {name} WHERE "order" = 2"#));
        link.dst
            .run(&["verify", "--repair"])
            .expect(0, "1 difference, repaired");
        if from == Postgres {
            link.from.run(&format!("TRUNCATE {table}"));
            link.to
                .wait_for(&format!("SELECT count(*) FROM {name}"), &["0"]);
        }
        link.src.run(&["capture", "remove"]).expect(0, "removed");
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_13_parents_and_children_come_and_go_in_order() {
    let schema = "CREATE TABLE z (id int PRIMARY KEY); CREATE TABLE a (id int PRIMARY KEY, z int, FOREIGN KEY (z) REFERENCES z (id));";
    for (from, to) in [(Postgres, MariaDb), (MariaDb, Sqlite), (Sqlite, Postgres)] {
        let link = Link::new(from, to, schema, "['a', 'z']", "")
            .with_target(schema)
            .in_sync();
        // Enough for several batches.
        let many = series(from, 25_000);
        link.from.run(&format!("BEGIN; INSERT INTO z SELECT n % 7 FROM {many} WHERE n <= 7; INSERT INTO a SELECT n, n % 7 FROM {many}; COMMIT"));
        link.to.wait_for("SELECT count(*) FROM a", &["25000"]);
        link.from.run("BEGIN; DELETE FROM a; DELETE FROM z; COMMIT");
        link.to.wait_for("SELECT count(*) FROM z", &["0"]);
        assert!(!link.dst.process().log().contains("refused"));
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_14_a_million_rows_in_one_transaction_arrive_in_bounded_memory() {
    let link = Link::of(Postgres, Postgres, PLAIN).in_sync();
    link.from.run(&format!(
        "INSERT INTO t SELECT n, n % 9 FROM {}",
        series(Postgres, 1_000_000)
    ));
    within(BULK_DEADLINE, "the rows", || {
        let status = link.dst.status();
        if status["subscriptions"][0]["saved"] == 1_000_000 {
            Ok(())
        } else {
            Err(status)
        }
    });
    link.wait_equal("SELECT count(*), sum(id::bigint * v) FROM t");
    assert!(link.src.peak_memory().max(link.dst.peak_memory()) < 200 * MIB);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_14_a_row_of_40_megabytes_arrives_in_bounded_memory() {
    let row = |id| {
        format!(
            "INSERT INTO t SELECT {id}, string_agg(md5(n::text), '') FROM {}",
            series(Postgres, 1_250_000)
        )
    };
    let link = Link::of(
        Postgres,
        MariaDb,
        &format!("CREATE TABLE t (id int PRIMARY KEY, v text); {}", row(1)),
    )
    .in_sync();
    link.from.run(&row(2));
    link.wait_equal("SELECT id, length(v), md5(v) FROM t ORDER BY id");
    assert!(link.src.peak_memory().max(link.dst.peak_memory()) < 600 * MIB);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn case_15_altering_a_table_never_fails_the_applications_writes() {
    for from in ENGINES {
        let link = Link::of(
            from,
            Postgres,
            &format!("{PLAIN} INSERT INTO t VALUES (1, 1)"),
        )
        .in_sync();
        let mut application = link.from.connect();
        application.run("ALTER TABLE t ADD COLUMN w int DEFAULT 5; INSERT INTO t VALUES (2, 2, 6)");
        link.to.wait_for(ALL, &["1|1|5", "2|2|6"]);
        application.run("ALTER TABLE t DROP COLUMN v; INSERT INTO t VALUES (3, 7); UPDATE t SET w = w + 1; DELETE FROM t WHERE id = 1");
        link.wait_equal("SELECT id, w FROM t ORDER BY id");
        // Not even losing the key that the triggers note.
        application.run("ALTER TABLE t RENAME COLUMN id TO other; INSERT INTO t VALUES (4, 0); UPDATE t SET w = 0; DELETE FROM t WHERE other = 2");
        link.src.wait_problem("capture install");
        application.run("ALTER TABLE t RENAME COLUMN other TO id");
        link.to
            .wait_for("SELECT id, w FROM t ORDER BY id", &["3|0", "4|0"]);
    }
}
