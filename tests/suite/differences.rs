//! How few bytes cross the link. The proxy counts them, headers and all.

use serde_json::json;

use crate::harness::*;

/// Makes a change, waits for the mirror to follow, and returns the bytes that this took over HTTP.
fn cost((src, dst, proxy): &(Node, Node, Proxy), change: impl FnOnce(&Folder)) -> usize {
    let before = proxy.carried();
    change(&src.out());
    dst.inbox().wait_to_equal(&src.out());
    proxy.carried() - before
}

fn text(size: usize) -> Vec<u8> {
    (0..)
        .flat_map(|n| format!("station-{},2026-01-01,{}\n", n % 97, n % 41).into_bytes())
        .take(size)
        .collect()
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn one_mib_inserted_into_256_moves_under_three() {
    let (world, mut content) = (World::new(), noise(1, 256 * MIB));
    let pair = world.proxied_pair("", MIRROR);
    assert!(cost(&pair, |out| out.write("large", &content)) > 256 * MIB);
    content.splice(100 * MIB + 7..100 * MIB + 7, noise(2, MIB));
    let moved = cost(&pair, |out| out.write("large", &content));
    assert!((MIB..3 * MIB).contains(&moved), "{moved}");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_changed_grown_or_shifted_file_moves_its_changes_and_a_copy_or_rename_nothing() {
    let (world, mut content) = (World::new(), noise(1, 20 * MIB));
    let pair = world.proxied_pair("", MIRROR);
    cost(&pair, |out| out.write("a", &content));
    let edits: [fn(&mut Vec<u8>); 5] = [
        |content| content[5 * MIB] ^= 1,
        |content| content.extend(noise(2, 50 * KIB)),
        |content| drop(content.drain(..12_345)),
        |content| content.rotate_left(7 * MIB),
        |content| content.truncate(9 * MIB),
    ];
    for (number, edit) in edits.into_iter().enumerate() {
        edit(&mut content);
        let moved = cost(&pair, |out| out.write("a", &content));
        assert!(moved < 250 * KIB, "edit {number} moved {moved}");
    }
    assert_eq!(cost(&pair, |out| out.write("copy", &content)), 0);
    assert_eq!(cost(&pair, |out| out.rename("a", "renamed")), 0);
    assert_eq!(cost(&pair, |out| out.backdate("renamed", 3)), 0);
    assert!(cost(&pair, |out| out.write("copy", noise(3, 9 * MIB))) < 9 * MIB + 100 * KIB);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn differences_travel_as_packets_too() {
    let (world, mut content) = (World::new(), noise(1, 20 * MIB));
    // With such small packets, the list of chunks takes several.
    let (src, dst) = (
        world.producer("packet_size = '8KiB'", "via = 'broker'"),
        world.subscriber("dst", MIRROR),
    );
    src.out().write("a", &content);
    dst.inbox().write(
        "a",
        [
            &noise(2, 999),
            &content[..15 * MIB],
            &content[15 * MIB + 100 * KIB..],
        ]
        .concat(),
    );
    let (src, dst) = (src.started(), dst.started());
    dst.inbox().wait_to_equal(&src.out());
    content[0] ^= 1;
    src.out().write("a", &content);
    dst.inbox().wait_to_equal(&src.out());
    assert!(dst.subscribed("received_bytes") < 400 * KIB);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_file_that_grows_during_its_download_keeps_what_has_come() {
    let world = World::new();
    let (spy, (src, dst, proxy)) = (world.spy(), world.proxied_pair("", ""));
    proxy.set(Behaviour::StallAfter(8 * MIB));
    src.out().write("log", noise(1, 10 * MIB));
    until("most of the file", || dst.inbox().work_bytes() > 7 * MIB);
    src.out().write("log", noise(1, 11 * MIB));
    spy.wait_for(1, json!({ "outcome": "superseded" }));
    dst.inbox().wait_to_equal(&src.out());
    assert!(dst.subscribed("received_bytes") < 13 * MIB);
    dst.inbox().wait_until_tidy();
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn zstd_is_used_where_it_pays_on_either_way() {
    let world = World::new();
    let pair = world.proxied_pair("", "");
    assert!(cost(&pair, |out| out.write("text", text(5 * MIB))) < MIB);
    assert!(cost(&pair, |out| out.write("zeros", vec![0; 30 * MIB])) < 50 * KIB);
    assert!(
        cost(&pair, |out| out
            .write("mixed", [noise(1, MIB), text(3 * MIB)].concat()))
            < 2 * MIB
    );
    let before = pair.1.subscribed("received_bytes");
    cost(&pair, |out| out.write("noise", noise(2, 2 * MIB)));
    assert_eq!(pair.1.subscribed("received_bytes") - before, 2 * MIB);

    let by_packets = world.subscriber("packets", "via = 'broker'").started();
    let plain = world.subscriber("plain", "compress = false").started();
    for node in [&by_packets, &plain] {
        node.inbox().wait_to_equal(&pair.0.out());
    }
    assert!(by_packets.subscribed("received_bytes") < 5 * MIB);
    assert_eq!(plain.subscribed("received_bytes"), 41 * MIB);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn bandwidth_caps_downloads_packets_and_small_files_together() {
    let world = World::new();
    let src = world.producer("", "").started();
    let nodes = ["http", "broker"].map(|via| {
        world
            .subscriber(via, &format!("via = '{via}'\nbandwidth = '1MiB/s'"))
            .started()
    });
    nodes.iter().for_each(|node| _ = node.wait_in_sync());
    let start = std::time::Instant::now();
    (0..4).for_each(|n| src.out().write(format!("large-{n}"), noise(n, MIB)));
    (10..138).for_each(|n| src.out().write(format!("small-{n}"), noise(n, 16 * KIB)));
    // A cap is a least time, which no load on the machine can undercut.
    std::thread::scope(|threads| {
        for node in &nodes {
            threads.spawn(|| {
                node.inbox().wait_to_equal(&src.out());
                assert!(start.elapsed().as_secs_f64() > 5.5, "{:?}", start.elapsed());
            });
        }
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn rotations_twins_and_renames_during_a_download_move_each_content_once() {
    let world = World::new();
    let pair @ (src, dst, proxy) = &world.proxied_pair("", MIRROR);
    cost(pair, |out| {
        (1..)
            .zip(["log", "log.1", "log.2"])
            .for_each(|(seed, name)| out.write(name, noise(seed, MIB)))
    });
    let rotate = |out: &Folder| {
        [("log.2", "log.3"), ("log.1", "log.2"), ("log", "log.1")]
            .iter()
            .for_each(|(from, to)| out.rename(from, to));
        out.write("log", "");
    };
    assert_eq!(cost(pair, rotate), 0);
    let swap = |out: &Folder| {
        [("log.2", "x.tmp"), ("log.3", "log.2"), ("x.tmp", "log.3")]
            .iter()
            .for_each(|(from, to)| out.rename(from, to))
    };
    assert_eq!(cost(pair, swap), 0);

    let before = dst.subscribed("received_bytes");
    proxy.set(Behaviour::StallAfter(8 * MIB));
    src.out().write("large", noise(9, 12 * MIB));
    proxy.wait_for_stall();
    ["twin", "triplet"]
        .iter()
        .for_each(|name| src.out().write(name, noise(9, 12 * MIB)));
    dst.wait_status("all three", |status| {
        status["subscriptions"][0]["backlog"] == 3
    });
    src.out().rename("large", "renamed");
    dst.inbox().wait_to_equal(&src.out());
    let moved = dst.subscribed("received_bytes") - before;
    assert!(moved < 13 * MIB, "{moved}");
    dst.inbox().wait_until_tidy();
}
