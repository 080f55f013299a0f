//! Makes the fixtures with today's program. Unless it is told to keep them, it only shows that it still can.

use chrono::Utc;

use super::dumps::put;
use super::*;

const NODE: &str = "listen = '127.0.0.1:0'\nzone = 'UTC'\n";

const MONITOR: &str = "[monitor]
listen = '127.0.0.1:0'
rule = [
    { metric = 'cpu_percent', enabled = false },
    { metric = 'memory_used_percent', enabled = false },
    { metric = 'disk_used_percent', enabled = false },
]
";

const PRODUCER: &str = "tls = true

[health]
processes = ['no-such-program']

[[share]]
name = 'grid'
path = 'out'
hold = '7d'
title = 'Forecast grids'
category = 'weather/grids'

[[share]]
name = 'rain'
database = 'sqlite://source.db'
tables = ['rainfall']
access = 'approved'
";

const SUBSCRIBER: &str = r#"[[subscribe]]
from = 'producer-fixtures.grid'
path = 'in'
via = 'broker'
retry_for = '1s'
on_saved = ['sh', '-c', 'echo "$TOWPATH_PATH" >> calls']

[[subscribe]]
from = 'producer-fixtures.rain'
database = 'sqlite://target.db'
purpose = 'flood warnings'

[[mailbox]]
address = 'SUBSCRIBER--FIXTURES'
path = 'mail'
"#;

const MAILBOX: &str = "[[mailbox]]\naddress = 'MAILBOX-----FIXTURES'\npath = 'mail'\n";

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn fixtures_can_be_made_that_are_small_and_tell_nothing_of_the_machine() {
    let world = World::apart().tagged(TAG);
    let (tap, made) = (
        Tap::start(&world.broker),
        Folder {
            path: world.path("made"),
        },
    );
    let mut roles = [MONITOR, PRODUCER, SUBSCRIBER, MAILBOX].into_iter();
    let mut nodes = ROLES.map(|role| {
        let config = format!("{NODE}{}", roles.next().unwrap());
        made.write(format!("{role}/roles.toml"), &config);
        world.node(role, &config)
    });
    let facts = play(&mut nodes);
    ask_for_a_refusal(&tap);
    replay_an_earlier_run(&tap);
    tell_of_a_lost_report(&tap);
    let chosen = eventually(
        "a message of each kind; have `play` cause those that lack",
        || {
            let chosen = messages::choose(&tap.all(), &world);
            let lacking = Vec::from_iter(
                messages::wanted()
                    .into_iter()
                    .filter(|name| !chosen.contains_key(name)),
            );
            if lacking.is_empty() {
                Ok(chosen)
            } else {
                Err(lacking)
            }
        },
    );
    messages::assert_all_fit_the_schema(&tap.all(), &world);
    for (name, specimen) in chosen {
        made.write(
            format!("messages/{name}.json"),
            serde_json::to_string_pretty(&specimen).unwrap() + "\n",
        );
    }
    made.write("facts.json", format!("{facts:#}\n"));
    nodes
        .iter_mut()
        .filter(|node| !node.name.starts_with("subscriber"))
        .for_each(Node::stop);
    for (role, node) in ROLES.iter().zip(&nodes) {
        node.run(&["backup", "backup"]).expect(0, "");
        for name in dumps::files(&node.home) {
            let is_kept = ["out/", "in/", "source.db", "target.db"]
                .iter()
                .any(|start| name.starts_with(start))
                && ![".towpath", "blocked/", "db-"]
                    .iter()
                    .any(|part| name.contains(part));
            let kept = name
                .strip_prefix("backup/")
                .map(|name| format!("state/{name}"));
            if let Some(kept) = kept.or(is_kept.then(|| name.clone())) {
                dumps::save(
                    &node.home.join(name),
                    &world,
                    &made,
                    &format!("{role}/{kept}"),
                );
            }
        }
    }

    let all = Vec::from_iter(
        dumps::files(&made.path)
            .into_iter()
            .flat_map(|name| made.read(&name)),
    );
    assert!(all.len() < 400 * KIB, "{} bytes", all.len());
    let (text, host) = (
        String::from_utf8_lossy(&all),
        rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned(),
    );
    let folder = world
        .path("")
        .file_name()
        .unwrap()
        .to_string_lossy()
        .into_owned();
    let paths = [folder, repository().display().to_string()];
    let forms = paths
        .iter()
        .flat_map(|path| [path.clone(), hex::encode_upper(path)]);
    for word in forms.chain([
        format!("\"{host}\""),
        format!("\"{host}\\\""),
        format!("//{host}:"),
    ]) {
        assert!(!text.contains(&word), "{word} is in them");
    }
    messages::assert_readable(&made.path);

    if let Ok(version) = std::env::var("TOWPATH_REMAKE_FIXTURES") {
        assert_eq!(
            version,
            format!("v{}", format_of(&nodes[0]).0),
            "name the folder of today's format"
        );
        assert_nodes_go_on(&made.path);
        let kept = Folder {
            path: repository().join("tests/fixtures").join(version),
        };
        let _ = fs::remove_dir_all(&kept.path);
        dumps::files(&made.path)
            .iter()
            .for_each(|name| kept.write(name, made.read(name)));
    }
}

