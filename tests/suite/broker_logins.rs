//! Logging in to a broker with a certificate, and with few permissions.

use std::process::Command;

use serde_json::json;

use crate::harness::*;

const MUTUAL_TLS: &[&str] = &[
    "ssl_options.verify = verify_peer",
    "ssl_options.fail_if_no_peer_cert = true",
    "ssl_cert_login_from = common_name",
    "auth_mechanisms.1 = PLAIN",
    "auth_mechanisms.2 = EXTERNAL",
];

/// Writes `FILE.pem` and `FILE.key` in a node's folder. Without an authority, the certificate signs itself.
fn issue(node: &Node, file: &str, name: &str, authority: Option<&Rabbit>, days_ago: u32) {
    // The `faketime` command fails if a killed process with the same id has left its semaphore. The library does not.
    let mut openssl = Command::new("openssl");
    openssl
        .env("LD_PRELOAD", LIBFAKETIME)
        .env("FAKETIME", format!("-{days_ago}d"));
    openssl
        .current_dir(&node.home)
        .args(["req", "-x509", "-nodes"]);
    openssl.args([
        "-newkey",
        "rsa:2048",
        "-days",
        "2",
        "-addext",
        "basicConstraints=CA:FALSE",
    ]);
    openssl.args([
        "-subj",
        &format!("/CN={name}"),
        "-keyout",
        &format!("{file}.key"),
        "-out",
        &format!("{file}.pem"),
    ]);
    if let Some(rabbit) = authority {
        openssl.args([
            "-CA",
            &rabbit.file("ca.pem"),
            "-CAkey",
            &rabbit.file("ca.key"),
        ]);
    }
    let output = openssl.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// A feed of Sarracenia's into the folder `radar`, and the notice of a file for it.
fn feed(keys: &str) -> (String, String) {
    let config = format!("[[subscribe]]\nformat = 'sr3'\nname = 'radar'\npath = 'radar'\n{keys}\n");
    let notice = json!({
        "pubTime": "20260101T000000", "baseUrl": "http://127.0.0.1:1/", "relPath": "scan", "size": 1,
        "content": { "encoding": "utf-8", "value": "x" },
    });
    (config, notice.to_string())
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_client_certificate_admits_a_node_or_is_its_login_and_each_fault_of_one_is_named() {
    let rabbit = Rabbit::start(MUTUAL_TLS);
    let address = rabbit.secure_address();
    let world = World::on(&format!("amqps://{address}/%2f"));
    let trusting = format!("ca_file = '{}'\n", rabbit.file("ca.pem"));
    let showing =
        |chain: &str, key: &str| format!("broker_cert = '{chain}'\nbroker_key = '{key}'\n");
    let own = showing("own.pem", "own.key");

    // The producer's certificate is its login. The subscriber has a password too.
    let mut src = world.producer(&format!("{trusting}{own}"), "");
    let with_password = format!(
        "broker = 'amqps://guest:guest@127.0.0.1:{}/%2f'\n",
        &address["localhost:".len()..]
    );
    let dst = world.node(
        "dst",
        &format!("{with_password}{trusting}{own}{}", subscribing("")),
    );
    issue(&src, "own", &src.name, Some(&rabbit), 0);
    issue(&dst, "own", "any name", Some(&rabbit), 0);
    src.run(&["check"])
        .expect(1, "refused the login by certificate");
    src.folder("")
        .write("definitions.json", src.run(&["broker-definitions"]).out);
    rabbit.control(&[
        "import_definitions",
        src.home.join("definitions.json").to_str().unwrap(),
    ]);
    until("the import", || {
        rabbit
            .control(&["list_topic_permissions"])
            .matches("towpath.")
            .count()
            == 4
    });
    for node in [&src, &dst] {
        node.run(&["check"])
            .expect(0, "ok      permissions on the broker");
    }
    let guessed = rabbit
        .url
        .replace("guest:guest", &format!("{}:x", src.name));
    world
        .node("guessing", &format!("broker = '{guessed}'"))
        .run(&["check"])
        .expect(1, "refused the login");

    issue(&src, "stranger", &src.name, None, 0);
    issue(&src, "old", &src.name, Some(&rabbit), 3);
    let key = String::from_utf8(src.folder("").read("own.key")).unwrap();
    let secret = key.lines().nth(3).unwrap();
    for (keys, why) in [
        (String::new(), "the broker wants a client certificate"),
        (showing("absent.pem", "own.key"), "cannot read broker_cert"),
        (showing("own.pem", "absent.key"), "cannot read broker_key"),
        (showing("own.key", "own.key"), "holds no PEM certificate"),
        (showing("own.pem", "own.pem"), "holds no PEM private key"),
        (
            showing("own.pem", "old.key"),
            "is not the key of the first certificate",
        ),
        (showing("old.pem", "old.key"), "expired on"),
        (
            showing("stranger.pem", "stranger.key"),
            "the broker refused the certificate",
        ),
    ] {
        src.configure(&sharing(&format!("{trusting}{keys}"), ""));
        let checked = src.run(&["check"]);
        checked.expect(1, why);
        src.start();
        src.wait_problem(why);
        assert!(!format!("{}{}{}", checked.out, checked.err, src.process().log()).contains(secret));
        src.stop();
    }

    // A running node takes up a renewed certificate.
    src.configure(&sharing(
        &format!("{trusting}{}", showing("old.pem", "old.key")),
        "",
    ));
    src.start();
    src.wait_problem("expired on");
    issue(&src, "old", &src.name, Some(&rabbit), 0);
    let dst = dst.started();
    src.out().write("a", noise(1, 100 * KIB));
    dst.inbox().wait_to_equal(&src.out());

    // A feed on another system's broker has a certificate of its own.
    let (config, notice) = feed(&format!(
        "exchange = 'amq.topic'\nbroker = '{}'\n{own}",
        world.broker
    ));
    let follower = world.node(
        "follower",
        &format!("broker = 'embedded'\n{trusting}{config}"),
    );
    issue(&follower, "own", &follower.name, Some(&rabbit), 0);
    rabbit.control(&["add_user", &follower.name, "unused"]);
    let own_queues = format!("^q_{}\\.", follower.name);
    rabbit.control(&[
        "set_permissions",
        &follower.name,
        &own_queues,
        &own_queues,
        ".*",
    ]);
    follower
        .run(&["check"])
        .expect(0, "ok      Sarracenia feed radar");
    let follower = follower.started();
    until("its binding", || {
        rabbit
            .control(&["list_bindings", "routing_key"])
            .contains("v03.#")
    });
    Spy::start(&rabbit.url, src.name.clone()).send("amq.topic", "v03.radar", 1, &notice);
    follower.folder("radar").wait_for("scan", "x");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_broker_that_offers_no_login_by_certificate_is_named_as_the_cause() {
    let folder = setting("TOWPATH_TEST_RABBITMQ");
    let ports = std::fs::read_to_string(format!("{folder}/ports")).unwrap();
    let world = World::on(&format!(
        "amqps://localhost:{}/%2f",
        ports.split(' ').nth(1).unwrap()
    ));
    let keys =
        format!("ca_file = '{folder}/ca.pem'\nbroker_cert = 'own.pem'\nbroker_key = 'own.key'");
    let node = world.node("site", &keys);
    issue(&node, "own", &node.name, None, 0);
    node.run(&["check"])
        .expect(1, "EXTERNAL among its `auth_mechanisms`");
}

#[test]
fn a_client_certificate_needs_its_key_and_a_broker_with_tls() {
    let world = World::on("amqp://127.0.0.1:1/%2f");
    let both = "broker_cert = 'a.pem'\nbroker_key = 'a.key'";
    for (config, why) in [
        ("broker_cert = 'a.pem'".to_owned(), "needs `broker_key` too"),
        ("broker_key = 'a.key'".to_owned(), "needs `broker_cert` too"),
        (both.to_owned(), "a certificate needs TLS"),
        (
            format!("broker = 'embedded'\n{both}"),
            "a certificate needs TLS",
        ),
        (feed(both).0, "needs `broker` too"),
    ] {
        world.node("site", &config).run(&["check"]).expect(2, why);
    }
}

#[test]
#[ignore = "needs RabbitMQ 4: run tests/run"]
fn on_rabbitmq_4_a_guest_needs_no_configure_permission_for_what_is_there() {
    let rabbit = Rabbit::start_strict_4();
    rabbit.control(&["add_user", "visitor", "secret"]);
    rabbit.control(&["set_permissions", "visitor", "^$", ".*", ".*"]);
    let broker = format!(
        "broker = '{}'",
        rabbit.url.replace("guest:guest", "visitor:secret")
    );
    let world = World::on("embedded");
    let announcing =
        |exchange| format!("announce = ['sr3']\n[share.sr3]\nexchange = '{exchange}'\n{broker}");
    let src = world.producer("", &announcing("missing"));
    let dst = world.node(
        "dst",
        &feed(&format!(
            "exchange = 'amq.topic'\nqueue = 'given'\n{broker}"
        ))
        .0,
    );
    src.run(&["check"])
        .expect(1, "there is no exchange missing");
    dst.run(&["check"]).expect(1, "ACCESS_REFUSED");

    let given = json!({ "queues": [{ "name": "given", "vhost": "/", "durable": true, "auto_delete": false }] });
    std::fs::write(rabbit.file("given.json"), given.to_string()).unwrap();
    rabbit.control(&["import_definitions", &rabbit.file("given.json")]);
    until("the import", || {
        rabbit.control(&["list_queues", "name"]).contains("given")
    });
    src.configure(&sharing("", &announcing("amq.topic")));
    for node in [&src, &dst] {
        node.run(&["check"]).expect(0, "Sarracenia");
    }
    let dst = dst.started();
    until("its binding", || {
        rabbit
            .control(&["list_bindings", "routing_key"])
            .contains("v03.#")
    });
    let src = src.started();
    src.out().write("a", "x");
    dst.folder("radar").wait_for("a", "x");
}
