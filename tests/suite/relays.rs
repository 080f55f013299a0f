//! Nodes that share the folder they subscribe into.

use serde_json::json;

use crate::harness::*;

fn relay(world: &World, role: &str, upstream: &str) -> Node {
    let node = world.node(
        role,
        &format!(
            "[[share]]\nname = 'grid'\npath = 'in'\n{}",
            subscribing(MIRROR).replace("src@", &format!("{upstream}@"))
        ),
    );
    node.run(&["check"]).expect(0, "share grid");
    node.started()
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_file_passes_three_relays() {
    let world = World::new();
    let src = world.producer("", "").started();
    let relays = [("one", "src"), ("two", "one"), ("three", "two")]
        .map(|(role, upstream)| relay(&world, role, upstream));
    let end = world
        .node("end", &subscribing(MIRROR).replace("src@", "three@"))
        .started();
    let spy = Spy::start(&world.broker, relays[2].name.clone());

    src.out().write("small", "x");
    src.out().write("day/large", noise(1, 10 * MIB));
    end.inbox().wait_to_equal(&src.out());
    let trail = [&src, &relays[0], &relays[1]].map(|node| format!("{}.grid", node.name));
    assert_eq!(spy.notice("day/large")["trail"], json!(trail));

    src.out().write("day/large", noise(1, 11 * MIB));
    src.out().remove("small");
    end.inbox().wait_to_equal(&src.out());
    assert!(end.subscribed("received_bytes") < 12 * MIB);
    assert_eq!(relays[2].shared("seq"), 4);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_ring_comes_to_rest_on_the_latest_version() {
    let world = World::new();
    let mut ring =
        [("a", "c"), ("b", "a"), ("c", "b")].map(|(role, upstream)| relay(&world, role, upstream));
    ring.iter().for_each(|node| _ = node.wait_in_sync());
    let rest = |ring: &[Node; 3]| {
        // A whole turn without a change is rest: nothing is on its way, and nothing is left to cause more.
        eventually("rest", || {
            let seqs = || ring.each_ref().map(|node| node.shared("seq"));
            let before = seqs();
            (0..3).for_each(|n| ring[(n + 1) % 3].wait_level_with(&ring[n]));
            Some(before)
                .filter(|before| *before == seqs())
                .ok_or(before)
        })
    };

    // The first version is on its way back when the second is written.
    ring[0].stop();
    ring[0].inbox().write("report", "first");
    ring[2].process().signal(rustix::process::Signal::STOP);
    ring[0].start();
    ring[1].wait_announced(1);
    ring[0].inbox().write("report", noise(1, 100 * KIB));
    ring[1].wait_announced(2);
    ring[2].process().signal(rustix::process::Signal::CONT);
    assert_eq!(rest(&ring)[..2], [2, 2]);

    for round in 0..50 {
        (0..3).for_each(|n| {
            ring[n]
                .inbox()
                .write(format!("from-{n}"), format!("{round}"))
        });
    }
    ring[0].inbox().remove("report");
    rest(&ring);
    for node in &ring {
        assert_eq!(node.inbox().names(), ["from-0", "from-1", "from-2"]);
        assert!(
            node.inbox()
                .names()
                .iter()
                .all(|name| node.inbox().read(name) == b"49")
        );
        node.run(&["verify", "--repair"])
            .expect(0, "3 files, no difference");
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_relay_that_lost_its_state_puts_no_stale_copy_over_the_original() {
    let world = World::new();
    let (mut origin, mut other) = (relay(&world, "a", "b"), relay(&world, "b", "a"));
    origin.inbox().write("report", "stale");
    origin.inbox().backdate("report", 1);
    other.inbox().wait_to_equal(&origin.inbox());
    origin.stop();
    other.stop();
    std::fs::remove_dir_all(other.home.join("state")).unwrap();
    origin.inbox().write("report", noise(1, MIB));
    origin.inbox().backdate("report", 0);

    other.start();
    other.wait_problem("are passed on when subscription");
    origin.start();
    other.inbox().wait_for("report", noise(1, MIB));
    origin.wait_level_with(&other);
    assert!(origin.inbox().read("report") == noise(1, MIB));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_relayed_file_that_is_moved_out_and_back_is_passed_on_as_the_relays_own() {
    let world = World::new();
    let (spy, src) = (
        Spy::start(&world.broker, world.name("one")),
        world.producer("", "").started(),
    );
    let relay = relay(&world, "one", "src");
    src.out().write("a", "x");
    assert!(spy.notice("a")["trail"].is_array());
    relay.inbox().rename("a", "../a");
    relay.wait_announced(2);
    relay.inbox().rename("../a", "a");
    assert!(spy.wait_for(1, json!({ "seq": 3 }))[0]["trail"].is_null());
}
