//! However a program writes, only what it has finished is passed on as finished.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::geteuid;

use crate::harness::*;

/// Has each saved file's content noted for [`Node::calls`], on one line.
const NOTE_CONTENT: &str = r#"echo "$TOWPATH_PATH=$(cat "$1")" >> calls"#;

pub(crate) fn append(path: &Path, bytes: impl AsRef<[u8]>) {
    File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap()
        .write_all(bytes.as_ref())
        .unwrap();
}

/// Where the tests run as root, the node can then tell an open file only by events, as with another user's file.
fn start_blind(node: &mut Node) {
    node.start_under(if geteuid().is_root() {
        &["setpriv", "--bounding-set=-lease,-sys_ptrace"]
    } else {
        &[]
    });
}

fn create_as_another_user(path: &Path) -> File {
    let file = File::create(path).unwrap();
    if geteuid().is_root() {
        std::os::unix::fs::fchown(&file, Some(12345), None).unwrap();
    }
    file
}

#[test]
fn a_file_that_is_begun_again_at_once_arrives_only_as_it_was_closed() {
    let world = World::on("embedded");
    let mut node = world.producer(
        "",
        &format!("hold = '1h'\n{}", subscribing(&on_saved(NOTE_CONTENT))),
    );
    start_blind(&mut node);
    node.wait_in_sync();
    // Not written from this process: a child that another test starts would inherit the files, and close them late.
    let writer = r#"for round in $(seq 0 39); do {
        printf BEGIN >&3; printf BEGIN >&4
        [ "$(id -u)" != 0 ] || chown 12345 other
        sleep 0.1
        printf " $round END" >&3; printf " $round END" >&4
    } 3> own 4> other; done"#;
    assert!(
        Command::new("sh")
            .args(["-ec", writer])
            .current_dir(node.home.join("out"))
            .status()
            .unwrap()
            .success()
    );
    let last = ["own", "other"].map(|name| format!("{name}=BEGIN 39 END"));
    until("the last versions", || {
        last.iter().all(|call| node.calls().contains(call))
    });
    assert!(
        node.calls().iter().all(|call| call.ends_with(" END")),
        "{:?}",
        node.calls()
    );
}

#[test]
fn one_writers_close_does_not_finish_the_file_of_another() {
    let world = World::on("embedded");
    let node = world
        .producer("", &subscribing(&on_saved(NOTE_CONTENT)))
        .started();
    let mut open = File::create(node.out().at("draft")).unwrap();
    open.write_all(b"half").unwrap();
    append(&node.out().at("draft"), "");
    node.out().rename("draft", "renamed");
    node.out().write("later", "x");
    until("the later file", || !node.calls().is_empty());
    open.write_all(b" and half").unwrap();
    drop(open);
    until("the whole file", || node.calls().len() > 1);
    assert_eq!(node.calls(), ["later=x", "renamed=half and half"]);
}

