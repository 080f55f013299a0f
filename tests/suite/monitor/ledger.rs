//! The ledger. Each test runs on SQLite and on MariaDB.

use super::*;

pub(super) fn on_each_engine(test: impl Fn(Post, &Database)) {
    for engine in [Engine::Sqlite, Engine::MariaDb] {
        let world = World::apart();
        let database = Database::new(&world, engine, "ledger");
        test(
            Post::in_world(world, |_| format!("database = '{}'", database.url)),
            &database,
        );
    }
}

fn paths(found: &Value) -> Vec<&str> {
    found["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["path"].as_str().unwrap())
        .collect()
}

/// Files, bytes, rows and failures of all days, for one node or for what was announced.
pub(super) fn totals(all: &Value, node: &str) -> [u64; 4] {
    let own = || {
        all.as_array()
            .into_iter()
            .flatten()
            .filter(|total| total["node"] == node)
    };
    ["files", "bytes", "rows", "failures"]
        .map(|field| own().map(|total| total[field].as_u64().unwrap()).sum())
}

#[test]
#[ignore = "needs RabbitMQ and MariaDB: run tests/run"]
fn it_tells_where_a_file_is_who_has_it_who_does_not_and_why() {
    on_each_engine(|post, _| {
        let (world, console) = (&post.world, &post.console);
        let src = world.producer("", LIVELY).started();
        let [has, picky, mut away] = [("has", ""), ("picky", "include = '*.txt'"), ("away", "")]
            .map(|(role, keys)| {
                world
                    .subscriber(role, &format!("{keys}\n{LIVELY}"))
                    .started()
            });
        for node in [&picky, &away] {
            console.wait_for(&format!("/nodes/{}", node.name), |node| {
                node["health"]["subscriptions"][0]["state"] == "in_sync"
            });
        }
        away.kill();
        src.out().write("温度/Grid_1.grb", noise(1, 40 * KIB));

        let found = console.wait_for("/transfers?text=grid_", |found| {
            found["items"][0]["deliveries"][0]["outcome"] == "saved"
        });
        let path = format!("/transfers/{}", found["items"][0]["id"]);
        let transfer = console.wait_for(&path, |transfer| transfer["blake3"].is_string());
        assert_eq!(
            transfer["blake3"],
            blake3::hash(&noise(1, 40 * KIB)).to_string()
        );
        assert_eq!(
            (&transfer["size"], &transfer["deliveries"][0]["node"]),
            (&json!(40 * KIB), &json!(has.name))
        );
        let lacking = Vec::from_iter(
            transfer["lacking"]
                .as_array()
                .unwrap()
                .iter()
                .map(|one| format!("{} {}", one["node"], one["why"])),
        );
        assert!(
            lacking.len() == 2
                && lacking[0].contains("away")
                && transfer["lacking"][0]["state"] == "waiting"
                && lacking[1].contains("filter leaves"),
            "{lacking:?}"
        );

        // It gets the file in a later epoch of the producer.
        let mut src = src;
        src.stop();
        src.start();
        away.start();
        console.wait_for(&path, |transfer| transfer["deliveries"][1].is_object());
        let all = console.wait_for("/totals", |all| totals(all, &away.name)[0] == 1);
        assert_eq!(
            ["", &has.name, &away.name].map(|node| totals(&all, node)),
            [[1, 40 * KIB as u64, 0, 0]; 3]
        );
        let overview = console.get("/overview?range=7d");
        assert_eq!(
            (
                overview["flows"].as_array().unwrap().len(),
                &overview["ledger_problem"]
            ),
            (3, &Value::Null)
        );
        assert!(
            overview["throughput"][0]["files"].as_u64() > Some(0)
                && overview["delays"][0].is_object(),
            "{overview}"
        );
    });
}

#[test]
#[ignore = "needs RabbitMQ and MariaDB: run tests/run"]
fn a_program_s_receipts_count_once_though_they_come_twice() {
    on_each_engine(|post, _| {
        let spy = post.world.spy();
        let at = |second: i64| json!(Utc::now() - TimeDelta::seconds(600 - second));
        let receipts = |sent_at: &Value, outcome: &str| {
            let items = [
                json!({ "seq": 1, "path": "a", "size": 10, "outcome": outcome, "reason": (outcome != "saved").then_some("no space") }),
            ];
            json!({ "kind": "receipts", "to": "jx", "share": "grid", "subscription": "s", "sent_at": sent_at, "items": items })
        };
        let (failed, saved) = (receipts(&at(1), "retrying"), receipts(&at(9), "saved"));
        let summary = json!({ "kind": "summary", "share": "grid", "files": [{ "seq": 1, "path": "a", "size": 10, "blake3": "0".repeat(64) }] });
        let line = json!({ "at": at(0), "node": "forged", "level": "warn", "component": "disk", "text": "the last" });
        for round in 0..2 {
            spy.report("office.receipt.jx.grid", failed.clone());
            spy.report("office.receipt.jx.grid", saved.clone());
            spy.report("jx.summary.grid", summary.clone());
            spy.report(
                "outsider.receipt.jx.grid",
                receipts(&Value::Null, "saved")
                    .as_object()
                    .unwrap()
                    .clone()
                    .into_iter()
                    .filter(|(_, value)| !value.is_null())
                    .collect(),
            );
            spy.report("office.log", json!({ "kind": "log", "lines": [line] }));
            spy.report("office.health", json!({ "kind": "health", "host": 5 }));
            spy.report(
                &format!("last{round}.log"),
                json!({ "kind": "log", "lines": [line] }),
            );
            post.console
                .wait_for(&format!("/logs?level=warn&node=last{round}"), |found| {
                    found["lines"][0].is_object()
                });

            let all = post.console.get("/totals");
            assert_eq!(
                ["", "office", "outsider"].map(|node| totals(&all, node)),
                [[1, 10, 0, 0], [1, 10, 0, 1], [1, 10, 0, 0]]
            );
            let found = post.console.get("/transfers");
            let (item, delivery) = (&found["items"][0], &found["items"][0]["deliveries"][0]);
            assert_eq!(
                (paths(&found), &item["blake3"]),
                (vec!["a"], &json!("0".repeat(64)))
            );
            assert_eq!(
                (
                    &delivery["outcome"],
                    &delivery["failures"],
                    &delivery["reason"]
                ),
                (&json!("saved"), &json!(1), &json!("no space"))
            );
            assert_eq!(post.console.get("/exceptions")[0]["handling"], "saved");
            assert_eq!(
                post.console.get("/logs?level=warn&node=office&text=LAST")["lines"]
                    .as_array()
                    .unwrap()
                    .len(),
                1
            );
        }
    });
}

#[test]
#[ignore = "needs RabbitMQ and MariaDB: run tests/run"]
fn searches_find_by_name_node_outcome_and_time_and_old_entries_go() {
    on_each_engine(|mut post, database| {
        let (spy, console) = (post.world.spy(), post.console.clone());
        let send = |share: &str,
                    days_ago: i64,
                    first: usize,
                    names: &[String],
                    node: &str,
                    outcome: &str| {
            let sent_at = Utc::now() - TimeDelta::days(days_ago);
            let items = Vec::from_iter((first..).zip(names).map(
                |(seq, path)| json!({ "seq": seq, "path": path, "size": 1, "outcome": outcome }),
            ));
            let message = json!({ "kind": "receipts", "to": "jx", "share": share, "subscription": "s", "sent_at": sent_at, "items": items });
            spy.report(&format!("{node}.receipt.jx.{share}"), message);
        };
        send(
            "old",
            20,
            1,
            &["雷达/100%_Done.bin".into(), "x/daily-rain.csv".into()],
            "a",
            "parked",
        );
        for first in (0..5000).step_by(1000) {
            send(
                "grid",
                1,
                first,
                &Vec::from_iter((first..first + 1000).map(|n| format!("temp/z_{n}.grb"))),
                "b",
                "saved",
            );
        }
        console.wait_for("/transfers?text=z_4999", |found| {
            found["items"][0].is_object()
        });

        let all = |query: &str| {
            let (mut names, mut before) = (Vec::new(), json!(i64::MAX));
            while !before.is_null() {
                let mut found =
                    console.get(&format!("/transfers?{query}&limit=700&before={before}"));
                names.extend(paths(&found).into_iter().map(str::to_owned));
                before = found["before"].take();
            }
            names
        };
        let old = ["x/daily-rain.csv", "雷达/100%_Done.bin"];
        for query in [
            "node=a",
            "outcome=parked",
            "share=jx.old",
            "until=10d",
            "text=*d*n*.&node=a&outcome=parked&since=30d",
        ] {
            assert_eq!(all(query), old, "{query}");
        }
        for query in ["text=雷达", "text=100%25_d", "text=*DONE"] {
            assert_eq!(all(query), old[1..], "{query}");
        }
        for query in [
            "text=snow",
            "text=1_0",
            "text=1%25d",
            "node=a&share=jx.grid",
            "outcome=saved&node=a",
            "since=1h",
        ] {
            assert_eq!(all(query), [""; 0], "{query}");
        }
        let newest_first = Vec::from_iter((0..5000).rev().map(|n| format!("temp/z_{n}.grb")));
        assert!(all("text=z_") == newest_first && all("since=10d&outcome=saved") == newest_first);
        assert_eq!(all("text=Z_4").len(), 1111);
        assert_eq!(post.export("transfers", "csv", "node=b").len(), 5001);
        console
            .call("GET", "/transfers?since=soon", Value::Null)
            .expect(400, "is not a time");

        post.monitor.stop();
        post.monitor.configure(&monitoring(&format!(
            "database = '{}'\nkeep_for = '10d'",
            database.url
        )));
        post.start_again();
        database.wait_for("SELECT (SELECT count(*) FROM items), (SELECT count(*) FROM deliveries), (SELECT count(*) FROM exceptions)", &["5000|5000|0"]);
        assert_eq!(totals(&post.console.get("/totals"), "a")[3], 2);
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn alerts_go_on_while_the_ledger_s_database_is_away() {
    let (world, providers, proxy) = (World::apart(), Providers::start(), Proxy::start());
    proxy.set(Behaviour::Away);
    let keys = format!(
        "database = '{}/ledger'\n{}{}",
        proxy.url().replace("http", "mysql"),
        disk_rule(""),
        providers.channel("hook", "")
    );
    let monitor = world.node("mon", &monitoring(&keys)).started();
    let post = Post {
        console: Console::of(&monitor),
        monitor,
        providers,
        world,
    };
    post.monitor.wait_problem("cannot use the ledger");
    post.console.wait_for("/nodes", |all| all[0].is_object());
    post.stand_in().disk("jx", 0, 99);
    post.providers.expect("hook", &["99% full"]);
    assert!(post.console.page("/", "en").contains("99% full"));
}
