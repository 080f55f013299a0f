//! A transaction of the source is seen whole or not at all, and a busy source still gets its first load.

use super::*;

/// 40,000 rows whose values sum to 0, though those of no part do.
fn balanced(engine: Engine, first: usize) -> String {
    let values = "CASE WHEN n <= 20000 THEN 1 ELSE -1 END";
    format!(
        "INSERT INTO t SELECT {first} + n, {values} FROM {}",
        series(engine, 40_000)
    )
}

const SUMS: &str = "SELECT count(*), coalesce(sum(v), 0) FROM t";

/// Reads the target as fast as it can until it has so many rows. Each state must be one that the source has had.
#[track_caller]
fn watch_until(to: &Database, rows: usize) {
    let mut session = to.connect();
    until("the transaction", || {
        let state = session.run(SUMS).remove(0);
        let (count, sum) = state.split_once('|').unwrap();
        let count: usize = count.parse().unwrap();
        assert!(count.is_multiple_of(40_000) && sum == "0", "{state}");
        count == rows
    });
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_large_transaction_is_never_seen_in_part() {
    for (from, to) in [(Postgres, MariaDb), (MariaDb, Sqlite), (Sqlite, Postgres)] {
        let mut link = Link::of(from, to, PLAIN).in_sync();
        link.from.run(&balanced(from, 0));
        watch_until(&link.to, 40_000);

        // These come from the journal, with a small one between them.
        link.dst.stop();
        for change in [
            &balanced(from, 40_000),
            "UPDATE t SET v = v WHERE id = 1",
            "DELETE FROM t",
        ] {
            let before = link.src.shared("seq");
            link.from.run(change);
            until("the batches", || link.src.shared("seq") > before);
        }
        link.world
            .spy()
            .delete(&format!("Q.{}.rain.{}", link.src.name, link.dst.name));
        link.dst.start();
        watch_until(&link.to, 0);
        link.assert_never_compared();
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_crash_within_a_large_transaction_shows_no_part_of_it() {
    let mut link = Link::of(Sqlite, Postgres, PLAIN).in_sync();
    link.src.stop();
    link.dst.stop();
    link.from.run(&balanced(Sqlite, 0));
    link.src.start_doomed("rows-staged:2");
    link.src.wait_for_crash();
    // What the round that crashed has read is no longer so.
    link.from.run("UPDATE t SET v = -v");
    link.src.start();
    link.dst.start_doomed("rows-spilled");
    link.dst.wait_for_crash();
    assert_eq!(link.to.run(SUMS), ["0|0"]);
    link.dst.start();
    watch_until(&link.to, 40_000);
    assert_eq!(link.to.run("SELECT v FROM t WHERE id = 1"), ["-1"]);
    link.assert_never_compared();
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_transaction_that_is_larger_than_the_journals_quota_is_kept_for_its_subscriber() {
    let mut link = Link::new(Sqlite, Sqlite, PLAIN, "['t']\njournal_quota = '100KB'", "").in_sync();
    link.dst.stop();
    link.from.run(&balanced(Sqlite, 0));
    link.src.wait_status("the notices", |status| {
        status["shares"][0]["captured"] == 40_000 && status["shares"][0]["backlog"] == 0
    });
    link.world
        .spy()
        .delete(&format!("Q.{}.rain.{}", link.src.name, link.dst.name));
    // It trims its journal as it starts.
    link.src.stop();
    link.src.start();
    link.dst.start();
    watch_until(&link.to, 40_000);
    link.assert_never_compared();
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_first_load_ends_while_the_source_is_written_faster_than_the_link_carries() {
    let schema = format!(
        "CREATE TABLE busy (id int PRIMARY KEY, v text); INSERT INTO busy SELECT n, '' FROM {}; {}",
        series(Postgres, 20),
        filled(Postgres, 50_000)
    );
    let mut link = Link::new(
        Postgres,
        Sqlite,
        &schema,
        "['busy', 't']",
        "bandwidth = '1MB/s'",
    );
    link.src.run(&["capture", "install"]).expect(0, "");
    link.src.start();
    link.dst.start();
    let mut writer = link.from.connect();
    // Each look at the target follows 2 MB of changes, which hardly compress.
    let noise =
        "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 3000) WHERE id > 0)";
    until("the first load", || {
        let before = link.src.shared("seq");
        writer.run(&format!("UPDATE busy SET v = {noise}"));
        until("the batches", || link.src.shared("seq") > before);
        link.to
            .connect()
            .try_run("SELECT count(*) FROM t")
            .is_ok_and(|count| count == ["50000"])
    });
    link.wait_equal("SELECT id, substr(v, 1, 32) FROM busy ORDER BY id");
}
