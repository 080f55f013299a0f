//! The ledger has all that happened, and nothing else.

mod complete;
mod letters;
mod pages;
mod truthful;

use super::ledger::{on_each_engine, totals};
use super::*;

fn ledger_queue(post: &Post) -> String {
    format!("Q.status.{}._ledger", post.monitor.name)
}

/// A line for each item, oldest first: its op, its path, and the outcomes of its deliveries.
fn entries(found: &Value) -> Vec<String> {
    let line = |item: &Value| {
        let outcomes = item["deliveries"]
            .as_array()
            .unwrap()
            .iter()
            .map(|delivery| &delivery["outcome"]);
        let words = [&item["op"], &item["path"]].into_iter().chain(outcomes);
        Vec::from_iter(words.map(|word| word.as_str().unwrap())).join(" ")
    };
    found["items"]
        .as_array()
        .into_iter()
        .flatten()
        .rev()
        .map(line)
        .collect()
}

#[track_caller]
fn wait_entries(console: &Console, query: &str, expected: &[&str]) -> Value {
    console.wait_for(&format!("/transfers?{query}"), |found| {
        entries(found) == expected
    })
}

/// Waits for the files, bytes, rows and failures that were announced, and for those of one node.
#[track_caller]
fn wait_totals(console: &Console, node: &Node, expected: [[u64; 4]; 2]) {
    console.wait_for("/totals", |all| {
        all.is_array() && ["", &node.name].map(|node| totals(all, node)) == expected
    });
}

/// The handling of each exception of one kind, sorted.
fn handlings(exceptions: &Value, kind: &str) -> Vec<String> {
    let of_kind = exceptions
        .as_array()
        .into_iter()
        .flatten()
        .filter(|one| one["kind"] == kind);
    let mut all = Vec::from_iter(of_kind.map(|one| one["handling"].as_str().unwrap().to_owned()));
    all.sort();
    all
}

/// An expectation of so many files that is due now, and for hours to come.
fn expect_today(name: &str, count: usize, keys: &str) -> String {
    let hours_past_noon = i64::from(chrono::Timelike::hour(&Utc::now())) - 12;
    format!(
        "[[monitor.expect]]\nname = '{name}'\nby = '00:01'\ncount = {count}\nzone = 'Etc/GMT{hours_past_noon:+}'\n{keys}\n"
    )
}

/// A producer of the tables `t` and `other`, and a subscriber that takes only `t` and refuses a `v` of 9 or more.
struct Tables {
    src: Node,
    dst: Node,
    from: Database,
    to: Database,
}

impl Tables {
    /// `t` has so many rows before it is shared. Neither node is started yet.
    fn new(world: &World, rows: u32) -> Self {
        let [from, to] = ["from", "to"].map(|role| Database::new(world, Engine::Sqlite, role));
        from.run(
            "CREATE TABLE t (id int PRIMARY KEY, v int); CREATE TABLE other (id int PRIMARY KEY)",
        );
        (0..rows).for_each(|id| drop(from.run(&format!("INSERT INTO t VALUES ({id}, 1)"))));
        to.run("CREATE TABLE t (id int PRIMARY KEY, v int CHECK (v < 9))");
        let share = format!(
            "[[share]]\nname = 'rain'\ndatabase = '{}'\ntables = ['t', 'other']",
            from.url
        );
        let src = world.node("east", &format!("{LIVELY}{share}"));
        src.run(&["capture", "install"]).expect(0, "");
        let subscription = format!(
            "[[subscribe]]\nfrom = 'east@.rain'\ndatabase = '{}'\nexclude = ['other']",
            to.url
        );
        let dst = world.node(
            "bureau",
            &format!("accept_commands_from = 'mon@'\n{LIVELY}{subscription}"),
        );
        Self { src, dst, from, to }
    }

    fn started(self) -> Self {
        let started = Self {
            src: self.src.started(),
            dst: self.dst.started(),
            ..self
        };
        started.dst.wait_in_sync();
        started
    }

    fn insert(&self, ids: std::ops::Range<u32>, v: u32) {
        let rows = Vec::from_iter(ids.map(|id| format!("({id}, {v})")));
        self.from
            .run(&format!("INSERT INTO t VALUES {}", rows.join(", ")));
    }
}
