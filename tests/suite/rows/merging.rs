//! Several sources in one table, and nodes that send each other's rows back.

use super::*;

fn branch(world: &World, engine: Engine, role: &str, name: &str, rows: &str) -> (Database, Node) {
    let database = Database::new(world, engine, role);
    database.run(&format!("{PLAIN} INSERT INTO t VALUES {rows}"));
    let node = world.node(
        role,
        &share(&database, "['t']").replace("'rain'", &format!("'{name}'")),
    );
    node.run(&["capture", "install"]).expect(0, "installed");
    (database, node.started())
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn many_sources_share_a_table_and_each_touches_only_its_own_rows() {
    let world = World::new();
    let [(east, _east), (west, _west), (north, _north)] =
        [(Postgres, "east"), (MariaDb, "west"), (Sqlite, "north")]
            .map(|(engine, role)| branch(&world, engine, role, "rain@", "(1, 1), (2, 2)"));
    let centre = Database::new(&world, Postgres, "centre");
    let config = |keys| subscription("*", &centre, keys).replace(".rain", ".rain@");
    let node = world.node("centre", &config(""));
    node.run(&["check"])
        .expect(2, "constants = { branch = \"{source}\" }");
    node.configure(&config("constants = { branch = '{source}' }"));
    let node = node.started();
    let all = "SELECT left(branch, 1), id, v FROM t ORDER BY 1, 2";
    centre.wait_for("SELECT count(*) FROM t", &["6"]);

    east.run("DELETE FROM t WHERE id = 1");
    west.run("UPDATE t SET v = 9 WHERE id = 1");
    north.run("DELETE FROM t");
    let expected = ["e|2|2", "w|1|9", "w|2|2"];
    centre.wait_for(all, &expected);
    centre.run("INSERT INTO t VALUES ('own', 1, 0); UPDATE t SET v = 0 WHERE branch LIKE 'east%'");
    let results = node
        .run(&["verify", "--repair", "--json"])
        .expect(0, "")
        .json();
    assert_eq!(
        Vec::from_iter(
            results["results"]
                .as_array()
                .unwrap()
                .iter()
                .map(|one| one["found"].clone())
        ),
        [1, 0, 0]
    );
    assert_eq!(centre.run(all), ["e|2|2", "o|1|0", "w|1|9", "w|2|2"]);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_second_share_is_kept_out_of_a_table_until_their_rows_can_be_told_apart() {
    let world = World::new();
    let (_east, _at_east) = branch(&world, Sqlite, "east", "rain", "(1, 1)");
    let (_west, _at_west) = branch(&world, Sqlite, "west", "rain", "(1, 9), (2, 2)");
    let centre = Database::new(&world, Postgres, "centre");
    let both =
        |east, west| subscription("east@", &centre, east) + &subscription("west@", &centre, west);
    let rows = "SELECT id, v FROM t ORDER BY id";
    let node = world
        .node("centre", &subscription("east@", &centre, ""))
        .started();
    centre.wait_for(rows, &["1|1"]);
    node.reload(&both("", ""));
    node.wait_problem("it clashes with east");
    centre.run("ALTER TABLE t ADD origin text");
    let other = world
        .node(
            "other",
            &subscription("west@", &centre, "constants.origin = 'w'"),
        )
        .started();
    other.wait_problem("it clashes with east");
    drop(other);
    assert_eq!(centre.run(rows), ["1|1"]);

    node.reload(&subscription("east@", &centre, "constants.origin = 'e'"));
    centre.wait_for("SELECT origin FROM t", &["e"]);
    node.reload(&both("constants.origin = 'e'", "constants.origin = 'w'"));
    assert!(
        node.wait_parked(1)[0]
            .to_string()
            .contains("belongs to another source")
    );
    centre.wait_for(rows, &["1|1", "2|2"]);

    // A subscription that has left the config is in nobody's way.
    node.reload(&subscription("west@", &centre, "constants.origin = 'e'"));
    centre.wait_for("SELECT v FROM t WHERE id = 1", &["9"]);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_row_has_one_owner_even_where_the_key_does_not_name_it() {
    let link = Link::new(
        Sqlite,
        Postgres,
        PLAIN,
        "['t']",
        "constants.branch = 'east'",
    );
    let link = link
        .with_target(
            "CREATE TABLE t (id int PRIMARY KEY, v int, branch text); INSERT INTO t VALUES (1, 0, 'west')",
        )
        .in_sync();
    link.from.run("INSERT INTO t VALUES (1, 1), (2, 2)");
    assert!(link.wait_parked(1)[0].contains("belongs to another source: branch = \"west\""));
    link.from.run("DELETE FROM t");
    link.dst.wait_in_sync();
    link.to.wait_for(ALL, &["1|0|west"]);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn an_echo_between_two_nodes_dies_out_and_overwrites_nothing() {
    for (one, other) in [(Postgres, MariaDb), (Sqlite, Postgres)] {
        let world = World::new();
        let [(a, at_a), (b, at_b)] = [(one, "a", "(1, 0)"), (other, "b", "(2, 0)")]
            .map(|(engine, role, rows)| branch(&world, engine, role, "rain", rows));
        at_a.reload(&(share(&a, "['t']") + &subscription("b@", &a, "")));
        at_b.reload(&(share(&b, "['t']") + &subscription("a@", &b, "")));
        for database in [&a, &b] {
            database.wait_for(ALL, &["1|0", "2|0"]);
        }
        for node in [&at_a, &at_b] {
            node.run(&["verify"]).expect(0, "no difference");
        }
        // An echo that was written would undo some of these steps.
        let (mut in_a, mut in_b) = (a.connect(), b.connect());
        for _ in 0..300 {
            in_a.run("UPDATE t SET v = v + 1 WHERE id = 1");
            in_b.run("UPDATE t SET v = v + 1 WHERE id = 2");
        }
        for database in [&a, &b] {
            database.wait_for(ALL, &["1|300", "2|300"]);
        }
        // A verification waits for all that is on its way, so two that find the journals as they were show rest.
        let ends = || [&at_a, &at_b].map(|node| (node.run(&["verify"]).code, node.shared("seq")));
        until("both to rest", || {
            let before = ends();
            before == ends() && before.iter().all(|(code, _)| *code == 0)
        });
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn rows_pass_through_a_node_that_shares_what_it_saves() {
    let link = Link::of(
        MariaDb,
        Sqlite,
        &format!("{PLAIN} INSERT INTO t VALUES (1, 1)"),
    )
    .in_sync();
    let relay = subscription("src@", &link.to, "") + &share(&link.to, "['t']");
    link.dst.reload(&relay);
    link.dst.run(&["capture", "install"]).expect(0, "installed");
    let last = Database::new(&link.world, Postgres, "last");
    let _node = link
        .world
        .node("last", &subscription("dst@", &last, ""))
        .started();
    last.wait_for(ALL, &["1|1"]);
    link.from.run("UPDATE t SET id = 2");
    last.wait_for(ALL, &["2|1"]);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn keys_that_become_one_are_reported_and_the_row_that_stays_comes_back() {
    let schema = "CREATE TABLE t (id text PRIMARY KEY, v int); INSERT INTO t VALUES ('7', 1)";
    for (mapping, twin) in [
        ("", "007"),
        ("tables.t.columns.id.lookup = { 7 = 7, seven = 7 }", "seven"),
    ] {
        let link = Link::new(Sqlite, Postgres, schema, "['t']", mapping)
            .with_target(PLAIN)
            .in_sync();
        link.from
            .run(&format!("INSERT INTO t VALUES ('{twin}', 2)"));
        link.dst.wait_problem("left 1 different");
        link.dst
            .run(&["verify"])
            .expect(1, "several rows of the source");
        link.from.run(&format!("DELETE FROM t WHERE id = '{twin}'"));
        link.dst.wait_in_sync();
        assert_eq!(link.to.run(ALL), ["7|1"]);
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_key_that_is_converted_without_loss_needs_no_comparison() {
    let schema = "CREATE TABLE t (id text, at text, v int, PRIMARY KEY (id, at)); INSERT INTO t VALUES ('7', '2026010108', 1)";
    let mapping = "tables.t.columns.at = { parse = '%Y%m%d%H', from_zone = 'Asia/Shanghai' }";
    let link = Link::new(Sqlite, Postgres, schema, "['t']", mapping)
        .with_target("CREATE TABLE t (id int, at timestamptz, v int, PRIMARY KEY (id, at))")
        .in_sync();
    link.follows("SELECT v FROM t", &["UPDATE t SET v = 2", "DELETE FROM t"]);
    link.assert_never_compared();
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn two_tables_do_not_go_into_one_under_two_spellings_of_its_name() {
    let schema = format!("{PLAIN} CREATE TABLE u (id int PRIMARY KEY, v int)");
    for (to, name) in [(Sqlite, "T"), (Postgres, "public.t")] {
        let link = Link::new(
            Sqlite,
            to,
            &schema,
            "['t', 'u']",
            &format!("tables.u.into = '{name}'"),
        )
        .started();
        link.dst.wait_problem("two tables go into");
        let arguments = [
            "copy",
            &link.from.address(),
            &link.to.address(),
            "--table",
            "t",
            "--table",
            &format!("u={name}"),
        ];
        towpath(&link.world.path(""), &arguments).expect(1, "two tables go into");
    }
}
