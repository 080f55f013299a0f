//! A letter's totals, trail and exception are right, however late and in whatever order its nodes tell of it.

use super::*;

const FROM: &str = "P-PEKXH-BOOKING00000";
const TO: &str = "P-TNAXH-TERMINAL0001";

/// Sends a trail of the node `airline`, whose last step is a delivery to the node `terminal` if one is given.
fn tell(
    post: &Post,
    id: &str,
    [taken_at, sent_at]: [DateTime<Utc>; 2],
    delivered_at: Option<DateTime<Utc>>,
) {
    let receipt_from = json!({ "node": "terminal", "mailbox": TO });
    let step = match delivered_at {
        Some(at) => {
            json!({ "to": TO, "stage": "delivered", "at": at, "receipt_from": receipt_from })
        }
        None => json!({ "to": TO, "stage": "waiting", "at": taken_at }),
    };
    let letter = json!({ "id": id, "name": id, "size": 1, "taken_at": taken_at, "steps": [step] });
    let trails = json!({ "kind": "trails", "sent_at": sent_at, "from": FROM, "letters": [letter] });
    post.world.spy().report("airline.trails", trails);
}

/// Sends the receipt of the node `terminal` for a letter.
fn tell_receipt(post: &Post, id: &str, at: DateTime<Utc>) {
    let items = json!([{ "id": id, "name": id, "size": 1, "outcome": "delivered", "at": at }]);
    let receipts = json!({
        "kind": "letter-receipts", "sent_at": at, "to": "airline",
        "from": FROM, "address": TO, "urgent": false, "mailbox": TO, "items": items,
    });
    post.world
        .spy()
        .report(&format!("terminal.letter-receipt.airline.{FROM}"), receipts);
}

/// The letters of a node on each day that has some, oldest first.
fn letters_by_day(totals: &Value, node: &str) -> Vec<u64> {
    let own = totals
        .as_array()
        .into_iter()
        .flatten()
        .filter(|total| total["node"] == node);
    let mut days = Vec::from_iter(
        own.map(|total| (total["at"].to_string(), total["letters"].as_u64().unwrap())),
    );
    days.sort();
    days.into_iter().map(|(_, letters)| letters).collect()
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_sender_that_was_away_moves_no_letter_to_another_day_and_counts_none_twice() {
    let mut post = Post::new(|_| "keep_for = '5d'".into());
    let now = Utc::now();
    let [long_ago, lately] = [10, 3].map(|days| now - TimeDelta::days(days));
    let wait_letters = |post: &Post, sent: &[u64], delivered: &[u64]| {
        post.console.wait_for("/totals?since=30d", |all| {
            letters_by_day(all, "") == sent && letters_by_day(all, "terminal") == delivered
        });
    };
    tell(&post, "old", [long_ago; 2], None);
    let delivered_at = long_ago + TimeDelta::milliseconds(1);
    tell_receipt(&post, "old", delivered_at);
    wait_letters(&post, &[1], &[1]);

    // At its start, the monitor forgets the letters that are past `keep_for`.
    post.monitor.stop();
    post.start_again();
    Database::at(&post.monitor.home.join("state/ledger.db"))
        .wait_for("SELECT count(*) FROM counted_letters", &["0"]);
    tell(&post, "old", [long_ago, now], Some(delivered_at));
    tell(&post, "recent", [lately; 2], None);
    tell(&post, "recent", [lately, now], Some(lately));
    tell(&post, "new", [now; 2], Some(now));
    wait_letters(&post, &[1, 1, 1], &[1, 1, 1]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_delivery_names_its_recipient_s_node_though_the_sender_has_told_of_it_first() {
    let post = Post::new(|_| String::new());
    let now = Utc::now();
    tell(&post, "one", [now; 2], Some(now));
    post.console.wait_for("/letters", |found| {
        found["letters"][0]["recipients"][0]["stage"] == "delivered"
    });
    tell_receipt(&post, "one", now);
    post.console.wait_for("/letters", |found| {
        found["letters"][0]["recipients"][0]["node"] == "terminal"
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_letter_that_is_taken_out_of_err_is_cleared_while_another_stays() {
    let mut post = Post::new(|_| String::new());
    let sender = post.world.mailbox("a", "");
    sender.configure(&sender.config(LIVELY, ""));
    let sender = sender.opened();
    for name in ["gone", "stays"] {
        sender.drop_off(name, "it names no recipient");
        sender.wait_err(name);
    }
    post.console.wait_for("/exceptions", |all| {
        handlings(all, "letter") == ["parked"; 2]
    });
    std::fs::remove_file(sender.tray("ERR").at("gone")).unwrap();
    let wait_cleared = |console: &Console| {
        console.wait_for("/exceptions", |all| {
            handlings(all, "letter") == ["cleared", "parked"]
        });
        assert_eq!(console.get("/exceptions?open=true")[0]["subject"], "stays");
    };
    wait_cleared(&post.console);
    post.start_with_a_new_ledger();
    wait_cleared(&post.console);
}
