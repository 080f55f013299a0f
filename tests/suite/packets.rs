//! Content over the broker.

use std::io::Write;

use crate::harness::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_gib_crosses_by_packets_in_little_memory_and_resumes_after_kill_9() {
    const GIB: usize = 1024 * MIB;
    let world = World::new();
    let (spy, (mut src, mut dst)) = (world.spy(), world.pair("via = 'broker'", ""));
    let mut file = std::fs::File::create(src.out().at("huge")).unwrap();
    (0..64).for_each(|seed| file.write_all(&noise(seed, GIB / 64)).unwrap());
    drop(file);
    assert!(spy.notice("huge")["url"].is_null());

    let queues = [
        format!("Q.reply.{}", dst.name),
        format!("Q.control.{}", src.name),
    ];
    let watch = |src: &Node, dst: &Node, goal: usize| {
        until("the packets", || {
            queues
                .iter()
                .for_each(|queue| assert!(spy.depth(queue).unwrap() <= 32, "{queue}"));
            dst.inbox().work_bytes() >= goal || dst.inbox().has("huge")
        });
        assert!(
            src.peak_memory().max(dst.peak_memory()) < 100 * MIB,
            "{} {}",
            src.peak_memory(),
            dst.peak_memory()
        );
    };
    watch(&src, &dst, GIB / 4);
    dst.kill();
    let held = dst.inbox().work_bytes();
    assert!(!dst.inbox().has("huge") && spy.depth(&queues[0]).unwrap() <= 16);
    dst.start();
    watch(&src, &dst, GIB / 2);
    src.kill();
    src.start();
    watch(&src, &dst, usize::MAX);

    dst.inbox().wait_to_equal(&src.out());
    let fetched = dst.subscribed("received_bytes");
    assert!(
        (GIB - held..GIB - held + 8 * MIB).contains(&fetched),
        "{fetched} after {held}"
    );
    assert!(!src.process().log().contains("serving files"));
    dst.run(&["status"]).expect(
        0,
        "content comes as packets over the broker: the share has via",
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn packets_take_over_while_the_url_cannot_be_reached_and_status_says_why() {
    let world = World::new();
    let (src, dst, proxy) = world.proxied_pair("", "via = 'auto'");
    proxy.set(Behaviour::Away);
    src.out().write("by-packets", noise(1, 3 * MIB));
    dst.inbox().wait_to_equal(&src.out());
    dst.wait_in_sync();
    dst.run(&["status"]).expect(
        0,
        &format!(
            "content comes as packets over the broker: cannot reach {}",
            proxy.url()
        ),
    );

    proxy.set(Behaviour::Pass);
    let mut seed = 1;
    dst.wait_status("the URL to be tried again", |status| {
        status["subscriptions"][0]["via_broker"].is_null() || {
            seed += 1;
            src.out().write("probe", noise(seed, 20 * KIB));
            dst.inbox().wait_for("probe", noise(seed, 20 * KIB));
            false
        }
    });
    assert!(proxy.carried() > 0);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_url_that_leads_to_the_subscribers_own_server_is_no_obstacle() {
    // So it goes when two machines both keep the default `listen` on loopback.
    let world = World::new();
    let dst = world.node("dst", &sharing("", &subscribing("")));
    dst.out().write("its-own", "x");
    let dst = dst.started();
    let src = world
        .producer(&format!("advertise = 'http://{}'", dst.server()), "")
        .started();
    src.out().write("a", noise(1, MIB));
    dst.inbox().wait_to_equal(&src.out());
    assert!(
        dst.status()["subscriptions"][0]["via_broker"]
            .as_str()
            .unwrap()
            .contains("404")
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_file_that_is_gone_is_parked_by_packets_too() {
    let world = World::new();
    let (src, mut dst) = world.pair("via = 'broker'", "");
    dst.stop();
    src.out().write("fleeting", noise(1, 100 * KIB));
    src.wait_announced(1);
    src.out().remove("fleeting");
    src.wait_announced(2);
    dst.start();
    assert!(
        dst.wait_parked(1)[0]["reason"]
            .as_str()
            .unwrap()
            .starts_with("gone")
    );
}

#[test]
fn the_largest_packets_work_on_the_embedded_bus() {
    let world = World::on("embedded");
    let node = world
        .producer(
            "packet_size = '1MiB'",
            &format!("via = 'broker'\n{}", subscribing("")),
        )
        .started();
    node.out().write("a", noise(1, 5 * MIB + 1));
    node.inbox().wait_to_equal(&node.out());
}
