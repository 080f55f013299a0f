//! Files, rows and letters flow together while faults are injected; then all is healed and checked.
//!
//! A `scene` has three `site`s. `writers`, `tables`, `programs` and `readers` are the users' programs, which `load` runs and whose
//! doings `record` keeps. `inject` and `chores` do the harm that the `deck` deals. `check` and `audit` judge the result,
//! and `honesty` what the nodes say while `lateness` finds a flow behind. `tests/faults` runs what is in `long`.

mod audit;
mod check;
mod chores;
mod deck;
mod honesty;
mod inject;
mod lateness;
mod load;
mod long;
mod programs;
mod readers;
mod record;
mod scene;
mod site;
mod tables;
mod writers;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use deck::{Fault, QUARTER, deck};
use inject::Injector;
use lateness::Flow;
use scene::{Plan, SOURCE, SUBSCRIBER, Scene};
use tokio::runtime::Builder;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::harness::*;

/// Returns how many of each fault it has injected, and what has come through.
fn run(
    name: &str,
    seed: u64,
    faults: impl IntoIterator<Item = Fault>,
) -> (BTreeMap<Fault, usize>, String) {
    let mut scene = Scene::start(name, Plan::of(seed));
    let mut injector = Injector::new(&mut scene);
    faults.into_iter().for_each(|fault| injector.step(fault));
    injector.heal();
    let counts = injector.counts;
    scene.finish();
    let record = scene.record();
    let (files, letters) = (record.written.len(), record.letters.len());
    (
        counts,
        format!(
            "{files} files, {} reports, {} transactions, {letters} letters ({} by way of ERR)",
            record.reports.len(),
            record.transactions.len(),
            record.retried.len()
        ),
    )
}

/// A scene keeps most of a core busy, and its load does not let up for others. So only two tests have one at a time.
fn turn() -> SemaphorePermit<'static> {
    static TURNS: Semaphore = Semaphore::const_new(2);
    Builder::new_current_thread()
        .build()
        .unwrap()
        .block_on(TURNS.acquire())
        .unwrap()
}

/// Together, these four have every kind of fault.
macro_rules! seeds {
    ($($name:ident $seed:literal),*) => {$(
        #[test]
        #[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
        fn $name() {
            let _turn = turn();
            run("seed", $seed, deck($seed).take(QUARTER));
        }
    )*};
}

seeds!(seed_0 0, seed_1 1, seed_2 2, seed_3 3);

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn the_checker_notices_each_kind_of_wrong_result() {
    let _turn = turn();
    let mut scene = Scene::start("checker", Plan::of(0));
    scene.see_traffic_flow();
    let console = scene.finish();
    let notices = |text: &str| {
        let complaints = scene.complaints(&console).concat();
        assert!(
            complaints.contains(text),
            "wanted {text:?}, got {complaints:?}"
        );
    };
    // The checks are met from the last to the first, so that no wrong hides the next.
    scene.sites[SUBSCRIBER]
        .folder("mail")
        .write(".towpath-in/stray", "");
    notices("has left");
    scene.record().written.retain(|(path, _)| path != "mark");
    notices("the ledger has made up");
    let bak = scene.sites[SOURCE].tray("BAK");
    bak.remove(&bak.names()[0]);
    notices("0 times in BAK");
    scene.databases[SUBSCRIBER]
        .0
        .run("INSERT INTO stock VALUES (-1, 'S', 0)");
    notices("only the target has the row stock|-1|S|0");
    until("that difference to count as lateness", || {
        scene.lateness(Flow::Rows) > Duration::from_secs(1)
    });
    scene.databases[SUBSCRIBER]
        .0
        .run("UPDATE gauge SET note = 'other' WHERE id = 0");
    notices("only the target's gauge has the row 0|");
    scene
        .record()
        .edits
        .insert(("plans/0.txt".into(), blake3::hash(b"an edit")));
    notices("does not bring back the edit");
    scene.sites[SUBSCRIBER].inbox().remove("annex/0.txt");
    assert_eq!(scene.lost_files(), ["the mirror has lost annex/0.txt"]);
    scene.sites[SUBSCRIBER].inbox().write("mark", "other");
    notices("the mirror lacks mark");
    scene.record().trays[SUBSCRIBER].reports = [
        (blake3::hash(b"half"), vec![0]),
        (blake3::hash(b"marks/1"), vec![0, 0]),
    ]
    .into();
    notices("was never collected");
    scene.record().trays[SOURCE].receipts.pop_first();
    notices("has no receipt");
    scene.record().trays[SUBSCRIBER].letters.clear();
    notices("never came");
    scene.record().trays[SOURCE]
        .letters
        .values_mut()
        .for_each(|lives| lives.push(0));
    scene.databases[SUBSCRIBER]
        .0
        .run("UPDATE entry SET amount = amount + 7 WHERE id = 0");
    until("the reader to see the sum", || {
        !scene.record().wrong_sums.is_empty()
    });
    let damage = check::damage(&scene.record()).concat();
    for text in [
        "came twice",
        "mark was seen with a content that it never had",
        "a report that was not finished",
        "marks/1 was collected twice",
        "the amounts summed to 7",
    ] {
        assert!(damage.contains(text), "wanted {text:?}, got {damage:?}");
    }
}

/// Kills the leader of the subscriber's queues, so many times. Returns how long delivery took to resume after each.
fn kill_leaders(name: &str, times: usize) -> Vec<Duration> {
    let mut scene = Scene::start(
        name,
        Plan {
            brokers: 3,
            has_quorum_queues: true,
            ..Plan::default()
        },
    );
    let pauses = Vec::from_iter((0..times).map(|_| {
        let leader = scene.wait("three members and a leader", |scene| {
            let list = scene.brokers[0].control(&[
                "list_queues",
                "--no-table-headers",
                "name",
                "leader",
                "online",
            ]);
            let is_whole = |line: &str| {
                scene
                    .brokers
                    .iter()
                    .all(|broker| line.contains(&broker.name()))
            };
            let row = list
                .lines()
                .find(|line| line.contains(".grid."))
                .filter(|_| list.lines().all(is_whole));
            let leader = row.and_then(|row| row.split('\t').nth(1));
            scene
                .brokers
                .iter()
                .position(|broker| Some(&*broker.name()) == leader)
                .ok_or(list.clone())
        });
        scene.wait_beats(10);
        let since = Instant::now();
        scene.brokers[leader].kill();
        scene.see_traffic_flow();
        let pause = since.elapsed();
        scene.brokers[leader].start_again();
        pause
    }));
    scene.finish();
    for mistake in ["another node on this broker", "has no leader"] {
        assert!(
            scene
                .sites
                .iter()
                .all(|site| !site.process().log().contains(mistake)),
            "{mistake}"
        );
    }
    pauses
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and MariaDB: run tests/run"]
fn a_cluster_loses_nothing_with_its_leader() {
    let _turn = turn();
    kill_leaders("cluster", 1);
}
