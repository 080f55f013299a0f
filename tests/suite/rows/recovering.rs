//! First loads, crashes, lost state and restored databases.

use std::fs;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::*;

const SUMS: &str = "SELECT count(*), sum(id), sum(v) FROM t";

/// Runs `faults` while seeded random changes go on, and returns when both have ended.
fn while_writing(database: &Database, seed: u64, ids: i32, faults: impl FnOnce()) {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut random, mut session) = (fastrand::Rng::with_seed(seed), database.connect());
            // `v` only ever rises, so an older version of a row shows.
            for step in (1..).take_while(|_| !is_over.load(Relaxed)) {
                let changes = (0..random.usize(1..6)).map(|_| match (random.i32(0..ids), random.u8(0..10)) {
                    (id, 0..3) => format!("DELETE FROM t WHERE id = {id}; INSERT INTO t VALUES ({id}, {step})"),
                    (id, 3..7) => format!("UPDATE t SET v = {step} WHERE id BETWEEN {id} AND {id} + 20"),
                    (id, 7..9) => format!("DELETE FROM t WHERE id = {id}"),
                    (id, _) => format!("DELETE FROM t WHERE id = -1 - {id}; UPDATE t SET id = -1 - id, v = {step} WHERE id = {id}"),
                });
                let changes = Vec::from_iter(changes).join("; ");
                let begin = if database.engine == Sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" };
                session.run(&format!("{begin}; {changes}; {}", if random.u8(0..10) == 0 { "ROLLBACK" } else { "COMMIT" }));
                // This paces the load; nothing is waited for.
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(faults));
        is_over.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
}

/// The target notes every write that takes a row back to an older version.
fn watching_for_stale_writes(engine: Engine) -> String {
    let note = "INSERT INTO stale SELECT NEW.id WHERE NEW.v < OLD.v";
    let trigger = match engine {
        Postgres => format!(
            "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {note}; RETURN NULL; END';
            CREATE TRIGGER note AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note()"
        ),
        MariaDb | MySql => format!("CREATE TRIGGER note AFTER UPDATE ON t FOR EACH ROW {note}"),
        Sqlite => format!("CREATE TRIGGER note AFTER UPDATE ON t BEGIN {note}; END"),
    };
    format!("{PLAIN} CREATE TABLE stale (id int); {trigger}")
}

