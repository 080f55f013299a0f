//! The monitor, and what every node does for it.

mod alerts_apart;
mod browser;
mod cases;
mod causes;
mod channels;
mod china;
mod console;
mod directory;
mod discretion;
mod extremes;
mod faults;
mod front_end;
mod health_pages;
mod ledger;
mod logs;
mod proof;
mod searching;
mod setting_forms;
mod supervising;
mod words;

use std::process::Command;

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};

use crate::harness::*;

/// Has a node sample, probe and report every second.
const LIVELY: &str = "[health]\nevery = '1s'\n";

/// A busy or full machine must not page in a test, unless the test has a rule for that.
const UNASKED: [&str; 8] = [
    "cpu_percent",
    "memory_used_percent",
    "load_per_core",
    "disk_used_percent",
    "missed_probes",
    "node_problems",
    "failed_transfers",
    "subscription_stalled",
];

/// The config of a monitor. `keys` start in `[monitor]`.
fn monitoring(keys: &str) -> String {
    let unasked = UNASKED
        .iter()
        .filter(|metric| !keys.contains(&format!("'{metric}'")));
    let off = String::from_iter(
        unasked.map(|metric| format!("[[monitor.rule]]\nmetric = '{metric}'\nenabled = false\n")),
    );
    let group_for = if keys.contains("group_for") {
        ""
    } else {
        "group_for = '0s'\n"
    };
    format!(
        "listen = '127.0.0.1:0'\nzone = 'Asia/Shanghai'\n{LIVELY}[monitor]\nlisten = '127.0.0.1:0'\n{group_for}{keys}\n{off}"
    )
}

fn rule(metric: &str, keys: &str) -> String {
    format!("[[monitor.rule]]\nmetric = '{metric}'\n{keys}\n")
}

/// A running monitor, and the providers that it pages through.
struct Post {
    monitor: Node,
    console: Console,
    providers: Providers,
    world: World,
}

impl Post {
    fn new(keys: impl FnOnce(&Providers) -> String) -> Self {
        Self::in_world(World::apart(), keys)
    }

    fn in_world(world: World, keys: impl FnOnce(&Providers) -> String) -> Self {
        let providers = Providers::start();
        let monitor = world.node("mon", &monitoring(&keys(&providers))).started();
        let post = Self {
            console: Console::of(&monitor),
            monitor,
            providers,
            world,
        };
        post.wait_listening();
        post
    }

    /// Its own health has come through both of its queues.
    fn wait_listening(&self) {
        let own = format!("/nodes/{}", self.monitor.name);
        self.console
            .wait_for(&own, |node| node["health"]["host"].is_object());
        self.console.wait_for(&format!("{own}/history"), |history| {
            history["hosts"][0].is_object()
        });
    }

    fn start_again(&mut self) {
        self.monitor.start();
        self.console = Console::of(&self.monitor);
    }

    fn start_with_a_new_ledger(&mut self) {
        self.stop_and_remove_the_ledger();
        self.start_again();
    }

    fn stop_and_remove_the_ledger(&mut self) {
        self.monitor.stop();
        for file in self
            .monitor
            .folder("state")
            .names()
            .iter()
            .filter(|name| name.starts_with("ledger.db"))
        {
            std::fs::remove_file(self.monitor.home.join("state").join(file)).unwrap();
        }
    }

    /// A browser on this page, logged in as the admin.
    fn browser_at(&self, path: &str) -> Browser {
        let browser = Browser::start(&self.world.path("browser"));
        browser.open(&format!("{}{path}", self.console.url));
        browser.log_in("admin", &console::first_password(self));
        browser
    }

    fn stand_in(&self) -> StandIn {
        StandIn {
            spy: self.world.spy(),
            began: Utc::now() - TimeDelta::hours(2),
        }
    }
}

/// Speaks for nodes that do not exist, so that a test chooses their samples and their times.
struct StandIn {
    spy: Spy,
    began: DateTime<Utc>,
}

impl StandIn {
    /// A sample in which the disk /data is so many percent full.
    fn disk(&self, node: &str, minute: i64, percent: u64) {
        let disks = [json!({ "mount": "/data", "total": 100, "free": 100 - percent })];
        self.health(
            node,
            minute,
            json!({ "host": { "at": self.began + TimeDelta::minutes(minute), "disks": disks } }),
        );
    }

    fn health(&self, node: &str, minute: i64, mut health: Value) {
        (health["kind"], health["version"]) = ("health".into(), "0.1.0".into());
        health["sent_at"] = json!(self.began + TimeDelta::minutes(minute));
        self.spy.report(&format!("{node}.health"), health);
    }
}

/// Thresholds on the disks of stand-ins alone.
fn disk_rule(keys: &str) -> String {
    rule("disk_used_percent", "enabled = false")
        + &rule(
            "disk_used_percent",
            &format!("subject = '/data'\nminor = 80\nmajor = 90\ncritical = 95\n{keys}"),
        )
}

/// A process that goes by a name of the test's own.
fn named_process(world: &World) -> Process {
    let program = world.path(&world.name("job"));
    let _ = std::os::unix::fs::symlink("/bin/cat", &program);
    Process::spawn(&world.path(""), "job.log", &[program.to_str().unwrap()])
}

/// The cells of an xlsx, docx or CSV file, as libraries that are not Towpath's read them. A formula would
/// come with `formula:` before it.
fn cells(file: &std::path::Path) -> Vec<Vec<String>> {
    let script = "import csv, json, sys, docx, openpyxl
name = sys.argv[1]
if name.endswith('xlsx'):
    rows = [['formula:' * (c.data_type == 'f') + str(c.value or '') for c in row] for row in openpyxl.load_workbook(name).active]
elif name.endswith('docx'):
    rows = [[cell.text for cell in row.cells] for row in docx.Document(name).tables[0].rows]
else:
    rows = list(csv.reader(open(name, encoding='utf-8-sig', newline='')))
print(json.dumps(rows))";
    let output = Command::new(setting("TOWPATH_TEST_PYTHON"))
        .args(["-c", script])
        .arg(file)
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

impl Post {
    fn export(&self, what: &str, format: &str, query: &str) -> Vec<Vec<String>> {
        let file = self.world.path(&format!("{what}.{format}"));
        std::fs::write(
            &file,
            self.console
                .call(
                    "GET",
                    &format!("/export/{what}/{format}?{query}"),
                    Value::Null,
                )
                .expect(200, "")
                .body,
        )
        .unwrap();
        cells(&file)
    }
}
