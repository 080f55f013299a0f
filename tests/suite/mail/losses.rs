//! Crashes, and a broker that loses, damages or refuses what it is given.

use std::collections::BTreeMap;
use std::fs;

use super::*;

/// Takes all that is in IN away, as the user's program would, and notes it by content.
fn collect(
    mailbox: &Mailbox,
    letters: &mut BTreeMap<Vec<u8>, u32>,
    receipts: &mut BTreeMap<String, u32>,
) {
    for entry in fs::read_dir(mailbox.tray("IN").path).into_iter().flatten() {
        let path = entry.unwrap().path();
        let bytes = fs::read(&path).unwrap();
        if path.extension().is_some_and(|ending| ending == "receipt") {
            let receipt: Value = serde_json::from_slice(&bytes).unwrap();
            assert_eq!(receipt["outcome"], "delivered");
            *receipts
                .entry(receipt["name"].as_str().unwrap().into())
                .or_default() += 1;
        } else {
            *letters.entry(bytes).or_default() += 1;
        }
        fs::remove_file(path).unwrap();
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn twenty_thousand_letters_go_round_a_ring_once_each_while_nodes_are_killed() {
    const EACH: usize = 4000;
    let world = World::new();
    let xml =
        fs::read_to_string(repository().join("common/cargo/tests/messages/waybill.xml")).unwrap();
    let letter = |serial: usize| match serial % 2 {
        // Each flight has a long thread of manifests.
        0 => manifest(&format!("FM{}", 100 + serial % 14), "TNA", serial),
        _ => format!("{xml}<!-- {serial} -->"),
    };
    let mut ring = Vec::from_iter((0..5).map(|place| {
        let mailbox = world.mailbox(&format!("ring{place}"), "routes = 'routes.csv'");
        let next = world.address(&format!("ring{}", (place + 1) % 5));
        mailbox
            .folder("")
            .write("routes.csv", format!("type,to\nFFM,{next}\nFWB,{next}\n"));
        mailbox.opened()
    }));

    let (mut random, mut seen) = (
        fastrand::Rng::with_seed(6),
        vec![(BTreeMap::new(), BTreeMap::new()); 5],
    );
    let mut collect_all = |ring: &[Mailbox]| {
        ring.iter()
            .zip(&mut seen)
            .for_each(|(mailbox, (letters, receipts))| collect(mailbox, letters, receipts));
        seen.iter()
            .map(|(_, receipts)| receipts.len())
            .sum::<usize>()
    };
    for batch in 0..20 {
        for (place, mailbox) in ring.iter().enumerate() {
            let serials =
                (batch * EACH / 20..(batch + 1) * EACH / 20).map(|number| place * EACH + number);
            serials.for_each(|serial| mailbox.drop_off(&serial.to_string(), letter(serial)));
        }
        // The kill comes while this batch is on its way.
        let wanted = batch * EACH / 4 + random.usize(1..100);
        until("the ring to move", || collect_all(&ring) >= wanted);
        let victim = &mut ring[batch % 5];
        victim.kill();
        victim.start();
    }
    until("every receipt", || collect_all(&ring) == 5 * EACH);
    for mailbox in &ring {
        mailbox.wait_filed(EACH);
        mailbox.wait_counts(&[("unreceipted", 0), ("parked", 0)]);
    }
    let spy = world.spy();
    until("empty queues", || {
        ring.iter()
            .all(|mailbox| spy.depth(&mailbox.queue()) == Some(0))
    });
    collect_all(&ring);
    for place in 0..5 {
        let serials = || place * EACH..(place + 1) * EACH;
        assert!(
            seen[place].1 == serials().map(|serial| (serial.to_string(), 1)).collect(),
            "receipts of {place}"
        );
        assert!(
            seen[(place + 1) % 5].0 == serials().map(|serial| (letter(serial).into(), 1)).collect(),
            "letters of {place}"
        );
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_crash_between_any_two_steps_neither_loses_nor_doubles() {
    let world = World::new();
    let (a, b) = pair(&world, "", "");
    let (mut both, mut seen) = ([a, b], [(); 2].map(|()| (BTreeMap::new(), BTreeMap::new())));
    let in_tray = ["IN-staged", "IN-committed", "IN-placed"];
    let of_sender = [
        "letters-taken",
        "letters-posted",
        "BAK-staged",
        "BAK-committed",
        "BAK-placed",
        "receipts-taken",
    ];
    let of_sender = of_sender.into_iter().chain(in_tray).map(|point| (0, point));
    let points = Vec::from_iter(
        of_sender.chain(
            in_tray
                .into_iter()
                .chain(["letters-receipted"])
                .map(|point| (1, point)),
        ),
    );
    let large = |number: usize| noise(number as u64, 300 * KIB);
    for (number, &(side, point)) in points.iter().enumerate() {
        let mut collect_all = |both: &[Mailbox; 2]| {
            both.iter()
                .zip(&mut seen)
                .for_each(|(mailbox, (letters, receipts))| collect(mailbox, letters, receipts));
            seen[0].1.len()
        };
        both[side].stop();
        for (name, content) in [
            ("small", format!("{side} {point}").into()),
            ("large", large(number)),
        ] {
            both[0].write_to(&both[1], &format!("{name}-{number}"), content);
            if side == 0 {
                both[0]
                    .tray("OUT")
                    .backdate(&format!("{}/{name}-{number}", both[1].address), 1);
            }
        }
        both[side].start_doomed(point);
        both[side].wait_for_crash();
        collect_all(&both);
        both[side].start();
        until(point, || collect_all(&both) == 2 * (number + 1));
        both[0].wait_filed(2 * (number + 1));
        collect_all(&both);
    }
    assert_eq!(seen[1].0.len(), 2 * points.len());
    assert!(
        seen[1]
            .0
            .values()
            .chain(seen[0].1.values())
            .all(|times| *times == 1)
    );
    assert!((0..points.len()).all(|number| seen[1].0.contains_key(&large(number))));
    until("no work file to be left", || {
        both[0].folder("mail").work_files() == 0
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_crash_on_the_way_to_err_leaves_one_file_and_its_note() {
    let world = World::new();
    let mut a = world.mailbox("a", "");
    for (number, point) in ["ERR-staged", "ERR-committed", "ERR-placed"]
        .into_iter()
        .enumerate()
    {
        a.drop_off(point, point);
        a.tray("OUT").backdate(point, 1);
        a.start_doomed(point);
        a.wait_for_crash();
        a.start();
        a.wait_err(point);
        a.wait_filed(0);
        a.stop();
        assert_eq!(a.tray("ERR").names().len(), 2 * (number + 1));
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn what_the_broker_loses_is_sent_again_and_in_order() {
    let world = World::new();
    let spy = world.spy();
    let (mut b, a) = (
        world.mailbox("b", "").away(),
        world.mailbox("a", "").opened(),
    );
    a.write_to(&b, "1", status(1, 1));
    a.write_to(&b, "large", noise(1, 9 * MIB));
    a.wait_filed(2);
    fs::remove_dir_all(a.tray("BAK").path).unwrap();
    assert!(spy.purge(&b.queue()) > 1);
    a.write_to(&b, "2", status(1, 2));
    a.wait_filed(1);
    b.start();
    a.wait_receipts(3);
    assert!(b.tray("IN").read("large") == noise(1, 9 * MIB));
    assert_eq!(
        Vec::from_iter(b.letters().into_iter().filter(|name| name != "large")),
        ["1", "2"]
    );

    b.stop();
    a.write_to(&b, "3", status(1, 3));
    a.wait_filed(2);
    spy.delete(&b.queue());
    a.wait_problem("is gone from the broker");
    b.start();
    a.wait_receipts(4);
    assert_eq!((b.letters().len(), a.tray("ERR").names().len()), (4, 0));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_lost_receipt_is_given_again_and_the_letter_is_not() {
    let world = World::new();
    let spy = world.spy();
    let (mut b, mut a) = (
        world.mailbox("b", "").away(),
        world.mailbox("a", "").opened(),
    );
    a.write_to(&b, "note", "once");
    a.wait_filed(1);
    a.stop();
    b.start();
    b.wait_letters(1);
    b.tray("IN").remove("note");
    let receipts = format!("Q.status.{}.{}", a.name, a.address);
    until("the receipt", || spy.peek(&receipts).contains("delivered"));
    spy.delete(&receipts);
    a.start();
    a.wait_receipts(1);
    assert_eq!(b.letters(), [""; 0]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn only_the_packets_that_are_missing_or_damaged_are_asked_for_again() {
    let world = World::new();
    let spy = world.spy();
    let (mut b, mut a) = (
        world.mailbox("b", "").away(),
        world.mailbox("a", "").opened(),
    );
    a.write_to(&b, "large", noise(1, 10 * MIB));
    a.wait_filed(1);
    a.stop();
    spy.meddle(&b.queue(), |place, body| {
        if place == 3 {
            *body.last_mut().unwrap() ^= 1;
        }
        place != 20
    });
    b.start();
    b.process().wait_for("a damaged packet");
    until("the rest to be read", || {
        spy.depth(&b.queue()) == Some(0) && b.folder("mail").work_bytes() == 10 * MIB
    });
    assert_eq!(b.letters(), [""; 0]);

    // They take turns, so that what is sent again can be seen in the queue.
    let receipts = format!("Q.status.{}.{}", a.name, a.address);
    b.stop();
    a.start();
    until("a roll call", || spy.peek(&b.queue()).contains("\"roll\""));
    a.stop();
    b.start();
    until("its answer", || spy.peek(&receipts).contains("lacking"));
    b.stop();
    a.start();
    a.process().wait_for("posting 1 again");
    a.wait_counts(&[("unreceipted", 1)]);
    assert_eq!(
        spy.peek(&b.queue()).matches("\"kind\":\"letters\"").count(),
        2
    );
    b.start();
    b.tray("IN").wait_for("large", noise(1, 10 * MIB));
    a.wait_receipts(1);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_full_queue_loses_nothing_and_holds_up_no_other() {
    let world = World::new();
    let (mut b, a) = (
        world.mailbox("b", "").away(),
        world.mailbox("a", "").opened(),
    );
    let (c, larger_than_a_queue) = (world.mailbox("c", "").opened(), noise(1, 270 * MIB));
    a.write_to(&b, "huge", &larger_than_a_queue);
    a.wait_problem("is full");
    assert!(a.tray("OUT").has(&format!("{}/huge", b.address)));
    a.write_to(&c, "other", "other");
    c.wait_letters(1);
    b.start();
    a.wait_receipts(2);
    assert!(b.tray("IN").read("huge") == larger_than_a_queue);
    a.wait_filed(2);
    a.wait_status("all to be well", |status| status["ok"] == true);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_sender_that_loses_its_state_doubles_nothing_that_is_still_in_out() {
    let world = World::new();
    let (b, mut a) = (world.mailbox("b", "").opened(), world.mailbox("a", ""));
    a.write_to(&b, "note", "once");
    a.start_doomed("letters-posted");
    a.wait_for_crash();
    b.wait_letters(1);
    fs::remove_dir_all(a.home.join("state")).unwrap();
    a.start();
    a.wait_receipts(1);
    a.wait_filed(1);
    assert_eq!(b.letters(), ["note"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_sender_that_loses_its_state_still_finishes_the_letters_that_have_left_out() {
    let world = World::new();
    let (mut b, mut a) = (
        world.mailbox("b", "").away(),
        world.mailbox("a", "").opened(),
    );
    a.write_to(&b, "small", "once");
    a.write_to(&b, "large", noise(1, MIB));
    a.write_to(&b, "tidied", "its sender's user takes it out of BAK");
    let filed = a.wait_filed(3);
    a.kill();
    fs::remove_dir_all(a.home.join("state")).unwrap();
    a.tray("BAK")
        .remove(filed.iter().find(|name| name.ends_with("tidied")).unwrap());
    assert!(world.spy().purge(&b.queue()) > 0);

    a.start();
    b.start();
    a.process().wait_for("tidied may have had no receipt");
    a.wait_receipts(2);
    assert!(
        b.wait_letters(2).contains(&"small".into()) && b.tray("IN").read("large") == noise(1, MIB)
    );
    a.wait_filed(2);
    until("no slip to be left", || a.folder("mail").work_files() == 0);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn letters_that_are_taken_up_again_keep_their_order() {
    let world = World::new();
    let (mut b, mut a) = (
        world.mailbox("b", "").away(),
        world.mailbox("a", "").opened(),
    );
    for number in 1..=6 {
        a.write_to(&b, &number.to_string(), status(1, number));
        a.wait_filed(number);
    }
    a.kill();
    fs::remove_dir_all(a.home.join("state")).unwrap();
    assert!(world.spy().purge(&b.queue()) > 0);
    a.write_to(&b, "7", status(1, 7));

    a.start();
    b.start();
    a.wait_receipts(7);
    assert_eq!(b.letters(), ["1", "2", "3", "4", "5", "6", "7"]);
}
