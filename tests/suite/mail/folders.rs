//! A mailbox's folders are moved, or their disk goes away.

use std::fs;
use std::process::Command;

use super::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_node_that_is_moved_to_another_disk_sends_and_delivers_nothing_again() {
    let world = World::new();
    let proxy = Proxy::start();
    let mut b = world.mailbox("b", "").opened();
    let mut a = world.mailbox_behind(&proxy, "a", "");
    a.start();
    a.write_to(&b, "small", "waits in OUT");
    a.write_to(&b, "large", noise(1, 300 * KIB));
    a.wait_counts(&[("backlog", 2)]);

    // A copy has other inodes, as on another disk.
    let move_away = |mailbox: &mut Mailbox, place: &str| {
        mailbox.stop();
        let home = world.path(place);
        assert!(
            Command::new("cp")
                .arg("-a")
                .args([&mailbox.home, &home])
                .status()
                .unwrap()
                .success()
        );
        fs::remove_dir_all(std::mem::replace(&mut mailbox.node.home, home)).unwrap();
    };
    move_away(&mut a, "a-moved");
    proxy.forward_to(&world.broker_address());
    a.start();
    a.wait_receipts(2);
    a.wait_filed(2);

    b.tray("IN").remove("small");
    for (mailbox, place) in [(&mut a, "a-moved-again"), (&mut b, "b-moved")] {
        move_away(mailbox, place);
        mailbox.start();
    }
    a.write_to(&b, "last", "");
    a.wait_receipts(3);
    a.wait_filed(3);
    assert_eq!(b.letters(), ["large", "last"]);
}

#[test]
#[ignore = "needs RabbitMQ, and root or user namespaces: run tests/run"]
fn a_mailbox_whose_disk_is_away_waits_and_writes_nothing_under_the_mount_point() {
    let world = World::new();
    let a = world.mailbox("a", "").opened();
    // The whole mailbox is on the disk, or its IN is a link to there.
    for (role, link) in [
        ("whole", "ln -s mnt/mail mail"),
        ("linked", "mkdir mail && ln -s ../mnt/mail mail/IN"),
    ] {
        let mut b = world.mailbox(role, "");
        let script = format!(
            "rm -r mail && mkdir disk mnt && mount -t tmpfs tmpfs disk && mkdir disk/mail mnt/mail && {link} \
            && mount --bind disk mnt"
        );
        let mounts = Mounts::new(&b.home, &script, &b.home);
        let entry = Vec::from_iter(mounts.entry.iter().map(String::as_str));
        let inbox = if role == "whole" {
            "disk/mail/IN"
        } else {
            "disk/mail"
        };
        let inbox = Folder {
            path: mounts.reach(&b.home.join(inbox)),
        };
        b.start_under(&entry);
        a.write_to(&b, "first", "1");
        inbox.wait_for("first", "1");
        a.wait_counts(&[("backlog", 0), ("unreceipted", 0)]);

        mounts.shell("umount mnt");
        a.write_to(&b, "second", "2");
        b.wait_problem("no disk is mounted at");
        b.stop();
        b.start_under(&entry);
        b.wait_problem("no disk is mounted at");
        a.wait_counts(&[("unreceipted", 1)]);
        assert_eq!(fs::read_dir(b.home.join("mnt/mail")).unwrap().count(), 0);

        mounts.shell("mount --bind disk mnt");
        inbox.wait_for("second", "2");
        a.wait_counts(&[("unreceipted", 0)]);
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn status_names_what_lies_in_out_and_is_not_sent() {
    let world = World::new();
    let b = world.mailbox("b", "").opened();
    let a = world.mailbox("a", "");
    let out = Folder {
        path: a.tray("OUT").at(&b.address),
    };
    let leave = |name: &str| {
        out.write(name, name);
        out.backdate(name, 1);
    };
    leave("before.TMP");
    leave(".gitkeep");
    leave("Thumbs.db");
    let a = a.opened();
    leave(".after");
    out.write("fresh.temp", "");
    a.wait_problem("before.TMP is not sent, as its name looks temporary");
    let status = a.wait_problem(".after is not sent");
    assert_eq!(
        status["mailboxes"][0]["problems"].as_array().unwrap().len(),
        2,
        "{status}"
    );

    out.rename("before.TMP", "before");
    out.remove(".after");
    out.remove("fresh.temp");
    b.tray("IN").wait_for("before", "before.TMP");
    a.wait_status("no problem", |status| {
        status["mailboxes"][0]["problems"] == json!([])
    });
    assert_eq!(b.letters(), ["before"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_folder_that_settles_in_out_holds_up_no_other_letter_and_a_replaced_one_is_told_of() {
    let world = World::new();
    let b = world.mailbox("b", "").opened();
    let a = world.mailbox("a", "settle = '1h'");
    fs::create_dir(a.tray("OUT").at(&b.address)).unwrap();
    let a = a.opened();
    let home = a.folder("");
    home.write("batch/fresh", "x");
    home.rename("batch", &format!("mail/OUT/{}/batch", b.address));
    a.wait_counts(&[("pending", 1)]);
    a.write_to(&b, "beside", "x");
    assert_eq!(b.wait_letters(1), ["beside"]);

    a.write_to(&b, "batch/again", "first");
    a.wait_counts(&[("pending", 2)]);
    a.write_to(&b, "batch/again", "second");
    a.wait_problem("batch/again before it was taken");
}