#[track_caller]
fn assert_streamed_alike(link: &Link) {
    link.wait_equal(ALL);
    link.dst.wait_in_sync();
    assert_eq!(link.to.run("SELECT * FROM stale"), [""; 0]);
    link.assert_never_compared();
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_first_load_resumes_and_meets_the_stream_while_the_source_is_written() {
    let mut link = Link::of(MariaDb, Postgres, &filled(MariaDb, 60_000))
        .with_target(&watching_for_stale_writes(Postgres));
    link.src.run(&["capture", "install"]).expect(0, "installed");
    link.src.start();
    while_writing(&link.from, 1, 60_000, || {
        link.dst.start_doomed("page-committed:6");
        link.dst.wait_for_crash();
        let loaded: usize = link.to.run("SELECT count(*) FROM t")[0].parse().unwrap();
        assert!((30_000..50_000).contains(&loaded), "{loaded}");
        // It would not live to end a load that started over.
        link.dst.start_doomed("page-committed:6");
        link.dst.wait_status("the load", |status| {
            status["subscriptions"][0]["state"]
                .as_str()
                .is_some_and(|state| matches!(state, "in_sync" | "syncing"))
        });
    });
    assert_streamed_alike(&link);
}

fn survives_kills(from: Engine, to: Engine, seed: u64) {
    let mut link = Link::of(from, to, &filled(from, 2000))
        .with_target(&watching_for_stale_writes(to))
        .started();
    let mut random = fastrand::Rng::with_seed(seed);
    while_writing(&link.from, seed, 3000, || {
        for _ in 0..12 {
            let (goal, node) = (link.src.shared("seq") + random.usize(0..6), random.bool());
            until("more batches", || link.src.shared("seq") >= goal);
            let node = if node { &mut link.src } else { &mut link.dst };
            node.kill();
            node.start();
        }
    });
    assert_streamed_alike(&link);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_random_workload_with_kills_ends_equal_from_postgres() {
    survives_kills(Postgres, MariaDb, 11);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_random_workload_with_kills_ends_equal_from_mariadb() {
    survives_kills(MariaDb, Sqlite, 12);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_random_workload_with_kills_ends_equal_from_sqlite() {
    survives_kills(Sqlite, Postgres, 13);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_crash_between_any_two_durable_steps_loses_nothing() {
    let mut link = Link::of(Postgres, MariaDb, PLAIN)
        .with_target(&watching_for_stale_writes(MariaDb))
        .in_sync();
    for (id, point) in [
        "rows-journalled",
        "rows-cleared",
        "rows-published",
        "rows-written",
        "rows-committed",
    ]
    .into_iter()
    .enumerate()
    {
        let node = if id < 3 { &mut link.src } else { &mut link.dst };
        node.wait_status("calm", |status| {
            status["shares"][0]["backlog"].as_u64().unwrap_or(0) == 0
        });
        node.stop();
        link.from.run(&format!(
            "INSERT INTO t VALUES ({id}, 0); UPDATE t SET v = v + 1"
        ));
        node.start_doomed(point);
        node.wait_for_crash();
        node.start();
        assert_streamed_alike(&link);
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn what_the_broker_loses_comes_from_the_journal() {
    let mut link = Link::of(Sqlite, Sqlite, PLAIN)
        .with_target(&watching_for_stale_writes(Sqlite))
        .in_sync();
    link.dst.stop();
    link.from.run(&format!(
        "INSERT INTO t SELECT n, n FROM {}",
        series(Sqlite, 30_000)
    ));
    link.src.wait_status("the notices", |status| {
        status["shares"][0]["captured"] == 30_000 && status["shares"][0]["backlog"] == 0
    });
    link.world
        .spy()
        .delete(&format!("Q.{}.rain.{}", link.src.name, link.dst.name));
    link.dst.start();
    assert_streamed_alike(&link);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_subscriber_that_the_journal_has_left_behind_catches_up_by_itself() {
    let mut link = Link::new(
        Postgres,
        MariaDb,
        &filled(Postgres, 1000),
        "['t']\nkeep_journal = '1s'",
        "",
    )
    .in_sync();
    link.dst.stop();
    link.from
        .run("UPDATE t SET v = 1 WHERE id < 10; DELETE FROM t WHERE id > 990; INSERT INTO t VALUES (0, 0)");
    link.src.wait_status("the trimming", |status| {
        status["shares"][0]["captured"] == 20
            && status["shares"][0]["backlog"] == 0
            && status["shares"][0]["journal_bytes"] == 0
    });
    link.world
        .spy()
        .delete(&format!("Q.{}.rain.{}", link.src.name, link.dst.name));
    link.dst.start();
    link.wait_equal(ALL);
    assert_eq!(link.dst.wait_in_sync()["subscriptions"][0]["saved"], 20);
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_restored_database_on_either_side_is_noticed() {
    let link = Link::of(Sqlite, Sqlite, &filled(Sqlite, 10)).in_sync();
    for database in [&link.from, &link.to] {
        let (file, backup) = (
            database.url.strip_prefix("sqlite://").unwrap(),
            link.world.path("backup"),
        );
        database.run(&format!("VACUUM INTO '{}'", backup.display()));
        for _ in 0..2 {
            link.from
                .run("UPDATE t SET v = v + 1; INSERT INTO t SELECT max(id) + 1, 0 FROM t");
            link.wait_equal(SUMS);
            link.assert_verified();
        }
        fs::rename(backup, file).unwrap();
        link.wait_equal(SUMS);
        link.dst.wait_in_sync();
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_restore_between_reading_changes_and_clearing_them_is_noticed() {
    let link = Link::of(Postgres, Sqlite, &filled(Postgres, 10)).in_sync();
    let mut restore = link.from.connect();
    restore.run("BEGIN; UPDATE towpath_checkpoints SET mark = 'older'");
    link.from.run("UPDATE t SET v = 1");
    link.wait_equal(ALL);
    wait_until_blocked(&link.from);
    // As in a restore, no trigger sees the rows go back.
    restore.run("SET LOCAL session_replication_role = replica; UPDATE t SET v = 0; COMMIT");
    link.wait_equal(ALL);
    link.dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_lost_state_folder_on_either_side_loses_no_row() {
    let mut link = Link::of(MariaDb, Postgres, &filled(MariaDb, 10)).in_sync();
    for at_source in [true, false] {
        link.dst.stop();
        let before = link.src.shared("seq");
        link.from
            .run("UPDATE t SET v = v + 1; DELETE FROM t ORDER BY id LIMIT 1");
        link.src.wait_status("the notices", |status| {
            status["shares"][0]["seq"].as_u64() > Some(before as u64)
                && status["shares"][0]["backlog"] == 0
        });
        link.src.stop();
        link.world
            .spy()
            .delete(&format!("Q.{}.rain.{}", link.src.name, link.dst.name));
        fs::remove_dir_all(
            (if at_source { &link.src } else { &link.dst })
                .home
                .join("state"),
        )
        .unwrap();
        link.src.start();
        link.dst.start();
        link.wait_equal(ALL);
        link.dst.wait_in_sync();
    }
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn cut_connections_and_a_dropped_target_table_heal_by_themselves() {
    let link = Link::of(Postgres, Postgres, &filled(Postgres, 10)).in_sync();
    for database in [&link.from, &link.to] {
        database.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()");
    }
    link.from.run("UPDATE t SET v = 1");
    link.wait_equal(ALL);
    link.to.run("DROP TABLE t");
    link.from.run("UPDATE t SET v = 2 WHERE id = 1");
    link.wait_equal(ALL);
    link.dst.wait_in_sync();
}
