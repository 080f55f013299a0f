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
    let end = world.node("end", &subscribing(MIRROR).replace("src@", "three@")).started();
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
    let mut ring = [("a", "c"), ("b", "a"), ("c", "b")].map(|(role, upstream)| relay(&world, role, upstream));
    ring.iter().for_each(|node| _ = node.wait_in_sync());
    let rest = |ring: &[Node; 3]| {
        // A whole turn without a change is rest: nothing is on its way, and nothing is left to cause more.
        eventually("rest", || {
            let seqs = || ring.each_ref().map(|node| node.shared("seq"));
            let before = seqs();
            (0..3).for_each(|n| ring[(n + 1) % 3].wait_level_with(&ring[n]));
            Some(before).filter(|before| *before == seqs()).ok_or(before)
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
        (0..3).for_each(|n| ring[n].inbox().write(format!("from-{n}"), format!("{round}")));
    }
    ring[0].inbox().remove("report");
    rest(&ring);
    for node in &ring {
        assert_eq!(node.inbox().names(), ["from-0", "from-1", "from-2"]);
        assert!(node.inbox().names().iter().all(|name| node.inbox().read(name) == b"49"));
        node.run(&["verify", "--repair"]).expect(0, "3 files, no difference");
    }
}
