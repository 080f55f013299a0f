//! What the broker's owner, and a node that is no longer approved, can see and do.

use super::*;

/// A small file travels in its notice, as base64: here later-content, and below first-content.
const PRIVATE: [&str; 6] = [
    "later-folder",
    "later-name",
    "bGF0ZXItY29udGVudA",
    "large-content",
    "later-row-value",
    "letter-content",
];
const FROM_BEFORE: [&str; 4] = [
    "first-folder",
    "first-name",
    "Zmlyc3QtY29udGVudA",
    "first-row-value",
];

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_broker_sees_nothing_of_approved_shares_or_of_letters_between_joined_nodes() {
    let post = Post::new(|_| String::new());
    let tap = Tap::start(&post.world.broker);
    let two = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    two.assert_flowing(2);
    two.dst.run(&["verify"]).expect(0, "");
    post.console
        .wait_for("/transfers?text=later-folder", |found| {
            found.to_string().contains("later-name-2")
        });
    assert_eq!(
        tap.overheard(&[&PRIVATE[..], &FROM_BEFORE].concat()),
        [""; 0]
    );
}

/// So that the test before cannot pass by hearing nothing.
#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_broker_sees_all_of_open_shares_and_of_letters_between_other_nodes() {
    let world = World::apart();
    let (tap, mut two) = (Tap::start(&world.broker), Parties::new(&world, "", ""));
    let config = String::from_utf8(two.dst.folder("").read("towpath.toml")).unwrap();
    two.dst
        .folder("")
        .write("towpath.toml", config.replace(MIRROR, "via = 'broker'"));
    (two.src, two.dst) = (two.src.opened(), two.dst.opened());
    two.dst.wait_in_sync();
    two.assert_flowing(2);
    assert_eq!(tap.overheard(&PRIVATE), PRIVATE);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn forged_altered_and_replayed_messages_change_nothing_and_forgery_alerts() {
    let post = Post::new(|_| String::new());
    let (tap, spy) = (Tap::start(&post.world.broker), post.world.spy());
    let two = Parties::new(&post.world, "", "").joined(&post);
    two.dst.wait_in_sync();
    two.assert_flowing(2);
    let epoch = spy.notice("later-folder/later-name-2")["epoch"].clone();
    two.src.out().remove("later-folder/later-name-2");
    two.from.run("DELETE FROM t WHERE id = 2");
    two.dst.tray("IN").remove("letter-2");
    two.assert_flowing(3);

    let heard = tap.all();
    heard.iter().for_each(|one| tap.send(one));
    two.assert_flowing(4);
    assert_eq!(two.dst.status()["directory"]["forgeries"], Value::Null);

    let mut altered = 0;
    for mut one in heard
        .into_iter()
        .filter(|one| one.exchange == "towpath.data" && one.key.starts_with(&two.src.name))
    {
        let text = String::from_utf8_lossy(&one.body).replace("later-", "wrong-");
        altered += usize::from(text.contains("wrong-"));
        one.body = text.into();
        tap.send(&one);
    }
    spy.announce(
        &epoch,
        json!([{ "seq": 1000, "op": "remove", "path": "first-folder/first-name" }]),
    );
    assert_eq!(
        post.console.wait_alert("forged_messages")["node"],
        two.dst.name
    );
    two.assert_flowing(5);
    assert!(altered > 0 && two.dst.letters() == ["letter-3", "letter-4", "letter-5"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_revoked_node_that_does_not_give_up_gets_no_notice_and_no_download() {
    let post = Post::new(|_| String::new());
    let (tap, proxy) = (Tap::start(&post.world.broker), Proxy::start());
    let advertised = format!(
        "tls = true\nadvertise = '{}'",
        proxy.url().replace("http:", "https:")
    );
    let two = Parties::new(&post.world, &advertised, APPROVED).joined(&post);
    proxy.forward_to(&two.src.server());
    let mut two = two.approved(&post);
    two.assert_flowing(2);
    assert!(proxy.carried() > 300 * KIB);

    // It is cut off from the directory while it holds the URL of a file that it has not fetched.
    let config = String::from_utf8(two.dst.folder("").read("towpath.toml")).unwrap();
    let (line, broker) = (Proxy::start(), post.world.broker_address());
    line.forward_to(&broker);
    two.dst.stop();
    two.dst.folder("").write(
        "towpath.toml",
        config
            .replace(&broker, &line.url()["http://".len()..])
            .replace(MIRROR, "via = 'http'"),
    );
    two.dst.start();
    two.dst.wait_in_sync();
    proxy.set(Behaviour::Away);
    two.src.out().write("unfetched", noise(3, MIB));
    two.dst.wait_problem("unfetched");
    line.set(Behaviour::Away);
    two.dst
        .wait_status("the cut", |status| status["broker"]["connected"] == false);

    post.admin(&["revoke", &two.grid, &two.dst.name]);
    two.src.wait_status("the revocation", |status| {
        status["shares"][0]["subscribers"] == json!([])
    });
    let newest = two.src.status()["directory"]["version"].clone();
    proxy.set(Behaviour::Pass);
    two.dst.wait_problem("403");
    two.src.out().write("afterwards", "x");
    let keys = || {
        let notices = tap
            .all()
            .into_iter()
            .filter(|one| one.key == format!("{}.%sealed", two.grid));
        let mut keys = Vec::from_iter(notices.map(|one| {
            format!(
                "{:?}",
                one.properties.headers().as_ref().unwrap().inner()["key_id"]
            )
        }));
        keys.dedup();
        keys
    };
    until("a notice under a new key", || keys().len() > 1);
    line.set(Behaviour::Pass);
    two.dst.wait_problem("its request is revoked");

    // The directories from when it was approved are sent again, and the producer still refuses it.
    let older = Vec::from_iter(
        tap.all()
            .into_iter()
            .filter(|one| one.key.ends_with("._.directory")),
    );
    assert!(older.len() > 2);
    older.iter().rev().for_each(|one| tap.send(one));
    let queue = format!("Q.control.{}._directory", two.src.name);
    let spy = post.world.spy();
    until("them to be read", || spy.depth(&queue) == Some(0));
    assert_eq!(two.src.status()["directory"]["version"], newest);
    assert!(!two.dst.inbox().has("unfetched") && !two.dst.inbox().has("afterwards"));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn all_works_under_the_generated_permissions_which_keep_nodes_apart() {
    let rabbit = Rabbit::start(&[]);
    let world = World::on(&rabbit.url);
    let (monitor, two) = (
        world.node("mon", &monitoring("")),
        Parties::new(&world, "", APPROVED),
    );
    let login = |node: &Node| {
        rabbit
            .url
            .replace("guest:guest", &format!("{0}:{0}-password", node.name))
    };
    let files = [&monitor, &two.src, &two.dst].map(|node| {
        let config = String::from_utf8(node.folder("").read("towpath.toml")).unwrap();
        node.folder("")
            .write("towpath.toml", config.replace(&rabbit.url, &login(node)));
        node.home.join("towpath.toml").display().to_string()
    });
    let definitions = monitor
        .run(&["broker-definitions", &files[0], &files[1], &files[2]])
        .json()
        .to_string();
    assert!(!definitions.contains("-password"));
    monitor.folder("").write("definitions.json", definitions);
    rabbit.control(&[
        "import_definitions",
        monitor.home.join("definitions.json").to_str().unwrap(),
    ]);
    until("the import", || {
        rabbit
            .control(&["list_topic_permissions"])
            .matches("towpath.")
            .count()
            == 12
    });

    let monitor = monitor.started();
    let post = Post {
        console: Console::of(&monitor),
        monitor,
        providers: Providers::start(),
        world,
    };
    post.wait_listening();
    let two = two.joined(&post).approved(&post);
    two.assert_flowing(2);
    two.src.wait_receipts(1);
    two.dst.run(&["catalog"]).expect(0, "radar");
    post.console
        .wait_for("/transfers?text=later-folder", |found| {
            found.to_string().contains("later-name-2")
        });

    let (login, src) = (login(&two.dst), &two.src.name);
    assert_eq!(
        refusal(
            &login,
            Some(("towpath.status", &format!("{}.other", two.dst.name))),
            Some(&two.dst.queue())
        ),
        ""
    );
    for exchange in [
        "towpath.data",
        "towpath.mail",
        "towpath.status",
        "towpath.control",
        "",
    ] {
        assert!(
            refusal(&login, Some((exchange, &two.grid)), None).contains("ACCESS_REFUSED"),
            "{exchange}"
        );
    }
    for queue in [two.src.queue(), format!("Q.control.{src}._directory")] {
        assert!(
            refusal(&login, None, Some(&queue)).contains("ACCESS_REFUSED"),
            "{queue}"
        );
    }
    [&two.grid, &two.rain]
        .iter()
        .for_each(|share| drop(post.admin(&["revoke", share, &two.dst.name])));
    two.assert_stopped(3);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_node_that_is_restored_after_its_clock_was_ahead_is_not_taken_for_a_replay() {
    let post = Post::new(|_| String::new());
    let mut two = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    let next_year = (Utc::now() + TimeDelta::days(365)).timestamp_millis();
    for (id, last_run) in [(2, next_year), (3, 1)] {
        two.src.stop();
        Database::at(&two.src.home.join("state/state.db")).run(&format!(
            "UPDATE trust SET body = '{last_run}' WHERE name = 'run'"
        ));
        two.src.start();
        two.assert_flowing(id);
    }
    assert_eq!(two.dst.status()["directory"]["forgeries"], Value::Null);
}
