//! Values at the edges of their types, in a first load, in the stream and in a verification.

use super::*;

fn passes_into_every_engine(from: Engine) {
    for to in ENGINES {
        let link = Link::of(
            from,
            to,
            &(extremes::table(from) + &extremes::rows(from, 0)),
        )
        .in_sync();
        extremes::assert_arrived(from, &link.to, 3);
        link.from.run(&extremes::rows(from, 3));
        link.wait_equal("SELECT count(*) FROM t");
        extremes::assert_arrived(from, &link.to, 6);
        link.assert_never_compared();
        link.dst.run(&["verify"]).expect(0, "6 rows, no difference");
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn every_type_passes_from_postgres() {
    passes_into_every_engine(Postgres);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn every_type_passes_from_mariadb() {
    passes_into_every_engine(MariaDb);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn every_type_passes_from_sqlite() {
    passes_into_every_engine(Sqlite);
}

/// Enough rows for several pages, so that each part of the key must be compared as it is ordered.
#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn keys_of_every_kind_are_paged_and_found() {
    #[rustfmt::skip]
    let cases = [
        (Postgres, "a timestamptz, b numeric, c bytea, d uuid, e real",
            "timestamptz '2026-01-01 00:00+08' + n % 3 * interval '1.5 s', n % 5 / 4.0, int8send(n % 7), md5((n % 2)::text)::uuid, n / 10.0"),
        (MariaDb, "a enum('wet', 'dry', 'damp'), b decimal(30,5), c timestamp(3), d bigint unsigned, e float",
            "1 + n % 3, 1000000000000000000000000 + n % 5 / 4, '2026-01-01' + INTERVAL n % 7 SECOND, 18446744073709551615 - n % 2, n / 10"),
        (Sqlite, "a DATETIME, b, c BLOB, d TEXT COLLATE NOCASE, e REAL",
            "'2026-01-01T08:0' || (n % 3), n % 5, CAST(n % 7 AS BLOB), char(65 + n % 2 * 33), n / 10.0"),
    ];
    for (from, columns, values) in cases {
        let schema = format!(
            "CREATE TABLE t ({columns}, v int, PRIMARY KEY (a, b, c, d, e)); INSERT INTO t SELECT {values}, n FROM {}",
            series(from, 300)
        );
        let link = Link::of(from, from, &schema).in_sync();
        link.wait_equal("SELECT v FROM t ORDER BY v");
        link.from
            .run("UPDATE t SET v = -v WHERE v % 2 = 0; DELETE FROM t WHERE v % 3 = 0");
        link.wait_equal("SELECT v FROM t ORDER BY v");
        link.assert_never_compared();
        link.dst
            .run(&["verify"])
            .expect(0, "200 rows, no difference");
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn text_stored_as_gbk_is_decoded_at_the_source() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, hidden varchar(9) CHARSET latin1, declared varchar(9) CHARSET gbk);
        INSERT INTO t VALUES (1, x'CBAECEBB', '水位')";
    let link = Link::new(
        MariaDb,
        Postgres,
        schema,
        "['t']\n[share.table.t]\nencoding = { hidden = 'gbk' }",
        "",
    )
    .in_sync();
    link.from.run("INSERT INTO t VALUES (2, x'D3EA', '雨')");
    link.to.wait_for(ALL, &["1|水位|水位", "2|雨|雨"]);
    link.assert_verified();
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn json_that_the_target_respells_is_no_difference() {
    let schema = r#"CREATE TABLE t (id int PRIMARY KEY, doc JSON_TEXT); INSERT INTO t VALUES (1, '{"b":1e2,  "a":1.50}')"#;
    let link = Link::of(Sqlite, Postgres, schema)
        .with_target("CREATE TABLE t (id int PRIMARY KEY, doc jsonb)")
        .in_sync();
    assert_eq!(link.to.run(ALL), [r#"1|{"a": 1.50, "b": 100}"#]);
    link.assert_verified();
}
