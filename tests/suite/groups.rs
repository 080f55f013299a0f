//! Nodes that divide the files among themselves.

use std::collections::BTreeSet;

use crate::harness::*;

fn members<const N: usize>(world: &World, src: &Node, keys: [&str; N]) -> [Node; N] {
    let mut numbers = 1..;
    let members = keys.map(|keys| {
        world
            .subscriber(
                &format!("worker{}", numbers.next().unwrap()),
                &format!("group = 'workers'\n{keys}"),
            )
            .started()
    });
    src.wait_status("all members", |status| {
        status["shares"][0]["groups"][0]["members"][N - 1].is_string()
    });
    members
}

fn write(src: &Node, numbers: std::ops::Range<u64>) {
    numbers.for_each(|n| {
        src.out().write(
            n.to_string(),
            noise(n, if n % 3 == 0 { 50 * KIB } else { 100 }),
        )
    });
}

fn wait_done(src: &Node, changes: u64) {
    src.wait_status("the group to be done", |status| {
        status["shares"][0]["seq"] == changes && status["shares"][0]["groups"][0]["backlog"] == 0
    });
}

/// The names that the members have between them, each checked against the source.
fn gathered(src: &Node, members: &[Node]) -> Vec<String> {
    let check = |member: &Node| {
        Vec::from_iter(
            member
                .inbox()
                .names()
                .into_iter()
                .inspect(|name| assert!(member.inbox().read(name) == src.out().read(name))),
        )
    };
    members.iter().flat_map(check).collect()
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn each_file_goes_to_one_member() {
    let world = World::new();
    let mut src = world.producer("", "").started();
    write(&src, 0..50);
    let members = members(&world, &src, ["", "", ""]);
    write(&src, 50..500);
    wait_done(&src, 500);
    src.stop();
    write(&src, 500..600);
    src.start();
    wait_done(&src, 600);

    let names = gathered(&src, &members);
    assert_eq!((names.len(), BTreeSet::from_iter(&names).len()), (600, 600));
    assert!(
        members
            .iter()
            .all(|member| !member.inbox().names().is_empty())
    );
    assert!(
        world
            .spy()
            .depth(&format!("Q.{}.grid._group.workers", src.name))
            .is_some()
    );
    members[0].wait_in_sync();
    members[0]
        .run(&["verify"])
        .expect(0, "600 files at the source, and the group has got through");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn three_members_of_which_one_is_killed_leave_no_file_undone() {
    let world = World::new();
    let src = world.producer("", "").started();
    // The doomed member takes files, and its program never gets through with them.
    let (working, stuck) = (
        on_saved(NOTE_CALL),
        on_saved("touch taken; while kill -0 $PPID; do sleep 1; done"),
    );
    let keys = [&stuck, &working, &working].map(|hook| format!("lease = '4s'\n{hook}"));
    let mut members = members(&world, &src, keys.each_ref().map(String::as_str));
    write(&src, 0..200);
    until("the doomed member to have work", || {
        members[0].folder("").has("taken")
    });
    members[0].kill();
    write(&src, 200..300);
    wait_done(&src, 300);

    assert_eq!(
        BTreeSet::from_iter(gathered(&src, &members[1..])).len(),
        300
    );
    assert_eq!(
        BTreeSet::from_iter(members.iter().flat_map(Node::calls)).len(),
        300
    );
    src.wait_status("two members", |status| {
        status["shares"][0]["groups"][0]["members"]
            .as_array()
            .unwrap()
            .len()
            == 2
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_slow_member_keeps_its_few_files_and_the_others_do_the_rest() {
    let world = World::new();
    let src = world.producer("", "").started();
    let slow = on_saved(&format!(
        "until test -e go; do sleep 0.1; done; {NOTE_CALL}"
    ));
    let members = members(
        &world,
        &src,
        [&format!("parallel = 1\n{slow}"), &on_saved(NOTE_CALL)],
    );
    write(&src, 0..300);
    until("all but the slow member's", || {
        members[1].calls().len() + members[0].inbox().names().len() == 300
    });
    assert!((1..=16).contains(&members[0].inbox().names().len()));
    members[1].run(&["verify"]).expect(1, "difference");
    members[0].folder("").write("go", "");
    wait_done(&src, 300);
    assert_eq!(members[0].calls().len() + members[1].calls().len(), 300);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn what_one_member_cannot_save_goes_to_another() {
    let world = World::new();
    let src = world.producer("", "").started();
    let members = members(&world, &src, ["lease = '2s'", "lease = '2s'"]);
    members[0]
        .folder("")
        .write("in", "a file where its folder should be");
    write(&src, 0..10);
    members[1].inbox().wait_to_equal(&src.out());
    wait_done(&src, 10);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_group_loses_nothing_to_a_crash_or_an_absence_and_is_held_for() {
    let world = World::new();
    let mut src = world.producer("", "hold = '1h'").started();
    src.out().write("before-the-start", "x");
    src.out().backdate("before-the-start", 5);
    src.wait_status("the old file", |status| {
        status["shares"][0]["files"] == 1 && status["shares"][0]["pending"] == 0
    });
    let [mut member] = members(&world, &src, ["lease = '2s'\nstart = 'now'"]);
    member.stop();
    src.out().write("fleeting", noise(1, 50 * KIB));
    src.wait_status("its notice", |status| status["shares"][0]["files"] == 2);
    src.out().remove("fleeting");
    src.stop();
    src.out().write("leased", "and never offered");
    src.start_doomed("leased");
    member.start();
    src.wait_for_crash();
    src.start();
    member.inbox().wait_for("fleeting", noise(1, 50 * KIB));
    member.inbox().wait_for("leased", "and never offered");
    src.wait_status("an empty spool", |status| status["shares"][0]["held"] == 0);
    assert_eq!(member.inbox().names(), ["fleeting", "leased"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_member_that_selects_other_files_is_refused() {
    let world = World::new();
    let src = world.producer("", "").started();
    let _first = members(&world, &src, [""]);
    world
        .subscriber("odd", "group = 'workers'\ninclude = ['*.grb']")
        .started()
        .wait_problem("give all members the same");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn what_one_member_has_parked_goes_to_another_and_a_group_can_be_dropped() {
    let world = World::new();
    let src = world.producer("", "").started();
    let broken = format!("lease = '2s'\nretry_for = '0s'\n{}", on_saved("exit 1"));
    let mut members = members(
        &world,
        &src,
        [&broken, &format!("lease = '2s'\n{}", on_saved(NOTE_CALL))],
    );
    write(&src, 0..40);
    wait_done(&src, 40);
    assert_eq!(BTreeSet::from_iter(members[1].calls()).len(), 40);

    members.iter_mut().for_each(Node::stop);
    write(&src, 40..41);
    src.wait_problem("group workers has work and no member");
    src.run(&[
        "forget",
        &format!("{}.grid", src.name),
        "--group",
        "workers",
    ])
    .expect(0, "is forgotten");
    src.wait_in_sync();
}
