//! `keep_versions` and `keep_for`.

use serde_json::Value;

use crate::harness::*;

/// The number and size of each version that is listed.
fn kept(node: &Node, path: &str) -> Vec<(u64, u64)> {
    let listed = node.run(&["versions", "--json", path]).expect(0, "").json();
    let pair = |version: &Value| {
        (
            version["number"].as_u64().unwrap(),
            version["size"].as_u64().unwrap(),
        )
    };
    listed.as_array().unwrap().iter().map(pair).collect()
}

#[test]
fn replaced_and_deleted_files_are_kept_listed_and_restored() {
    let world = World::on("embedded");
    let mut node = world
        .producer("", &subscribing(&format!("{MIRROR}\nkeep_versions = 2")))
        .started();
    let (out, inbox) = (node.out(), node.inbox());
    out.write("sub/deep/deleted", "all that is left of it");
    out.chmod("sub/deep/deleted", 0o640);
    for size in [10, 20_000, 30, 40_000] {
        out.write("sub/report", noise(1, size));
        inbox.wait_to_equal(&out);
    }
    // The same content is no new version.
    out.backdate("sub/report", 1);
    out.chmod("sub/deep/deleted", 0o600);
    inbox.wait_to_equal(&out);
    let deleted = out.at("sub/deep/deleted").metadata().unwrap();
    std::fs::remove_dir_all(out.at("sub/deep")).unwrap();
    inbox.wait_to_equal(&out);
    node.run(&["verify"]).expect(0, "1 file, no difference");

    node.stop();
    std::fs::remove_dir_all(node.home.join("state")).unwrap();
    assert_eq!(kept(&node, "in/sub/report"), [(1, 30), (2, 20_000)]);
    assert_eq!(kept(&node, "."), [(1, 22), (1, 30), (2, 20_000)]);
    node.run(&["versions"]).expect(0, "in/sub/deep/deleted");
    node.run(&["versions", "out"])
        .expect(2, "is in no subscription's folder");

    node.run(&[
        "versions",
        "in/sub/report",
        "--restore",
        "back",
        "--number",
        "2",
    ])
    .expect(0, "-> back/report");
    node.run(&["versions", "in/sub", "--restore", "back"])
        .expect(0, "-> back/sub/deep/deleted");
    let back = node.folder("back");
    assert_eq!(back.names(), ["report", "sub/deep/deleted", "sub/report"]);
    assert!(back.read("report") == noise(1, 20_000) && back.read("sub/report") == noise(1, 30));
    let restored = back.at("sub/deep/deleted").metadata().unwrap();
    assert_eq!(
        (restored.modified().unwrap(), restored.permissions()),
        (deleted.modified().unwrap(), deleted.permissions())
    );

    node.run(&["versions", "in/sub/report", "--restore", "back"])
        .expect(1, "is not overwritten");
    node.run(&["versions", "in/sub/report", "--restore", "other", "-n", "3"])
        .expect(1, "no such version");
    assert!(back.read("report") == noise(1, 20_000));
}

#[test]
fn a_kept_version_survives_a_crash_a_rename_and_an_edit_of_its_twin() {
    let world = World::on("embedded");
    let mut node = world
        .producer("", &subscribing(&format!("{MIRROR}\nkeep_versions = 5")))
        .started();
    node.out().write("a", "first");
    node.inbox().wait_to_equal(&node.out());
    node.wait_level_with(&node);
    node.stop();
    node.out().write("a", noise(1, 9 * MIB));
    node.start_doomed("staged");
    node.wait_for_crash();
    node.start();
    node.inbox().wait_to_equal(&node.out());
    node.out().rename("a", "b");
    node.inbox().wait_to_equal(&node.out());
    node.inbox().write("b", "edited in place");
    assert_eq!(kept(&node, "in/a"), [(1, 5)]);

    // What a repair overwrites is kept too.
    node.run(&["verify", "--repair"]).expect(0, "repaired");
    assert_eq!(kept(&node, "in/b"), [(1, 15)]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn keep_for_removes_old_files_and_nothing_brings_them_back() {
    let world = World::new();
    let mut src = world.producer("", "").started();
    let keys = [
        "keep_for = '3s'",
        "keep_for = '3s'\nmode = 'mirror'\nkeep_versions = 1",
    ];
    let mut nodes = [("collector", keys[0]), ("mirror", keys[1])]
        .map(|(role, keys)| world.subscriber(role, keys).started());
    for node in &nodes {
        node.inbox()
            .write("theirs", "not saved by the subscription");
        node.inbox().backdate("theirs", 1000);
        node.wait_in_sync();
    }
    let wait_saved = |node: &Node, count: usize| {
        node.wait_status("the files", |status| {
            status["subscriptions"][0]["saved"] == count
        });
    };
    src.out().write("day/small", "replaced");
    nodes.iter().for_each(|node| wait_saved(node, 1));
    src.out().write("day/small", "x");
    src.out().write("day/fetched", noise(1, 50 * KIB));
    for node in &nodes {
        wait_saved(node, 3);
        node.inbox().wait_gone("day");
        until("the kept versions to go", || kept(node, "in").is_empty());
    }

    src.out().chmod("day/small", 0o600);
    src.wait_announced(4);
    src.stop();
    std::fs::remove_dir_all(src.home.join("state")).unwrap();
    src.start();
    for node in &mut nodes {
        node.stop();
        node.start();
        node.wait_level_with(&src);
        node.run(&["verify", "--repair"]).expect(0, "2 files");
        assert_eq!(
            (node.inbox().names(), node.subscribed("saved")),
            (vec!["theirs".to_owned()], 0)
        );
    }
    src.out().write("day/small", "a new version is a new file");
    nodes.iter().for_each(|node| wait_saved(node, 1));
}