/// The relay and its collector show that a growing version stays one along the way.
#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_file_that_stays_open_is_followed_by_mirrors_and_finished_for_nobody() {
    let world = World::new();
    let mut src = world.producer("", "hold = '1h'");
    src.out().write("report", "the whole of yesterday");
    start_blind(&mut src);
    let hook = on_saved(NOTE_CONTENT);
    let passing_on = format!("{MIRROR}\n{hook}\n[[share]]\nname = 'grid'\npath = 'in'");
    let relay = world.subscriber("relay", &passing_on).started();
    let behind = world
        .node("behind", &subscribing("").replace("src@", "relay@"))
        .started();
    let collector = world.subscriber("collector", &hook).started();
    let follower = world
        .subscriber("follower", "growing = true\ninclude = ['log']")
        .started();
    let recipient = world.mailbox("b", "").opened();
    let mut sender = world.mailbox("a", "");
    start_blind(&mut sender);
    sender.write_to(&recipient, "first", "makes the folder");
    recipient.wait_letters(1);
    behind.inbox().wait_for("report", "the whole of yesterday");

    let letter = sender.tray("OUT").at(format!("{}/slow", recipient.address));
    let mut open = [src.out().at("log"), src.out().at("report"), letter]
        .map(|path| create_as_another_user(&path));
    open.iter_mut()
        .for_each(|file| file.write_all(b"half").unwrap());
    relay.inbox().wait_for("log", "half");
    follower.inbox().wait_for("log", "half");
    open[0].write_all(b" more").unwrap();
    relay.inbox().wait_for("log", "half more");

    // That takes a minute, after which each side names what it waits for.
    src.wait_problem("report is still open for writing");
    src.wait_status("the log's note", |status| {
        status.to_string().contains("mirrors follow it as it grows")
    });
    relay.wait_problem("report is still open for writing");
    let waiting = collector.wait_problem("is still open for writing");
    assert!(waiting["subscriptions"][0]["lag_seconds"].as_u64() >= Some(60));
    collector
        .run(&["verify"])
        .expect(1, "log is still open for writing");
    follower.wait_in_sync();
    assert_eq!(relay.inbox().read("report"), b"the whole of yesterday");
    assert!(!collector.inbox().has("log") && !behind.inbox().has("log"));
    assert_eq!(recipient.letters(), ["first"]);

    src.stop();
    src.start_under(&[]);
    let restarted = src.wait_problem("report is still open for writing");
    let started_at: chrono::DateTime<chrono::Utc> =
        restarted["started_at"].as_str().unwrap().parse().unwrap();
    assert!(
        (chrono::Utc::now() - started_at).num_seconds() < 60,
        "it has begun its wait anew"
    );

    open[1..]
        .iter_mut()
        .for_each(|file| file.write_all(b" and half").unwrap());
    drop(open);
    recipient.tray("IN").wait_for("slow", "half and half");
    behind.inbox().wait_for("log", "half more");
    for node in [&relay, &collector] {
        until("the calls", || node.calls().len() >= 3);
        node.wait_in_sync();
        let mut calls = node.calls();
        calls.sort();
        assert_eq!(
            calls,
            [
                "log=half more",
                "report=half and half",
                "report=the whole of yesterday"
            ]
        );
    }
    src.wait_in_sync();
}

