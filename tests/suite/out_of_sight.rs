//! What a producer cannot see, or leaves out, is neither deleted nor passed over in silence.

use std::fs;
use std::process::Command;

use crate::harness::*;

/// Runs a script in the node's folder, among the mounts that only the node has.
fn among_mounts(node: &Node, script: &str) {
    let target = node.process().id().to_string();
    let mut shell = Command::new("nsenter");
    shell.args([
        "--target",
        &target,
        "--user",
        "--mount",
        "--preserve-credentials",
        "--wd",
        "sh",
        "-ec",
        script,
    ]);
    assert!(shell.status().unwrap().success(), "{script}");
}

fn start_after(node: &mut Node, script: &str) {
    let script = format!("{script} && exec \"$@\"");
    node.start_under(&[
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-ec",
        &script,
        "sh",
    ]);
}

#[test]
#[ignore = "needs RabbitMQ, and root or user namespaces: run tests/run"]
fn a_disk_inside_a_share_that_goes_away_deletes_nothing() {
    const MOUNT: &str = "mount --bind disk out/inner";
    let world = World::new();
    let mut src = world.producer("", "scan_every = '1s'");
    (0..30).for_each(|n| src.folder("disk").write(format!("deep/{n}"), "x"));
    src.out().write("own", "x");
    fs::create_dir(src.out().at("inner")).unwrap();
    start_after(&mut src, MOUNT);
    let dst = world.subscriber("dst", MIRROR).started();
    until("all files", || {
        dst.inbox().try_names().is_ok_and(|names| names.len() == 31)
    });

    among_mounts(&src, "umount --lazy out/inner");
    src.wait_problem("inner has no disk mounted");
    src.stop();
    start_after(&mut src, "true");
    src.wait_problem("inner has no disk mounted");
    src.out().write("inner/stray", "under the bare mount point");
    src.out().write("meanwhile", "the rest flows");
    dst.inbox().wait_for("meanwhile", "the rest flows");
    dst.run(&["verify", "--repair"])
        .expect(1, "is out of sight");
    assert_eq!(dst.inbox().names().len(), 32);

    src.folder("disk").remove("deep/0");
    among_mounts(&src, MOUNT);
    src.wait_in_sync();
    dst.inbox().wait_gone("inner/deep/0");

    // A disk that is mounted over files hides them too.
    among_mounts(
        &src,
        "mount -t tmpfs tmpfs out/inner/deep && echo new > out/inner/deep/new",
    );
    src.wait_problem("inner/deep has another disk");
    dst.wait_level_with(&src);
    assert_eq!(dst.inbox().names().len(), 31);
    src.run(&["accept", "grid"]).expect(0, "goes on");
    until("the accepted disk", || {
        dst.inbox()
            .try_names()
            .is_ok_and(|names| names == ["inner/deep/new", "meanwhile", "own"])
    });
}

#[test]
#[ignore = "needs root or user namespaces: run tests/run"]
fn a_disk_that_is_mounted_into_a_running_share_is_watched() {
    let world = World::on("embedded");
    let mut node = world.producer("", &subscribing(MIRROR));
    node.folder("disk").write("first", "x");
    fs::create_dir(node.out().at("inner")).unwrap();
    start_after(&mut node, "true");
    node.wait_in_sync();
    among_mounts(&node, "mount --bind disk out/inner");
    node.inbox().wait_for("inner/first", "x");
    node.folder("disk").write("second", "y");
    node.inbox().wait_for("inner/second", "y");
}

