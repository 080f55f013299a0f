//! Values at the edges of their types.

use super::*;

#[test]
#[ignore = "needs PostgreSQL and MariaDB: run tests/run"]
fn extreme_values_of_every_type_pass_through_all_nine_pairs() {
    for from in ENGINES {
        let schema = extremes::table(from) + &extremes::rows(from, 0);
        for to in ENGINES {
            let world = World::on("embedded");
            let (source, target) = pair(&world, from, to, &schema);
            copy(&world, &source, &target, &["--table", "t"]).expect(0, "3 rows read, 3 added");
            extremes::assert_arrived(from, &target, 3);
            copy(&world, &source, &target, &["--table", "t"]).expect(0, "3 rows read, 3 unchanged");
            // And back, into the columns that they came from.
            source.run(
                "DELETE FROM t WHERE id = 1; UPDATE t SET small = 5, octets = NULL WHERE id = 0",
            );
            copy(&world, &target, &source, &["--table", "t"])
                .expect(0, "1 added, 1 changed, 1 unchanged");
            copy(&world, &source, &target, &["--table", "t"]).expect(0, "3 unchanged");
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB: run tests/run"]
fn what_is_particular_to_mariadb_is_kept_or_refused() {
    let schema = "CREATE TABLE t (id bigint unsigned PRIMARY KEY, day date, bits bit(64), span time, yr year,
            spot point, name varchar(9) CHARSET gbk);
        INSERT INTO t VALUES (1, '0000-00-00', 0, 0, 1901, NULL, ''), (2, '2026-01-01', 0, '-838:59:59', 2155, NULL, ''),
            (18446744073709551615, '0009-12-04', 18446744073709551615, '24:00:00', 2026,
                ST_GeomFromText('POINT(1 2)', 4326), '水位')";
    // MySQL itself reads the latitude first.
    let schema = schema.replace(
        "1 2",
        if MariaDb.is_real_mysql() {
            "2 1"
        } else {
            "1 2"
        },
    );
    let world = World::on("embedded");
    let (from, to) = pair(&world, MariaDb, Postgres, &schema);
    let finished = copy(&world, &from, &to, &["--table", "t"]);
    finished
        .expect(1, "1 added, 2 refused")
        .expect(1, "refused id = 1: day: \"0000-00-00\" is not a valid");
    let (most, point) = (
        u64::MAX,
        "\\x0101000020e6100000000000000000f03f0000000000000040",
    );
    let rows = to.run("SELECT * FROM t");
    assert_eq!(
        rows,
        [format!(
            "{most}|0009-12-04|{most}|24:00:00|2026|{point}|水位"
        )]
    );

    let twin = Database::new(&world, MariaDb, "twin");
    mapped(
        &world,
        &from,
        &twin,
        "[tables.t.columns]\nday = { null = '0000-00-00' }",
    )
    .expect(0, "3 added");
    let expected = [
        "NULL|00:00:00.000000|NULL",
        "2026-01-01|-838:59:59.000000|NULL",
        "0009-12-04|24:00:00.000000|4326",
    ];
    assert_eq!(
        twin.run("SELECT day, span, ST_SRID(spot) FROM t ORDER BY id"),
        expected
    );
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB: run tests/run"]
fn what_is_particular_to_postgres_is_kept_or_refused() {
    let schema = "CREATE DOMAIN cents AS numeric(5,2);
        CREATE TABLE t (id int PRIMARY KEY, n numeric, f float8, d timestamptz, c cents, a int[], m money);
        INSERT INTO t VALUES (1, 'NaN', 0, NULL, 1, NULL, 1), (2, 0, '-Infinity', NULL, 1, NULL, 1),
            (3, 0, 0, 'infinity', 1, NULL, 1), (4, 0, 0, '0044-03-15 12:00+00 BC', 1, NULL, 1),
            (5, 1e-40, 0, NULL, 1, NULL, 1), (6, 1.5, 0, NULL, 999.99, '{1,NULL}', 1234.56)";
    for (to, outcome) in [
        (Postgres, "6 added"),
        (MariaDb, "1 added, 5 refused"),
        (Sqlite, "3 added, 3 refused"),
    ] {
        let world = World::on("embedded");
        let (source, target) = pair(&world, Postgres, to, schema);
        copy(&world, &source, &target, &["--table", "t"]).expect((to != Postgres).into(), outcome);
        assert_eq!(
            target.run("SELECT c, a, m FROM t WHERE id = 6"),
            ["999.99|{1,NULL}|1234.56"]
        );
        let special = "SELECT n, f, d FROM t ORDER BY id";
        assert!(to != Postgres || source.run(special) == target.run(special));
        source.run("DELETE FROM t WHERE id = 6");
        copy(&world, &target, &source, &["--table", "t"]).expect(0, "1 added");
        assert_eq!(
            source.run("SELECT c, a, m FROM t WHERE id = 6"),
            ["999.99|{1,NULL}|$1,234.56"]
        );
    }
}
