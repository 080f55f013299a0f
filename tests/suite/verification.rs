//! `verify`, by hand and on a schedule.

use serde_json::json;

use crate::harness::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_20_repair_restores_a_mirror_and_does_not_refill_a_collect_folder() {
    let world = World::new();
    let (src, mirror) = world.pair("", MIRROR);
    let collector = world.subscriber("collector", "").started();
    (0..300).for_each(|n| {
        src.out().write(
            format!("sub/{n}"),
            noise(n, if n < 3 { 50 * KIB } else { 10 }),
        )
    });
    for node in [&mirror, &collector] {
        node.inbox().wait_to_equal(&src.out());
        node.run(&["verify"]).expect(0, "300 files");
        node.inbox().remove("sub/0");
        node.inbox().write("sub/5", "edited");
        // Its size and mtime give nothing away.
        let mtime = node
            .inbox()
            .at("sub/1")
            .metadata()
            .unwrap()
            .modified()
            .unwrap();
        node.inbox().write("sub/1", noise(999, 50 * KIB));
        std::fs::File::open(node.inbox().at("sub/1"))
            .unwrap()
            .set_modified(mtime)
            .unwrap();
    }

    let found = mirror.run(&["verify", "--json"]).expect(1, "").json();
    let mut differences = found["results"][0]["differences"]
        .as_array()
        .unwrap()
        .clone();
    differences.sort_by_key(|difference| difference["path"].to_string());
    let expected = [
        ("sub/0", "missing"),
        ("sub/1", "different"),
        ("sub/5", "different"),
    ];
    assert_eq!(
        differences,
        expected.map(|(path, kind)| json!({ "path": path, "kind": kind }))
    );
    mirror
        .run(&["status"])
        .expect(1, "the last verification left 3 different");

    let sent = src.shared("sent_bytes");
    mirror
        .run(&["verify", "--repair", &format!("{}.grid", src.name)])
        .expect(0, "3 differences, repaired");
    mirror.inbox().wait_to_equal(&src.out());
    assert_eq!(src.shared("sent_bytes") - sent, 100 * KIB + 10);
    mirror.wait_in_sync();

    collector
        .run(&["verify", "--repair"])
        .expect(0, "each saved here once");
    assert!(!collector.inbox().has("sub/0"));
    assert_eq!(collector.inbox().read("sub/5"), b"edited");
    collector
        .run(&["verify", "other"])
        .expect(2, "no subscription \"other\"");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_repair_that_fails_is_reported_as_a_difference() {
    let world = World::new();
    let (src, dst, proxy) = world.proxied_pair("", MIRROR);
    src.out().write("a", noise(1, 50 * KIB));
    dst.inbox().wait_to_equal(&src.out());
    dst.inbox().remove("a");
    proxy.set(Behaviour::Serve(b"no".into()));
    dst.run(&["verify", "--repair"]).expect(1, "missing   a");
}

#[test]
fn a_scheduled_check_mends_a_mirror_and_is_recorded() {
    let world = World::on("embedded");
    let mut node = world
        .producer("", &subscribing(&format!("{MIRROR}\nverify_every = '1s'")))
        .started();
    node.out().write("a", "x");
    node.inbox().wait_to_equal(&node.out());
    node.inbox().write("a", "edited");
    node.inbox().wait_to_equal(&node.out());

    node.reload(&sharing(
        "",
        &subscribing(&format!("{MIRROR}\nverify_every = '1s'\nrepair = false")),
    ));
    node.inbox().remove("a");
    node.wait_problem("the last verification left 1 different");
    node.stop();
    node.configure(&sharing(
        "",
        &subscribing(&format!("{MIRROR}\nverify_every = 'never'")),
    ));
    node.start();
    assert_eq!(
        node.status()["subscriptions"][0]["last_verify"]["differences"],
        json!([{ "path": "a", "kind": "missing" }])
    );
    assert!(!node.inbox().has("a"));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_share_that_is_being_written_verifies_clean() {
    let world = World::new();
    let (src, dst) = world.pair("", MIRROR);
    std::thread::scope(|threads| {
        let verifier = threads
            .spawn(|| (0..5).for_each(|_| _ = dst.run(&["verify"]).expect(0, "no difference")));
        for n in (0..).take_while(|_| !verifier.is_finished()) {
            src.out().write(format!("{}", n % 50), n.to_string());
            let _ = std::fs::remove_file(src.out().at(format!("{}", (n + 25) % 50)));
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    });
    dst.inbox().wait_to_equal(&src.out());
}

#[test]
fn a_mirror_file_that_was_only_touched_is_mended_and_still_follows_a_delete() {
    let world = World::on("embedded");
    let node = world.producer("", &subscribing(MIRROR)).started();
    for name in ["touched", "chmodded", "deleted"] {
        node.out().write(name, noise(1, 20 * KIB));
    }
    node.wait_announced(3);
    node.wait_level_with(&node);
    node.inbox().backdate("touched", 5);
    node.inbox().backdate("deleted", 5);
    node.inbox().chmod("chmodded", 0o600);
    node.out().remove("deleted");
    node.inbox().wait_gone("deleted");
    node.run(&["verify", "--repair"])
        .expect(0, "2 differences, repaired");
    node.inbox().wait_to_equal(&node.out());
}
