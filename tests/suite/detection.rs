//! What a producer takes for a finished file, and what for a removed one.

use std::fs;
use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_01_a_slowly_written_file_is_announced_once() {
    let world = World::new();
    let (spy, (src, dst)) = (world.spy(), world.pair("scan_every = '1s'", ""));
    let (content, mut file) = (
        noise(1, 2_000_000),
        fs::File::create(src.out().at("slow")).unwrap(),
    );
    for piece in content.chunks(500_000) {
        file.write_all(piece).unwrap();
        // The writer's pauses are longer than `settle`.
        sleep(Duration::from_millis(2500));
        assert!(!dst.inbox().has("slow"));
    }
    drop(file);
    dst.inbox().wait_for("slow", content);
    dst.wait_level_with(&src);
    assert_eq!(spy.all(json!({ "kind": "files" })).len(), 1);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn with_settle_set_a_writer_may_reopen_its_file() {
    let world = World::new();
    let (spy, (src, dst)) = (world.spy(), world.pair("settle = '8s'", ""));
    for _ in 0..5 {
        fs::File::options()
            .create(true)
            .append(true)
            .open(src.out().at("log"))
            .unwrap()
            .write_all(b"x")
            .unwrap();
        // By the time that `status` answers, the close has been seen.
        src.wait_status("the file to settle", |status| {
            status["shares"][0]["pending"] == 1
        });
    }
    dst.inbox().wait_for("log", "xxxxx");
    assert_eq!(spy.all(json!({ "kind": "files" })).len(), 1);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_04_changes_made_while_the_producer_was_down_follow_exactly() {
    let world = World::new();
    let (mut src, dst) = world.pair("", MIRROR);
    (0..100).for_each(|n| src.out().write(format!("old-{n}"), n.to_string()));
    dst.inbox().wait_to_equal(&src.out());
    dst.wait_level_with(&src);
    src.stop();

    (0..250).for_each(|n| src.out().write(format!("new/{n}"), n.to_string()));
    src.out().write("old-1", "changed");
    src.out().remove("old-2");
    src.start();
    dst.inbox().wait_to_equal(&src.out());
    dst.wait_level_with(&src);
    assert_eq!(
        (
            src.shared("seq"),
            src.shared("hashed"),
            dst.subscribed("saved")
        ),
        (100 + 252, 251, 100 + 251)
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_05_files_made_while_the_producer_was_suspended_all_arrive() {
    let world = World::new();
    let (src, dst) = world.pair("", MIRROR);
    src.process().signal(Signal::STOP);
    (0..50_000).for_each(|n| {
        src.out()
            .write(format!("{}/{}/{n}", n / 5000, n / 100), n.to_string())
    });
    // The kernel's queue of events overflows too, so it never tells of the last folder.
    let queue: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events")
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    (0..queue.min(100_000)).for_each(|n| src.out().write(format!("busy-{}", n % 2), "x"));
    src.out().write("untold/first", "x");
    src.process().signal(Signal::CONT);
    dst.wait_status("all files", |status| {
        status["subscriptions"][0]["saved"].as_u64() >= Some(50_003)
    });
    dst.inbox().wait_to_equal(&src.out());

    src.out()
        .write("untold/second", "its folder is watched now");
    dst.inbox()
        .wait_for("untold/second", "its folder is watched now");
}

#[test]
fn case_06_a_polled_folder_needs_no_events() {
    let world = World::on("embedded");
    let node = world
        .producer("", &format!("watch = 'poll'\n{}", subscribing(MIRROR)))
        .started();
    node.wait_status("polling", |status| {
        status["shares"][0]["state"] == "polling"
    });
    node.out().write("sub/a", "first");
    node.out().write("b", noise(1, 2 * MIB));
    node.inbox().wait_to_equal(&node.out());
    node.out().write("sub/a", "later");
    node.out().remove("b");
    node.inbox().wait_to_equal(&node.out());
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_07_what_is_unreadable_is_shown_and_delivered_later() {
    let world = World::new();
    let src = world.producer("", "");
    for name in ["locked", "vault/inner", "open"] {
        src.out().write(name, name);
    }
    src.out().chmod("locked", 0);
    src.out().chmod("vault", 0);
    let (src, dst) = (src.started(), world.subscriber("dst", MIRROR).started());
    dst.inbox().wait_for("open", "open");
    src.wait_status("two unreadable paths", |status| {
        status["shares"][0]["skipped"]["unreadable"] == 2
    });
    src.run(&["status"])
        .expect(1, "cannot read locked and 1 more: Permission denied");

    src.out().chmod("locked", 0o644);
    src.out().chmod("vault", 0o755);
    dst.inbox().wait_to_equal(&src.out());
    src.wait_in_sync();
    src.out().write("vault/later", "later");
    dst.inbox().wait_for("vault/later", "later");

    // Being unreadable is no evidence of being gone.
    src.out().chmod("vault", 0);
    src.wait_problem("cannot read vault");
    dst.wait_level_with(&src);
    src.out().chmod("vault", 0o755);
    assert!(dst.inbox().has("vault/inner"));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_08_an_empty_folder_in_the_roots_place_deletes_nothing() {
    let world = World::new();
    let (mut src, dst) = world.pair("", MIRROR);
    (0..5).for_each(|n| src.out().write(n.to_string(), "x"));
    dst.inbox().wait_to_equal(&src.out());

    let home = src.folder("");
    home.rename("out", "away");
    src.wait_problem("cannot open");
    fs::create_dir(home.at("out")).unwrap();
    src.wait_problem("is a disk unmounted?");
    src.stop();
    src.start();
    src.wait_problem("is a disk unmounted?");
    dst.wait_problem("has halted the share");
    dst.run(&["verify", "--repair"]).expect(1, "halted");
    assert_eq!(dst.inbox().names().len(), 5);

    home.write("away/meanwhile", "y");
    home.rename("away", "out");
    dst.inbox().wait_to_equal(&src.out());
    src.out().write("after", "z");
    dst.inbox().wait_for("after", "z");
    src.wait_in_sync();
    dst.wait_in_sync();
}

#[test]
fn another_root_is_taken_on_if_it_has_the_files_or_is_accepted() {
    let world = World::on("embedded");
    let mut node = world.producer("", &subscribing(MIRROR)).started();
    (0..5).for_each(|n| node.out().write(n.to_string(), "x"));
    node.inbox().wait_to_equal(&node.out());

    node.stop();
    node.folder("").rename("out", "first");
    (0..4).for_each(|n| node.out().write(n.to_string(), "restored so far"));
    node.start();
    node.wait_problem("lacks files of it");
    assert_eq!(node.inbox().names().len(), 5);
    node.out().write("4", "the restore is complete");
    node.inbox().wait_to_equal(&node.out());

    node.folder("").rename("out", "second");
    node.out().write("only", "x");
    node.wait_problem("towpath accept grid");
    node.run(&["accept", "nothing"])
        .expect(2, "no folder named nothing");
    node.run(&["accept", "grid"]).expect(0, "goes on");
    node.inbox().wait_to_equal(&node.out());
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_09_renames_send_no_bytes_and_leave_no_empty_folder() {
    let world = World::new();
    let (src, dst) = world.pair("", MIRROR);
    let out = src.out();
    (0..1000).for_each(|n| {
        out.write(
            format!("flat/{n}"),
            noise(n, if n % 10 == 0 { 40 * KIB } else { KIB }),
        )
    });
    for (seed, name) in (1000..).zip(["named/a/small", "named/b/large", "leaving/deep/x"]) {
        out.write(
            name,
            noise(
                seed,
                if name.ends_with("large") {
                    12 * MIB
                } else {
                    30 * KIB
                },
            ),
        );
    }
    dst.inbox().wait_to_equal(&out);
    dst.wait_level_with(&src);
    let sent = src.shared("sent_bytes");

    (0..1000).for_each(|n| out.rename(&format!("flat/{n}"), &format!("flat/renamed-{n}")));
    out.rename("named", "renamed");
    out.rename("leaving", "../left");
    dst.inbox().wait_to_equal(&out);
    dst.wait_level_with(&src);
    assert_eq!(src.shared("sent_bytes"), sent);
    dst.inbox().wait_until_tidy();

    out.write("renamed/a/new", "the renamed folder is still watched");
    dst.inbox().wait_to_equal(&out);
}

#[test]
fn what_is_not_shared_is_counted() {
    let world = World::on("embedded");
    let shares = "include = ['*.GRB', '*.tmp']\nexclude = ['scratch/']\n\
        [[share]]\nname = 'top'\npath = 'out'\nrecursive = false\ninclude = ['*.GRB']\ncase_sensitive = true\n\
        [[subscribe]]\nfrom = 'src@.*'\npath = 'in/{share}'\nexclude = ['unwanted*']";
    let node = world.producer("", shares);
    let out = node.out();
    for name in [
        "a.grb",
        "B.GRB",
        "sub/c.grb",
        "sub/D.GRB",
        "unwanted.grb",
        "notes.txt",
        "scratch/e.grb",
        "f.tmp",
        "~$g.grb",
    ] {
        out.write(name, name);
    }
    node.folder("").write("secret/s.grb", "secret");
    std::os::unix::fs::symlink("../secret", out.at("folder-link")).unwrap();
    let node = node.started();
    std::os::unix::fs::symlink("../secret/s.grb", out.at("link.grb")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, out.at("pipe.grb"), 0o644.into()).unwrap();
    out.write("h.grb.part", "h");
    out.rename("h.grb.part", "h.grb");

    let skipped = json!({ "excluded": 2, "temporary": 2, "symlink": 2, "special": 1 });
    node.wait_status("the counts", |status| {
        status["shares"][0]["skipped"] == skipped && status["shares"][0]["files"] == 6
    });
    let expected = [
        "grid/B.GRB",
        "grid/a.grb",
        "grid/h.grb",
        "grid/sub/D.GRB",
        "grid/sub/c.grb",
        "top/B.GRB",
    ];
    until("the shared files", || node.inbox().names() == expected);
    node.wait_in_sync();
    assert_eq!(node.inbox().names(), expected);
}

#[test]
fn a_file_that_was_opened_before_its_folder_was_watched_waits_for_its_close() {
    let world = World::on("embedded");
    let mut node = world.producer("", &subscribing(""));
    let mut open = fs::File::create(node.out().at("open")).unwrap();
    open.write_all(b"half").unwrap();
    node.out().write("closed later", "x");
    // With fewer privileges than the writer, the node could not see its descriptors.
    node.start_under(&[]);
    node.inbox().wait_for("closed later", "x");
    assert_eq!(node.shared("seq"), 1);
    open.write_all(b" and half").unwrap();
    drop(open);
    node.inbox().wait_for("open", "half and half");
}

#[test]
#[ignore = "needs root or user namespaces: run tests/run"]
fn a_share_is_polled_by_itself_when_the_system_runs_out_of_watches() {
    let world = World::on("embedded");
    let mut node = world.producer("", &subscribing(MIRROR));
    let scarce = "echo 3 > /proc/sys/user/max_inotify_watches && exec \"$@\"";
    node.start_under(&["unshare", "--map-root-user", "sh", "-c", scarce, "sh"]);
    node.wait_status("events", |status| {
        status["shares"][0]["state"] == "watching"
    });
    for content in ["first", "later"] {
        (0..9).for_each(|n| node.out().write(format!("{n}/file"), content));
        node.inbox().wait_to_equal(&node.out());
    }
    node.run(&["status"])
        .expect(0, "polled, because the system allows no more watches");
}
