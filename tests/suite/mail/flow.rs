//! From OUT to IN and BAK, and the receipt back.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use super::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_file_in_out_arrives_goes_to_bak_and_has_its_receipt() {
    let world = World::new();
    let (a, b) = pair(&world, "", "");
    a.drop_off(&format!("{}/note.txt", b.address.to_lowercase()), "hello");
    b.tray("IN").wait_for("note.txt", "hello");
    let receipt = a.wait_receipts(1).remove(0);
    assert_eq!(
        a.tray("IN").names(),
        [format!("note.txt.{}.receipt", b.address)]
    );
    for (field, value) in [
        ("outcome", "delivered"),
        ("name", "note.txt"),
        ("from", &a.address),
        ("to", &b.address),
    ] {
        assert_eq!(receipt[field], value);
    }
    let filed = a.wait_filed(1).remove(0);
    assert!(
        filed
            .strip_suffix("/note.txt")
            .unwrap()
            .parse::<chrono::NaiveDate>()
            .is_ok()
    );
    assert_eq!(
        a.wait_counts(&[("delivered", 1), ("unreceipted", 0)])["ok"],
        true
    );
    b.wait_counts(&[("received", 1)]);
    b.run(&["status"])
        .expect(0, &format!("mailbox {}: idle", b.address));
    assert_eq!(
        fs::read_dir(b.tray("IN").path).unwrap().count(),
        1,
        "no work file is in sight"
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn any_bytes_and_any_name_arrive_whole() {
    let world = World::new();
    let (mut a, b) = (world.mailbox("a", ""), world.mailbox("b", "").opened());
    a.configure(&a.config("packet_size = '64KiB'", "receipts = false"));
    a = a.opened();
    let long = format!("{}.xml", "舱".repeat(83));
    let files = [
        ("empty", Vec::new()),
        ("two packets", noise(1, 100 * KIB)),
        ("spooled.bin", noise(2, 3 * MIB + 1)),
        ("large.bin", noise(3, 20 * MIB + 7)),
        ("zeros.bin", vec![0; 30 * MIB]),
        (&long, b"long".to_vec()),
    ];
    files
        .iter()
        .for_each(|(name, bytes)| a.write_to(&b, name, bytes));
    a.write_to(&b, "like-a.receipt", "a letter");
    let not_utf8 = OsStr::from_bytes(b"\xb2\xd5\xb5\xa5.txt");
    a.tray("OUT")
        .write(std::path::Path::new(&b.address).join(not_utf8), "GBK");

    b.wait_letters(8);
    files
        .iter()
        .for_each(|(name, bytes)| assert!(b.tray("IN").read(name) == *bytes, "{name}"));
    assert_eq!(b.tray("IN").read("like-a.receipt.letter"), b"a letter");
    assert_eq!(fs::read(b.tray("IN").at(not_utf8)).unwrap(), b"GBK");
    a.wait_filed(8);
    a.wait_counts(&[("delivered", 8)]);
    assert_eq!(a.tray("IN").names(), [""; 0]);
    until("the sender's copies to go", || {
        a.folder("state/mail")
            .try_names()
            .is_ok_and(|names| names.is_empty())
    });
    until("no work file to be left", || {
        b.folder("mail").work_files() + a.folder("mail").work_files() == 0
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn equal_names_never_overwrite_each_other() {
    let world = World::new();
    let (a, b) = pair(&world, "", "");
    for (number, content) in ["one", "two", "two", "three"].into_iter().enumerate() {
        a.write_to(&b, "msg.txt", content);
        a.wait_filed(number + 1);
    }
    let read = |tray: Folder, names: Vec<String>| {
        Vec::from_iter(names.iter().map(|name| text(tray.read(name))))
    };
    assert_eq!(
        read(b.tray("IN"), b.wait_letters(4)),
        ["one", "two", "two", "three"]
    );
    assert!(
        b.letters()
            .iter()
            .all(|name| name.starts_with("msg.") && name.ends_with(".txt"))
    );
    assert_eq!(
        BTreeSet::from_iter(read(a.tray("BAK"), a.wait_filed(4))).len(),
        3
    );
    assert_eq!(
        BTreeSet::from_iter(
            a.wait_receipts(4)
                .iter()
                .map(|receipt| receipt["id"].to_string())
        )
        .len(),
        4
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_file_that_is_touched_renamed_or_overwritten_while_it_waits_is_neither_doubled_nor_lost() {
    let world = World::new();
    let (b, proxy) = (world.mailbox("b", "").opened(), Proxy::start());
    let mut a = world.mailbox_behind(&proxy, "a", "");
    a.start();
    let (out, name) = (a.tray("OUT"), |name: &str| format!("{}/{name}", b.address));
    ["touched", "renamed", "overwritten"]
        .iter()
        .for_each(|file| a.write_to(&b, file, file));
    a.wait_counts(&[("backlog", 3)]);
    out.backdate(&name("touched"), 1);
    out.chmod(&name("touched"), 0o600);
    out.rename(&name("renamed"), &name("new name"));
    out.write(name("overwritten"), "anew");
    a.wait_counts(&[("backlog", 4), ("pending", 0)]);
    assert_eq!(
        out.names().len(),
        3,
        "nothing leaves OUT before the broker has it"
    );

    proxy.forward_to(&world.broker_address());
    a.wait_receipts(4);
    for (tray, names) in [
        (a.tray("BAK"), a.wait_filed(4)),
        (b.tray("IN"), b.wait_letters(4)),
    ] {
        let contents = BTreeSet::from_iter(names.iter().map(|name| text(tray.read(name))));
        assert_eq!(
            Vec::from_iter(contents),
            ["anew", "overwritten", "renamed", "touched"]
        );
    }
    assert!(b.tray("IN").has("new name"));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn unfinished_files_stay_in_out() {
    for keys in ["", "watch = 'poll'"] {
        let world = World::new();
        let (a, b) = pair(&world, keys, "");
        a.write_to(&b, "a.tmp", "temporary");
        a.write_to(&b, ".hidden", "hidden");
        let mut open = fs::File::create(a.tray("OUT").at(format!("{}/open", b.address))).unwrap();
        open.write_all(b"half").unwrap();
        a.write_to(&b, "later", "later");
        a.wait_receipts(1);
        assert_eq!(b.letters(), ["later"]);
        open.write_all(b" and half").unwrap();
        drop(open);
        b.tray("IN").wait_for("open", "half and half");
        a.wait_receipts(2);
        assert_eq!(b.letters().len(), 2);
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_two_sides_need_never_run_together() {
    let world = World::new();
    let (mut b, mut a) = (
        world.mailbox("b", "").away(),
        world.mailbox("a", "").opened(),
    );
    a.write_to(&b, "small", "small");
    a.write_to(&b, "large", noise(1, 10 * MIB));
    a.wait_filed(2);
    a.wait_counts(&[("unreceipted", 2)]);
    a.stop();
    fs::remove_dir_all(a.tray("BAK").path).unwrap();
    b.start();
    b.tray("IN").wait_for("large", noise(1, 10 * MIB));
    b.wait_counts(&[("received", 2)]);
    let spy = world.spy();
    until("both receipts", || {
        spy.peek(&format!("Q.status.{}.{}", a.name, a.address))
            .matches("delivered")
            .count()
            == 2
    });
    b.stop();
    a.start();
    assert!(
        a.wait_receipts(2)
            .iter()
            .all(|receipt| receipt["outcome"] == "delivered")
    );
}

#[test]
fn two_mailboxes_of_one_node_need_no_broker_and_old_days_leave_bak() {
    let world = World::on("embedded");
    let (a, other) = (world.mailbox("a", ""), world.address("other"));
    a.configure(&a.config(
        "",
        &format!("keep_for = '2d'\n[[mailbox]]\naddress = '{other}'\npath = 'other'"),
    ));
    let yesterday = format!(
        "{}/kept",
        chrono::Utc::now().date_naive().pred_opt().unwrap()
    );
    ["2020-01-31/old", &yesterday, "mine/kept"]
        .iter()
        .for_each(|name| a.tray("BAK").write(name, ""));
    a.drop_off(&format!("{other}/early"), "written before the start");
    let a = a.opened();
    a.folder("other/IN")
        .wait_for("early", "written before the start");
    a.tray("BAK").wait_gone("2020-01-31");
    assert!(a.tray("BAK").has(&yesterday) && a.tray("BAK").has("mine/kept"));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn folders_on_other_filesystems_work_too() {
    let (world, elsewhere) = (World::new(), tempfile::tempdir_in("/dev/shm").unwrap());
    let (a, b) = (world.mailbox("a", ""), world.mailbox("b", ""));
    for (mailbox, tray) in [(&a, "BAK"), (&b, "IN")] {
        fs::create_dir(elsewhere.path().join(tray)).unwrap();
        std::os::unix::fs::symlink(elsewhere.path().join(tray), mailbox.tray(tray).path).unwrap();
    }
    let (b, a) = (b.opened(), a.opened());
    a.write_to(&b, "far", "far");
    b.tray("IN").wait_for("far", "far");
    assert_eq!(a.tray("BAK").read(&a.wait_filed(1)[0]), b"far");
}
