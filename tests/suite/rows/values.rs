//! Values that a database would alter without a word, or that only some can hold.

use super::*;

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn what_mysql_refuses_with_a_general_error_parks_only_its_row() {
    let schema = "CREATE TABLE t (id text PRIMARY KEY, n int, name text, place geometry)";
    let target = "CREATE TABLE t (id varchar(9) CHARSET gbk PRIMARY KEY, n int CHECK (n < 9), name varchar(9) CHARSET gbk, place geometry SRID 4326)";
    let link = Link::of(
        Postgres,
        MySql,
        &format!("CREATE EXTENSION postgis; {schema}"),
    )
    .with_target(target)
    .in_sync();
    link.from.run(
        "INSERT INTO t VALUES ('good', 1, '雨', 'SRID=4326;POINT(120 30)'), ('check', 9, '', NULL), ('emoji', 1, '🌧', NULL),
            ('🌧', 1, '', NULL), ('srid', 1, '', 'POINT(1 2)')",
    );
    link.wait_parked(4);
    assert_eq!(
        link.to.run("SELECT id, name, ST_Longitude(place) FROM t"),
        ["good|雨|120"]
    );
    link.dst.run(&["verify"]).expect(1, "4 differences");
    link.from.run("DELETE FROM t WHERE id <> 'good'");
    link.dst.wait_parked(0);

    link.to.run("ALTER TABLE t ADD own int NOT NULL");
    link.from
        .run("INSERT INTO t VALUES ('lacking', 1, '', NULL); UPDATE t SET n = 2");
    assert!(link.wait_parked(1)[0].contains("default value"));
    link.to.wait_for("SELECT n FROM t", &["2"]);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn json_that_mysql_would_round_is_refused() {
    let schema = r#"CREATE TABLE t (id int PRIMARY KEY, doc jsonb); INSERT INTO t VALUES (1, '{"a": 0.1, "b": [18446744073709551615]}'), (2, '[1]')"#;
    let link = Link::of(Postgres, MySql, schema).in_sync();
    link.from
        .run("UPDATE t SET doc = '[12345678901234567.89]' WHERE id = 2");
    assert!(link.wait_parked(1)[0].contains("12345678901234567.89]\" would be stored as"));
    assert_eq!(
        link.to.run(ALL),
        [r#"1|{"a": 0.1, "b": [18446744073709551615]}"#, "2|[1]"]
    );
    let copy = Database::new(&link.world, MySql, "copy");
    towpath(
        &link.world.path(""),
        &["copy", &link.from.url, &copy.url, "--table", "t"],
    )
    .expect(1, "1 added, 1 refused");
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_table_of_mysql_with_a_functional_index_needs_a_key_or_has_another() {
    let schema = "CREATE TABLE t (id int, v int, UNIQUE KEY a ((v + 1)))";
    let link = Link::of(MySql, Sqlite, schema);
    link.src.run(&["check"]).expect(1, "it has no key");
    link.from
        .run("ALTER TABLE t ADD UNIQUE KEY b (id); INSERT INTO t VALUES (1, 1)");
    link.in_sync().wait_equal(ALL);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn geometry_that_mariadb_could_not_read_again_is_refused() {
    let schema = "CREATE EXTENSION postgis; CREATE TABLE t (id int PRIMARY KEY, place geometry);
        INSERT INTO t VALUES (1, 'POLYGON((0 0,0 1,1 1,0 0))'), (2, 'POINT EMPTY'), (3, 'POINT(1 2 3)'), (4, 'LINESTRING EMPTY'),
            (5, 'GEOMETRYCOLLECTION(POINT EMPTY)'), (6, 'CIRCULARSTRING(0 0,1 1,2 0)')";
    let link = Link::of(Postgres, MariaDb, schema).started();
    assert!(
        link.wait_parked(5)
            .iter()
            .all(|parked| parked.contains("MySQL's geometry"))
    );
    assert_eq!(
        link.to.run("SELECT ST_AsText(place) FROM t"),
        ["POLYGON((0 0,0 1,1 1,0 0))"]
    );
    Link::of(Postgres, Postgres, schema)
        .with_target(schema.split_once("INSERT").unwrap().0)
        .in_sync()
        .wait_equal("SELECT ST_AsEWKT(place) FROM t ORDER BY id");
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn addresses_and_padded_text_arrive_as_they_print() {
    let schema = "CREATE TABLE t (id char(4) PRIMARY KEY, host inet, code char(5));
        INSERT INTO t VALUES ('a', '10.0.0.1', 'ab'), ('b', '10.0.0.0/8', '')";
    for to in ENGINES {
        let link = Link::of(Postgres, to, schema).in_sync();
        link.from
            .run("INSERT INTO t VALUES ('c', '::1', 'abcde'); DELETE FROM t WHERE id = 'b'");
        link.to
            .wait_for(ALL, &["a   |10.0.0.1|ab   ", "c   |::1|abcde"]);
        link.assert_verified();
    }
    let own = "CREATE TABLE t (id char(4) PRIMARY KEY, host text, code char(5))";
    Link::of(Postgres, MariaDb, schema)
        .with_target(own)
        .in_sync()
        .to
        .wait_for(ALL, &["a|10.0.0.1|ab", "b|10.0.0.0/8|"]);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_table_like_the_sources_takes_all_that_mariadb_lets_in() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, flag tinyint(1), yr year, day date, at datetime(3), stamp timestamp NULL);";
    let rows = "INSERT INTO t VALUES (1, 2, 0, '0000-00-00', '2026-00-00 10:00:00', '0000-00-00 00:00:00'), (2, -1, 2026, NULL, NULL, NULL)";
    let link = Link::of(MariaDb, MariaDb, &format!("{schema} {rows}"))
        .with_target(schema)
        .in_sync();
    link.from
        .run("UPDATE t SET flag = 100, yr = 0, day = '2026-01-00'");
    link.wait_equal(ALL);
    link.assert_verified();
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_value_that_postgres_would_respell_or_round_is_refused() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, span text, n int); INSERT INTO t VALUES (1, '1 day', 100), (2, '1.2345678 s', 100), (3, '1 day', 149)";
    let link = Link::of(Sqlite, Postgres, schema)
        .with_target("CREATE TABLE t (id int PRIMARY KEY, span interval, n numeric(3,-2))")
        .started();
    assert!(
        link.wait_parked(2)
            .iter()
            .all(|parked| parked.contains("would be stored as"))
    );
    assert_eq!(link.to.run(ALL), ["1|1 day|100"]);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_roll_up_gets_its_index_on_mariadb() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, at DATETIME); INSERT INTO t VALUES (1, '2026-01-01 08:00:00')";
    let rollup = "tables.t.rollups.daily = { time = 'at', every = 'day', columns.n = 'count(*)' }";
    let link = Link::new(Sqlite, MariaDb, schema, "['t']", rollup).in_sync();
    link.dst
        .run(&["verify", "--repair"])
        .expect(0, "no difference");
    let indexed = "SELECT column_name FROM information_schema.statistics WHERE table_schema = database() AND index_name LIKE 'towpath%'";
    assert_eq!(link.to.run(indexed), ["at"]);
    assert!(!link.dst.process().log().contains("roll-ups are slow"));
}