#[test]
fn a_log_that_is_started_anew_is_followed_and_its_finished_version_is_kept_meanwhile() {
    let world = World::on("embedded");
    let node = world.producer("", &subscribing(MIRROR)).started();
    node.out().write("log", "yesterday");
    node.inbox().wait_for("log", "yesterday");
    let mut log = File::create(node.out().at("log")).unwrap();
    until("the new log", || {
        log.write_all(b"today\n").unwrap();
        node.inbox().read("log").starts_with(b"today")
    });
    node.run(&["versions", "in/log", "--restore", "back"])
        .expect(0, "->");
    assert_eq!(node.folder("back").read("log"), b"yesterday");
    until("the note", || {
        node.run(&["status"])
            .out
            .contains("written anew at the source")
    });
    drop(log);
    until("the kept version to go", || {
        node.run(&["versions"]).out.contains("no such version")
    });
    assert_eq!(node.inbox().read("log"), node.out().read("log"));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_writer_that_goes_on_after_its_letter_was_sent_is_told_of() {
    let world = World::new();
    let recipient = world.mailbox("b", "").opened();
    let mut sender = world.mailbox("a", "");
    start_blind(&mut sender);
    sender.write_to(&recipient, "first", "makes the folder");
    recipient.wait_letters(1);
    let mut open = create_as_another_user(&sender.home.join("draft"));
    open.write_all(b"half").unwrap();
    fs::rename(
        sender.home.join("draft"),
        sender
            .tray("OUT")
            .at(format!("{}/early", recipient.address)),
    )
    .unwrap();
    if geteuid().is_root() {
        sender.wait_filed(2);
        open.write_all(b" and half").unwrap();
        sender.wait_problem(
            "early was written to after it was sent, and its recipients have only its first 4 B",
        );
    } else {
        // The node owns the file, and so knows that it is open.
        open.write_all(b" and half").unwrap();
        drop(open);
        recipient.tray("IN").wait_for("early", "half and half");
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_letter_that_is_opened_again_while_it_waits_in_out_loses_nothing() {
    let world = World::new();
    let proxy = Proxy::start();
    let recipient = world.mailbox("b", "").opened();
    let mut sender = world.mailbox_behind(&proxy, "a", "");
    sender.start();
    sender.write_to(&recipient, "letter", "half");
    sender.wait_counts(&[("backlog", 1)]);
    let path = sender
        .tray("OUT")
        .at(format!("{}/letter", recipient.address));
    let mut open = File::options().append(true).open(path).unwrap();
    proxy.forward_to(&world.broker_address());
    until("a copy in BAK", || {
        !sender
            .tray("BAK")
            .try_names()
            .unwrap_or_default()
            .is_empty()
    });
    open.write_all(b" and half").unwrap();
    drop(open);
    let names = recipient.wait_letters(2);
    assert_eq!(recipient.tray("IN").read(&names[1]), b"half and half");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_letter_that_is_written_in_place_goes_whole_and_a_renamed_one_does_not_wait() {
    let world = World::new();
    let recipient = world.mailbox("b", "").opened();
    let sender = world.mailbox("a", "settle = '10s'").opened();
    sender.write_to(&recipient, "first", "makes the folder");
    recipient.wait_letters(1);
    let at = |name| {
        sender
            .tray("OUT")
            .at(format!("{}/{name}", recipient.address))
    };
    File::create(at("created")).unwrap();
    for piece in ["a", "b", "c", "d", "e"] {
        append(&at("pieces"), piece);
        sleep(Duration::from_millis(50));
    }
    fs::write(at("created"), "then written").unwrap();
    sender.write_to(&recipient, "renamed", "at once");
    assert_eq!(recipient.wait_letters(4)[1], "renamed");
    assert_eq!(
        [&b"abcde"[..], b"then written"],
        ["pieces", "created"].map(|name| recipient.tray("IN").read(name))
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn by_default_too_a_letter_in_pieces_is_one_letter() {
    let world = World::new();
    let recipient = world.mailbox("b", "").opened();
    let sender = world.mailbox("a", "").opened();
    sender.write_to(&recipient, "first", "makes the folder");
    recipient.wait_letters(1);
    for piece in ["", "a", "b", "c"] {
        append(
            &sender
                .tray("OUT")
                .at(format!("{}/pieces", recipient.address)),
            piece,
        );
        sleep(Duration::from_millis(50));
    }
    recipient.wait_letters(2);
    assert_eq!(recipient.tray("IN").read("pieces"), b"abc");
}

#[test]
fn hold_keeps_a_short_lived_file_of_a_new_folder() {
    let world = World::on("embedded");
    let mut node = world.producer("", &format!("hold = '1h'\n{}", subscribing("")));
    start_blind(&mut node);
    node.wait_in_sync();
    let names = Vec::from_iter((10..30).map(|day| format!("2026/01/{day}/grid")));
    for (number, name) in names.iter().enumerate() {
        fs::create_dir_all(node.out().at(name).parent().unwrap()).unwrap();
        let path = node.out().at(name);
        let mut file = if number % 2 == 0 {
            File::create(path).unwrap()
        } else {
            create_as_another_user(&path)
        };
        file.write_all(name.as_bytes()).unwrap();
    }
    // It is less than `settle`.
    sleep(Duration::from_millis(1800));
    fs::remove_dir_all(node.out().at("2026")).unwrap();
    names
        .iter()
        .for_each(|name| node.inbox().wait_for(name, name));
    node.wait_status("an empty share", |status| status["shares"][0]["files"] == 0);
}

#[test]
fn hold_keeps_large_files_that_are_removed_before_their_turn_to_be_read() {
    let world = World::on("embedded");
    let node = world
        .producer("", &format!("hold = '1h'\n{}", subscribing("")))
        .started();
    node.wait_in_sync();
    let content = noise(1, 24 * MIB);
    let names = Vec::from_iter((10..26).map(|number| number.to_string()));
    names
        .iter()
        .for_each(|name| node.folder("drafts").write(name, &content));
    names.iter().for_each(|name| {
        node.folder("")
            .rename(&format!("drafts/{name}"), &format!("out/{name}"))
    });
    // A small file is announced ahead of them, and shows that they have had their look.
    node.out().write("small", "x");
    node.wait_status("a first file", |status| status["shares"][0]["files"] != 0);
    names.iter().for_each(|name| node.out().remove(name));
    names
        .iter()
        .for_each(|name| node.inbox().wait_for(name, &content));
}
