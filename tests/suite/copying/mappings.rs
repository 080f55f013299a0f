//! Mappings, which are the same for every engine.

use super::*;

const READINGS: &str = "CREATE TABLE rainfall (station_id TEXT, hour TEXT, tenths INTEGER, kind INTEGER, name BLOB,
        note TEXT, PRIMARY KEY (station_id, hour));
    INSERT INTO rainfall VALUES ('007', '2026070108', 125, 1, x'CBAECEBB', 'a'), ('007', '2026070109', -9999, 2, NULL, 'b'),
        ('test', '2026070108', 1, 1, NULL, 'c'), ('008', '2026070108', 1, 3, NULL, 'd'),
        ('009', '2026070108', 99999, 1, NULL, 'e')";

#[test]
fn the_example_mapping_renames_converts_and_filters() {
    let (world, mapping) = (
        World::on("embedded"),
        repository().join("config/mappings/rain.toml"),
    );
    let (from, to) = pair(&world, Sqlite, Sqlite, READINGS);
    let arguments = ["--mapping", mapping.to_str().unwrap()];
    let missing = Database {
        engine: Sqlite,
        url: "sqlite://missing.db".into(),
    };
    copy(
        &world,
        &from,
        &missing,
        &[&arguments[..], &["--dry-run"]].concat(),
    )
    .expect(1, "would run: CREATE TABLE");
    assert!(!world.path("missing.db").exists());

    let finished = copy(&world, &from, &to, &arguments);
    finished.expect(1, "5 rows read, 2 left out, 2 added, 1 refused");
    finished.expect(
        1,
        "station_id = \"008\", hour = \"2026070108\": kind: 3 is not in the `lookup`",
    );
    let expected = [
        "east|007|2026-07-01 00:00:00+00:00|12.5|rain|水位",
        "east|007|2026-07-01 01:00:00+00:00|NULL|snow|NULL",
    ];
    assert_eq!(to.run("SELECT * FROM st_pptn_r ORDER BY tm"), expected);
    assert_eq!(
        to.run("SELECT name FROM pragma_table_info('st_pptn_r') WHERE pk ORDER BY pk"),
        ["branch", "stcd", "tm"]
    );
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB: run tests/run"]
fn gbk_in_a_latin1_column_is_read_as_what_it_is() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, name varchar(9) CHARSET latin1);
        INSERT INTO t VALUES (1, _latin1 x'CBAECEBB'), (2, _latin1 x'CB')";
    let world = World::on("embedded");
    let (from, to) = pair(&world, MariaDb, Postgres, schema);
    mapped(&world, &from, &to, "tables.t.columns.name.encoding = 'GBK'")
        .expect(1, "is not in that `encoding`");
    assert_eq!(to.run("SELECT * FROM t"), ["1|水位"]);
}

#[test]
fn times_and_numbers_change_only_as_the_mapping_says() {
    let world = World::on("embedded");
    let schema = "CREATE TABLE t (id INTEGER PRIMARY KEY, at DATETIME, f REAL);
        INSERT INTO t VALUES (1, '2026-07-01 00:30:00', 98.6), (2, '2026-10-25 02:30:00', 0), (3, '2026-03-29 02:30:00', 0)";
    let (from, to) = pair(&world, Sqlite, Sqlite, schema);
    let mapping = "[tables.t.columns]
        at = { from_zone = 'Europe/Berlin', to_zone = 'Asia/Shanghai', format = '%d/%m %H:%M' }
        c = { from = 'f', scale = 0.5556, offset = -17.78, round = 1 }";
    mapped(&world, &from, &to, mapping)
        .expect(1, "2 refused")
        .expect(1, "is skipped or repeated in `from_zone`");
    assert_eq!(to.run("SELECT * FROM t"), ["1|01/07 06:30|37.0"]);
}

