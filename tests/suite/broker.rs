//! Brokers that refuse, restart, forget or overflow.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_15_a_download_may_outlast_the_ack_timeout_and_small_files_pass_it() {
    let rabbit = Rabbit::start(&["consumer_timeout = 2000"]);
    rabbit.control(&[
        "eval",
        "application:set_env(rabbit, channel_tick_interval, 250).",
    ]);
    let world = World::on(&rabbit.url);
    let (spy, (src, dst, proxy)) = (world.spy(), world.proxied_pair("", "parallel = 1"));
    proxy.set(Behaviour::StallAfter(2 * MIB));
    src.out().write("large", noise(1, 20 * MIB));
    proxy.wait_for_stall();
    spy.outlast_the_ack_timeout();
    src.out().write("small", noise(2, 100 * KIB));
    dst.inbox().wait_for("small", noise(2, 100 * KIB));
    assert!(!dst.inbox().has("large"));

    proxy.set(Behaviour::Pass);
    spy.receipt("large", "saved");
    dst.inbox().wait_to_equal(&src.out());
    assert_eq!(
        (dst.subscribed("saved"), dst.subscribed("received_bytes")),
        (2, 20 * MIB + 100 * KIB)
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_16_nothing_is_lost_or_saved_twice_when_the_broker_restarts_or_a_queue_is_purged() {
    let rabbit = Rabbit::start(&[]);
    let world = World::on(&rabbit.url);
    let (src, mut dst) = world.pair("", &format!("{MIRROR}\n{}", on_saved(NOTE_CALL)));
    let write = |numbers: std::ops::Range<u64>| {
        numbers.for_each(|n| {
            src.out().write(
                n.to_string(),
                noise(n, if n % 5 == 0 { 30 * KIB } else { 100 }),
            )
        });
    };
    write(0..100);
    dst.inbox().wait_for("0", noise(0, 30 * KIB));
    std::thread::scope(|threads| {
        threads.spawn(|| rabbit.stop());
        write(100..400);
    });
    for node in [&src, &dst] {
        node.wait_problem("cannot reach the broker");
    }
    write(400..500);
    rabbit.start_again();
    dst.inbox().wait_to_equal(&src.out());
    dst.wait_level_with(&src);
    assert_eq!(dst.subscribed("saved"), 500);

    dst.stop();
    write(500..600);
    src.out().remove("7");
    src.wait_announced(601);
    let (spy, queue) = (world.spy(), format!("Q.{}.grid.{}", src.name, dst.name));
    assert!(spy.purge(&queue) > 0);
    dst.start();
    dst.inbox().wait_to_equal(&src.out());

    spy.delete(&queue);
    write(600..610);
    dst.inbox().wait_to_equal(&src.out());
    dst.wait_level_with(&src);
    assert_eq!((dst.subscribed("saved"), dst.calls().len()), (110, 610));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_21_a_wrong_password_fails_check_and_status_and_is_never_shown() {
    let world = World::on(&setting("TOWPATH_TEST_AMQP").replace(":guest@", ":hunter2@"));
    let src = world.producer("", "").started();
    src.wait_problem("check the user name and password");
    for command in ["check", "status", "tail"] {
        let finished = src.run(&[command]);
        finished.expect(1, "the broker refused the login");
        assert!(!format!("{}{}", finished.out, finished.err).contains("hunter2"));
    }
    assert!(
        !src.process()
            .wait_for("refused the login")
            .contains("hunter2")
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_23_two_subscriptions_of_one_node_survive_an_overflowing_queue() {
    let world = World::new();
    let both = "name = 'temp'\ntopics = ['temp.#']\n[[subscribe]]\nname = 'rest'\nfrom = 'src@.grid'\npath = 'rest'\ntopics = ['#']\nexclude = ['temp/']";
    let (spy, (src, mut dst)) = (world.spy(), world.pair("", both));
    dst.stop();
    for n in 0..20 {
        src.out().write(format!("temp/{n}"), noise(n, 20 * KIB));
        src.out().write(format!("wind/{n}"), n.to_string());
    }
    src.wait_announced(40);
    // These reach the second queue alone, and push every notice out of it.
    spy.publish_many(
        50_001,
        json!({ "v": 1, "kind": "filler", "source": src.name }),
    );
    assert_eq!(
        spy.depth(&format!("Q.{}.grid.{}.rest", src.name, dst.name)),
        Some(50_000)
    );

    dst.start();
    dst.wait_level_with(&src);
    for (folder, topic) in [("in", "temp"), ("rest", "wind")] {
        dst.folder(&format!("{folder}/{topic}"))
            .wait_to_equal(&src.folder(&format!("out/{topic}")));
        assert_eq!(dst.folder(folder).names().len(), 20);
    }
    dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn amqps_quorum_queues_and_a_list_with_a_dead_broker_work_together() {
    let folder = setting("TOWPATH_TEST_RABBITMQ");
    let ports = std::fs::read_to_string(format!("{folder}/ports")).unwrap();
    let (dead, secure) = (
        Proxy::start(),
        format!(
            "amqps://guest:guest@localhost:{}/%2f",
            ports.split(' ').nth(1).unwrap()
        ),
    );
    dead.set(Behaviour::Away);
    let world = World::on(&secure);
    world
        .subscriber("doubting", "")
        .run(&["check"])
        .expect(1, "name its authority in `ca_file`");

    let keys = format!("ca_file = '{folder}/ca.pem'\nqueue_type = 'quorum'");
    let (src, dst) = (
        world.producer(&keys, "").started(),
        world.node("dst", &format!("{keys}\n{}", subscribing(""))),
    );
    let (home, list) = (
        dst.folder(""),
        format!("['{}', '{secure}']", dead.url().replace("http", "amqp")),
    );
    let config = String::from_utf8(home.read("towpath.toml")).unwrap();
    home.write(
        "towpath.toml",
        config.replace(&format!("'{secure}'"), &list),
    );
    dst.run(&["check"])
        .expect(1, "FAILED  broker amqp://127.0.0.1")
        .expect(1, "ok      broker amqps://guest@localhost");

    let dst = dst.started();
    dst.wait_in_sync();
    src.out().write("a", "x");
    dst.inbox().wait_for("a", "x");
}

/// A mailbox that uses quorum queues. It is not started yet.
fn quorum_mailbox(world: &World, role: &str) -> Mailbox {
    let mailbox = world.mailbox(role, "");
    mailbox.configure(&mailbox.config("queue_type = 'quorum'", ""));
    mailbox
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn new_quorum_queues_that_a_crash_of_the_broker_has_broken_are_made_anew_and_no_others() {
    let rabbit = Rabbit::start(&[]);
    let world = World::on(&rabbit.url);
    let [src, sound, forgotten, mut half_made] =
        ["src", "sound", "forgotten", "half"].map(|role| quorum_mailbox(&world, role));
    let (sound, forgotten, mut src) = (sound.away(), forgotten.away(), src.opened());
    src.write_to(&sound, "queued", "x");
    let spy = world.spy();
    until("the letter in the queue", || {
        spy.depth(&sound.queue()).is_some_and(|depth| depth > 0)
    });
    drop(spy);
    src.stop();

    // As if the name of this queue had not reached the broker's disk.
    let id = format!(
        "ra_directory:uid_of(quorum_queues, '%2F_{}')",
        forgotten.queue()
    );
    let forget = format!(
        "ra_directory:unregister_name(quorum_queues, {id}), [dets:sync(T) || T <- dets:all()]."
    );
    rabbit.control(&["eval", &forget]);
    // From here on, the broker records a new queue and then waits for ever to start it.
    rabbit.control(&["eval", "sys:suspend(ra_server_sup_sup)."]);
    half_made.start();
    let listing = "[Name || {resource, _, queue, Name} <- rabbit_amqqueue:list_names()].";
    until("a half made queue", || {
        rabbit
            .control(&["eval", listing])
            .contains(&half_made.queue())
    });
    rabbit.kill();
    half_made.kill();
    rabbit.start_again();

    // The sender is not running, so only the queue can have this letter.
    let mut recipients = [sound, forgotten, half_made];
    recipients
        .iter_mut()
        .for_each(|recipient| recipient.start());
    recipients[0].tray("IN").wait_for("queued", "x");
    for broken in &recipients[1..] {
        broken.process().wait_for("has no leader");
    }
    src.start();
    for recipient in &recipients {
        recipient.wait_status("its queues", |status| {
            status["mailboxes"][0]["state"] != "waiting"
        });
        src.write_to(recipient, "new", "y");
        recipient.tray("IN").wait_for("new", "y");
    }
    until("no mark", || {
        !rabbit.control(&["list_exchanges", "name"]).contains("Q.")
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_new_quorum_queue_that_lacks_a_leader_for_a_moment_keeps_its_letters() {
    let rabbit = Rabbit::start(&[]);
    let world = World::on(&rabbit.url);
    let (mut dst, mut src) = (
        quorum_mailbox(&world, "dst").away(),
        quorum_mailbox(&world, "src").opened(),
    );
    src.write_to(&dst, "queued", "x");
    let spy = world.spy();
    until("the letter in the queue", || {
        spy.depth(&dst.queue()).is_some_and(|depth| depth > 0)
    });
    src.stop();

    let server = format!("quorum_queues, {{'%2F_{}', node()}}", dst.queue());
    let election = format!(
        "ok = ra:stop_server({server}), timer:apply_after(5000, ra, restart_server, [{server}])."
    );
    rabbit.control(&["eval", &election]);
    dst.start();
    dst.tray("IN").wait_for("queued", "x");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_quorum_queue_that_is_made_twice_in_a_row_keeps_its_second_mark_for_the_whole_time() {
    let world = World::new();
    let (spy, dst) = (world.spy(), quorum_mailbox(&world, "dst").opened());
    let deleted_at = Instant::now();
    spy.delete(&dst.queue());
    until("the queue to be back", || spy.depth(&dst.queue()).is_some());
    until("the end of its mark", || !spy.has_exchange(&dst.queue()));
    assert!(deleted_at.elapsed() >= Duration::from_secs(15));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_old_quorum_queue_that_does_not_answer_is_named_and_keeps_its_letters() {
    let rabbit = Rabbit::start(&[]);
    let world = World::on(&rabbit.url);
    let [mut src, mut dst] = ["src", "dst"].map(|role| quorum_mailbox(&world, role).opened());
    until("no mark", || {
        !rabbit.control(&["list_exchanges", "name"]).contains("Q.")
    });
    dst.stop();
    src.write_to(&dst, "queued", "x");
    let spy = world.spy();
    until("the letter in the queue", || {
        spy.depth(&dst.queue()).is_some_and(|depth| depth > 0)
    });
    src.stop();

    rabbit.control(&["eval", &format!("sys:suspend('%2F_{}').", dst.queue())]);
    dst.start();
    dst.wait_problem(&format!("the queue {} does not answer", dst.queue()));
    rabbit.control(&["eval", &format!("sys:resume('%2F_{}').", dst.queue())]);
    dst.tray("IN").wait_for("queued", "x");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_second_node_with_one_name_does_nothing_until_the_first_has_gone() {
    let world = World::new();
    let (mut first, dst) = world.pair("", MIRROR);
    first.out().write("a", "new");
    dst.inbox().wait_for("a", "new");
    let mut second = world.node("second", "");
    second.name = first.name.clone();
    second
        .folder("")
        .write("towpath.toml", first.folder("").read("towpath.toml"));
    second.out().write("a", "stale");
    second.start();
    second.wait_problem("give each its own `node`. This one does nothing");
    for _ in 0..4 {
        dst.run(&["verify"]).expect(0, "no difference");
        assert_eq!(dst.inbox().read("a"), b"new");
    }
    first.stop();
    dst.inbox().wait_for("a", "stale");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_manuals_permissions_let_a_node_work_under_its_own_name_alone() {
    let (rabbit, manual) = (
        Rabbit::start(&[]),
        std::fs::read_to_string(repository().join("docs/configuration.md")).unwrap(),
    );
    let recipe = manual
        .split("```sh\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let world = World::on(&rabbit.url.replace("guest:guest", "harbour:secret"));
    let (src, harbour) = (
        world.producer("", "via = 'broker'"),
        world.subscriber(
            "harbour",
            "[[subscribe]]\nname = 'w'\nfrom = 'src@.*'\npath = 'w/{share}'\ngroup = 'g'\n\
             [[mailbox]]\naddress = 'P-TNAXH-TERMINAL0000'\npath = 'mail'",
        ),
    );
    rabbit.shell(&recipe.replace("add_user \"$node\"", "add_user \"$node\" secret"));
    for (node, from, to) in [
        (&src, "harbour:secret", "guest:guest"),
        (&harbour, &harbour.name, "harbour"),
    ] {
        let config = String::from_utf8(node.folder("").read("towpath.toml")).unwrap();
        // Making a quorum queue takes all that a classic one takes, and more.
        node.folder("").write(
            "towpath.toml",
            format!("queue_type = 'quorum'\n{}", config.replace(from, to)),
        );
    }
    src.out().write("a", noise(1, 100 * KIB));
    let (src, mut harbour) = (src.started(), harbour);
    harbour.name = "harbour".into();
    harbour.start();
    for folder in ["in", "w/grid"] {
        harbour.folder(folder).wait_to_equal(&src.out());
    }
    harbour.wait_in_sync();
    harbour
        .run(&["send", "log", "--to", "P-TNAXH-TERMINAL0000", "--wait"])
        .expect(0, "delivered");
    harbour.run(&["check"]).expect(0, "ok      broker");
    world
        .node("impostor", "")
        .run(&["check"])
        .expect(1, "ACCESS_REFUSED");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_receipt_that_one_of_its_queues_refuses_is_sent_again() {
    let world = World::new();
    let (spy, (src, _dst)) = (world.spy(), world.pair("", ""));
    let queue = spy.full_queue("towpath.status", &format!("*.receipt.{}.*", src.name));
    src.out().write("refused", "x");
    spy.receipt("refused", "saved");
    spy.purge(&queue);
    until("the receipt in that queue too", || {
        spy.peek(&queue).contains("refused")
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn check_fails_for_each_part_that_the_permissions_refuse_and_leaves_the_broker_as_it_was() {
    let rabbit = Rabbit::start(&[]);
    let login = World::on(&rabbit.url).name("site");
    let mut world = World::on(&rabbit.url).tagged(&login["site-".len()..]);
    world.broker = rabbit
        .url
        .replace("guest:guest", &format!("{login}:secret"));
    let mailbox =
        |address: &str| format!("[[mailbox]]\naddress = '{address}'\npath = '{address}'\n");
    let allowed = format!(
        "{}{}{}",
        sharing("", ""),
        subscribing(""),
        mailbox("P-TNAXH-TERMINAL0000")
    );
    let mut node = world.node("site", &allowed);
    node.out().write("a", "x");
    node.folder("")
        .write("definitions.json", node.run(&["broker-definitions"]).out);
    rabbit.control(&[
        "import_definitions",
        node.home.join("definitions.json").to_str().unwrap(),
    ]);
    until("the import", || {
        rabbit
            .control(&["list_topic_permissions"])
            .matches("towpath.")
            .count()
            == 4
    });
    node.run(&["check"])
        .expect(0, "ok      permissions on the broker");
    assert!(!rabbit.control(&["list_queues", "name"]).contains("Q."));

    // Now its queues are there, and one holds a message.
    node.start();
    let queue = format!("Q.{}.grid.{login}", world.name("src"));
    let spy = Spy::start(&rabbit.url, world.name("src"));
    until("the mailbox's queue", || {
        spy.depth("Q.mail.P-TNAXH-TERMINAL0000.urgent").is_some() && spy.depth(&queue).is_some()
    });
    node.stop();
    spy.send("", &queue, 1, "waiting");
    let bindings = || {
        let listed = rabbit.control(&["list_bindings", "destination_name", "routing_key"]);
        std::collections::BTreeSet::from_iter(listed.lines().map(str::to_owned))
    };
    let before = bindings();
    node.run(&["check"])
        .expect(0, "ok      permissions on the broker");

    let more = "[[subscribe]]\nfrom = 'other.grid'\npath = 'other'\n\
        [[subscribe]]\nformat = 'sr3'\nname = 'radar'\nexchange = 'amq.topic'\npath = 'radar'\n";
    let alias = "aliases = 'CTUFMXH'\n";
    node.configure(&format!(
        "{allowed}{alias}{more}{}",
        mailbox("P-PEKXH-TERMINAL0000")
    ));
    let checked = node.run(&["check"]);
    let failed = Vec::from_iter(
        checked
            .expect(1, "ACCESS_REFUSED")
            .out
            .lines()
            .filter(|line| line.starts_with("FAILED")),
    );
    let parts = [
        "subscription other.grid",
        "mailbox P-TNAXH",
        "mailbox P-PEKXH",
        "feed radar",
    ];
    assert!(
        failed.len() == 4
            && failed
                .iter()
                .zip(parts)
                .all(|(line, part)| line.contains(part)),
        "{failed:#?}"
    );

    node.configure(&format!("queue_type = 'quorum'\n{allowed}"));
    node.run(&["check"])
        .expect(1, "if `queue_type` was changed");
    node.configure(&allowed);
    rabbit.control(&["set_topic_permissions", &login, "towpath.data", "^$", ".*"]);
    node.run(&["check"])
        .expect(1, "FAILED  share grid on the broker");
    rabbit.control(&["set_permissions", &login, ".*", ".*", "^towpath"]);
    node.run(&["check"])
        .expect(1, &format!("FAILED  node {login} on the broker"));
    assert_eq!((bindings(), spy.depth(&queue)), (before, Some(1)));
}
