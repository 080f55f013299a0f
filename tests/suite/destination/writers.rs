//! Destinations that a person, a program or another subscription writes in too.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::harness::*;

/// The contents that `towpath versions` brings back for a file, newest first.
fn kept(node: &Node, file: &str) -> Vec<String> {
    let count = node
        .run(&["versions", file, "--json"])
        .json()
        .as_array()
        .unwrap()
        .len();
    let restore = |number: usize| {
        let into = tempfile::tempdir().unwrap();
        let arguments = [
            "versions",
            file,
            "--restore",
            into.path().to_str().unwrap(),
            "-n",
            &number.to_string(),
        ];
        node.run(&arguments).expect(0, "->");
        fs::read_to_string(into.path().join(file.rsplit('/').next().unwrap())).unwrap()
    };
    (1..=count).map(restore).collect()
}

/// Puts a whole file into a share, with an mtime so many hours ago.
fn publish(node: &Node, path: &str, content: &str, hours: u64) {
    let home = node.folder("");
    home.write("draft", content);
    home.backdate("draft", hours);
    home.rename("draft", path);
}

#[test]
fn own_and_edited_files_are_kept_whatever_the_limits_on_versions() {
    let world = World::on("embedded");
    let mut node = world.producer("", &subscribing(&format!("{MIRROR}\nkeep_versions = 1")));
    let inbox = node.inbox();
    inbox.write("plan.txt", "the office's own");
    std::os::unix::fs::symlink("/nowhere", inbox.at("link")).unwrap();
    node.start();
    let deliver = |node: &Node, name: &str, content: &str| {
        publish(node, &format!("out/{name}"), content, 1);
        inbox.wait_for(name, content);
        node.wait_level_with(node);
    };
    deliver(&node, "link", "a file");
    deliver(&node, "plan.txt", "one");

    // Neither its size nor its mtime gives this edit away.
    let mtime = inbox.at("plan.txt").metadata().unwrap().modified().unwrap();
    inbox.write("plan.txt", "uno");
    fs::File::open(inbox.at("plan.txt"))
        .unwrap()
        .set_modified(mtime)
        .unwrap();
    for content in ["two", "three", "four"] {
        deliver(&node, "plan.txt", content);
    }
    inbox.write("plan.txt", "before a repair");
    node.run(&["verify", "--repair"]).expect(0, "repaired");
    assert_eq!(
        kept(&node, "in/plan.txt"),
        ["before a repair", "three", "uno", "the office's own"]
    );
    until("the note", || {
        node.run(&["status"])
            .out
            .contains("were kept when they were replaced: 4, such as plan.txt")
    });

    node.reload(&sharing(
        "",
        &subscribing(&format!("{MIRROR}\nkeep_for = '1s'")),
    ));
    until("the former version to go", || {
        node.run(&["versions", "in/plan.txt", "--json"])
            .json()
            .as_array()
            .unwrap()
            .len()
            < 4
    });
    assert_eq!(
        kept(&node, "in/plan.txt"),
        ["before a repair", "uno", "the office's own"]
    );
    node.run(&["versions", "in/link", "--restore", "back"])
        .expect(0, "written or changed here");
    assert_eq!(
        fs::read_link(node.home.join("back/link")).unwrap().to_str(),
        Some("/nowhere")
    );
}

#[test]
fn a_file_and_a_folder_never_replace_each_other() {
    let world = World::on("embedded");
    let node = world.producer("", &subscribing(MIRROR));
    node.inbox().write("folder/own", "own");
    node.inbox().write("file", "own");
    node.out().write("folder", "a file");
    node.out().write("file/below", "in a folder");
    let node = node.started();
    node.wait_problem("2 being retried");
    node.run(&["verify", "--repair"]).expect(1, "");
    assert_eq!(
        [node.inbox().read("folder/own"), node.inbox().read("file")],
        [b"own"; 2]
    );
}

