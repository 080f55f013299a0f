//! ERR, and what happens when a file is moved back from there.

use super::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn what_cannot_be_sent_goes_to_err_with_cause_and_remedy() {
    let world = World::new();
    let (a, b) = pair(&world, "max_size = '1MiB'", "max_size = '1KiB'");
    let (nobody, out) = (world.address("nobody"), a.tray("OUT"));
    a.drop_off("photo.jpg", noise(1, 100));
    a.drop_off("manifest.txt", manifest("FM9374", "TNA", 1));
    a.drop_off("broken.txt", "FFM/8\r\nrubbish\r\n");
    a.drop_off(&format!("{nobody}/unknown.txt"), "x");
    a.drop_off("TERMINAL/ONE/misspelt.txt", "x");
    a.drop_off("OUR TERMINAL/folder.txt", "x");
    a.write_to(&b, "huge.bin", noise(2, 2 * MIB));
    a.write_to(&b, "large-for-them.bin", noise(3, 600 * KIB));
    std::os::unix::fs::symlink("/etc/hostname", out.at(format!("{}/link", b.address))).unwrap();
    a.folder("").write("locked", "secret");
    a.folder("").chmod("locked", 0);
    a.folder("")
        .rename("locked", &format!("mail/OUT/{}/locked", b.address));

    for (name, words) in [
        ("photo.jpg", &["no route", "OUT/<address>/"][..]),
        ("manifest.txt", &["no route", "set `routes`"]),
        ("broken.txt", &["cannot be read", "line 2"]),
        (
            "unknown.txt",
            &["unknown address", &nobody, "check its spelling"],
        ),
        ("misspelt.txt", &["unknown address", "set a `gateway`"]),
        ("folder.txt", &["\"OUR TERMINAL\" is not an address"]),
        ("huge.bin", &["too large", &a.address, "`max_size`"]),
        ("large-for-them.bin", &["too large", &b.address, "1.0 KiB"]),
        ("link", &["is a link"]),
        ("locked", &["unreadable", "let the node's user read it"]),
    ] {
        holds(&a.wait_err(name), &[words, &["back to OUT"]].concat());
    }
    assert!(a.tray("ERR").read("huge.bin") == noise(2, 2 * MIB));
    assert!(a.tray("ERR").read("large-for-them.bin") == noise(3, 600 * KIB));
    assert_eq!(a.wait_receipts(1)[0]["outcome"], "refused");
    a.wait_counts(&[("parked", 10), ("backlog", 0), ("unreceipted", 0)]);
    a.run(&["status"]).expect(1, "10 letters in ERR");
    assert_eq!((out.names().len(), b.letters().len()), (0, 0));

    a.tray("ERR").chmod("locked", 0o644);
    a.move_back("locked", "locked");
    b.tray("IN").wait_for("locked", "secret");
    a.move_back("photo.jpg", &format!("{}/photo.jpg", b.address));
    b.tray("IN").wait_for("photo.jpg", noise(1, 100));
    a.tray("ERR").wait_gone("photo.jpg.error.txt");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_good_recipients_get_it_and_a_retry_goes_only_to_the_others() {
    let (world, letter) = (World::new(), |to: &[&str]| {
        enveloped("QD", to, &status(1, 1))
    });
    let [known, later] = [1, 2].map(|number| world.alias(number));
    let (a, b) = pair(&world, "", &format!("aliases = ['{known}']"));
    a.drop_off("both.txt", letter(&[&known, &later]));
    holds(
        &a.wait_err("both.txt"),
        &[
            &format!("For {later}: unknown address"),
            &format!("It has gone to {known}"),
        ],
    );
    let first = a.wait_receipts(1).remove(0);
    assert_eq!(a.tray("BAK").names(), [""; 0]);

    let c = world
        .mailbox("c", &format!("aliases = ['{later}']"))
        .opened();
    a.move_back("both.txt.error.txt", "both.txt.error.txt");
    a.move_back("both.txt", "both.txt");
    c.tray("IN").wait_for("both.txt", letter(&[&known, &later]));
    let second = a.wait_receipts(2).remove(1);
    assert_eq!(
        (&second["id"], &second["to"], &second["mailbox"]),
        (&first["id"], &json!(later), &json!(c.address))
    );
    a.wait_filed(1);
    assert_eq!((b.letters().len(), a.tray("ERR").names().len()), (1, 0));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_misspelt_recipient_costs_the_others_and_the_fixed_ones_nothing() {
    let world = World::new();
    let b = world
        .mailbox("b", &format!("aliases = ['{}']", world.alias(1)))
        .opened();
    let (archive, a) = (
        world.mailbox("archive", "").opened(),
        world.mailbox("a", "routes = 'routes.csv'"),
    );
    a.folder("").write(
        "routes.csv",
        format!("type,to,fixed\nFSU,{},yes\n", archive.address),
    );
    let a = a.opened();
    a.drop_off(
        "envelope.txt",
        enveloped("QD", &[&world.alias(1), "PEKFF"], &status(1, 1)),
    );
    a.drop_off("typo/folder.txt", status(2, 1));
    holds(
        &a.wait_err("envelope.txt"),
        &["PEKFF in its envelope is not an address"],
    );
    holds(&a.wait_err("folder.txt"), &["OUT/<the right address>/"]);
    a.wait_receipts(3);
    assert_eq!((b.letters().len(), archive.letters().len()), (1, 2));

    a.move_back("folder.txt", &format!("{}/folder.txt", b.address));
    b.tray("IN").wait_for("folder.txt", status(2, 1));
    a.wait_receipts(4);
    assert_eq!(archive.letters().len(), 2);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_letter_that_is_late_is_not_delivered_until_it_is_retried() {
    let world = World::new();
    let (mut b, a) = (
        world.mailbox("b", "").away(),
        world.mailbox("a", "deadline = '2s'").opened(),
    );
    ["retried", "dropped"]
        .iter()
        .for_each(|name| a.write_to(&b, name, name));
    holds(
        &a.wait_err("retried"),
        &["its deadline passed", &b.address, "raise `deadline`"],
    );
    a.wait_err("dropped");
    a.reload(&a.config("", ""));
    a.move_back("retried", "retried");
    a.wait_counts(&[("unreceipted", 1)]);
    b.start();
    assert_eq!(
        a.wait_receipts(1)[0]["outcome"],
        "delivered",
        "the refusal of the first try does not end the second"
    );
    assert_eq!(b.letters(), ["retried"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn equal_names_in_err_each_have_their_note() {
    let world = World::new();
    let a = world.mailbox("a", "").opened();
    for (number, content) in ["one", "two", "three"].into_iter().enumerate() {
        a.drop_off("msg.txt", content);
        a.wait_counts(&[("parked", number + 1)]);
    }
    until("the notes", || a.tray("ERR").names().len() == 6);
    let files = Vec::from_iter(
        a.tray("ERR")
            .names()
            .into_iter()
            .filter(|name| !name.ends_with(".error.txt")),
    );
    assert!(
        files.len() == 3
            && files
                .iter()
                .all(|name| a.wait_err(name).contains("no route"))
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn folders_that_cannot_be_written_are_told_of_and_lose_nothing() {
    let world = World::new();
    let (mut a, b) = pair(&world, "", "");
    a.stop();
    a.write_to(&b, "first", "first");
    a.tray("OUT").chmod(&b.address, 0o555);
    a.start();
    a.wait_problem("cannot move first out of OUT");
    a.tray("OUT").chmod(&b.address, 0o755);
    a.wait_receipts(1);
    a.wait_filed(1);
    b.folder("mail").chmod("IN", 0o555);
    a.folder("mail").chmod(".towpath-bak", 0o555);
    a.write_to(&b, "second", "second");
    b.wait_problem("cannot write in");
    a.wait_problem("BAK: Permission denied");
    b.folder("mail").chmod("IN", 0o755);
    a.folder("mail").chmod(".towpath-bak", 0o755);
    a.wait_receipts(2);
    a.wait_filed(2);
    assert_eq!(b.letters(), ["first", "second"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_second_node_with_one_address_gets_no_letters_and_is_told_so() {
    let world = World::new();
    let a = world.mailbox("a", "").opened();
    let twin = world.node("twin", &a.config("", "")).started();
    twin.wait_problem("has this mailbox too");
    let b = world.mailbox("b", "").opened();
    for count in 1..=4 {
        b.write_to(&a, &count.to_string(), "x");
        a.wait_letters(count);
    }
}
