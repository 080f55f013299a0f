//! What a node forgets in time, so that its state stays bounded. docs/limits.md lists it.

use std::fs;

use crate::harness::*;

const MONITOR: &str = "[monitor]\nlisten = '127.0.0.1:0'\n";
const DAY_MS: i64 = 86_400_000;

fn state(node: &Node) -> Database {
    Database::at(&node.home.join("state/state.db"))
}

fn count_rows(tables: &[&str]) -> String {
    let counts = Vec::from_iter(
        tables
            .iter()
            .map(|table| format!("SELECT count(*) FROM {table}")),
    );
    counts.join(" UNION ALL ")
}

#[test]
fn what_has_left_the_config_is_kept_for_30_days_and_then_forgotten() {
    let world = World::on("embedded");
    let from = Database::new(&world, Engine::Sqlite, "from");
    from.run("CREATE TABLE t (id int PRIMARY KEY)");
    let staying = "[[share]]\nname = 'staying'\npath = 'other'\n";
    let tables = format!(
        "[[share]]\nname = 'rain'\ndatabase = '{}'\ntables = ['t']\ncapture = 'none'\n",
        from.url
    );
    let mut node = world.node(
        "src",
        &[
            staying,
            &sharing("", "hold = '24h'"),
            &tables,
            &subscribing(""),
        ]
        .concat(),
    );
    node.out().write("a.tmp", "x");
    node.folder("other").write("b", "y");
    node.start();
    // A collector that is away keeps the copy in the spool.
    let state = state(&node);
    state.run(
        "INSERT INTO subscribers (share, node, subscription, seen_at, collected)
        VALUES ('grid', 'away', 'grid', unixepoch() * 1000, '{\"upto\":0}')",
    );
    node.out().rename("a.tmp", "a");
    state.wait_for(
        &count_rows(&["shared_files", "saved_files WHERE hash NOT NULL"]),
        &["2", "1"],
    );
    node.reload(staying);

    let ended = ["shares", "table_shares", "feeds"].map(|table| format!("{table} WHERE ended_at"));
    state.wait_for(
        &count_rows(&ended.each_ref().map(String::as_str)),
        &["1"; 3],
    );
    let pass = |node: &mut Node, days: i64| {
        node.stop();
        let columns = [
            ("shares", "ended_at"),
            ("table_shares", "ended_at"),
            ("feeds", "ended_at"),
            ("subscribers", "seen_at"),
        ];
        for (table, column) in columns {
            state.run(&format!(
                "UPDATE {table} SET {column} = {column} - {}",
                days * DAY_MS
            ));
        }
        // It shows that the node has looked at the shares since its start.
        state.run("UPDATE shares SET ended_at = 1 WHERE name = 'staying'");
        node.start();
        state.wait_for(
            "SELECT count(*) FROM shares WHERE name = 'staying' AND ended_at IS NULL",
            &["1"],
        );
    };
    let all = count_rows(&[
        "shares",
        "shared_files",
        "held_files",
        "table_shares",
        "feeds",
        "saved_files",
        "subscribers WHERE node = 'away'",
    ]);
    pass(&mut node, 29);
    assert_eq!(state.run(&all), ["2", "2", "1", "1", "1", "1", "1"]);
    assert_eq!(node.folder("state/spool").work_files(), 1);
    pass(&mut node, 2);
    state.wait_for(&all, &["1", "1", "0", "0", "0", "0", "0"]);
    assert_eq!(state.run("SELECT count(DISTINCT share) FROM epochs"), ["1"]);
    assert_eq!(
        (
            node.folder("state/spool").work_files(),
            node.inbox().read("a")
        ),
        (0, b"x".into())
    );
}

#[test]
fn a_mailbox_that_has_left_the_config_keeps_only_its_open_letters() {
    let world = World::on("embedded");
    let mut mailbox = world.mailbox("a", "").opened();
    mailbox.write_to(&mailbox, "arrives", "x");
    mailbox.wait_filed(1);
    mailbox.wait_receipts(1);
    let state = state(&mailbox);
    state.wait_for("SELECT count(*) FROM mail_letters WHERE forget_at", &["1"]);
    mailbox.stop();
    mailbox.write_to(&mailbox, "waits", "y");
    mailbox.start_doomed("letters-taken");
    mailbox.wait_for_crash();

    state.run(
        "UPDATE mail_letters SET forget_at = 1 WHERE forget_at; UPDATE mail_in SET forget_at = 1",
    );
    mailbox.configure("");
    mailbox.start();
    state.wait_for(
        &count_rows(&["mail_letters", "mail_copies", "mail_contents", "mail_in"]),
        &["1", "1", "1", "0"],
    );
    mailbox.reload(&mailbox.config("", ""));
    mailbox.tray("IN").wait_for("waits", "y");
}

#[test]
fn the_state_and_the_ledger_give_back_the_room_of_what_has_gone() {
    let world = World::on("embedded");
    let mut node = world.node("site", MONITOR).started();
    let files = ["state.db", "ledger.db"].map(|name| node.home.join("state").join(name));
    Console::of(&node).get("/transfers");
    node.stop();
    let size = |file: &std::path::Path| {
        let log = format!("{}-wal", file.display());
        (fs::metadata(file).unwrap().len() + fs::metadata(log).map_or(0, |log| log.len())) as usize
    };
    for file in &files {
        Database::at(file).run(&format!(
            "CREATE TABLE heap AS SELECT zeroblob({}); DROP TABLE heap",
            48 * MIB
        ));
        assert!(size(file) > 48 * MIB);
    }
    node.start();
    eventually("smaller files", || {
        match files.each_ref().map(|file| size(file)) {
            sizes if sizes.iter().all(|size| *size < 24 * MIB) => Ok(()),
            sizes => Err(sizes),
        }
    });
}