#[test]
fn what_towpath_wrote_itself_is_not_kept_even_after_it_has_lost_its_state() {
    let world = World::on("embedded");
    let mut node = world.producer("", &subscribing("")).started();
    for content in ["one", "two"] {
        publish(&node, "out/a", content, 1);
        node.inbox().wait_for("a", content);
    }
    node.stop();
    fs::remove_dir_all(node.home.join("state")).unwrap();
    publish(&node, "out/a", "three", 1);
    node.start();
    node.inbox().wait_for("a", "three");
    assert_eq!(kept(&node, "in/a"), [""; 0]);
}

#[test]
fn a_mirror_that_has_lost_its_state_still_removes_what_the_source_has_removed() {
    let world = World::on("embedded");
    let mut node = world.producer("", &subscribing(MIRROR)).started();
    let names = ["a", "b", "c", "d", "deep/e"];
    names.iter().for_each(|name| node.out().write(name, name));
    node.inbox().wait_to_equal(&node.out());
    let forget_while_removing = |node: &mut Node, names: &[&str]| {
        node.stop();
        fs::remove_dir_all(node.home.join("state")).unwrap();
        names.iter().for_each(|name| node.out().remove(name));
        node.start();
    };
    node.inbox().write("d", "edited here");
    forget_while_removing(&mut node, &["d", "deep/e"]);
    node.inbox().wait_gone("deep/e");
    node.run(&["verify"])
        .expect(0, "did not save, and leaves alone: 1, such as d");

    // Most of a mirror goes only on an operator's word.
    forget_while_removing(&mut node, &["b", "c"]);
    node.wait_problem("verify --repair");
    assert_eq!(node.inbox().names(), ["a", "b", "c", "d"]);
    node.run(&["verify", "--repair"]).expect(0, "repaired");
    assert_eq!(node.inbox().names(), ["a", "d"]);
}

#[test]
fn a_difference_that_has_passed_by_itself_leaves_status() {
    let world = World::on("embedded");
    let node = world.producer("", &subscribing(MIRROR)).started();
    publish(&node, "out/a", "one", 2);
    node.inbox().wait_for("a", "one");
    node.inbox().remove("a");
    node.run(&["verify"]).expect(1, "");
    publish(&node, "out/a", "two", 1);
    node.inbox().wait_for("a", "two");
    node.wait_status("all to be well", |status| status["ok"] == true);
}

#[test]
fn a_mirror_removes_no_file_that_a_collector_in_its_folder_has_too() {
    let world = World::on("embedded");
    let collecting = mirroring("west", "in").replace(MIRROR, "");
    let node = source(&world, &(mirroring("east", "in") + &collecting));
    for share in ["west", "east"] {
        publish(&node, &format!("{share}/common"), "same", 1);
        publish(&node, &format!("{share}/{share}"), "marker", 1);
        node.inbox().wait_for(share, "marker");
    }
    node.folder("west").remove("common");
    node.run(&["verify"]).expect(0, "");
    ["common", "east"]
        .iter()
        .for_each(|name| node.folder("east").remove(name));
    node.inbox().wait_gone("east");
    assert_eq!(node.inbox().read("common"), b"same");
}

/// `nodes` follow the shares `east` and `west` of `src` into the first one's folder `in`.
fn the_newer_of_two_writers_has_the_name(src: &Node, nodes: &[&Node]) {
    let inbox = nodes[0].inbox();
    let (east, west) = (nodes[0], nodes[nodes.len() - 1]);
    let wait_kept = |content: &str| {
        eventually(content, || {
            let listed = nodes[0].run(&["versions", "in/daily.csv", "--json"]).json();
            let sizes = Vec::from_iter(
                listed
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|line| line["size"].clone()),
            );
            (sizes == [content.len()]).then_some(()).ok_or(listed)
        });
        assert_eq!(kept(nodes[0], "in/daily.csv"), [content]);
    };
    publish(src, "east/daily.csv", "east", 5);
    inbox.wait_for("daily.csv", "east");
    for older in ["west, older", "west, still older"] {
        publish(src, "west/daily.csv", older, 9);
        wait_kept(older);
    }
    west.wait_problem(
        "clash with a newer file of another subscription in this folder: 1, such as daily.csv",
    );
    let inode = inbox.at("daily.csv").metadata().unwrap().ino();
    for node in nodes {
        node.run(&["verify", "--repair"]);
    }
    assert_eq!(
        (
            inbox.read("daily.csv"),
            inbox.at("daily.csv").metadata().unwrap().ino()
        ),
        (b"east".into(), inode)
    );
    wait_kept("west, still older");

    publish(src, "west/daily.csv", "west, newer", 1);
    inbox.wait_for("daily.csv", "west, newer");
    wait_kept("east");
    east.wait_problem("such as daily.csv");

    src.folder("west").remove("daily.csv");
    inbox.wait_for("daily.csv", "east");
    until("nothing to be kept", || {
        nodes[0].run(&["versions"]).out.contains("no such version")
    });
}