#[test]
#[ignore = "needs root or user namespaces: run tests/run"]
fn a_disk_is_guarded_after_a_folder_above_it_is_renamed() {
    let world = World::on("embedded");
    let mut node = world.producer("", &format!("scan_every = '1s'\n{}", subscribing(MIRROR)));
    node.folder("disk").write("a", "x");
    fs::create_dir_all(node.out().at("old/inner")).unwrap();
    start_after(&mut node, "mount --bind disk out/old/inner");
    node.inbox().wait_for("old/inner/a", "x");
    for (from, to, is_hasty) in [
        ("old", "new", false),
        ("new", "newer", true),
        ("newer", "newest", true),
    ] {
        let file = format!("{to}/inner/a");
        node.out().rename(from, to);
        node.inbox().wait_for(&file, "x");
        if !is_hasty {
            node.inbox().wait_gone(from);
            node.wait_in_sync();
        }
        among_mounts(&node, &format!("umount --lazy out/{to}/inner"));
        node.wait_problem(&format!("{to}/inner has no disk mounted"));
        node.inbox().wait_gone(from);
        assert!(node.inbox().has(&file));
        among_mounts(&node, &format!("mount --bind disk out/{to}/inner"));
        node.wait_in_sync();
    }
}

#[test]
fn what_no_event_tells_is_found_unasked_on_both_sides() {
    let world = World::on("embedded");
    let mirror = |keys| sharing("", &subscribing(&format!("{MIRROR}\n{keys}")));
    let node = world.node("src", &mirror(""));
    ["linked", "removed-here", "unselected"]
        .iter()
        .for_each(|name| node.out().write(name, "old"));
    fs::hard_link(node.out().at("linked"), node.folder("").at("outside")).unwrap();
    let node = node.started();
    node.inbox().wait_to_equal(&node.out());

    node.reload(&mirror("exclude = ['unselected']"));
    node.wait_level_with(&node);
    node.out().remove("unselected");
    node.wait_status("the removal", |status| status["shares"][0]["files"] == 2);
    node.reload(&mirror(""));
    node.folder("").write("outside", "through another link");
    node.inbox().remove("removed-here");
    node.inbox().wait_to_equal(&node.out());
}

#[test]
fn data_with_temporary_looking_names_travels_and_the_rest_is_named() {
    let world = World::on("embedded");
    let node = world.producer("", &format!("exclude = ['secret*']\n{}", subscribing("")));
    let data = [
        ".rain.202601",
        "gfs.TMP/f003.grb2",
        "gfs.t00z.TMP",
        "tmp.2026010100",
    ];
    data.iter()
        .chain(&["left.tmp", "work.part/a", "secret.tmp"])
        .for_each(|name| node.out().write(name, "x"));
    let node = node.started();
    until("the data", || {
        node.inbox().try_names().is_ok_and(|names| names == data)
    });
    node.wait_status("the notes", |status| {
        status["shares"][0]["notes"][1].is_string()
    });
    for command in ["status", "verify"] {
        let said = node.run(&[command]);
        said.expect(0, "left.tmp is left out, as its name looks temporary")
            .expect(0, "work.part is left out");
        assert!(
            command == "status" || !said.out.contains("secret"),
            "{}",
            said.out
        );
    }
    let said = node.run(&["verify"]);
    said.expect(0, "4 files at the source, each saved here once");
    assert!(!said.out.contains("no difference"), "{}", said.out);
}

#[test]
fn verify_by_hand_reads_the_disk_of_the_source() {
    let world = World::on("embedded");
    let node = world.producer(
        "",
        &format!("watch = 'poll'\nscan_every = '7d'\n{}", subscribing(MIRROR)),
    );
    ["changed", "removed", "locked"]
        .iter()
        .for_each(|name| node.out().write(name, "old"));
    let node = node.started();
    node.inbox().wait_to_equal(&node.out());
    node.wait_level_with(&node);

    node.out().write("changed", "new");
    node.out().write("added", "new");
    node.out().remove("removed");
    node.out().chmod("locked", 0);
    node.run(&["verify"]).expect(1, "locked cannot be read");
    node.out().chmod("locked", 0o644);
    node.inbox().wait_to_equal(&node.out());
    eventually("agreement", || {
        Some(node.run(&["verify"]))
            .filter(|said| said.code == 0)
            .ok_or("a difference")
    })
    .expect(0, "3 files, no difference");
}
