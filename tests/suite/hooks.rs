//! `on_saved`.

use crate::harness::*;

fn node(world: &World, keys: &str) -> Node {
    world.producer("", &subscribing(keys))
}

#[test]
fn the_program_gets_each_whole_file_and_its_name_stays_text() {
    let world = World::on("embedded");
    let node = node(&world, "on_saved = ['./tell', '{path}', 'two words']");
    node.run(&["check"]).expect(1, "there is no such program");
    node.folder("").write(
        "tell",
        "#!/bin/sh\necho \"$#|$2|$(wc -c < \"$1\")|$TOWPATH_PATH|$TOWPATH_BLAKE3\" >> calls",
    );
    node.folder("").chmod("tell", 0o755);
    node.run(&["check"]).expect(0, "on_saved program");
    let (node, name) = (node.started(), "-rf $(touch ran); `touch ran` *");
    node.out().write(name, noise(1, MIB));
    until("the call", || !node.calls().is_empty());
    node.out().remove(name);
    node.wait_announced(2);
    node.wait_level_with(&node);
    assert_eq!(
        node.calls(),
        [format!(
            "2|two words|{MIB}|{name}|{}",
            blake3::hash(&noise(1, MIB))
        )]
    );
    assert!(!node.folder("").has("ran"));
}

#[test]
fn a_failing_program_is_retried_and_holds_up_no_other_file() {
    let world = World::on("embedded");
    let script = format!(
        r#"if grep -q bad "$1" && ! test -e mended; then echo "no disk" >&2; exit 3; fi; {NOTE_CALL}"#
    );
    let node = node(&world, &on_saved(&script)).started();
    node.out().write("a", "bad");
    node.wait_problem("a: on_saved: sh ended with exit status: 3: no disk");
    node.out().write("b", "good");
    until("the other call", || node.calls() == ["b"]);
    node.folder("").write("mended", "");
    node.wait_in_sync();
    assert_eq!(node.calls(), ["b", "a"]);
}

#[test]
fn a_program_that_hangs_is_stopped_with_its_children_and_parked() {
    let world = World::on("embedded");
    let keys = format!(
        "on_saved_timeout = '1s'\nretry_for = '0s'\n{}",
        on_saved("sleep 1000 & echo $! >> calls; wait")
    );
    let node = node(&world, &keys).started();
    node.out().write("a", "x");
    assert!(
        node.wait_parked(1)[0]["reason"]
            .as_str()
            .unwrap()
            .contains("was stopped after 1s")
    );
    for child in node.calls() {
        until("its child to end", || {
            !std::fs::read_to_string(format!("/proc/{child}/stat"))
                .is_ok_and(|stat| !stat.contains(") Z "))
        });
    }
    node.reload(&sharing("", &subscribing(&on_saved("touch ran"))));
    node.run(&["parked", "retry"])
        .expect(0, "1 will be tried again");
    node.wait_in_sync();
    assert!(node.folder("").has("ran"));
}

#[test]
fn the_program_runs_at_least_once_wherever_the_node_crashes() {
    for (point, calls) in [("staged", 1), ("placed", 1), ("called", 2)] {
        let world = World::on("embedded");
        let mut node = node(&world, &on_saved(NOTE_CALL));
        node.out().write("a", "x");
        node.out().backdate("a", 1);
        node.start_doomed(point);
        node.wait_for_crash();
        node.start();
        node.wait_level_with(&node);
        assert_eq!(node.calls(), vec!["a"; calls], "{point}");
    }
}

#[test]
fn neither_a_new_version_nor_keep_for_takes_a_file_from_under_the_program() {
    let world = World::on("embedded");
    let script =
        r#"touch begun; until test -e go; do sleep 0.1; done; cat "$1" >> calls && rm "$1""#;
    let node = node(
        &world,
        &format!(
            "keep_for = '1s'\n{}",
            on_saved(&format!("case $1 in *marker) ;; *) {script};; esac"))
        ),
    )
    .started();
    node.out().write("a", "first\n");
    until("the call", || node.folder("").has("begun"));
    node.out().write("a", "second\n");
    node.wait_announced(2);
    node.out().write("marker", "saved later, and expired");
    node.wait_status("the marker", |status| {
        status["subscriptions"][0]["saved"] == 2
    });
    node.inbox().wait_gone("marker");
    node.folder("").write("go", "");
    node.wait_level_with(&node);
    assert_eq!(node.calls(), ["first", "second"]);
}