const SHARES: &str =
    "[[share]]\nname = 'east'\npath = 'east'\n[[share]]\nname = 'west'\npath = 'west'\n";

fn mirroring(share: &str, path: &str) -> String {
    format!("[[subscribe]]\nfrom = 'src@.{share}'\npath = '{path}'\n{MIRROR}\n")
}

fn source(world: &World, more: &str) -> Node {
    let node = world.node("src", &format!("{SHARES}{more}"));
    ["east", "west"]
        .iter()
        .for_each(|share| fs::create_dir(node.home.join(share)).unwrap());
    node.started()
}

#[test]
fn two_subscriptions_lose_nothing_to_each_other() {
    let world = World::on("embedded");
    let node = source(
        &world,
        &(mirroring("east", "in") + &mirroring("west", "in")),
    );
    the_newer_of_two_writers_has_the_name(&node, &[&node]);

    // One that both have stays for as long as either has it.
    publish(&node, "east/common", "same", 2);
    node.inbox().wait_for("common", "same");
    publish(&node, "west/common", "same", 1);
    publish(&node, "east/marker", "", 1);
    publish(&node, "west/marker-too", "", 1);
    until("both", || {
        node.inbox().has("marker") && node.inbox().has("marker-too")
    });
    node.run(&["verify"]).expect(0, "no difference");
    ["common", "marker"]
        .iter()
        .for_each(|name| node.folder("east").remove(name));
    node.inbox().wait_gone("marker");
    node.run(&["verify"]).expect(0, "no difference");
    assert_eq!(node.inbox().read("common"), b"same");
}

#[test]
fn programs_that_consume_one_folder_get_both_subscriptions_files() {
    let world = World::on("embedded");
    let script = r#"touch begun; until test -e go; do sleep 0.1; done; cat "$1" >> calls; rm "$1""#;
    let collecting = |share| mirroring(share, "in").replace(MIRROR, &on_saved(script));
    let node = source(&world, &(collecting("east") + &collecting("west")));
    publish(&node, "east/daily.csv", "east\n", 2);
    until("the first call", || node.folder("").has("begun"));
    publish(&node, "west/daily.csv", "west\n", 1);
    node.wait_problem("on_saved of another subscription");
    node.folder("").write("go", "");
    until("both calls", || node.calls().len() == 2);
    assert_eq!(node.calls(), ["east", "west"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn two_nodes_lose_nothing_to_each_other() {
    let world = World::new();
    let src = source(&world, "");
    let one = world.node("one", &mirroring("east", "in")).started();
    let two = world.node("two", &mirroring("west", "../one/in")).started();
    the_newer_of_two_writers_has_the_name(&src, &[&one, &two]);
}

#[test]
fn a_copy_at_the_source_is_a_file_of_its_own_in_the_mirror_even_after_a_crash() {
    let world = World::on("embedded");
    let mut node = world.producer("", &subscribing(MIRROR)).started();
    node.out().write("a", noise(1, MIB));
    node.inbox().wait_to_equal(&node.out());
    node.wait_level_with(&node);
    node.stop();
    assert!(
        std::process::Command::new("cp")
            .args(["-p", "a", "b"])
            .current_dir(node.out().path)
            .status()
            .unwrap()
            .success()
    );
    node.start_doomed("placed");
    node.wait_for_crash();
    node.start();
    node.wait_level_with(&node);
    node.inbox().write("b", "edited in place");
    assert!(node.inbox().read("a") == noise(1, MIB));
}
