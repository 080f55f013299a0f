//! Letters by command, by HTTP and by AMQP.

use super::*;

const TOKEN: &str = "0123456789abcdef-a";

fn post(api: &Console, query: &str, key: &str, body: &str) -> Response {
    let headers = [
        ("authorization", &*format!("Bearer {}", api.token)),
        ("idempotency-key", key),
    ];
    api.send("POST", &format!("/api/v1/letters?{query}"), &headers, body)
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn send_posts_a_file_and_says_how_far_it_came() {
    let world = World::new();
    let (mut a, b) = pair(&world, "max_size = '1MiB'", "");
    let away = world.mailbox("away", "").away();
    a.folder("").write("note.txt", "hello");
    a.folder("").write("huge", noise(1, 2 * MIB));
    let sent = a
        .run(&[
            "send",
            "note.txt",
            "--to",
            &b.address.to_lowercase(),
            "--wait",
            "--json",
        ])
        .expect(0, "")
        .json();
    assert_eq!(
        (&sent["steps"][0]["stage"], b.tray("IN").read("note.txt")),
        (&json!("delivered"), b"hello".into())
    );
    assert_eq!(a.wait_receipts(1)[0]["id"], sent["id"]);
    assert_eq!(a.tray("BAK").read(&a.wait_filed(1)[0]), b"hello");

    a.run(&["send", "note.txt", "--to", &away.address])
        .expect(0, "the broker has it");
    a.run(&["send", "note.txt", "--to", &world.address("nobody")])
        .expect(1, "unknown address");
    a.wait_err("note.txt");
    a.run(&["send", "note.txt"]).expect(1, "no route");
    a.run(&["send", "huge", "--to", &b.address])
        .expect(1, "too large");
    a.run(&["send", "absent", "--to", &b.address])
        .expect(2, "cannot read");
    a.run(&["send", "note.txt", "--to", "BEIJING-1"])
        .expect(2, "is not an address");
    a.run(&["send", "note.txt", "--to", &b.address, "--from", &b.address])
        .expect(2, "has no mailbox");
    a.run(&[
        "send",
        "note.txt",
        "--to",
        &b.address,
        "--deadline",
        "9years",
    ])
    .expect(2, "366d");
    a.stop();
    a.run(&["send", "note.txt", "--to", &b.address])
        .expect(1, "no node is running");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_api_posts_once_for_each_key_and_keeps_what_is_not_confirmed() {
    let world = World::new();
    let (mut a, mut b) = pair(
        &world,
        &format!("token = '{TOKEN}'\nmax_size = '1MiB'"),
        &format!("token = '{TOKEN}b'"),
    );
    let (api, to) = (
        Console::of_mailbox(&a, TOKEN),
        format!("to={}&name=../a%20b.txt", b.address),
    );
    let id = post(&api, &to, "k1", "one").expect(201, "").json()["id"].clone();
    let racing = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| post(&api, &to, "k2", "two")))
            .map(|one| one.join().unwrap())
    });
    assert_eq!(
        racing.iter().map(|answer| answer.status).sum::<u16>(),
        201 + 3 * 200
    );
    let sent = api.wait_for(&format!("/letters/{}", id.as_str().unwrap()), |sent| {
        sent["stage"] == "delivered"
    });
    assert_eq!(sent["recipients"][0]["address"], *b.address);
    a.kill();
    a.start();
    let api = Console::of_mailbox(&a, TOKEN);
    assert_eq!(
        post(&api, &to, "k1", "one").expect(200, "delivered").json()["id"],
        id
    );
    post(&api, &to, "k1", "other").expect(409, "another letter");
    post(&api, "", "k3", "x").expect(422, "no route");
    post(&api, "to=nobody", "k3", "x").expect(400, "is not an address");
    post(&api, &format!("{to}&priority=soon"), "k3", "x").expect(400, "choose emergency");
    post(&api, &format!("{to}&too=x"), "k3", "x").expect(400, "unknown field");
    post(&api, &to, "k3", &"x".repeat(MIB + 1)).expect(413, "too large");
    api.call("GET", "/letters/unknown", Value::Null)
        .expect(404, "there is no letter");
    assert_eq!(
        api.wait_for("/inbox", |files| files[1].is_object())[0]["kind"],
        "receipt"
    );

    b.kill();
    b.start();
    let inbox = Console::of_mailbox(&b, &format!("{TOKEN}b"));
    let files = inbox.get("/inbox");
    assert_eq!(
        (
            files.as_array().unwrap().len(),
            &files[0]["id"],
            &files[0]["from"]
        ),
        (2, &id, &json!(a.address))
    );
    assert_eq!(
        inbox.get(&format!("/inbox?after={}", files[0]["number"])),
        json!([files[1]])
    );
    let [first, second] = [0, 1].map(|place| format!("/inbox/{}", files[place]["number"]));
    assert_eq!(
        [&first, &second].map(|path| inbox.call("GET", path, Value::Null).text()),
        ["one", "two"]
    );
    inbox.call("DELETE", &first, Value::Null).expect(204, "");
    // The next letter takes the name that the first had.
    post(&api, &to, "k4", "three").expect(201, "");
    b.tray("IN").wait_for("_.._a b.txt", "three");
    inbox.call("DELETE", &first, Value::Null).expect(204, "");
    inbox.call("GET", &first, Value::Null).expect(404, "");
    assert_eq!(b.letters().len(), 2);
    b.tray("IN").remove("_.._a b.txt");
    assert_eq!(inbox.get("/inbox"), json!([files[1]]));

    let document = api.get("/openapi.json");
    let routes = document["paths"]
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|(path, methods)| {
            methods
                .as_object()
                .unwrap()
                .keys()
                .map(move |method| (method.to_uppercase(), path.replace(['{', '}'], "")))
        });
    let routes = Vec::from_iter(routes.chain([("GET".into(), "/api/v1/openapi.json".into())]));
    assert_eq!(routes.len(), 12);
    for (method, path) in routes {
        api.send(&method, &path, &[], "").expect(401, "token");
        api.send(
            &method,
            &path,
            &[("authorization", &format!("Bearer {TOKEN}b"))],
            "",
        )
        .expect(401, "token");
    }
    assert!(!a.process().log().contains(TOKEN));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_examples_work() {
    let world = World::new();
    let (a, b) = pair(&world, &format!("token = '{TOKEN}'"), "");
    let (url, python) = (
        Console::of_mailbox(&a, TOKEN).url,
        setting("TOWPATH_TEST_PYTHON"),
    );
    let run = |program: &str, example: &str, arguments: &[&str]| {
        let (example, token) = (
            repository().join("docs/examples").join(example),
            format!("MAIL_TOKEN={TOKEN}"),
        );
        let start = [
            "env",
            &token,
            "no_proxy=127.0.0.1",
            program,
            example.to_str().unwrap(),
        ];
        let mut process = Process::spawn(&a.home, "example.log", &[&start, arguments].concat());
        assert!(
            process.wait().success()
                && process.log().lines().any(|line| line.trim() == "delivered"),
            "{}",
            process.log()
        );
    };
    for (program, example, name) in [
        (&*python, "letters_http.py", "by python"),
        ("sh", "letters.sh", "by curl & co"),
    ] {
        b.write_to(&a, name, "for the inbox");
        a.wait_letters(1);
        a.folder("").write(name, noise(1, 300 * KIB));
        run(
            program,
            example,
            &[&url, &b.address, name, &format!("{name} saved")],
        );
        assert!(b.tray("IN").read(name) == noise(1, 300 * KIB));
        let saved = a.folder(&format!("{name} saved"));
        assert!(
            saved
                .names()
                .iter()
                .any(|name| saved.read(name) == b"for the inbox")
                && a.letters().is_empty()
        );
    }
    a.folder("").write("by pika", noise(2, 700 * KIB));
    run(
        &python,
        "letters_amqp.py",
        &[
            &world.broker,
            &world.address("outside"),
            &b.address,
            "by pika",
        ],
    );
    assert!(b.tray("IN").read("by pika") == noise(2, 700 * KIB));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_published_message_is_delivered_once_or_kept_in_err() {
    let world = World::new();
    let (spy, b) = (world.spy(), world.mailbox("b", "").opened());
    let publish = |count, body: &str| {
        spy.send(
            "towpath.mail",
            &format!("outside.{}", b.address),
            count,
            body,
        )
    };
    let letters = |item: Value| {
        json!({ "v": 1, "kind": "letters", "source": "outside", "from": "OUTSIDE", "address": b.address, "items": [item] }).to_string()
    };
    publish(1, "FFM/8");
    publish(
        1,
        &letters(json!({ "id": "1", "name": "bad", "content": "?" })),
    );
    publish(
        1,
        r#"{"v": 1, "kind": "of-a-later-release", "source": "outside"}"#,
    );
    publish(
        3,
        &letters(json!({ "id": "2", "name": "../../escape", "content": "aGk=" })),
    );
    publish(
        1,
        &letters(json!({ "id": "3", "name": "last", "content": "" })),
    );
    b.tray("IN").wait_for("last", "");
    assert_eq!(b.letters(), ["_.._.._escape", "last"]);
    holds(&b.wait_err("from-outside.message"), &["not JSON"]);
    assert_eq!(
        (
            b.tray("ERR").read("from-outside.message"),
            b.tray("ERR").names().len()
        ),
        (b"FFM/8".into(), 4)
    );
}
