//! Tables and columns that come, go, grow or get another name while a subscription runs.

use super::*;

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_table_that_joins_the_share_arrives_without_being_written() {
    for from in ENGINES {
        let link = Link::of(from, Postgres, &filled(from, 2)).in_sync();
        link.from.run("ALTER TABLE t ADD w int DEFAULT 5; CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)");
        link.src.configure(&share(&link.from, "['t', 'u']"));
        link.src.run(&["capture", "install"]).expect(0, "installed");
        link.src.reload(&share(&link.from, "['t', 'u']"));
        link.to.wait_for("SELECT * FROM u", &["1"]);
        link.wait_equal(ALL);
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn verify_speaks_of_the_tables_as_they_are_now() {
    let link = Link::new(
        Sqlite,
        Sqlite,
        &filled(Sqlite, 2),
        "['t']\ncapture = 'none'",
        "",
    )
    .in_sync();
    link.from
        .run("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)");
    link.src
        .reload(&share(&link.from, "['t', 'u']\ncapture = 'none'"));
    link.dst.run(&["verify"]).expect(0, "3 rows, no difference");
    assert_eq!(link.to.run("SELECT * FROM u"), ["1"]);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_column_that_is_renamed_is_renamed_here_too_even_in_the_key() {
    for (from, to) in [(Postgres, MariaDb), (MariaDb, Sqlite), (Sqlite, Postgres)] {
        let link = Link::of(from, to, &filled(from, 2)).in_sync();
        link.from
            .run("ALTER TABLE t RENAME COLUMN v TO w; UPDATE t SET w = 1 WHERE id = 1");
        link.to
            .wait_for("SELECT t.*, w FROM t ORDER BY id", &["1|1|1", "2|0|0"]);
        link.from
            .run("ALTER TABLE t RENAME COLUMN id TO number; UPDATE t SET w = 2 WHERE number = 2");
        link.dst.wait_problem("capture install");
        link.src.run(&["capture", "install"]).expect(0, "installed");
        link.wait_equal("SELECT t.*, number FROM t ORDER BY number");

        link.from.run("ALTER TABLE t DROP COLUMN w");
        link.dst.wait_status("a note", |status| {
            status["subscriptions"][0]["notes"]
                .to_string()
                .contains("t.w is no longer written")
        });
        link.dst.wait_in_sync();
    }
}

const NARROW: &str =
    "CREATE TABLE t (id smallint PRIMARY KEY, name varchar(3), mm decimal(4,1), f real);";
const WIDENING: &str = "ALTER TABLE t ALTER id TYPE bigint, ALTER name TYPE varchar(300), ALTER mm TYPE decimal(6,3), ALTER f TYPE float8;
    INSERT INTO t VALUES (5000000000, 'longer', 123.456, 0.123456789)";
const WIDE_ROW: &str = "SELECT id, name, mm, f FROM t WHERE id > 9";

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_table_that_towpath_made_is_widened_with_its_source() {
    for to in ENGINES {
        let link = Link::of(
            Postgres,
            to,
            &format!("{NARROW} INSERT INTO t VALUES (1, 'a', 1.5, 0.1)"),
        )
        .in_sync();
        link.from.run(WIDENING);
        link.wait_equal(WIDE_ROW);
        link.assert_verified();
        link.assert_nothing_refused();
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_users_table_is_not_widened_and_is_followed_once_its_owner_does_that() {
    let link = Link::of(Postgres, Postgres, NARROW)
        .with_target(NARROW)
        .in_sync();
    link.from.run(WIDENING);
    assert!(link.wait_parked(1)[0].contains("out of the column's range"));
    link.to.run(WIDENING.split_once(';').unwrap().0);
    link.wait_equal(WIDE_ROW);
    link.dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_column_that_is_the_targets_own_is_not_renamed_with_its_namesake() {
    let target = format!("{PLAIN} INSERT INTO t VALUES (1, 7)");
    let link = Link::new(
        Sqlite,
        Sqlite,
        &filled(Sqlite, 1),
        "['t']",
        "tables.t.ignore = ['v']",
    )
    .with_target(&target)
    .in_sync();
    link.from.run("ALTER TABLE t RENAME v TO w");
    link.dst.wait_problem("t has no column");
    assert_eq!(link.to.run("SELECT v FROM t"), ["7"]);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_target_table_that_is_emptied_or_restored_alone_is_filled_again() {
    let stale = "CREATE TABLE old (id int PRIMARY KEY, v int); INSERT INTO old VALUES (1, 9); DROP TABLE t; ALTER TABLE old RENAME TO t";
    let start = |(to, mishap)| {
        (
            Link::of(Sqlite, to, &filled(Sqlite, 3))
                .with_target(PLAIN)
                .in_sync(),
            mishap,
        )
    };
    let emptied_and_written = "TRUNCATE t; INSERT INTO t VALUES (1, 0)";
    for (mut link, mishap) in [
        (Postgres, stale),
        (MariaDb, emptied_and_written),
        (Sqlite, stale),
        (Sqlite, "DELETE FROM t"),
    ]
    .map(start)
    {
        link.dst.stop();
        link.to.run(mishap);
        link.dst.start();
        link.wait_equal(ALL);
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_row_that_no_partition_takes_lands_when_one_is_added() {
    let link = Link::of(Sqlite, Postgres, PLAIN)
        .with_target("CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id)")
        .in_sync();
    link.from.run("INSERT INTO t VALUES (1, 1)");
    link.wait_parked(1);
    link.to.run("CREATE TABLE rest PARTITION OF t DEFAULT");
    link.wait_equal(ALL);
    link.dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_table_with_many_text_columns_can_be_made_in_mariadb() {
    for (count, length) in [(60, 50), (90, 255)] {
        let columns = String::from_iter(
            (0..count).map(|number| format!(", c{number} varchar({length}) DEFAULT 'x'")),
        );
        let schema =
            format!("CREATE TABLE t (id int PRIMARY KEY{columns}); INSERT INTO t VALUES (1)");
        Link::of(Postgres, MariaDb, &schema)
            .started()
            .wait_equal(ALL);
    }
}
