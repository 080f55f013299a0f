//! Subscribers that come late, change their minds, or meet a producer that has lost its memory.

use std::process::Command;

use crate::harness::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_late_subscriber_gets_everything_in_many_pages() {
    let world = World::new();
    let src = world.producer("", "").started();
    (0..1500).for_each(|n| {
        src.out().write(
            format!("{}/{n}", n % 7),
            noise(n, if n % 100 == 0 { 50 * KIB } else { 2 * KIB }),
        )
    });
    src.wait_announced(1500);
    let dst = world.subscriber("dst", MIRROR).started();
    dst.inbox().wait_to_equal(&src.out());
    dst.wait_in_sync();
    assert_eq!(
        dst.subscribed("received_bytes"),
        15 * 50 * KIB + 1485 * 2 * KIB
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn many_small_files_that_were_missed_ride_in_pages() {
    let world = World::new();
    let (spy, (src, mut dst, downloads)) = (world.spy(), world.proxied_pair("", MIRROR));
    dst.wait_in_sync();
    dst.stop();
    (0..300).for_each(|n| src.out().write(n.to_string(), noise(n, KIB)));
    src.wait_announced(300);
    spy.purge(&format!("Q.{}.grid.{}", src.name, dst.name));
    dst.start();
    dst.inbox().wait_to_equal(&src.out());
    assert_eq!(downloads.carried(), 0);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn later_notices_never_move_the_position_past_a_lost_one() {
    let world = World::new();
    let (spy, (src, mut dst)) = (world.spy(), world.pair("", MIRROR));
    src.out().write("before", "1");
    dst.inbox().wait_for("before", "1");
    spy.unbind(&format!("Q.{}.grid.{}", src.name, dst.name), || {
        src.out().write("lost", "2");
        src.wait_announced(2);
    });
    src.out().write("after", "3");
    dst.inbox().wait_for("after", "3");
    dst.kill();
    dst.start();
    dst.inbox().wait_to_equal(&src.out());
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn start_chooses_among_the_files_that_are_there() {
    let world = World::new();
    let src = world.producer("", "");
    for (name, hours) in [("last-week", 170), ("today", 3), ("changed", 170)] {
        src.out().write(name, name);
        src.out().backdate(name, hours);
    }
    let src = src.started();
    src.wait_announced(3);
    let mut nodes = ["now", "24h", "all"].map(|start| {
        world
            .subscriber(start, &format!("{MIRROR}\nstart = '{start}'"))
            .started()
    });
    nodes.iter().for_each(|node| node.wait_level_with(&src));

    nodes[0].stop();
    src.out().write("changed", "anew");
    src.folder("").write("moved-in", "with an old mtime");
    src.folder("").backdate("moved-in", 500);
    src.out().rename("../moved-in", "moved-in");
    src.wait_announced(5);
    nodes[0].start();
    let expected = [
        &["changed", "moved-in"][..],
        &["changed", "moved-in", "today"],
        &["changed", "last-week", "moved-in", "today"],
    ];
    for (node, names) in nodes.iter().zip(expected) {
        node.wait_level_with(&src);
        node.run(&["verify", "--repair"]).expect(0, "no difference");
        assert_eq!(node.inbox().names(), names);
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_22_files_arrive_after_the_producers_state_is_restored_from_a_backup() {
    let world = World::new();
    let (mut src, dst) = world.pair("", MIRROR);
    let collector = world.subscriber("collector", "").started();
    let all_arrive = |src: &Node| [&dst, &collector].map(|node| node.wait_level_with(src));
    src.out().write("before", "x");
    src.wait_announced(1);
    all_arrive(&src);
    src.stop();
    assert!(
        Command::new("cp")
            .args(["-a", "state", "backup"])
            .current_dir(&src.home)
            .status()
            .unwrap()
            .success()
    );
    src.start();
    (0..20).for_each(|n| src.out().write(format!("lost-{n}"), "y"));
    src.wait_announced(21);
    all_arrive(&src);
    collector.inbox().remove("lost-0");

    src.stop();
    std::fs::remove_dir_all(src.home.join("state")).unwrap();
    src.folder("").rename("backup", "state");
    // The restored journal never knew this file, so it will never say that it is gone.
    src.out().remove("lost-1");
    src.start();
    src.out().write("after", "z");
    src.out().write("lost-2", "changed");
    dst.inbox().wait_to_equal(&src.out());
    collector.inbox().wait_for("lost-2", "changed");
    collector.inbox().wait_for("after", "z");
    all_arrive(&src);
    assert!(collector.inbox().has("lost-1") && !collector.inbox().has("lost-0"));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_producer_that_lost_its_state_and_its_files_empties_no_mirror() {
    let world = World::new();
    let (mut src, dst) = world.pair("", &format!("{MIRROR}\nverify_every = '1s'"));
    (0..3).for_each(|n| src.out().write(n.to_string(), noise(n, 50 * KIB)));
    dst.inbox().wait_to_equal(&src.out());
    src.stop();
    std::fs::remove_dir_all(src.home.join("state")).unwrap();
    src.folder("").rename("out", "away");
    std::fs::create_dir(src.out().path).unwrap();
    src.start();
    dst.wait_problem("most files are missing from its new list");
    dst.run(&["verify", "--repair"]).expect(1, "3 differences");

    // Neither a new file nor a restore that has begun is evidence that the rest should go.
    src.out().write("new", "x");
    for name in ["0", "1"] {
        src.folder("")
            .rename(&format!("away/{name}"), &format!("out/{name}"));
    }
    src.wait_announced(3);
    let checked = dst.wait_status("the position", |status| {
        status["subscriptions"][0]["position"] == 3
    });
    let last_verify =
        |status: &serde_json::Value| status["subscriptions"][0]["last_verify"]["at"].clone();
    dst.wait_status("a scheduled repair", |status| {
        last_verify(status) != last_verify(&checked)
    });
    assert_eq!(dst.inbox().names(), ["0", "1", "2", "new"]);

    dst.run(&["verify", "--repair"])
        .expect(0, "1 difference, repaired");
    dst.inbox().wait_to_equal(&src.out());
    dst.wait_in_sync();
    assert_eq!(dst.subscribed("received_bytes"), 150 * KIB + 1);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_subscriber_that_lost_its_state_fetches_no_large_file_again() {
    let world = World::new();
    let (src, mut dst) = world.pair("", MIRROR);
    src.out().write("large", noise(1, MIB));
    dst.inbox().wait_to_equal(&src.out());
    dst.stop();
    std::fs::remove_dir_all(dst.home.join("state")).unwrap();
    dst.start();
    dst.wait_level_with(&src);
    assert_eq!(
        (dst.subscribed("received_bytes"), dst.subscribed("saved")),
        (0, 0)
    );
    src.out().remove("large");
    dst.inbox().wait_gone("large");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_reload_changes_topics_and_folders_and_ends_subscriptions() {
    let world = World::new();
    let (spy, (src, dst)) = (
        world.spy(),
        world.pair("", &format!("{MIRROR}\ntopics = ['temp']")),
    );
    src.out().write("temp/a", "a");
    src.out().write("wind/b", "b");
    src.wait_announced(2);
    dst.wait_level_with(&src);
    assert_eq!(dst.inbox().names(), ["temp/a"]);

    assert!(
        dst.reload(&subscribing(&format!("{MIRROR}\ntopics = ['wind']")))
            .ends_with("was reloaded")
    );
    dst.inbox().wait_for("wind/b", "b");
    src.out().write("temp/c", "c");
    src.wait_announced(3);
    dst.wait_level_with(&src);
    assert_eq!(
        dst.inbox().names(),
        ["temp/a", "wind/b"],
        "what is no longer followed is left alone"
    );

    dst.reload(&subscribing(MIRROR).replace("'in'", "'elsewhere'"));
    dst.folder("elsewhere").wait_to_equal(&src.out());
    dst.reload("");
    until("the queue to go", || {
        spy.depth(&format!("Q.{}.grid.{}", src.name, dst.name))
            .is_none()
    });
    src.wait_status("the subscriber to be forgotten", |status| {
        status["shares"][0]["subscribers"][0].is_null()
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn status_tells_a_silent_producer_from_a_wrong_share() {
    let world = World::new();
    let dst = world
        .node("dst", &subscribing("").replace(".grid", ".gird"))
        .started();
    dst.wait_problem("has not answered yet");
    dst.run(&["verify"])
        .expect(1, "does not answer; check that it is running");
    let _src = world.producer("", "").started();
    dst.wait_problem("it has no share named gird");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn start_holds_for_a_share_that_opens_later_and_can_be_changed() {
    let world = World::new();
    let (src, dst) = (
        world.producer("", ""),
        world.subscriber("dst", "start = 'now'").started(),
    );
    dst.wait_problem("has not answered");
    src.out().write("archive", "old");
    src.out().backdate("archive", 9000);
    let src = src.started();
    src.out().write("fresh", "new");
    dst.inbox().wait_for("fresh", "new");
    dst.wait_level_with(&src);
    assert_eq!(dst.inbox().names(), ["fresh"]);

    dst.inbox().remove("fresh");
    dst.reload(&subscribing("start = 'all'"));
    dst.wait_level_with(&src);
    assert_eq!(dst.inbox().names(), ["archive"]);
}

#[test]
fn a_new_name_or_another_spelling_of_the_config_refills_nothing() {
    let world = World::on("embedded");
    let mut node = world.producer("", &subscribing("")).started();
    node.out().write("taken", "x");
    node.inbox().wait_for("taken", "x");
    node.wait_level_with(&node);
    node.inbox().remove("taken");
    node.reload(&sharing("", &subscribing("name = 'named'")));
    node.wait_level_with(&node);
    node.stop();
    node.start_under(&["sh", "-c", "cd out && exec \"$@\" -c ../towpath.toml", "sh"]);
    node.wait_level_with(&node);
    assert_eq!(node.inbox().names(), [""; 0]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_wildcard_lets_go_of_shares_that_are_gone() {
    let world = World::new();
    let mut src = world
        .producer("", "[[share]]\nname = 'extra'\npath = 'out'")
        .started();
    let mut dst = world
        .node("dst", "[[subscribe]]\nfrom = 'src@.*'\npath = 'in/{share}'")
        .started();
    let follows = |dst: &Node, count: usize| {
        dst.wait_status("the shares", |status| {
            status["ok"] == true && status["subscriptions"].as_array().unwrap().len() == count
        })
    };
    follows(&dst, 2);
    src.reload(&sharing("", ""));
    follows(&dst, 1);

    src.stop();
    dst.stop();
    dst.start();
    dst.wait_problem("run `towpath forget");
    dst.run(&["verify"]).expect(1, "run `towpath forget");
    dst.run(&["forget", "other.grid"])
        .expect(2, "no subscription with * has found");
    dst.run(&["forget", &format!("{}.grid", src.name)])
        .expect(0, "no longer expected");
    dst.wait_problem("no share that matches");
    src.start();
    follows(&dst, 1);
}
