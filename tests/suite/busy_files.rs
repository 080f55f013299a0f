//! Files that change again before they have arrived.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, thread};

use crate::harness::*;
use crate::writers::append;

/// Runs `write` again and again, with a rising number, for as long as `watch` runs.
fn while_writing(pause: Duration, write: impl Fn(u64) + Sync, watch: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        scope.spawn(|| {
            for number in (0..).take_while(|_| !stopped.load(Relaxed)) {
                write(number);
                thread::sleep(pause);
            }
        });
        watch();
    });
}

/// A content that starts with the seed from which it can be made again.
fn version(number: u64, size: usize) -> Vec<u8> {
    [&number.to_le_bytes()[..], &noise(number, size)].concat()
}

/// Waits until so many different versions have been seen, each of them whole.
fn wait_for_versions(folder: &Folder, name: &str, count: usize) {
    let mut seen = std::collections::BTreeSet::new();
    until(&format!("{count} versions of {name}"), || {
        if let Ok(content) = fs::read(folder.at(name)) {
            let number = u64::from_le_bytes(*content.first_chunk().unwrap());
            assert!(
                content == version(number, content.len() - 8),
                "{name} is torn"
            );
            seen.insert(number);
        }
        seen.len() >= count
    });
}

/// The bytes that a node has read so far, from files and sockets.
fn bytes_read(node: &Node) -> usize {
    let counts = fs::read_to_string(format!("/proc/{}/io", node.process().id())).unwrap();
    counts.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn a_file_that_is_replaced_more_often_than_it_settles_arrives() {
    for keys in ["settle = '2s'", "watch = 'poll'"] {
        let world = World::on("embedded");
        let node = world
            .producer("", &format!("{keys}\n{}", subscribing("")))
            .started();
        let write = |number| {
            node.folder("").write("draft", version(number, 30 * KIB));
            node.folder("").rename("draft", "out/renamed");
            node.out().write("rewritten", version(number, 30 * KIB));
        };
        while_writing(Duration::from_millis(700), write, || {
            wait_for_versions(&node.inbox(), "renamed", 2);
            wait_for_versions(&node.inbox(), "rewritten", 2);
        });
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_file_that_is_replaced_faster_than_it_travels_arrives() {
    let world = World::new();
    let src = world.producer("", "").started();
    let subscribers = [("http", MIRROR), ("broker", "")].map(|(via, mode)| {
        world
            .subscriber(via, &format!("{mode}\nvia = '{via}'\nbandwidth = '1MB/s'"))
            .started()
    });
    subscribers.iter().for_each(|dst| drop(dst.wait_in_sync()));
    let write = |number| {
        src.folder("").write("draft", version(number, 2 * MIB));
        src.folder("").rename("draft", "out/renamed");
        src.out()
            .write("rewritten", version(number + 1000, 2 * MIB));
    };
    while_writing(Duration::from_secs(1), write, || {
        for dst in &subscribers {
            wait_for_versions(&dst.inbox(), "renamed", 2);
            wait_for_versions(&dst.inbox(), "rewritten", 2);
        }
    });
    for dst in &subscribers {
        dst.wait_level_with(&src);
        dst.inbox().wait_to_equal(&src.out());
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_first_sync_that_takes_over_a_minute_is_not_called_well() {
    let world = World::new();
    let src = world.producer("", "");
    src.out().write("large", noise(1, 20 * MIB));
    let src = src.started();
    src.wait_in_sync();
    let dst = world.subscriber("dst", "bandwidth = '50KB/s'").started();
    let status = dst.wait_problem("large has waited");
    assert_eq!(status["subscriptions"][0]["state"], "first_sync");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_newer_version_does_not_reset_the_lag() {
    let world = World::new();
    let (src, dst, proxy) = world.proxied_pair("", MIRROR);
    proxy.set(Behaviour::Away);
    let write = |number| src.out().write("latest", version(number, 30 * KIB));
    while_writing(Duration::from_millis(500), write, || {
        dst.wait_status("lag", |status| {
            status["subscriptions"][0]["lag_seconds"].as_u64() >= Some(8)
        });
    });
    proxy.set(Behaviour::Pass);
    dst.inbox().wait_to_equal(&src.out());
    assert_eq!(dst.wait_in_sync()["subscriptions"][0]["lag_seconds"], 0);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn both_sides_work_in_step_with_what_is_appended() {
    const SIZE: usize = 200 * MIB;
    let world = World::new();
    let (src, dst) = world.pair("", MIRROR);
    let collector = world
        .subscriber("collector", "include = ['nothing']")
        .started();
    let log = src.out().at("log");
    let size =
        |node: &Node| fs::metadata(node.inbox().at("log")).map_or(0, |file| file.len() as usize);
    let append_and_follow = |line: u64| {
        append(&log, noise(line, KIB));
        until("the line", || {
            size(&dst) == fs::metadata(&log).unwrap().len() as usize
        });
    };
    src.out().write("log", noise(0, SIZE));
    // The first appends have each side read the file, once or twice.
    (1..5).for_each(append_and_follow);
    let before = [&src, &dst].map(bytes_read);
    (5..45).for_each(append_and_follow);
    for (node, before) in [&src, &dst].into_iter().zip(before) {
        let read = bytes_read(node) - before;
        assert!(
            read < 5 * SIZE,
            "{} read {} MiB for 40 lines",
            node.name,
            read / MIB
        );
    }

    // A change that no sample meets is found when the file is read whole.
    let file = fs::File::options().write(true).open(&log).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"changed", 1_000_000).unwrap();
    append(&log, "the end");
    drop(file);
    collector.reload(&subscribing(""));
    let whole = fs::read(&log).unwrap();
    until("the collected file", || collector.inbox().has("log"));
    collector.inbox().wait_for("log", &whole);
    dst.inbox().wait_for("log", &whole);
}