#[test]
fn a_view_needs_a_key_to_be_copied_twice_and_new_columns_are_added_or_ignored() {
    let world = World::on("embedded");
    let schema =
        format!("{READINGS}; CREATE VIEW v AS SELECT station_id, hour, tenths FROM rainfall");
    let (from, to) = pair(&world, Sqlite, Sqlite, &schema);
    copy(&world, &from, &to, &["--table", "v"]).expect(0, "5 added");
    copy(&world, &from, &to, &["--table", "v"]).expect(1, "has rows, and no key");
    mapped(
        &world,
        &from,
        &to,
        "[tables.v]\ninto = 'keyed'\nkey = 'station_id'",
    )
    .expect(1, "several rows have the same");
    mapped(
        &world,
        &from,
        &to,
        "[tables.v]\ninto = 'keyed'\nkey = ['station_id', 'hour']",
    )
    .expect(0, "5 added");
    mapped(
        &world,
        &from,
        &to,
        "[tables.rainfall]\ninto = 'keyed'\nnew_columns = 'ignore'",
    )
    .expect(0, "5 unchanged");
    copy(&world, &from, &to, &["--table", "rainfall=keyed"])
        .expect(0, "ADD \"note\"")
        .expect(0, "5 changed");
}

#[test]
fn rows_that_a_mapping_gives_one_key_are_refused_and_not_merged() {
    let world = World::on("embedded");
    let schema = "CREATE TABLE t (k TEXT PRIMARY KEY, v INTEGER); INSERT INTO t VALUES ('1', 1), ('01', 2), ('2', 3)";
    let (from, to) = pair(&world, Sqlite, Sqlite, schema);
    to.run("CREATE TABLE t (k INTEGER PRIMARY KEY, v INTEGER)");
    copy(&world, &from, &to, &["--table", "t"]).expect(
        1,
        "k = \"01\": an earlier row has the same key in the target",
    );
    assert_eq!(to.run("SELECT * FROM t"), ["1|1", "2|3"]);
}

#[test]
fn mistakes_are_named_before_anything_is_written() {
    let world = World::on("embedded");
    let (from, to) = pair(&world, Sqlite, Sqlite, READINGS);
    let cases = [
        (
            2,
            "colums = {}",
            "mapping.toml:2: tables.rainfall.colums: unknown key; did you mean `columns`?",
        ),
        (
            2,
            "columns.a = { from = 'x', value = 1 }",
            "either `from` or a constant",
        ),
        (
            1,
            "columns.a = 'tenth'",
            "rainfall has no column \"tenth\"; it has station_id, hour",
        ),
        (
            1,
            "columns.hour = { parse = 'yyyyMMddHH' }",
            "has no % code",
        ),
        (
            1,
            "columns.hour = { from_zone = 'Beijing' }",
            "is no time zone",
        ),
        (
            1,
            "columns.name = { encoding = 'chinese-simplified' }",
            "is no encoding",
        ),
        (
            1,
            "only.tenths = { min = '1,5' }",
            "is not a value that the column can have",
        ),
        (1, "ignore = 'hour'", "its key column hour is left out"),
        (
            1,
            "[tables.missing]",
            "table missing: the source has no such table",
        ),
    ];
    for (code, line, message) in cases {
        mapped(&world, &from, &to, &format!("[tables.rainfall]\n{line}")).expect(code, message);
    }
    assert_eq!(to.run("SELECT name FROM sqlite_master"), [""; 0]);

    let closed = Proxy::start();
    closed.set(Behaviour::Away);
    let unreachable = closed.url().replace("http://", "mysql://u:hunter2@");
    for url in [
        "oracle://u:hunter2@127.0.0.1",
        "postgres://u:hunter2@127.0.0.1:port/x",
        &unreachable,
    ] {
        let finished = copy(
            &world,
            &Database {
                engine: Sqlite,
                url: url.into(),
            },
            &to,
            &["--table", "t"],
        );
        assert!(
            !finished
                .expect(1, "cannot open the source database")
                .err
                .contains("hunter2")
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB: run tests/run"]
fn a_name_that_postgresql_would_cut_is_refused() {
    let world = World::on("embedded");
    let (from, to) = pair(
        &world,
        Sqlite,
        Postgres,
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)",
    );
    let longest = "t".repeat(63);
    mapped(&world, &from, &to, &format!("tables.t.into = '{longest}'")).expect(0, "1 added");
    mapped(&world, &from, &to, &format!("tables.t.into = '{longest}2'")).expect(1, "to 63 bytes");
    mapped(
        &world,
        &from,
        &to,
        &format!("tables.t.columns.{longest}2 = 'id'"),
    )
    .expect(1, "to 63 bytes");
}
