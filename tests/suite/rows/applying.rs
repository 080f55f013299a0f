//! Mappings, altered tables, refused rows and roll-ups at the target.

use super::*;

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_mapping_holds_in_load_stream_and_verify() {
    let schema = "CREATE TABLE rainfall (station_id varchar(9), hour char(10), tenths int, kind int, note text, PRIMARY KEY (station_id, hour));
        INSERT INTO rainfall VALUES ('7', '2026010108', 15, 1, 'x'), ('7', '2026010109', 9000, 1, 'x')";
    let mapping =
        "[subscribe.tables.rainfall]\ninto = 'st_pptn_r'\nignore = 'note'\nonly = { tenths = { max = 5000 } }
        [subscribe.tables.rainfall.columns]\nbranch = { value = 'east' }\nstcd = 'station_id'
        tm = { from = 'hour', parse = '%Y%m%d%H', from_zone = 'Asia/Shanghai' }
        drp = { from = 'tenths', null = -9999, scale = 0.1 }\nkind = { lookup = { 1 = 'rain', 2 = 'snow' } }";
    let link = Link::new(MariaDb, Postgres, schema, "['rainfall']", mapping).in_sync();
    let all = "SELECT * FROM st_pptn_r ORDER BY tm";
    assert_eq!(link.to.run(all), ["east|7|2026-01-01 00:00:00+00|1.5|rain"]);
    link.from.run("UPDATE rainfall SET tenths = 9015 - tenths, kind = 2; INSERT INTO rainfall VALUES ('8', '2026010110', -9999, 1, '')");
    link.to.wait_for(
        all,
        &[
            "east|7|2026-01-01 01:00:00+00|1.5|snow",
            "east|8|2026-01-01 02:00:00+00|NULL|rain",
        ],
    );
    link.from.run("DELETE FROM rainfall WHERE station_id = '8'");
    link.to.wait_for("SELECT count(*) FROM st_pptn_r", &["1"]);
    link.dst.run(&["verify"]).expect(0, "1 row, no difference");
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_mistake_in_a_mapping_halts_with_its_cause_until_it_is_mended() {
    let link = Link::new(
        Sqlite,
        Sqlite,
        &format!("{PLAIN} INSERT INTO t VALUES (1, 1)"),
        "['t']",
        "tables.T.into = 'u'",
    )
    .started();
    link.dst.wait_problem("has no table \\\"T\\\"; it has t");
    link.to.run(
        "CREATE TABLE keyless (id int, v int); CREATE TABLE other (id int, v int PRIMARY KEY)",
    );
    for (keys, cause) in [
        (
            "tables.t.columns.w = 'x'",
            "t has no column \\\"x\\\"; it has id, v",
        ),
        ("tables.t.into = 'keyless'", "needs a primary or unique key"),
        (
            "tables.t.into = 'other'",
            "a mirror finds deleted rows by id",
        ),
    ] {
        link.dst.reload(&subscription("src@", &link.to, keys));
        assert_eq!(
            link.dst.wait_problem(cause)["subscriptions"][0]["state"],
            "halted"
        );
    }
    link.dst
        .reload("[[subscribe]]\nfrom = 'src@.rain'\npath = 'in'");
    link.dst.wait_problem("give the subscription a `database`");
    link.dst.reload(&subscription("src@", &link.to, ""));
    link.wait_equal(ALL);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn an_incompatible_change_halts_only_the_subscription_that_it_concerns() {
    let link = Link::of(
        Postgres,
        MariaDb,
        &format!("{PLAIN} INSERT INTO t VALUES (1, 1)"),
    );
    let other = "name = 'other'\ntables.t = { into = 'u', ignore = 'v', new_columns = 'ignore' }";
    link.dst.configure(
        &(subscription("src@", &link.to, "name = 'whole'")
            + &subscription("src@", &link.to, other)),
    );
    let link = link.in_sync();
    link.from
        .run("ALTER TABLE t ALTER v TYPE text, ADD w int; INSERT INTO t VALUES (2, 'two', 0)");
    link.dst
        .wait_problem("the source now has text for v, where it had numbers");
    link.to.wait_for("SELECT * FROM u ORDER BY id", &["1", "2"]);
    link.to.run("ALTER TABLE t MODIFY v text");
    link.wait_equal(ALL);
    link.dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_refused_row_is_parked_while_its_batch_lands_and_a_later_version_replaces_it() {
    for to in ENGINES {
        let link = Link::of(Sqlite, to, PLAIN)
            .with_target(
                "CREATE TABLE t (id int PRIMARY KEY, v int, CONSTRAINT small CHECK (v < 100))",
            )
            .in_sync();
        link.from
            .run("INSERT INTO t VALUES (1, 1), (2, 200), (3, 3), (4, 400)");
        assert!(
            link.wait_parked(2)
                .iter()
                .all(|parked| parked.contains("small"))
        );
        assert_eq!(link.to.run(ALL), ["1|1", "3|3"]);
        link.src.wait_status("the receipt", |status| {
            status["shares"][0]["subscribers"][0]["parked"] == 2
        });
        link.from.run("UPDATE t SET v = 2 WHERE id = 2");
        assert!(link.wait_parked(1)[0].starts_with("t: id = 4"));
        link.to.run(&format!(
            "DROP TABLE t; {PLAIN} INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)"
        ));
        link.dst
            .run(&["parked", "retry"])
            .expect(0, "1 will be tried");
        link.wait_equal(ALL);
        link.dst.wait_in_sync();
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_constraint_that_fails_only_at_the_commit_parks_only_its_row() {
    for to in [Postgres, Sqlite] {
        let target = "CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1);
            CREATE TABLE t (id int PRIMARY KEY, v int REFERENCES p (id) DEFERRABLE INITIALLY DEFERRED)";
        let link = Link::of(Sqlite, to, PLAIN).with_target(target).in_sync();
        link.from.run("INSERT INTO t VALUES (1, 1), (2, 9), (3, 1)");
        assert!(
            link.wait_parked(1)[0]
                .to_lowercase()
                .contains("foreign key")
        );
        assert_eq!(link.to.run(ALL), ["1|1", "3|1"]);
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn rows_that_point_to_each_other_land_in_any_order() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v int, FOREIGN KEY (v) REFERENCES t (id));";
    // Each is one chain. The second jumps back and forth, so that a try lands only a few of its rows.
    for (count, parent) in [(200, "nullif(n + 1, 201)"), (66, "nullif(2 * n % 67, 1)")] {
        let rows = format!(
            "{schema} INSERT INTO t SELECT n, {parent} FROM {}",
            series(Postgres, count)
        );
        let link = Link::of(Postgres, MariaDb, &rows)
            .with_target(schema)
            .in_sync();
        link.wait_equal(ALL);
        link.from.run("DELETE FROM t");
        link.wait_equal(ALL);
        link.dst.wait_in_sync();
    }
}

const DAILY: &str = "[subscribe.tables.t.rollups.daily]\ntime = 'at'\nevery = 'day'\nzone = 'Asia/Shanghai'\nday_starts = '08:00'\nby = 'station'
    columns = { a = 'sum(mm)', b = 'avg(mm, 2)', c = 'min(mm)', d = 'max(mm)', e = 'count(*)', f = 'first(mm)', g = 'last(mm)' }";

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn roll_ups_follow_late_changed_and_deleted_rows() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, station text, at timestamptz, mm numeric(4,1));
        INSERT INTO t VALUES (1, 'a', '2026-01-02 07:59+08', 1.1), (2, 'a', '2026-01-02 08:00+08', 2.2), (3, 'a', '2026-01-03 07:00+08', 0.1)";
    let totals = "SELECT station, substr(concat(at, ''), 1, 16), a, b, c, d, e, f, g FROM daily ORDER BY station, at";
    for to in ENGINES {
        let link = Link::new(Postgres, to, schema, "['t']", DAILY).in_sync();
        assert_eq!(
            link.to.run(totals),
            [
                "a|2026-01-01 00:00|1.1|1.10|1.1|1.1|1|1.1|1.1",
                "a|2026-01-02 00:00|2.3|1.15|0.1|2.2|2|2.2|0.1"
            ]
        );
        link.from.run("INSERT INTO t VALUES (4, 'a', '2026-01-01 09:00+08', 5.0), (5, 'a', '2026-01-01 10:00+08', NULL);
            UPDATE t SET station = 'b', mm = 3.0 WHERE id = 2; DELETE FROM t WHERE id = 3");
        let expected = [
            "a|2026-01-01 00:00|6.1|3.05|1.1|5.0|3|5.0|1.1",
            "b|2026-01-02 00:00|3.0|3.00|3.0|3.0|1|3.0|3.0",
        ];
        link.to.wait_for(totals, &expected);

        link.to
            .run("UPDATE daily SET a = 0; UPDATE daily SET station = 'c' WHERE station = 'b'");
        let found = link.dst.run(&["verify"]);
        for line in [
            "different daily: station = \"a\"",
            "missing   daily: station = \"b\"",
            "extra     daily: station = \"c\"",
        ] {
            found.expect(1, line);
        }
        link.dst
            .run(&["verify", "--repair"])
            .expect(0, "3 differences, repaired");
        assert_eq!(link.to.run(totals), expected);

        let monthly = "[subscribe.tables.t.rollups.monthly]\ntime = 'at'\nevery = 'month'\nzone = 'UTC'\ncolumns.n = 'count(mm)'";
        link.dst.reload(&subscription(
            "src@",
            &link.to,
            &format!("{DAILY}\n{monthly}"),
        ));
        link.to.wait_for("SELECT n FROM monthly", &["3"]);

        link.dst.reload(&subscription(
            "src@",
            &link.to,
            &DAILY.replace("08:00", "10:00"),
        ));
        let moved = [
            "a|2025-12-31 02:00|1",
            "a|2026-01-01 02:00|2",
            "b|2026-01-01 02:00|1",
        ];
        link.to.wait_for(
            "SELECT station, substr(concat(at, ''), 1, 16), e FROM daily ORDER BY station, at",
            &moved,
        );
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn collect_keeps_rows_and_roll_ups_when_the_source_purges() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, station text, at timestamptz, mm int); INSERT INTO t VALUES (1, 'a', '2026-01-01 09:00+08', 1)";
    let mut link = Link::new(
        Postgres,
        Sqlite,
        schema,
        "['t']",
        &format!("mode = 'collect'\n{DAILY}"),
    )
    .in_sync();
    link.dst.stop();
    // Even a row that has come and gone while the subscriber was away.
    for change in [
        "INSERT INTO t VALUES (2, 'a', '2026-01-01 10:00+08', 2)",
        "DELETE FROM t",
        "INSERT INTO t VALUES (3, 'a', '2026-01-01 11:00+08', 4)",
    ] {
        let before = link.src.shared("seq");
        link.from.run(change);
        until("the batch", || link.src.shared("seq") > before);
    }
    link.dst.start();
    link.to.wait_for("SELECT a, e FROM daily", &["7|3"]);
    link.dst
        .run(&["verify", "--repair"])
        .expect(0, "1 row, no difference");
    assert_eq!(link.to.run("SELECT a, e FROM daily"), ["7|3"]);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_change_arrives_after_a_long_run_of_new_rows() {
    let dropping = "CREATE FUNCTION once() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN RETURN CASE WHEN NOT EXISTS (SELECT FROM t WHERE id = new.id) THEN new END; END';
        CREATE TRIGGER once BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION once()";
    let ignoring = "CREATE TABLE t (id int PRIMARY KEY ON CONFLICT IGNORE, v int)";
    for (to, schema) in [
        (Postgres, &format!("{PLAIN} {dropping}")[..]),
        (Postgres, PLAIN),
        (MariaDb, PLAIN),
        (Sqlite, ignoring),
    ] {
        let link = Link::of(Sqlite, to, &filled(Sqlite, 10_000))
            .with_target(schema)
            .in_sync();
        link.from.run(
            "BEGIN; UPDATE t SET v = 1 WHERE id = 7; INSERT INTO t VALUES (-1, 1), (-2, 1); COMMIT",
        );
        link.to.wait_for(
            "SELECT id FROM t WHERE v = 1 ORDER BY id",
            &["-2", "-1", "7"],
        );
        link.assert_never_compared();
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn children_move_before_their_parent_goes_even_after_a_long_run_of_new_rows() {
    let tables = "CREATE TABLE parent (id int PRIMARY KEY);
        CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE);
        CREATE TABLE t (id int PRIMARY KEY, child int REFERENCES child ON DELETE CASCADE);";
    let rows = format!(
        "INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1, 1), (2, 1); INSERT INTO t SELECT n, 1 FROM {}",
        series(Postgres, 10_000)
    );
    let link = Link::new(
        Postgres,
        Postgres,
        &format!("{tables} {rows}"),
        "['parent', 'child', 't']",
        "",
    );
    let link = link.with_target(tables).in_sync();
    link.from
        .run("BEGIN; UPDATE child SET parent = 2; DELETE FROM parent WHERE id = 1; COMMIT");
    link.wait_equal("SELECT * FROM parent");
    assert_eq!(link.to.run("SELECT count(*) FROM t"), ["10000"]);
}
