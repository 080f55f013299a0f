//! Values at the edges of their types.

use super::*;

const POINT: &str = "0101000000000000000000F03F0000000000000040";

/// A column's name, its type in each engine, and a low and a high value.
#[rustfmt::skip]
const TYPES: [(&str, [&str; 3], [&str; 2]); 18] = [
    ("flag", ["boolean", "boolean", "BOOLEAN"], ["0", "1"]),
    ("small", ["smallint", "smallint", "INTEGER"], ["-32768", "32767"]),
    ("medium", ["bigint", "int unsigned", "INTEGER"], ["0", "4294967295"]),
    ("big", ["bigint", "bigint", "INTEGER"], ["-9223372036854775808", "9223372036854775807"]),
    ("huge", ["numeric(20,0)", "bigint unsigned", "DECIMAL_TEXT(20,0)"], ["0", "18446744073709551615"]),
    ("exact", ["numeric(40,10)", "decimal(40,10)", "DECIMAL_TEXT(40,10)"], ["-0.0000000001", "999999999999999999999999999999.9999999999"]),
    ("single", ["real", "float", "REAL"], ["0.1", "3.4028233e38"]),
    ("wide", ["double precision", "double", "REAL"], ["0.30000000000000004", "1.7976931348623157e308"]),
    ("words", ["text", "longtext", "TEXT"], ["", " 水位 🌧 'a' \"b\" \\n\t007 "]),
    ("octets", ["bytea", "longblob", "BLOB"], ["", "00FF275C00"]),
    ("day", ["date", "date", "DATE"], ["0009-12-04", "9999-12-31"]),
    ("clock", ["time", "time(6)", "TIME"], ["00:00:00.000001", "23:59:59.999999"]),
    ("local", ["timestamp", "datetime(6)", "DATETIME"], ["0001-01-01 00:00:00.000001", "9999-12-31 23:59:59.999999"]),
    ("instant", ["timestamptz", "timestamp(6) NULL", "TIMESTAMPTZ"], ["1970-01-01 00:00:01.000001", "2038-01-19 03:14:07.999999"]),
    ("document", ["json", "json", "JSON_TEXT"], ["1.10", "{\"b\": [1e999, \"雨\"],  \"a\": null}"]),
    ("tag", ["uuid", "uuid", "UUID_TEXT"], ["00000000-0000-0000-0000-000000000000", "123e4567-e89b-12d3-a456-426614174000"]),
    ("state", ["wetness", "enum('dry', 'it''s wet')", "TEXT"], ["dry", "it's wet"]),
    ("place", ["bytea", "geometry", "GEOMETRY"], [POINT, POINT]),
];

fn literal(engine: Engine, column: &str, value: &str) -> String {
    match (column, engine) {
        ("octets" | "place", Postgres) => format!("'\\x{value}'"),
        ("place", MariaDb) => format!("ST_GeomFromWKB(x'{value}')"),
        ("octets" | "place", _) => format!("x'{value}'"),
        ("instant", Postgres | Sqlite) => format!("'{value}+00:00'"),
        _ => format!("'{}'", value.replace('\'', "''")),
    }
}

