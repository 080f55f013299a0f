//! Comparing a table with its source, and what a repair may remove.

use super::*;

/// Waits until a comparison has reached a locked table of the target. The review that comes before it gives up sooner.
fn wait_until_comparing(target: &Database) {
    let waiting = "SELECT pid::text FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock' AND query_start < now() - interval '2 s'";
    until("a comparison to wait for the lock", || {
        !target.run(waiting).is_empty()
    });
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn verify_names_each_difference_without_shipping_the_rows() {
    for (from, to) in [(Postgres, MariaDb), (MariaDb, Sqlite), (Sqlite, Postgres)] {
        let schema = format!(
            "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, concat(n, '{}') FROM {}",
            "x".repeat(500),
            series(from, 10_000)
        );
        let link = Link::new(from, to, &schema, "['t']", "compress = false").in_sync();
        link.to.run(
            "DELETE FROM t WHERE id = 17; UPDATE t SET v = 'y' WHERE id = 9000; INSERT INTO t VALUES (0, '')",
        );
        let before = link.dst.subscribed("received_bytes");
        let found = link.dst.run(&["verify"]);
        for line in [
            "10000 rows, 3 differences",
            "missing   t: id = 17",
            "different t: id = 9000",
            "extra     t: id = 0",
        ] {
            found.expect(1, line);
        }
        assert!(link.dst.subscribed("received_bytes") - before < before / 20);
        link.dst.wait_problem("towpath verify --repair");
        link.dst
            .run(&["verify", "--repair"])
            .expect(0, "3 differences, repaired");
        assert_eq!(link.to.run(ALL), link.from.run(ALL));
        link.dst.wait_in_sync();
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn changes_on_their_way_are_no_differences() {
    let link = Link::of(Postgres, MariaDb, &filled(Postgres, 3000)).in_sync();
    let mut session = link.from.connect();
    std::thread::scope(|scope| {
        let verifying = scope.spawn(|| (0..5).for_each(|_| link.assert_verified()));
        for step in (1..).take_while(|_| !verifying.is_finished()) {
            session.run(&format!("UPDATE t SET v = v + 1 WHERE id = {step} * 7 % 3000; INSERT INTO t VALUES (-{step}, 0); DELETE FROM t WHERE id = 20 - {step}"));
            // A verification waits for the stream, so that must not fall ever further behind.
            if step % 200 == 0 {
                link.to.wait_for(
                    &format!("SELECT count(*) FROM t WHERE id = 10 - {step}"),
                    &["1"],
                );
            }
        }
    });
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn an_extra_row_is_found_while_the_stream_writes_its_key_in_another_table() {
    let schema = ["t", "busy", "slow"]
        .map(|name| format!("CREATE TABLE {name} (id int PRIMARY KEY, v int);"));
    let link = Link::new(
        Postgres,
        Postgres,
        &schema.concat(),
        "['t', 'busy', 'slow']",
        "",
    )
    .in_sync();
    link.to.run("INSERT INTO t VALUES (7, 0)");
    let mut lock = link.to.connect();
    lock.run("BEGIN; LOCK TABLE slow IN ACCESS EXCLUSIVE MODE");
    std::thread::scope(|scope| {
        let verifying = scope.spawn(|| link.dst.run(&["verify", "--repair"]));
        wait_until_comparing(&link.to);
        link.from.run("INSERT INTO busy VALUES (7, 1)");
        link.wait_equal("SELECT * FROM busy");
        drop(lock);
        verifying
            .join()
            .unwrap()
            .expect(0, "1 difference, repaired");
    });
    assert_eq!(link.to.run(ALL), [""; 0]);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_table_that_has_rows_already_is_compared_first_and_loses_none_unasked() {
    let link = Link::new(
        Sqlite,
        Postgres,
        &filled(Sqlite, 1000),
        "['t']",
        "verify_every = '1s'",
    );
    let link = link
        .with_target(&format!(
            "{}; UPDATE t SET v = 1 WHERE id = 5; INSERT INTO t VALUES (0, 0)",
            filled(Postgres, 998)
        ))
        .started();
    let first = link.dst.wait_problem("left 1 different")["subscriptions"][0].clone();
    link.dst.wait_status("a scheduled verification", |status| {
        status["subscriptions"][0]["last_verify"]["at"] != first["last_verify"]["at"]
    });
    assert_eq!(
        (
            link.dst.subscribed("saved"),
            link.to.run("SELECT count(*), sum(v) FROM t")
        ),
        (3, vec!["1001|0".into()])
    );
    link.dst.run(&["verify", "--repair"]).expect(0, "repaired");
    // From then on the table is the mirror's.
    link.to.run("INSERT INTO t VALUES (-1, 0)");
    link.wait_equal(ALL);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_source_that_has_lost_most_rows_empties_its_mirror_only_on_an_operators_word() {
    let link = Link::new(
        MariaDb,
        Sqlite,
        &filled(MariaDb, 500),
        "['t']",
        "verify_every = '1s'",
    )
    .in_sync();
    // As in a restore that has got no further than the schema.
    link.from.run(&format!("DROP TABLE t; {PLAIN}"));
    link.src.run(&["capture", "install"]).expect(0, "installed");
    link.dst.wait_problem("left 500 different");
    assert_eq!(link.to.run("SELECT count(*) FROM t"), ["500"]);
    link.dst
        .run(&["verify", "--repair"])
        .expect(0, "500 differences, repaired");
    assert_eq!(link.to.run(ALL), [""; 0]);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_table_in_which_every_row_differs_is_mended() {
    let link = Link::of(Postgres, Sqlite, &filled(Postgres, 120_000)).in_sync();
    link.to
        .run("UPDATE t SET v = 1 WHERE id % 4 = 0; UPDATE t SET id = -id WHERE id % 4 = 1");
    link.dst
        .run(&["verify", "--repair"])
        .expect(0, "120000 rows, 90000 differences, repaired");
    link.wait_equal("SELECT count(*), sum(id), sum(v) FROM t");
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn verify_fails_with_the_cause_while_the_source_cannot_be_read() {
    let link = Link::of(Postgres, Sqlite, PLAIN).in_sync();
    link.from.run("DROP TABLE t");
    link.dst.run(&["verify"]).expect(1, "no such table");
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_difference_that_could_not_be_mended_is_tried_again_unasked() {
    let target = format!(
        "{PLAIN} CREATE TRIGGER guard BEFORE DELETE ON t WHEN old.v = 1 BEGIN SELECT RAISE(ABORT, 'not now'); END"
    );
    let link = Link::of(Sqlite, Sqlite, &filled(Sqlite, 2))
        .with_target(&target)
        .in_sync();
    link.to.run("INSERT INTO t VALUES (7, 1)");
    link.dst.run(&["verify", "--repair"]).expect(1, "id = 7");
    link.to.run("UPDATE t SET v = 0 WHERE id = 7");
    link.wait_equal(ALL);
    assert_eq!(link.dst.wait_in_sync()["subscriptions"][0]["different"], 0);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_comparison_goes_on_when_one_of_its_requests_is_lost() {
    let schema =
        ["a", "m", "t"].map(|name| format!("CREATE TABLE {name} (id int PRIMARY KEY, v int);"));
    let Link {
        mut src,
        dst,
        to,
        world,
        ..
    } = Link::new(Postgres, Postgres, &schema.concat(), "['a', 'm', 't']", "").in_sync();
    to.run("INSERT INTO t VALUES (7, 0)");
    let mut lock = to.connect();
    lock.run("BEGIN; LOCK TABLE m IN ACCESS EXCLUSIVE MODE");
    std::thread::scope(|scope| {
        let verifying = scope.spawn(|| dst.run(&["verify", "--repair"]));
        wait_until_comparing(&to);
        src.kill();
        drop(lock);
        let (spy, requests) = (world.spy(), format!("Q.control.{}", src.name));
        until("a request for sums", || {
            spy.peek(&requests).contains("sums")
        });
        until("it to be lost", || spy.purge(&requests) > 0);
        src.start();
        verifying
            .join()
            .unwrap()
            .expect(0, "1 difference, repaired");
    });
}
