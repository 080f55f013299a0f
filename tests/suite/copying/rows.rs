//! Rows that a target would bend, merge or refuse.

use super::*;

#[test]
#[ignore = "needs PostgreSQL and MariaDB: run tests/run"]
fn nothing_is_cut_rounded_or_overwritten_to_make_a_row_fit() {
    let source = "CREATE TABLE t (k TEXT PRIMARY KEY, code TEXT, amount TEXT, note TEXT);
        INSERT INTO t VALUES ('good', 'a', '1.5', 'x'), ('long', 'b', '1', 'four'), ('fine', 'c', '1.005', 'x'),
            ('taken', 'own', '1', 'x'), ('words', 'd', 'n/a', 'x'), (NULL, 'e', '1', 'x'), ('unset', NULL, '1', 'x'),
            ('also good', 'f', '2', 'x')";
    for to in ENGINES {
        let world = World::on("embedded");
        let (from, target) = pair(&world, Sqlite, to, source);
        let (amount, conflict) = if to == Sqlite {
            ("DECIMAL_TEXT(5,2)", "ON CONFLICT REPLACE")
        } else {
            ("decimal(5,2)", "")
        };
        target.run(&format!(
            "CREATE TABLE t (k varchar(9) PRIMARY KEY, code varchar(9) NOT NULL UNIQUE {conflict}, amount {amount},
                note varchar(3) CHECK (length(note) < 4));
            INSERT INTO t VALUES ('theirs', 'own', 0, 'y')"
        ));
        let finished = copy(&world, &from, &target, &["--table", "t"]);
        let reasons = [
            "k = \"fine\": amount: \"1.005\" would be rounded",
            "is not a number",
            "NULL cannot be part of a key",
        ];
        for said in reasons
            .into_iter()
            .chain(["2 added, 6 refused", "k = \"taken\": "])
        {
            finished.expect(1, said);
        }
        assert_eq!(
            target.run("SELECT k, code FROM t ORDER BY code"),
            ["good|a", "also good|f", "theirs|own"]
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB: run tests/run"]
fn keys_that_differ_in_case_or_spaces_stay_apart_or_are_refused() {
    let schema = "CREATE TABLE t (k TEXT PRIMARY KEY, v INTEGER);
        INSERT INTO t VALUES ('a', 1), ('A', 2), ('a ', 3), ('nul' || char(0), 4)";
    let world = World::on("embedded");
    let (from, to) = pair(&world, Sqlite, MariaDb, schema);
    to.run("CREATE TABLE loose (k varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v int)");
    copy(&world, &from, &to, &["--table", "t"]).expect(0, "4 added");
    assert_eq!(
        to.run("SELECT k, v FROM t ORDER BY v"),
        ["a|1", "A|2", "a |3", "nul\0|4"]
    );
    for outcome in ["2 added, 2 refused", "2 unchanged, 2 refused"] {
        copy(&world, &from, &to, &["--table", "t=loose"])
            .expect(1, outcome)
            .expect(1, "Duplicate entry");
        assert_eq!(to.run("SELECT k, v FROM loose WHERE v < 4"), ["a|1"]);
    }
    let postgres = Database::new(&world, Postgres, "to");
    copy(&world, &from, &postgres, &["--table", "t"])
        .expect(1, "3 added")
        .expect(1, "has a NUL character");
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB: run tests/run"]
fn odd_names_stay_names_and_parents_come_before_their_children() {
    let (table, column) = ("\"水位 \"\"x\"\" `y`\"", "\"); DROP TABLE child; --\"");
    let schema = format!(
        r#"CREATE TABLE {table} ("order" int, "a?$1" varchar(9), boss int, PRIMARY KEY ("order", "a?$1"),
            UNIQUE ("order"), FOREIGN KEY (boss) REFERENCES {table} ("order"));
        CREATE TABLE child (id int PRIMARY KEY, {column} int, FOREIGN KEY ({column}) REFERENCES {table} ("order"))"#
    );
    let rows = format!(
        "INSERT INTO {table} VALUES (2, ''');--', NULL); INSERT INTO {table} VALUES (1, 'x', 2);
        INSERT INTO child VALUES (1, 1)"
    );
    for (from, to) in [
        (Postgres, MariaDb),
        (MariaDb, Sqlite),
        (Sqlite, Postgres),
        (MariaDb, MariaDb),
    ] {
        let world = World::on("embedded");
        let (source, target) = pair(&world, from, to, &format!("{schema}; {rows}"));
        target.run(&schema);
        copy(
            &world,
            &source,
            &target,
            &["--table", "child", "--table", "水位 \"x\" `y`"],
        )
        .expect(0, "1 added");
        assert_eq!(
            target.run(&format!("SELECT * FROM {table} ORDER BY 1")),
            ["1|x|2", "2|');--|NULL"]
        );
        if to == Postgres {
            copy(
                &world,
                &source,
                &target,
                &["--table", "child=my-schema.a\\.b"],
            )
            .expect(0, "CREATE SCHEMA");
            copy(&world, &target, &source, &["--table", "my-schema.a\\.b"]).expect(0, "1 added");
            assert_eq!(source.run("SELECT * FROM \"a.b\""), ["1|1"]);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB: run tests/run"]
fn many_rows_and_one_of_40_mb_pass() {
    let schema = "CREATE TABLE t (a int, b text, body text, PRIMARY KEY (a, b));
        INSERT INTO t SELECT n / 10, n % 10, CASE n WHEN 7 THEN repeat('x', 40000000) ELSE 'y' END
        FROM generate_series(1, 30000) AS n";
    for to in ENGINES {
        let world = World::on("embedded");
        let (source, target) = pair(&world, Postgres, to, schema);
        copy(&world, &source, &target, &["--table", "t"]).expect(0, "30000 added");
        source.run("UPDATE t SET body = 'zz' WHERE a > 2990");
        copy(&world, &source, &target, &["--table", "t"]).expect(0, "91 changed, 29909 unchanged");
        assert_eq!(
            target.run("SELECT count(*), sum(length(body)) FROM t"),
            ["30000|40030090"]
        );
    }
}

#[test]
fn one_sqlite_file_cannot_be_source_and_target() {
    let world = World::on("embedded");
    let (from, _) = pair(
        &world,
        Sqlite,
        Sqlite,
        "CREATE TABLE t (id INTEGER PRIMARY KEY)",
    );
    copy(&world, &from, &from, &["--table", "t=twin"])
        .expect(2, "cannot be read and written at once");
}
