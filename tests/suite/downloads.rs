//! The file server, and downloads that go wrong.

use std::io::Write;
use std::time::Duration;

use serde_json::json;

use crate::harness::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_02_a_file_that_changes_before_its_download_arrives_as_its_latest_version() {
    let world = World::new();
    let (spy, (src, dst, proxy)) = (world.spy(), world.proxied_pair("", ""));
    proxy.set(Behaviour::Away);
    for name in ["grown", "rewritten"] {
        src.out().write(name, noise(1, MIB));
        spy.receipt(name, "retrying");
    }
    // While the writers hold them open, the announced version is gone and no new one is announced.
    let mut grown = std::fs::File::options()
        .append(true)
        .open(src.out().at("grown"))
        .unwrap();
    let mut rewritten = std::fs::File::options()
        .write(true)
        .open(src.out().at("rewritten"))
        .unwrap();
    grown.write_all(b"more").unwrap();
    rewritten.write_all(&noise(2, MIB / 2)).unwrap();
    proxy.set(Behaviour::Pass);
    dst.wait_problem("the file is changing");
    assert_eq!(dst.inbox().names(), [""; 0]);

    drop((grown, rewritten));
    dst.inbox().wait_to_equal(&src.out());
    spy.wait_for(2, json!({ "outcome": "superseded" }));
    dst.inbox().wait_until_tidy();
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_03_other_bytes_are_not_saved_and_a_receipt_says_why() {
    let world = World::new();
    let (spy, (src, dst, proxy)) = (world.spy(), world.proxied_pair("", ""));
    let lies = [
        ("same-size", noise(9, 100 * KIB), "its hash differs"),
        (
            "error-page",
            b"<h1>Please log in</h1>".into(),
            "it is shorter",
        ),
        ("endless", noise(9, MIB), "longer than the announced file"),
    ];
    for (seed, (name, lie, reason)) in (0..).zip(lies) {
        proxy.set(Behaviour::Serve(lie));
        src.out().write(name, noise(seed, 100 * KIB));
        let receipt = spy.receipt(name, "retrying");
        assert!(
            receipt["reason"].as_str().unwrap().contains(reason),
            "{receipt}"
        );
    }
    assert_eq!(dst.inbox().names(), [""; 0]);
    src.wait_status("the producer to know", |status| {
        status["shares"][0]["subscribers"][0]["last_failure"].is_string()
    });

    proxy.set(Behaviour::Pass);
    dst.inbox().wait_to_equal(&src.out());
    dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_10_a_file_deleted_during_its_download_stays_absent() {
    let world = World::new();
    let (spy, (src, dst, proxy)) = (world.spy(), world.proxied_pair("", MIRROR));
    proxy.set(Behaviour::StallAfter(MIB));
    src.out().write("doomed", noise(1, 4 * MIB));
    proxy.wait_for_stall();
    src.out().remove("doomed");
    spy.receipt("doomed", "superseded");
    proxy.set(Behaviour::Pass);

    // The content can be had again, under another name, when the old notice comes once more.
    src.out().write("twin", noise(1, 4 * MIB));
    dst.inbox().wait_to_equal(&src.out());
    let old = spy.notice("doomed");
    spy.announce(&old["epoch"], json!([old]));
    spy.wait_for(2, json!({ "path": "doomed", "outcome": "superseded" }));
    dst.inbox().wait_until_tidy();
    assert_eq!(dst.inbox().names(), ["twin"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_11_after_kill_9_only_the_rest_of_a_large_file_is_fetched() {
    let world = World::new();
    let (src, mut dst, proxy) = world.proxied_pair("", "");
    proxy.set(Behaviour::StallAfter(32 * MIB));
    src.out().write("large", noise(1, 64 * MIB));
    until("half of the file", || dst.inbox().work_bytes() > 31 * MIB);
    dst.kill();
    assert!(!dst.inbox().has("large"));

    let held = dst.inbox().work_bytes();
    proxy.set(Behaviour::Pass);
    dst.start();
    dst.inbox().wait_to_equal(&src.out());
    assert_eq!(dst.subscribed("received_bytes"), 64 * MIB - held);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_cut_connection_costs_no_bytes_twice() {
    let world = World::new();
    let (spy, (src, dst, proxy)) = (world.spy(), world.proxied_pair("", ""));
    proxy.set(Behaviour::StallAfter(MIB));
    src.out().write("cut", noise(1, 3 * MIB));
    until("the first bytes", || dst.inbox().work_bytes() > 0);
    proxy.set(Behaviour::Away);
    spy.receipt("cut", "retrying");
    proxy.set(Behaviour::Pass);
    dst.inbox().wait_to_equal(&src.out());
    assert_eq!(dst.subscribed("received_bytes"), 3 * MIB);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_12_a_file_arrives_within_30_s_of_the_servers_return() {
    let world = World::new();
    let (spy, (src, dst, proxy)) = (world.spy(), world.proxied_pair("", ""));
    proxy.set(Behaviour::Away);
    src.out().write("late", noise(1, 100 * KIB));
    // The sixth try comes after 15 s, and is followed by the longest wait so far.
    spy.wait_for(6, json!({ "outcome": "retrying" }));
    dst.run(&["status"]).expect(
        1,
        "1 being retried, such as late: cannot reach http://127.0.0.1",
    );
    proxy.set(Behaviour::Pass);
    within(Duration::from_secs(30), "the file", || {
        dst.inbox().at("late").metadata()
    });
    dst.inbox().wait_to_equal(&src.out());
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_13_without_hold_a_file_deleted_before_it_is_collected_is_parked_as_gone() {
    let world = World::new();
    let (spy, (src, mut dst)) = (world.spy(), world.pair("", ""));
    dst.stop();
    src.out().write("fleeting", noise(1, 100 * KIB));
    src.wait_announced(1);
    src.out().remove("fleeting");
    src.wait_announced(2);
    dst.start();

    let parked = dst.wait_parked(1).remove(0);
    assert_eq!(
        (&parked["item"], &parked["attempts"]),
        (&json!("fleeting"), &json!(4))
    );
    assert!(
        spy.receipt("fleeting", "parked")["reason"]
            .as_str()
            .unwrap()
            .starts_with("gone")
    );
    dst.run(&["parked", "drop"]).expect(2, "--all");
    dst.run(&["parked", "drop", "999"])
        .expect(2, "nothing is parked as 999");
    dst.run(&["parked", "drop", &parked["id"].to_string()])
        .expect(0, "1 dropped");
    dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_file_is_parked_at_its_deadline_and_can_be_retried() {
    let world = World::new();
    let (src, dst, proxy) = world.proxied_pair("", "retry_for = '1s'");
    proxy.set(Behaviour::Serve(b"no".into()));
    src.out().write("stuck", noise(1, 100 * KIB));
    dst.wait_parked(1);
    dst.run(&["parked", "list"])
        .expect(0, "stuck")
        .expect(0, "not the announced file");
    dst.wait_status("the parked state", |status| {
        status["subscriptions"][0]["state"] == "parked" && status["ok"] == false
    });
    src.wait_status("the producer to know", |status| {
        status["shares"][0]["subscribers"][0]["parked"] == 1
    });

    proxy.set(Behaviour::Pass);
    dst.run(&["parked", "retry"])
        .expect(0, "1 will be tried again");
    dst.inbox().wait_to_equal(&src.out());
    dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn downloads_run_side_by_side() {
    let world = World::new();
    let (src, dst, proxy) = world.proxied_pair("", "parallel = 3");
    proxy.set(Behaviour::StallAfter(MIB));
    (0..5).for_each(|n| src.out().write(n.to_string(), noise(n, 2 * MIB)));
    until("three halves", || dst.inbox().work_bytes() > 5 * MIB / 2);
    assert!(proxy.carried() < 4 * MIB);
    proxy.set(Behaviour::Pass);
    dst.inbox().wait_to_equal(&src.out());
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_download_follows_a_server_that_moved_and_has_a_new_certificate() {
    let world = World::new();
    let (mut src, dst, proxy) = world.proxied_pair("", "");
    proxy.set(Behaviour::Away);
    src.out().write("a", noise(1, 100 * KIB));
    dst.wait_problem("being retried");
    src.stop();
    src.configure(&sharing("tls = true", ""));
    src.start();
    dst.inbox().wait_to_equal(&src.out());
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn tls_trusts_the_pinned_certificate_or_a_named_authority_and_no_other() {
    let (world, keys) = (World::new(), setting("TOWPATH_TEST_RABBITMQ"));
    let (spy, mut src) = (world.spy(), world.producer("tls = true", "").started());
    let dst = world.subscriber("dst", "via = 'http'").started();
    dst.wait_in_sync();
    src.out().write("pinned", noise(1, 100 * KIB));
    dst.inbox().wait_to_equal(&src.out());
    let mut forged = spy.notice("pinned");
    assert!(forged["url"].as_str().unwrap().starts_with("https://"));
    (forged["path"], forged["seq"], forged["blake3"]) =
        (json!("forged"), json!(1), json!("0".repeat(64)));
    spy.publish(json!({
        "v": 1, "kind": "files", "source": src.name, "share": "grid", "epoch": forged["epoch"], "pin": "0".repeat(64), "items": [forged],
    }));
    dst.wait_problem("not the one that the notice pins");

    src.stop();
    src.configure(&sharing(
        &format!("tls_cert = '{keys}/server.pem'\ntls_key = '{keys}/server.key'"),
        "",
    ));
    src.start();
    let trusting = world
        .node(
            "trusting",
            &format!("ca_file = '{keys}/ca.pem'\n{}", subscribing("via = 'http'")),
        )
        .started();
    trusting.inbox().wait_to_equal(&src.out());
    world
        .subscriber("doubting", "via = 'http'")
        .started()
        .wait_problem("certificate");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_server_gives_ranges_of_announced_versions_and_nothing_else() {
    let (world, content) = (World::new(), noise(1, 100_000));
    let (spy, src) = (world.spy(), world.producer("", "").started());
    src.out().write("a", &content);
    src.out().write("secret.tmp", "secret");
    let url = spy.notice("a")["url"].as_str().unwrap().to_owned();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let get = |url: &str, range: &str| {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap();
        runtime.block_on(async {
            let response = client.get(url).header("range", range).send().await.unwrap();
            (
                response.status().as_u16(),
                response.bytes().await.unwrap().to_vec(),
            )
        })
    };
    assert!(get(&url, "") == (200, content.clone()));
    assert!(get(&url, "bytes=10-19") == (206, content[10..20].into()));
    assert!(get(&url, "bytes=99990-") == (206, content[99_990..].into()));
    assert!(get(&url, "bytes=99990-200000") == (206, content[99_990..].into()));
    assert!(get(&url, "bytes=-5") == (206, content[99_995..].into()));
    assert_eq!(get(&url, "bytes=100000-").0, 416);

    let ((base, ticket), other) = (url.rsplit_once('/').unwrap(), blake3::hash(b"secret"));
    let (hash, token) = ticket.split_once('-').unwrap();
    for guess in [
        hash,
        &format!("{hash}-{}", "0".repeat(32)),
        &format!("{other}-{token}"),
        "a",
        "secret.tmp",
        "..%2Ftowpath.toml",
    ] {
        assert_eq!(get(&format!("{base}/{guess}"), "").0, 404, "{guess}");
    }
    src.out().write("a", "replaced");
    src.wait_announced(2);
    assert_eq!(get(&url, "").0, 410);
    assert!(!src.process().log().contains(token));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_stalled_producer_holds_up_no_other_of_a_wildcard_subscription() {
    let (world, proxy) = (World::new(), Proxy::start());
    let (name, advertise) = (
        world.name("radar"),
        format!("advertise = '{}'", proxy.url()),
    );
    let share = format!("[[share]]\nname = '{name}'\npath = 'out'");
    let [stalled, well] = [("stalled", advertise.as_str()), ("well", "")].map(|(role, keys)| {
        let node = world.node(role, &format!("{keys}\n{share}"));
        (0..70).for_each(|n| node.out().write(n.to_string(), noise(n, 20 * KIB)));
        node
    });
    let stalled = stalled.started();
    proxy.forward_to(&stalled.server());
    proxy.set(Behaviour::StallAfter(0));
    let dst = world
        .node(
            "dst",
            &format!("[[subscribe]]\nfrom = '*.{name}'\npath = 'in/{{source}}'\nvia = 'http'"),
        )
        .started();
    proxy.wait_for_stall();
    let well = well.started();
    dst.folder(&format!("in/{}", well.name))
        .wait_to_equal(&well.out());
}
