//! What goes first.

use super::*;

const BACKLOG: usize = 10_000;

/// Fills OUT with the backlog, and then with an urgent letter.
fn heap_up(sender: &Mailbox, alias: &str, between: impl FnOnce()) {
    (0..BACKLOG).for_each(|serial| {
        sender.drop_off(
            &serial.to_string(),
            enveloped("QK", &[alias], &status(serial, 1)),
        )
    });
    between();
    sender.drop_off("urgent", enveloped("QU", &[alias], &status(BACKLOG, 1)));
}

#[track_caller]
fn assert_overtaken(recipient: &Mailbox) {
    let mut names = recipient.wait_letters(BACKLOG + 1);
    let place = names.iter().position(|name| name == "urgent").unwrap();
    assert!(place < 200, "it came as number {place}");
    names.remove(place);
    assert!(
        names
            .iter()
            .map(|name| name.parse::<usize>().unwrap())
            .eq(0..BACKLOG),
        "equals keep their order"
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_urgent_letter_overtakes_ten_thousand_at_the_sender() {
    let world = World::new();
    let b = world
        .mailbox("b", &format!("aliases = ['{}']", world.alias(1)))
        .opened();
    let mut a = world.mailbox("a", "receipts = false");
    heap_up(&a, &world.alias(1), || ());
    a.start();
    assert_overtaken(&b);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_urgent_letter_overtakes_ten_thousand_in_the_broker() {
    let world = World::new();
    let mut b = world
        .mailbox("b", &format!("aliases = ['{}']", world.alias(1)))
        .away();
    let a = world.mailbox("a", "receipts = false").opened();
    heap_up(&a, &world.alias(1), || drop(a.wait_filed(BACKLOG)));
    a.wait_filed(BACKLOG + 1);
    b.start();
    assert_overtaken(&b);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_urgent_letter_overtakes_those_that_a_slow_recipient_has_taken_on() {
    let world = World::new();
    let spy = world.spy();
    // It converts one letter, and then no more until the file `go` is there.
    let script = "[ -e first ] && until [ -e go ]; do sleep 0.1; done; touch first; sleep 0.3; [ -e go ] && cat";
    let (a, b) = pair(
        &world,
        "",
        &format!("convert_with = ['sh', '-c', '{script}']\nconvert_timeout = '10m'"),
    );
    (0..12).for_each(|number| a.write_to(&b, &number.to_string(), "normal"));
    a.wait_filed(12);
    a.write_to(&b, "urgent", enveloped("SS", &["ANYWHER"], "MVT\r\n"));
    a.wait_filed(13);
    until("it to be handed on", || {
        spy.depth(&format!("{}.urgent", b.queue())) == Some(0)
    });
    b.folder("").write("go", "");
    assert!(b.wait_letters(13)[..4].contains(&"urgent".into()));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_urgent_letter_takes_the_earlier_ones_about_its_waybill_or_flight_along() {
    let world = World::new();
    let (mut b, a) = (
        world.mailbox("b", "").away(),
        world.mailbox("a", "").opened(),
    );
    let urgent = |text: String| enveloped("QU", &["ANYWHER"], &text);
    (10..310).for_each(|serial| a.write_to(&b, &format!("other {serial}"), status(serial, 1)));
    a.write_to(&b, "1 status", status(1, 1));
    a.write_to(
        &b,
        "2 manifest with that waybill",
        manifest("FM9374", "TNA", 1),
    );
    a.wait_filed(302);
    a.write_to(
        &b,
        "3 manifest of that flight",
        urgent(manifest("FM9374", "TNA", 2)),
    );
    a.write_to(&b, "4 status of its waybill", status(2, 1));
    a.wait_filed(304);
    a.wait_counts(&[("unreceipted", 304)]);
    b.start();
    a.wait_receipts(304);
    let names = b.wait_letters(304);
    let thread = Vec::from_iter(
        names
            .iter()
            .enumerate()
            .filter(|(_, name)| !name.starts_with("other")),
    );
    assert!(
        thread.is_sorted_by_key(|(_, name)| *name) && thread[2].0 < 200,
        "{thread:?}"
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn waiting_letters_leave_by_their_score() {
    let (world, proxy) = (World::new(), Proxy::start());
    let b = world.mailbox("b", "").opened();
    let mut a = world.mailbox_behind(
        &proxy,
        "a",
        "[priority]\ntypes = { ffm = 30 }\nsenders = { SHAFMFM = 100 }",
    );
    a.start();
    let letters = [
        (
            "deferred",
            enveloped("QD", &["ANYWHER"], "MVT\r\n"),
            &[][..],
        ),
        ("no receipt", "text".into(), &["--no-receipts"]),
        ("plain", "text".into(), &[]),
        ("plain too", "more text".into(), &[]),
        ("type", manifest("FM9374", "TNA", 1), &[]),
        (
            "sender",
            enveloped("QK", &["ANYWHER"], "MVT\r\n").replace("PEKFMFM", "SHAFMFM"),
            &[],
        ),
        ("deadline", "text".into(), &["--deadline", "1h"]),
        ("urgent", "text".into(), &["--priority", "urgent"]),
        ("emergency", "text".into(), &["--priority", "ss"]),
    ];
    let mut commands = Vec::new();
    for (name, content, flags) in &letters {
        a.folder("").write(name, content);
        let words = [&["towpath", "send", name, "--to", &b.address], *flags].concat();
        commands.push(Process::spawn(&a.home, &format!("{name}.log"), &words));
        a.wait_counts(&[("backlog", commands.len())]);
    }
    commands[0].wait_for("it waits at this node");
    proxy.forward_to(&world.broker_address());
    let order = [
        "emergency",
        "urgent",
        "deadline",
        "sender",
        "type",
        "plain",
        "plain too",
        "no receipt",
        "deferred",
    ];
    assert_eq!(b.wait_letters(9), order);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn downloads_go_by_their_score_too() {
    let world = World::new();
    let src = world.producer(
        "",
        "priority = { urgent = ['warnings/**'], deferred = ['archive/**'] }",
    );
    let names = ["archive/a.grb", "b.grb", "c.mic", "warnings/d.grb"];
    for (seed, name) in (1..).zip(names) {
        src.out().write(name, noise(seed, 9 * MIB));
        src.out().backdate(name, 1);
    }
    let src = src.started();
    src.wait_announced(4);
    let dst = world
        .subscriber("dst", "parallel = 1\n[priority]\ntypes = { mic = 10 }")
        .started();
    dst.inbox().wait_to_equal(&src.out());
    let mut saved = names;
    saved.sort_by_key(|name| {
        std::fs::metadata(dst.inbox().at(name))
            .unwrap()
            .created()
            .unwrap()
    });
    assert_eq!(saved, ["warnings/d.grb", "c.mic", "b.grb", "archive/a.grb"]);
}
