//! Any database that ODBC reaches, as target and as source, with no SQL of its own in the test.
//!
//! Rows go from one SQLite file into that database, and from there into another. So whatever writes there is Towpath.
//! `TOWPATH_TEST_DIALECTS` adds `odbc:` URLs, one a line, such as an Oracle's or an SQL Server's. Tables stay in them.

use super::*;

/// In a form that does not depend on the types that the values have had on the way.
const VALUES: &str = "SELECT \"Key\", part, printf('%d', big), printf('%.3f', amount), ratio, flag + 0, nullif(\"o'dd \"\"name\", ''), \
    hex(raw), date(day), datetime(moment) FROM";

fn passes_through(url: &str) {
    let world = World::new();
    let [first, last] = ["first", "last"].map(|role| Database::new(&world, Sqlite, role));
    let (middle, table) = (
        Database {
            url: url.into(),
            engine: Sqlite,
        },
        world.name("t").replace('-', "_"),
    );
    first.run(&format!(
        "CREATE TABLE {table} (\"Key\" varchar(20), part int, big bigint, amount decimal(12,3), ratio double, flag boolean,
             \"o'dd \"\"name\" text, raw blob, day date, moment datetime, PRIMARY KEY (\"Key\", part));
         INSERT INTO {table} VALUES
             ('a', 0, 9223372036854775807, 999999999.999, 0.1, true, '站 😀 ''; --', x'00ff', '1900-01-01', '2026-03-29 02:30:00'),
             ('A', 0, -9223372036854775808, -0.001, 1e300, false, '', NULL, '9999-12-31', '1970-01-01 00:00:00'),
             ('long', 0, NULL, NULL, NULL, NULL, hex(zeroblob(40000)), zeroblob(70000), NULL, NULL);
         INSERT INTO {table} (\"Key\", part, big) SELECT 'k' || (n % 7), n, n FROM {}",
        series(Sqlite, 12_000)
    ));
    let tables = format!("['{table}']");
    let src = world.node("src", &share(&first, &tables));
    src.run(&["capture", "install"]).expect(0, "");
    let (_src, mut writer) = (
        src.started(),
        world
            .node("writer", &subscription("src@", &middle, ""))
            .started(),
    );
    writer.wait_in_sync();
    let reader = world.node("reader", &share(&middle, &tables));
    reader.run(&["capture", "install"]).expect(0, "");
    reader.run(&["check"]).expect(0, "");
    let (mut reader, dst) = (
        reader.started(),
        world
            .node("dst", &subscription("reader@", &last, ""))
            .started(),
    );
    let all = format!("{VALUES} {table} ORDER BY 1, 2");
    last.wait_for(&all, &first.run(&all));

    for change in [
        "UPDATE {} SET big = -big, amount = 1.5, day = '2026-02-28' WHERE part > 9000",
        "DELETE FROM {} WHERE part % 5 = 1",
        "UPDATE {} SET \"Key\" = 'moved', raw = x'01' WHERE \"Key\" = 'a'",
        "INSERT INTO {} (\"Key\", part, flag) VALUES ('a', 0, true)",
    ] {
        first.run(&change.replace("{}", &table));
        let killed = if change.starts_with("UPDATE") {
            &mut writer
        } else {
            &mut reader
        };
        killed.kill();
        killed.start();
        last.wait_for(&all, &first.run(&all));
    }

    // A stranger changes one row there and adds another.
    let [stranger, copied] = ["stranger", "copied"].map(|role| Database::new(&world, Sqlite, role));
    let copy = |from, to| towpath(&world.path(""), &["copy", from, to, "--table", &table]);
    stranger.run(&format!(
        "CREATE TABLE {table} (\"Key\" varchar(20), part int, big bigint, PRIMARY KEY (\"Key\", part));
         INSERT INTO {table} VALUES ('a', 0, 1), ('extra', 0, 2)"
    ));
    copy(&stranger.url, url).expect(0, "");
    last.wait_for(
        &format!("SELECT big FROM {table} WHERE \"Key\" = 'extra'"),
        &["2"],
    );
    writer
        .run(&["verify", "--repair"])
        .expect(0, "2 differences, repaired");
    last.wait_for(&all, &first.run(&all));
    copy(url, &copied.url).expect(0, "");
    assert_eq!(copied.run(&all), first.run(&all));

    for node in [&writer, &dst] {
        node.run(&["verify"]).expect(0, "no difference");
    }
    reader.stop();
    reader.run(&["capture", "remove"]).expect(0, "");
}

#[test]
#[ignore = "needs the servers: run tests/run"]
fn rows_pass_into_and_out_of_each_database_that_odbc_reaches() {
    let world = World::new();
    let own = [Postgres, MariaDb]
        .map(|engine| Database::new(&world, engine, "middle").by_odbc().unwrap());
    let given = std::env::var("TOWPATH_TEST_DIALECTS").unwrap_or_default();
    own.iter()
        .map(String::as_str)
        .chain(given.lines())
        .for_each(passes_through);
}

#[test]
fn a_missing_driver_is_named_and_the_password_is_not() {
    let config = "[[subscribe]]\nfrom = 'src@.rain'\ndatabase = 'odbc:Driver={Absent};UID=towpath;PWD={hunter;2}'";
    let world = World::on("embedded");
    let check = world
        .node(
            "src",
            &format!("[[share]]\nname = 'rain'\npath = 'out'\n{config}"),
        )
        .run(&["check"]);
    check.expect(1, "odbcinst -q -d").expect(1, "UID=towpath");
    assert!(!(check.out + &check.err).contains("hunter"));
}

#[test]
#[ignore = "needs MariaDB: run tests/run"]
fn a_name_that_mariadbs_driver_would_misread_is_refused() {
    let world = World::on("embedded");
    let (from, to) = (
        Database::new(&world, Sqlite, "from"),
        Database::new(&world, MariaDb, "to"),
    );
    from.run("CREATE TABLE t (站 int PRIMARY KEY)");
    let copy = |to: &str| towpath(&world.path(""), &["copy", &from.url, to, "--table", "t"]);
    copy(&to.by_odbc().unwrap()).expect(1, "misreads 站 in a name; use a mysql:// URL");
    copy(&to.url).expect(0, "");
}