/// Brings the nodes to the state that the README describes. All but the subscriber run on.
fn play([monitor, producer, subscriber, mailbox]: &mut [Node; 4]) -> Value {
    monitor.start();
    let admin = |words: &[&str]| {
        monitor
            .run(&[&["admin"], words].concat())
            .expect(0, "")
            .out
            .trim()
            .to_owned()
    };
    let (console, password) = (
        Console::of(monitor),
        admin(&["password", "night", "--role", "operator"]),
    );
    let [source, target] = [
        producer.home.join("source.db"),
        subscriber.home.join("target.db"),
    ]
    .map(|file| {
        fs::write(&file, "").unwrap();
        Database::at(&file)
    });
    source.run(
        "CREATE TABLE rainfall (id int PRIMARY KEY, mm real); INSERT INTO rainfall VALUES (1, 2.5)",
    );
    target.run("CREATE TABLE rainfall (id int PRIMARY KEY, mm real CHECK (mm >= 0))");
    producer.run(&["capture", "install"]).expect(0, "");
    let (out, drop_folder) = (
        producer.out(),
        mailbox.folder("mail/OUT/SUBSCRIBER--FIXTURES"),
    );
    fs::create_dir(&out.path).unwrap();
    for (node, organisation) in [
        (&mut *producer, "bureau"),
        (subscriber, "airport"),
        (mailbox, "airline"),
    ] {
        node.run(&[
            "join",
            &admin(&["invite", &node.name, "--organisation", organisation]),
        ])
        .expect(0, "has joined");
        node.start();
        console.wait_for("/catalogue", |found| found["entries"][1].is_object());
    }
    console.wait_for(&format!("/nodes/{}", mailbox.name), |node| {
        node["health"]["host"].is_object()
    });
    mailbox.stop();
    mailbox.start();
    console.wait_for("/requests", |all| {
        all.to_string().contains("awaiting approval")
    });
    admin(&["approve", "producer-fixtures.rain", &subscriber.name]);
    subscriber.wait_in_sync();

    let mut changes = 0;
    let mut announced = || {
        changes += 1;
        producer.wait_announced(changes);
    };
    for (name, content) in [
        ("report.txt", "It rides in its notice.".into()),
        ("temp/grid.txt", "21.5 ".repeat(4000)),
    ] {
        put(&out, name, &content);
        announced();
        subscriber.inbox().wait_for(name, content);
    }
    put(&drop_folder, "first.txt", "A letter that is delivered.");
    subscriber
        .folder("mail/IN")
        .wait_for("first.txt", "A letter that is delivered.");
    subscriber.wait_in_sync();
    subscriber.run(&["verify"]).expect(0, "no difference");
    subscriber
        .run(&["catalog", "grids"])
        .expect(0, "Forecast grids");
    monitor
        .run(&["logs", "--node", &subscriber.name, "is running"])
        .expect(0, "is running");

    subscriber.inbox().write("blocked/in-the-way", "");
    put(&out, "blocked", "parked");
    announced();
    source.run("INSERT INTO rainfall VALUES (2, 0.5), (3, -1)");
    subscriber.wait_parked(2);
    subscriber.wait_status("its positions", |status| {
        lines(&status["subscriptions"], &["of", "position"]) == ["files 3", "rows 2"]
    });
    until("their receipts", || {
        transfers(&console)
            .iter()
            .all(|line| TRANSFERS.contains(&&**line) && !line.ends_with("null"))
    });
    producer.wait_status("the first two to be released", |status| {
        status["shares"][0]["held"] == 1
    });
    subscriber.stop();

    for content in ["the first version", "second version"] {
        put(&out, "fleeting.txt", content);
        announced();
    }
    out.remove("fleeting.txt");
    announced();
    source.run("INSERT INTO rainfall VALUES (4, 7.5)");
    put(
        &drop_folder,
        "small.txt",
        "A letter that is kept in the database.",
    );
    put(&drop_folder, "large.txt", large_letter());
    eventually("the ledger", || {
        match (transfers(&console), letters(&console)) {
            (transfers, letters) if transfers == TRANSFERS && letters == LETTERS => Ok(()),
            found => Err(found),
        }
    });
    let alert = console.wait_alert("process_missing");
    json!({ "made": Utc::now(), "token": console.token, "password": password, "alert": alert["id"] })
}

/// As an outside program would.
fn ask_for_a_refusal(tap: &Tap) {
    let request = json!({
        "v": 1, "kind": "list", "id": "r1", "source": "outsider", "to": "producer-fixtures", "share": "absent"
    });
    let (exchange, key) = (
        "towpath.control".into(),
        "outsider.producer-fixtures.ask".into(),
    );
    tap.send(&Heard {
        exchange,
        key,
        properties: Default::default(),
        body: request.to_string().into(),
    });
}

/// The monitor answers that with `refresh`.
fn tell_of_a_lost_report(tap: &Tap) {
    let pulse = json!({ "v": 1, "kind": "pulse", "id": "p1", "source": "outsider", "reported_at": "2026-01-01T00:00:00Z" });
    let (exchange, key) = ("towpath.status".into(), "outsider.pulse".into());
    tap.send(&Heard {
        exchange,
        key,
        properties: Default::default(),
        body: pulse.to_string().into(),
    });
}

/// The monitor answers that with `outrun`.
fn replay_an_earlier_run(tap: &Tap) {
    tap.send(
        tap.all()
            .iter()
            .find(|one| one.key == "mailbox-fixtures.health")
            .unwrap(),
    );
}
