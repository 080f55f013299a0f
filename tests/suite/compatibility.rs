//! Today's program on the state folders and messages in tests/fixtures, whose README says what they hold.

mod dumps;
mod making;
mod messages;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::*;

const TAG: &str = "fixtures";
const ROLES: [&str; 4] = ["monitor", "producer", "subscriber", "mailbox"];
const ROWS: &str = "SELECT id, mm FROM rainfall ORDER BY id";

fn versions() -> Vec<PathBuf> {
    let entries = fs::read_dir(repository().join("tests/fixtures")).unwrap();
    let mut folders = Vec::from_iter(
        entries
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_dir()),
    );
    folders.sort();
    assert!(folders[0].ends_with("v1"));
    folders
}

fn read_json(file: &Path) -> Value {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

/// It is too large for the database, and small once it is compressed.
fn large_letter() -> String {
    "A letter that is kept in a file of its own.\n".repeat(7000)
}

/// Some fields of each object in a list, as one sorted line each.
fn lines(list: &Value, fields: &[&str]) -> Vec<String> {
    let line = |one: &Value| {
        let words = fields
            .iter()
            .map(|field| one.pointer(&format!("/{field}")).unwrap_or(&Value::Null));
        Vec::from_iter(words.map(|word| word.as_str().map_or(word.to_string(), str::to_owned)))
            .join(" ")
    };
    let mut lines = Vec::from_iter(list.as_array().into_iter().flatten().map(line));
    lines.sort();
    lines
}

/// The format of a stopped node's state, and how many migrations that has had.
fn format_of(node: &Node) -> (u32, usize) {
    let state = Database::at(&node.home.join("state/state.db"));
    let tables = state
        .run("SELECT name FROM sqlite_schema WHERE type = 'table' AND name LIKE 'migrations_%'");
    let steps = tables
        .iter()
        .map(|table| state.run(&format!("SELECT version FROM {table}")).len());
    (
        state.run("PRAGMA user_version")[0].parse().unwrap(),
        steps.sum(),
    )
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn nodes_go_on_from_the_state_of_each_earlier_format() {
    versions()
        .iter()
        .for_each(|fixtures| assert_nodes_go_on(fixtures));
}

/// Each node first runs alone, so what it shows can only have come from its state.
fn assert_nodes_go_on(fixtures: &Path) {
    let world = World::apart().tagged(TAG);
    let mut nodes = ROLES.map(|role| dumps::load(fixtures, &world, role));
    let formats = nodes.each_ref().map(format_of);
    for node in &nodes {
        // As before an upgrade.
        node.run(&["backup", "backup", "--json"])
            .expect(0, r#""notes":[]"#);
        assert_eq!(node.folder("backup").names(), node.folder("state").names());
    }
    let [monitor, producer, subscriber, mailbox] = &mut nodes;
    let console = assert_monitor_is_whole(monitor, fixtures);

    subscriber.start();
    // That of the rows is in the target.
    subscriber.wait_status("its position", |status| {
        status["subscriptions"][0]["position"] == 3
            && lines(&status["subscriptions"], &["of", "parked"]) == ["files 1", "rows 1"]
    });
    let parked = lines(&subscriber.parked().into(), &["item", "reason"]).join("\n");
    assert!(
        ["blocked", "in the way", "rainfall", "CHECK"]
            .iter()
            .all(|part| parked.contains(part)),
        "{parked}"
    );
    subscriber.stop();

    mailbox.start();
    mailbox.wait_status("its letters", |status| {
        status["mailboxes"][0]["unreceipted"] == 2
    });
    let certificate = producer.folder("state").read("certificate.pem");
    producer.start();
    // The source database has another path now, which is one more entry: its subscribers are to compare.
    let shares = producer.wait_status("its journals", |status| {
        lines(&status["shares"], &["of", "state", "seq"]) == ["files watching 6", "rows watching 4"]
    });
    assert_eq!(
        lines(&shares["shares"], &["files", "held"]),
        ["3 3", "null null"]
    );
    assert_eq!(
        producer.folder("state").read("certificate.pem"),
        certificate
    );

    // The broker is a new one, so the files and letters come from journals and spools.
    subscriber.start();
    subscriber
        .inbox()
        .wait_for("fleeting.txt", "second version");
    let (letters, target) = (
        subscriber.folder("mail/IN"),
        Database::at(&subscriber.home.join("target.db")),
    );
    letters.wait_for("small.txt", "A letter that is kept in the database.");
    letters.wait_for("large.txt", large_letter());
    mailbox.wait_status("receipts", |status| {
        status["mailboxes"][0]["unreceipted"] == 0
    });
    target.wait_for(ROWS, &["1|2.5", "2|0.5", "4|7.5"]);

    Database::at(&producer.home.join("source.db")).run("UPDATE rainfall SET mm = 9.5 WHERE id = 3");
    subscriber.run(&["parked", "retry"]).expect(0, "");
    subscriber.inbox().wait_for("blocked", "parked");
    target.wait_for(ROWS, &["1|2.5", "2|0.5", "3|9.5", "4|7.5"]);
    subscriber.wait_parked(0);
    subscriber.run(&["verify"]).expect(0, "no difference");
    let status = subscriber.wait_in_sync();
    assert_eq!(
        subscriber.calls(),
        ["fleeting.txt", "fleeting.txt", "blocked"],
        "each version once"
    );
    assert_eq!(
        (letters.names().len(), &status["directory"]["forgeries"]),
        (2, &Value::Null)
    );
    console.wait_for("/letters", |found| {
        lines(&found["letters"], &["recipients/0/stage"]) == ["delivered"; 3]
    });

    for (node, (format, steps)) in nodes.iter_mut().zip(formats) {
        node.stop();
        let now = format_of(node);
        assert!(
            now == (format, steps) || now.0 > format,
            "a new migration needs a higher FORMAT"
        );
    }
}

fn assert_monitor_is_whole(monitor: &mut Node, fixtures: &Path) -> Console {
    let facts = read_json(&fixtures.join("facts.json"));
    monitor.start();
    let token = facts["token"].as_str().unwrap().into();
    let console = Console {
        token,
        ..Console::with_role(monitor, "viewer")
    };
    let list = |what| monitor.run(&["admin", "list", what, "--json"]).json();
    assert_eq!(
        lines(&list("nodes"), &["node", "state"]),
        ["mailbox", "monitor", "producer", "subscriber"].map(|role| format!("{role}-{TAG} active"))
    );
    assert_eq!(
        lines(&list("requests"), &["share", "node", "state"]),
        ["producer-fixtures.rain subscriber-fixtures approved"]
    );
    assert_eq!(
        lines(&console.get("/users"), &["name", "role"]),
        ["admin admin", "night operator"]
    );
    let login = format!(
        "name=night&password={}",
        facts["password"].as_str().unwrap()
    );
    let form = [
        ("content-type", "application/x-www-form-urlencoded"),
        ("origin", &console.url),
    ];
    assert!(
        console
            .send("POST", "/login", &form, &login)
            .headers
            .contains_key("set-cookie")
    );
    assert_eq!(console.wait_alert("process_missing")["id"], facts["alert"]);
    let mut expected = TRANSFERS.map(str::to_owned).to_vec();
    if fixtures.ends_with("v1") {
        // Release 0.1 recorded no first load, and took a batch for saved once the subscriber had passed it.
        expected.retain(|line| !line.contains("load"));
        expected[2] = "2 rows rainfall saved".into();
    }
    assert_eq!(transfers(&console), expected);
    assert_eq!(letters(&console), LETTERS);
    console
}

const TRANSFERS: [&str; 9] = [
    "1 load rainfall saved",
    "1 put report.txt saved",
    "2 put temp/grid.txt saved",
    "2 rows rainfall parked",
    "3 put blocked parked",
    "3 rows rainfall null",
    "4 put fleeting.txt null",
    "5 put fleeting.txt null",
    "6 remove fleeting.txt null",
];

fn transfers(console: &Console) -> Vec<String> {
    lines(
        &console.get("/transfers")["items"],
        &["seq", "op", "path", "deliveries/0/outcome"],
    )
}

const LETTERS: [&str; 3] = [
    "first.txt delivered",
    "large.txt posted",
    "small.txt posted",
];

fn letters(console: &Console) -> Vec<String> {
    lines(
        &console.get("/letters")["letters"],
        &["name", "recipients/0/stage"],
    )
}

#[test]
fn the_state_of_a_later_release_is_refused_and_left_as_it_is() {
    let world = World::on("embedded").tagged(TAG);
    for role in ROLES {
        let node = dumps::load(&versions()[0], &world, role);
        let state = node.folder("state");
        Database::at(&state.at("state.db")).run("PRAGMA user_version = 1000");
        let contents = || {
            let mut names = state.names();
            names.retain(|name| name != "lock" && !name.starts_with("logs/"));
            (
                Vec::from_iter(names.iter().map(|name| blake3::hash(&state.read(name)))),
                names,
                state.work_bytes(),
            )
        };
        let before = contents();
        for command in [&["run"][..], &["catalog"], &["backup", "backup"]] {
            node.run(command).expect(
                1,
                "a later release of Towpath wrote this state folder; run that release",
            );
        }
        assert_eq!(contents(), before);
    }
}

#[test]
fn the_ledger_of_a_later_release_is_told_of_and_left_as_it_is() {
    let world = World::on("embedded").tagged(TAG);
    let mut monitor = dumps::load(&versions()[0], &world, "monitor");
    let file = monitor.home.join("state/ledger.db");
    Database::at(&file).run(
        "INSERT INTO ledger_migrations SELECT 1000, description, installed_on, success, checksum, execution_time
        FROM ledger_migrations LIMIT 1",
    );
    let before = dumps::dump(&file, &monitor.home);
    monitor.start();
    let console = Console::of(&monitor);
    console.wait_for("/overview", |overview| {
        overview["ledger_problem"]
            .to_string()
            .contains("a later release")
    });
    console.wait_for(&format!("/nodes/{}", monitor.name), |node| {
        node["health"]["host"]["name"] != json!("example")
    });
    monitor.stop();
    assert!(dumps::dump(&file, &monitor.home) == before);
}