/// An expression that is true if the column has that value.
fn has(from: Engine, engine: Engine, column: &str, value: &str) -> String {
    let name = format!("\"{column}\"");
    match (column, engine) {
        ("single", Postgres) => format!("{name}::text::float8 = {value}"),
        ("single", MariaDb) if from != Sqlite => format!("{name} = CAST({value} AS FLOAT)"),
        ("place", MariaDb) if from == Postgres => format!("{name} = x'{value}'"),
        ("place", MariaDb) => format!("ST_AsWKB({name}) = x'{value}'"),
        ("document", Postgres) => format!("{name}::text = {}", literal(engine, column, value)),
        ("huge" | "exact", MariaDb) | ("flag", Sqlite) => format!("{name} = {value}"),
        _ => format!("{name} = {}", literal(engine, column, value)),
    }
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB: run tests/run"]
fn extreme_values_of_every_type_pass_through_all_nine_pairs() {
    for (place, from) in ENGINES.into_iter().enumerate() {
        let columns = TYPES.map(|(name, types, _)| format!("\"{name}\" {}", types[place])).join(", ");
        let [low, high] =
            [0, 1].map(|n| TYPES.map(|(name, _, values)| literal(from, name, values[n])).join(", "));
        let own_type =
            if from == Postgres { "CREATE TYPE wetness AS ENUM ('dry', 'it''s wet');" } else { "" };
        let schema = format!(
            "{own_type} CREATE TABLE t (id int PRIMARY KEY, {columns});
            INSERT INTO t VALUES (0, {low}), (1, {high}); INSERT INTO t (id) VALUES (2)"
        );
        for to in ENGINES {
            let world = World::on("embedded");
            let (source, target) = pair(&world, from, to, &schema);
            copy(&world, &source, &target, &["--table", "t"]).expect(0, "3 rows read, 3 added");
            for (name, _, values) in TYPES {
                let [low, high] = values.map(|value| has(from, to, name, value));
                let right = format!("id = 0 AND {low} OR id = 1 AND {high} OR id = 2 AND \"{name}\" IS NULL");
                let found = target.run(&format!("SELECT id FROM t WHERE {right} ORDER BY id"));
                assert_eq!(found, ["0", "1", "2"], "{name}, {from:?} to {to:?}");
            }
            copy(&world, &source, &target, &["--table", "t"]).expect(0, "3 rows read, 3 unchanged");
            // And back, into the columns that they came from.
            source.run("DELETE FROM t WHERE id = 1; UPDATE t SET small = 5, octets = NULL WHERE id = 0");
            copy(&world, &target, &source, &["--table", "t"]).expect(0, "1 added, 1 changed, 1 unchanged");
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
    let world = World::on("embedded");
    let (from, to) = pair(&world, MariaDb, Postgres, schema);
    let finished = copy(&world, &from, &to, &["--table", "t"]);
    finished.expect(1, "1 added, 2 refused").expect(1, "refused id = 1: day: \"0000-00-00\" is not a valid");
    let (most, point) = (u64::MAX, "\\x0101000020e6100000000000000000f03f0000000000000040");
    let rows = to.run("SET DateStyle = ISO; SELECT * FROM t");
    assert_eq!(rows, [format!("{most}|0009-12-04|{most}|24:00:00|2026|{point}|水位")]);

    let twin = Database::new(&world, MariaDb, "twin");
    mapped(&world, &from, &twin, "[tables.t.columns]\nday = { null = '0000-00-00' }").expect(0, "3 added");
    let expected =
        ["NULL|00:00:00.000000|NULL", "2026-01-01|-838:59:59.000000|NULL", "0009-12-04|24:00:00.000000|4326"];
    assert_eq!(twin.run("SELECT day, span, ST_SRID(spot) FROM t ORDER BY id"), expected);
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB: run tests/run"]
fn what_is_particular_to_postgres_is_kept_or_refused() {
    let schema = "CREATE DOMAIN cents AS numeric(5,2);
        CREATE TABLE t (id int PRIMARY KEY, n numeric, f float8, d timestamptz, c cents, a int[], m money);
        INSERT INTO t VALUES (1, 'NaN', 0, NULL, 1, NULL, 1), (2, 0, '-Infinity', NULL, 1, NULL, 1),
            (3, 0, 0, 'infinity', 1, NULL, 1), (4, 0, 0, '0044-03-15 12:00+00 BC', 1, NULL, 1),
            (5, 1e-40, 0, NULL, 1, NULL, 1), (6, 1.5, 0, NULL, 999.99, '{1,NULL}', 1234.56)";
    for (to, outcome) in
        [(Postgres, "6 added"), (MariaDb, "1 added, 5 refused"), (Sqlite, "3 added, 3 refused")]
    {
        let world = World::on("embedded");
        let (source, target) = pair(&world, Postgres, to, schema);
        copy(&world, &source, &target, &["--table", "t"]).expect((to != Postgres).into(), outcome);
        assert_eq!(target.run("SELECT c, a, m FROM t WHERE id = 6"), ["999.99|{1,NULL}|1234.56"]);
        let special = "SELECT n, f, d FROM t ORDER BY id";
        assert!(to != Postgres || source.run(special) == target.run(special));
        source.run("DELETE FROM t WHERE id = 6");
        copy(&world, &target, &source, &["--table", "t"]).expect(0, "1 added");
        assert_eq!(source.run("SELECT c, a, m FROM t WHERE id = 6"), ["999.99|{1,NULL}|$1,234.56"]);
    }
}
