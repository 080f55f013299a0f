//! Feeds from and to the real metpx-sr3.

use aws_lc_rs::digest::{SHA512, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::harness::*;

/// Sarracenia's own folder, and an exchange for it.
struct Site {
    home: Folder,
    exchange: String,
    /// Its password stands apart, among the credentials.
    broker: String,
}

impl Site {
    fn new(world: &World) -> Self {
        let (home, broker) = (Folder { path: world.path("site") }, world.broker.trim_end_matches("%2f"));
        home.write("sr3/credentials.conf", format!("{broker}\n"));
        std::fs::create_dir(home.at("data")).unwrap();
        Self { home, exchange: world.name("xs_guest"), broker: broker.replace(":guest@", "@") }
    }

    fn data(&self) -> Folder {
        Folder { path: self.home.at("data") }
    }

    fn start(&self, component: &str, config: &str) -> Process {
        self.home.write(format!("sr3/{component}/test.conf"), format!("{config}\n"));
        let folders = ["CONFIG", "CACHE"].map(|what| format!("XDG_{what}_HOME={}", self.home.path.display()));
        let (python, flow) = (setting("TOWPATH_TEST_PYTHON"), format!("{component}/test"));
        let words = [
            "env",
            &folders[0],
            &folders[1],
            &python,
            "-m",
            "sarracenia.instance",
            "--no",
            "1",
            "start",
            &flow,
        ];
        Process::spawn(&self.home.path, "log", &words)
    }

    /// A web server for its data, and that server's URL.
    fn serve(&self) -> (Process, String) {
        let words =
            [&setting("TOWPATH_TEST_PYTHON"), "-um", "http.server", "0", "-b", "127.0.0.1", "-d", "data"];
        let server = Process::spawn(&self.home.path, "server.log", &words);
        let url = server.wait_for("/) ...").split(['(', ')']).nth(1).unwrap().to_owned();
        (server, url)
    }
}

/// Sarracenia does not say when it is ready, and nothing makes up for a notice that came before.
fn warm_up(from: &Folder, to: &Folder) {
    eventually("a first file", || {
        from.write("first", "first");
        to.has("first").then_some(()).ok_or("not yet")
    });
}

fn files() -> [(&'static str, Vec<u8>); 4] {
    [
        ("small.txt", b"It rides along.\n".into()),
        ("empty", Vec::new()),
        ("radar/a b+温.bin", noise(1, 500)),
        ("radar/large.grb2", noise(2, 3 * MIB)),
    ]
}

fn follows_a_real_feed(options: &str) {
    let world = World::new();
    let (site, spy) = (Site::new(&world), Spy::start(&world.broker, "sr3".into()));
    let ((_server, url), Site { exchange, broker, .. }, data) = (site.serve(), &site, site.data());
    let feed = format!(
        "[[subscribe]]\nformat = 'sr3'\nname = 'radar'\nexchange = '{exchange}'\npath = 'in'\nbase_dir = '{}'\n{MIRROR}",
        data.path.display()
    );
    // The exchange is not there until Sarracenia starts.
    let dst = world.node("dst", &format!("{feed}\nbroker = '{}'", world.broker)).started();
    dst.wait_problem("cannot follow the exchange");
    dst.run(&["check"]).expect(1, "no exchange");
    let posting = format!("post_broker {broker}\npost_exchange {exchange}\npost_baseUrl {url}");
    let _watch = site.start(
        "watch",
        &format!("{posting}\npost_baseDir {0}\npath {0}\nsleep 0.1\n{options}", data.path.display()),
    );
    warm_up(&data, &dst.inbox());
    dst.run(&["check"]).expect(0, "Sarracenia feed");

    std::fs::create_dir(data.at("radar")).unwrap();
    until("the folder", || dst.inbox().at("radar").is_dir());
    for (name, content) in files() {
        data.write(name, &content);
        dst.inbox().wait_for(name, &content);
        spy.wait_for(
            1,
            json!({ "source": dst.name, "path": name, "outcome": "saved", "size": content.len() }),
        );
    }
    for (name, content) in &files()[2..] {
        data.rename(name, &format!("{name}.renamed"));
        dst.inbox().wait_for(&format!("{name}.renamed"), content);
        dst.inbox().wait_gone(name);
    }
    data.remove("small.txt");
    dst.inbox().wait_gone("small.txt");
    dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_real_feed_with_sha512_and_inline_content_is_followed() {
    follows_a_real_feed("inline True\ninlineByteMax 1024");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_real_feed_with_md5_is_followed() {
    follows_a_real_feed("identity md5");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_feeds_files_are_checked_and_retried_and_its_bad_notices_are_parked() {
    let world = World::new();
    let (site, spy, topic) =
        (Site::new(&world), Spy::start(&world.broker, "sr3".into()), world.name("v03.post"));
    let ((_server, url), queue) = (site.serve(), world.name("q_guest"));
    let keys = format!("name = 'radar'\nexchange = 'amq.topic'\ntopics = ['{topic}.#']\nqueue = '{queue}'");
    let mut dst = world.node("dst", &format!("[[subscribe]]\nformat = 'sr3'\npath = 'in'\n{keys}")).started();
    dst.wait_in_sync();
    dst.stop();
    for path in ["late", "damaged", "../escaped"] {
        let identity =
            json!({ "method": "sha512", "value": BASE64_STANDARD.encode(digest(&SHA512, b"right")) });
        let notice =
            json!({ "pubTime": "20260101T060000.5", "baseUrl": url, "relPath": path, "identity": identity });
        spy.send("amq.topic", &topic, 2, &notice.to_string());
    }
    spy.send("amq.topic", &topic, 1, "20260101060000.5 http://example.org/ of/version/2");
    site.data().write("damaged", "wrong");
    dst.start();

    for path in ["late", "damaged"] {
        spy.wait_for(1, json!({ "source": dst.name, "path": path, "outcome": "retrying" }));
    }
    dst.run(&["parked", "list"]).expect(0, "not a v03 notice").expect(0, "\"..\"");
    assert!(dst.inbox().names().is_empty());
    dst.kill();
    dst.start();
    for path in ["late", "damaged"] {
        site.data().write(path, "right");
        dst.inbox().wait_for(path, "right");
    }
    assert_eq!((spy.depth(&queue), dst.folder("").has("escaped")), (Some(0), false));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_rename_from_an_unknown_place_removes_no_namesake() {
    let world = World::new();
    let (spy, topic) = (world.spy(), world.name("v03.post"));
    let keys = format!("name = 'radar'\nexchange = 'amq.topic'\ntopics = ['{topic}.#']\n{MIRROR}");
    let dst = world.node("dst", &format!("[[subscribe]]\nformat = 'sr3'\npath = 'in'\n{keys}")).started();
    dst.wait_in_sync();
    for (path, operation) in
        [("x", json!({})), ("archive/x", json!({ "rename": "/srv/tmp/x" })), ("last", json!({}))]
    {
        let notice = json!({
            "pubTime": "20260101T060000.5", "baseUrl": "http://127.0.0.1/", "relPath": path, "fileOp": operation,
            "content": { "encoding": "utf-8", "value": "same" },
        });
        spy.send("amq.topic", &topic, 1, &notice.to_string());
        dst.inbox().wait_for(path, "same");
    }
    assert!(dst.inbox().has("x") && dst.process().log().contains("set `base_dir`"));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_subscriber_whose_queue_refuses_holds_up_the_others_only_for_a_time() {
    let world = World::new();
    let (spy, topic) = (world.spy(), world.name("folder"));
    let (key, keys) = (format!("v03.{topic}"), "name = 'grid'\nexchange = 'amq.topic'\npath = 'in'");
    spy.full_queue("amq.topic", &key);
    let dst =
        world.node("dst", &format!("[[subscribe]]\nformat = 'sr3'\ntopics = ['{key}']\n{keys}")).started();
    dst.wait_in_sync();
    let src = world.producer("", "announce = ['sr3']\nsr3.exchange = 'amq.topic'");
    // They are more than one round.
    (0..250).for_each(|n| src.out().write(format!("{topic}/{n}"), "x"));
    let src = src.started();
    dst.inbox().wait_to_equal(&src.out());
    src.wait_problem("refuses notices");
    src.run(&["check"]).expect(0, "only Sarracenia on this machine");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_unmodified_subscriber_follows_a_share_beside_towpaths_own() {
    let world = World::new();
    let site = Site::new(&world);
    let (Site { exchange, broker, .. }, data) = (&site, site.data());
    let (mut src, dst) = world.pair(&format!("announce = ['sr3']\nsr3.exchange = '{exchange}'"), MIRROR);
    src.out().write("first", "first");
    src.wait_announced(1);
    let reading = format!("broker {broker}\nexchange {exchange}\nqueueName q_guest_{exchange}\nsubtopic #");
    let saving = format!("mirror True\ndirectory {}\naccept .*", data.path.display());
    let _subscriber =
        site.start("subscribe", &format!("{reading}\nsleep 0\namqp_consumer True\nbatch 1\n{saving}"));
    warm_up(&src.out(), &data);

    for (name, content) in files() {
        src.out().write(name, &content);
        data.wait_for(name, content);
    }
    src.stop();
    src.out().remove("small.txt");
    src.out().write("radar/large.grb2", noise(3, MIB));
    src.start();
    data.wait_for("radar/large.grb2", noise(3, MIB));
    data.wait_gone("small.txt");
    dst.inbox().wait_to_equal(&src.out());
}
