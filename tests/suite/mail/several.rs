//! Files that hold several messages, and messages that a conversion would change.

use super::*;

const TOKEN: &str = "0123456789abcdef-a";

fn framed(to: &str, text: &str) -> String {
    format!("\r\n\u{1}QU {to}\r\n.PEKFMFM 180930\r\n\u{2}{text}\u{3}")
}

/// Two running recipients, each with its Type B address.
fn recipients(world: &World) -> [(Mailbox, String); 2] {
    [("b", 1), ("c", 2)].map(|(role, number)| {
        let alias = world.alias(number);
        (
            world
                .mailbox(role, &format!("aliases = ['{alias}']"))
                .opened(),
            alias,
        )
    })
}

fn contents(mailbox: &Mailbox) -> Vec<String> {
    mailbox
        .letters()
        .iter()
        .map(|name| text(mailbox.tray("IN").read(name)))
        .collect()
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn each_message_goes_to_its_own_recipients_by_every_way_in() {
    let world = World::new();
    let [(b, for_b), (c, for_c)] = recipients(&world);
    let a = world.mailbox("a", &format!("token = '{TOKEN}'")).opened();
    let first = framed(&for_b, &status(1, 1));
    let second = framed(&for_c, &"FREE TEXT\r\n".repeat(30_000));
    let both = format!("{first}{second}");

    a.drop_off("dropped.txt", &both);
    let mut receipts = a.wait_receipts(2);
    receipts.sort_by_key(|receipt| receipt["name"].to_string());
    let told = receipts
        .iter()
        .map(|receipt| json!([receipt["name"], receipt["to"], receipt["size"]]));
    assert_eq!(
        Vec::from_iter(told),
        [
            json!(["dropped.1.txt", for_b, first.len()]),
            json!(["dropped.2.txt", for_c, second.len()])
        ]
    );
    let filed = a.wait_filed(3);
    assert_eq!(text(a.tray("BAK").read(&filed[2])), both);

    a.folder("").write("sent.txt", &both);
    let sent = a
        .run(&["send", "sent.txt", "--wait", "--json"])
        .expect(0, "")
        .json();
    assert_eq!(
        [0, 1].map(|place| &sent["steps"][place]["to"]),
        [&*for_b, &*for_c]
    );

    let api = Console::of_mailbox(&a, TOKEN);
    let post = |key, body: &str| {
        let headers = [
            ("authorization", &*format!("Bearer {TOKEN}")),
            ("idempotency-key", key),
        ];
        api.send("POST", "/api/v1/letters", &headers, body)
    };
    let id = post("k1", &both).expect(201, &for_c).json()["id"]
        .as_str()
        .unwrap()
        .to_owned();
    post("k1", &both).expect(200, &id);
    post("k2", &format!("{first}{}", status(2, 1))).expect(422, "message 2: no route");
    api.wait_for(&format!("/letters/{id}"), |sent| {
        sent["stage"] == "delivered"
    });
    assert_eq!(
        api.get(&format!("/letters/{id}-2"))["recipients"][0]["address"],
        *for_c
    );

    a.wait_receipts(6);
    assert!(contents(&b) == [&*first; 3] && contents(&c) == [&*second; 3]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn messages_are_routed_each_by_its_content_and_one_that_fails_is_retried_alone() {
    let world = World::new();
    let [(b, _), (c, _)] = recipients(&world);
    let a = world.mailbox("a", "routes = 'routes.csv'");
    a.folder("").write(
        "routes.csv",
        format!(
            "type,final,to,fixed\n,SHA,{},\nFSU,,{},yes\n",
            b.address, c.address
        ),
    );
    let a = a.opened();
    let messages = [
        manifest("FM1", "SHA", 1),
        manifest("FM2", "CAN", 2),
        status(3, 1),
    ];
    a.drop_off("day", messages.concat());
    holds(&a.wait_err("day.2"), &["no rule matches", "final CAN"]);
    a.wait_receipts(2);
    a.move_back("day.2", &format!("{}/day.2", b.address));
    a.wait_receipts(3);
    assert_eq!(
        (contents(&b), contents(&c)),
        (messages[..2].to_vec(), messages[2..].to_vec())
    );

    // The sender names who gets all of a file, and a fixed rule still adds only messages of its type.
    let manifests = messages[..2].concat();
    a.write_to(&b, "whole", &manifests);
    a.write_to(&b, "mixed", messages[1..].concat());
    a.wait_receipts(7);
    assert_eq!(text(b.tray("IN").read("whole")), manifests);
    assert_eq!(
        b.tray("IN").names(),
        ["day.1", "day.2", "mixed.1", "mixed.2", "whole"]
    );
    assert_eq!(c.letters(), ["day.3", "mixed.2"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_file_that_cannot_be_split_goes_to_err_and_to_nobody() {
    let world = World::new();
    let [(b, for_b), (c, for_c)] = recipients(&world);
    let a = world.mailbox("a", "routes = 'routes.csv'");
    a.folder("")
        .write("routes.csv", format!("type,to,fixed\n,{},yes\n", c.address));
    let a = a.opened();
    let first = framed(&for_b, &status(1, 1));
    let unclear = first.replace('\u{3}', "") + &framed(&for_c, &status(2, 1));
    a.drop_off("unclear", &unclear);
    a.drop_off("huge", first.repeat(9 * MIB / first.len()));
    holds(
        &a.wait_err("unclear"),
        &["cannot be split safely", "line 2", "no proper end"],
    );
    holds(
        &a.wait_err("huge"),
        &["cannot be split safely", "over 8 MiB"],
    );
    a.folder("").write("unclear", &unclear);
    a.run(&["send", "unclear"])
        .expect(1, "cannot be split safely");

    a.move_back("unclear", &format!("{}/unclear", b.address));
    a.wait_receipts(2);
    assert!(contents(&b) == [&*unclear] && contents(&c) == [&*unclear]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn each_message_arrives_once_through_crashes_and_a_lost_state() {
    let world = World::new();
    let [(b, for_b), (c, for_c)] = recipients(&world);
    let mut a = world.mailbox("a", "").away();
    let points = [
        "letters-taken",
        "letters-posted",
        "BAK-staged",
        "BAK-committed",
        "BAK-placed",
    ];
    let trials = points
        .iter()
        .flat_map(|point| [(point, false), (point, true)]);
    for (number, (point, loses_state)) in (1..).zip(trials) {
        let name = format!("file-{number}");
        a.drop_off(
            &name,
            framed(&for_b, &status(number, 1)) + &framed(&for_c, &status(number, 2)),
        );
        a.tray("OUT").backdate(&name, 1);
        a.start_doomed(point);
        a.wait_for_crash();
        if loses_state {
            std::fs::remove_dir_all(a.home.join("state")).unwrap();
        }
        a.start();
        until("OUT to be empty", || {
            a.tray("OUT")
                .try_names()
                .is_ok_and(|names| names.is_empty())
        });
        a.wait_counts(&[("backlog", 0), ("unreceipted", 0)]);
        until("no slip to be left", || a.folder("mail").work_files() == 0);
        a.stop();
        for (mailbox, alias, pieces) in [(&b, &for_b, 1), (&c, &for_c, 2)] {
            let all =
                Vec::from_iter((1..=number).map(|serial| framed(alias, &status(serial, pieces))));
            assert_eq!(contents(mailbox), all, "{point} {loses_state}");
        }
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn what_a_conversion_would_change_is_delivered_as_it_was_sent() {
    let world = World::new();
    let (a, b) = pair(
        &world,
        "",
        &format!("receive_as = 'cargo-xml'\naliases = ['{}']", world.alias(1)),
    );
    let sent = |text: &str| enveloped("QU", &[&world.alias(1)], text).into_bytes();
    let in_gbk = [&sent(&status(1, 1))[..], b"OSI/\xb3\xc9\xb6\xbc\r\n"].concat();
    let cases = [
        (
            "duplicate",
            sent(&format!("PDM\r\n{}", status(1, 1))),
            "PDM",
        ),
        (
            "part",
            sent(&manifest("FM1", "TNA", 2).replace("LAST", "CONT")),
            "part 1",
        ),
        ("gbk", in_gbk, "not UTF-8"),
    ];
    for (count, (name, bytes, cause)) in (1..).zip(cases) {
        a.drop_off(name, &bytes);
        let receipt = a.wait_receipts(count).pop().unwrap();
        holds(
            &receipt["reason"].to_string(),
            &["the original was delivered", cause],
        );
        assert_eq!(b.tray("IN").read(name), bytes);
    }
    // A file that comes whole, as from a program that speaks AMQP, has each of its messages converted.
    a.write_to(&b, "two", status(3, 1) + &status(4, 1));
    a.wait_receipts(4);
    holds(&text(b.tray("IN").read("two.2.xml")), &[&awb(4)]);
}
