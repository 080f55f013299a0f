//! What operators do, and what disks and programs do, that must neither repeat nor lose a delivery.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::harness::*;

fn consuming() -> String {
    on_saved(&format!(r#"{NOTE_CALL}; rm "$1""#))
}

fn shell(node: &Node, script: &str) {
    assert!(
        Command::new("sh")
            .args(["-c", script])
            .current_dir(&node.home)
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn a_moved_node_or_destination_repeats_no_delivery() {
    let world = World::on("embedded");
    let another_disk = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut node = world.producer("", &subscribing(&consuming())).started();
    let mut delivered = Vec::new();
    let mut deliver = |node: &mut Node, name: &'static str| {
        node.out().write(name, name);
        until("its call", || node.calls().iter().any(|call| call == name));
        node.wait_level_with(node);
        node.stop();
        delivered.push(name);
        assert_eq!(node.calls(), delivered);
    };
    deliver(&mut node, "first");
    for (home, name) in [
        (world.path("moved"), "second"),
        (another_disk.path().join("moved"), "third"),
    ] {
        shell(&node, &format!(r#"mv "$PWD" {}"#, home.display()));
        node.home = home;
        node.start();
        deliver(&mut node, name);
    }
    shell(&node, "mv in renamed");
    node.configure(&sharing(
        "",
        &subscribing(&consuming()).replace("'in'", "'renamed'"),
    ));
    node.start();
    deliver(&mut node, "fourth");
    let far = world.path("far");
    shell(&node, &format!("mv renamed {}", far.display()));
    node.configure(&sharing(
        "",
        &subscribing(&consuming()).replace("'in'", &format!("{far:?}")),
    ));
    node.start();
    deliver(&mut node, "fifth");

    node.configure(&sharing("", &subscribing("").replace("'in'", "'new'")));
    node.start();
    node.folder("new").wait_to_equal(&node.out());
}

#[test]
fn a_download_that_a_crash_leaves_in_place_is_delivered_once() {
    let world = World::on("embedded");
    let mut node = world.producer("", &subscribing(&consuming()));
    node.out().write("large", noise(1, 100 * KIB));
    node.start_doomed("placed");
    node.wait_for_crash();
    node.start();
    until("its call", || !node.calls().is_empty());
    node.wait_level_with(&node);
    assert_eq!(node.calls(), ["large"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_mirror_that_hears_of_both_names_at_once_renames_its_files() {
    let world = World::new();
    let (src, mut dst) = world.pair("", &format!("{MIRROR}\nkeep_versions = 1"));
    src.out().write("old/small", "x");
    src.out().write("old/large", noise(1, MIB));
    dst.inbox().wait_to_equal(&src.out());
    dst.wait_level_with(&src);
    dst.stop();
    let inbox = dst.inbox();
    let inodes = |folder| {
        ["small", "large"].map(|name| inbox.at(folder).join(name).metadata().unwrap().ino())
    };
    let before = inodes("old");
    let announced = src.shared("seq") as u64;
    src.out().rename("old", "new");
    src.wait_announced(announced + 4);

    dst.start();
    dst.wait_level_with(&src);
    inbox.wait_to_equal(&src.out());
    assert_eq!(inodes("new"), before);
    dst.run(&["versions"]).expect(0, "no such version");
}

#[test]
fn on_saved_runs_although_the_flush_after_the_rename_failed() {
    const FAILING_FLUSH: &str = r#"
        #include <errno.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int fsync(int file) {
            if (faccessat(file, "fragile", F_OK, 0) == 0 && unlink("fail-once") == 0) return errno = EIO, -1;
            return syscall(SYS_fsync, file);
        }"#;
    let world = World::on("embedded");
    let mut node = world.producer("", &subscribing(&on_saved(NOTE_CALL)));
    node.folder("").write("flush.c", FAILING_FLUSH);
    shell(
        &node,
        "cc -shared -fPIC -o flush.so flush.c && touch fail-once",
    );
    node.start_under(&["env", "LD_PRELOAD=./flush.so"]);
    node.out().write("fragile", "x");
    node.folder("").wait_gone("fail-once");
    node.wait_level_with(&node);
    assert_eq!(node.calls(), ["fragile"]);
}

#[test]
fn a_call_that_outlives_a_crash_is_ended_before_the_next_begins() {
    let world = World::on("embedded");
    let script = r#"exec 9> busy; flock -n 9 || echo overlap >> calls; echo call >> calls
        test -e again || { touch again; sleep 200; }"#;
    let mut node = world
        .producer("", &subscribing(&on_saved(script)))
        .started();
    node.out().write("a", "x");
    until("the first call", || node.folder("").has("again"));
    node.kill();
    node.start();
    node.wait_level_with(&node);
    assert_eq!(node.calls(), ["call", "call"]);
}

#[test]
fn shares_that_are_gone_leave_room_for_new_ones_and_the_limit_is_told() {
    let world = World::on("embedded");
    let config = "[[subscribe]]\nfrom = '*.grid'\npath = 'in/{source}'\nname = 'all'\n";
    let mut node = world.producer("", config).started();
    node.stop();
    let state = node.home.join("state/state.db");
    let with_earlier_shares = |standing: &str| {
        let sql = format!(
            "DELETE FROM feeds; WITH RECURSIVE numbers(n) AS (SELECT 1 UNION SELECT n + 1 FROM numbers LIMIT 1024)
            INSERT INTO feeds (subscription, share, place, standing, created_at) SELECT 'all', 'n' || n || '.grid',
                CAST('{}/in/n' || n AS BLOB), '{standing}', unixepoch() * 1000 FROM numbers",
            state.parent().unwrap().parent().unwrap().display()
        );
        Database::at(&state).run(&sql);
    };
    with_earlier_shares(r#"{"retired":true}"#);
    node.out().write("a", "x");
    node.start();
    node.inbox().wait_for(&format!("{}/a", node.name), "x");
    node.stop();

    with_earlier_shares("{}");
    fs::remove_dir_all(node.inbox().path).unwrap();
    node.start();
    node.wait_problem(&format!(
        "which is the limit, and leaves out others such as {}.grid",
        node.name
    ));
    node.run(&["forget", "n1.grid"])
        .expect(0, "no longer expected");
    node.inbox().wait_for(&format!("{}/a", node.name), "x");
}
