//! Feeds from and to the real metpx-sr3.

use aws_lc_rs::digest::{SHA512, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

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
        let (home, broker) = (
            Folder {
                path: world.path("site"),
            },
            world.broker.trim_end_matches("%2f"),
        );
        home.write("sr3/credentials.conf", format!("{broker}\n"));
        std::fs::create_dir(home.at("data")).unwrap();
        Self {
            home,
            exchange: world.name("xs_guest"),
            broker: broker.replace(":guest@", "@"),
        }
    }

    fn data(&self) -> Folder {
        Folder {
            path: self.home.at("data"),
        }
    }

    fn start(&self, component: &str, config: &str) -> Process {
        self.home
            .write(format!("sr3/{component}/test.conf"), format!("{config}\n"));
        let folders =
            ["CONFIG", "CACHE"].map(|what| format!("XDG_{what}_HOME={}", self.home.path.display()));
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
        let words = [
            &setting("TOWPATH_TEST_PYTHON"),
            "-um",
            "http.server",
            "0",
            "-b",
            "127.0.0.1",
            "-d",
            "data",
        ];
        let server = Process::spawn(&self.home.path, "server.log", &words);
        let url = server
            .wait_for("/) ...")
            .split(['(', ')'])
            .nth(1)
            .unwrap()
            .to_owned();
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
    let (
        (_server, url),
        Site {
            exchange, broker, ..
        },
        data,
    ) = (site.serve(), &site, site.data());
    let feed = format!(
        "[[subscribe]]\nformat = 'sr3'\nname = 'radar'\nexchange = '{exchange}'\npath = 'in'\nbase_dir = '{}'\n{MIRROR}",
        data.path.display()
    );
    // The exchange is not there until Sarracenia starts.
    let dst = world
        .node("dst", &format!("{feed}\nbroker = '{}'", world.broker))
        .started();
    dst.wait_problem("cannot follow the exchange");
    dst.run(&["check"]).expect(1, "no exchange");
    let posting = format!("post_broker {broker}\npost_exchange {exchange}\npost_baseUrl {url}");
    let _watch = site.start(
        "watch",
        &format!(
            "{posting}\npost_baseDir {0}\npath {0}\nsleep 0.1\n{options}",
            data.path.display()
        ),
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
    data.rename("radar", "radar-old");
    for (name, content) in &files()[2..] {
        dst.inbox().wait_for(
            &format!("{name}.renamed").replace("radar/", "radar-old/"),
            content,
        );
    }
    dst.inbox().wait_gone("radar");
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
    let (site, spy, topic) = (
        Site::new(&world),
        Spy::start(&world.broker, "sr3".into()),
        world.name("v03.post"),
    );
    let ((_server, url), queue) = (site.serve(), world.name("q_guest"));
    let keys = format!(
        "name = 'radar'\nexchange = 'amq.topic'\ntopics = ['{topic}.#']\nqueue = '{queue}'"
    );
    let mut dst = world
        .node(
            "dst",
            &format!("[[subscribe]]\nformat = 'sr3'\npath = 'in'\n{keys}"),
        )
        .started();
    dst.wait_in_sync();
    dst.stop();
    for path in ["late", "damaged", "../escaped"] {
        let identity = json!({ "method": "sha512", "value": BASE64_STANDARD.encode(digest(&SHA512, b"right")) });
        let notice = json!({ "pubTime": "20260101T060000.5", "baseUrl": url, "relPath": path, "identity": identity });
        spy.send("amq.topic", &topic, 2, &notice.to_string());
    }
    spy.send(
        "amq.topic",
        &topic,
        1,
        "20260101060000.5 http://example.org/ of/version/2",
    );
    site.data().write("damaged", "wrong");
    dst.start();

    for path in ["late", "damaged"] {
        spy.wait_for(
            1,
            json!({ "source": dst.name, "path": path, "outcome": "retrying" }),
        );
    }
    dst.run(&["parked", "list"])
        .expect(0, "not a v03 notice")
        .expect(0, "\"..\"");
    assert!(dst.inbox().names().is_empty());
    dst.kill();
    dst.start();
    for path in ["late", "damaged"] {
        site.data().write(path, "right");
        dst.inbox().wait_for(path, "right");
    }
    assert_eq!(
        (spy.depth(&queue), dst.folder("").has("escaped")),
        (Some(0), false)
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn without_base_dir_a_renamed_file_loses_its_old_name_and_a_namesake_stays() {
    let feed = Scripted::without_base_dir(MIRROR);
    let renamed = |from: &str| {
        let mut notice = inline("same");
        notice["fileOp"] = json!({ "rename": from });
        notice
    };
    feed.site.data().write("x", "same");
    feed.post("10", "x", inline("same"));
    feed.post("10", "day/old", inline("same"));
    feed.post("20", "archive/x", renamed("/srv/tmp/x"));
    feed.post("20", "day/new", renamed("/srv/feed/day/old"));
    assert_eq!(feed.outcome(), ["archive/x=same", "day/new=same", "x=same"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_subscriber_whose_queue_refuses_holds_up_the_others_only_for_a_time() {
    let world = World::new();
    let (spy, topic) = (world.spy(), world.name("folder"));
    let (key, keys) = (
        format!("v03.{topic}"),
        "name = 'grid'\nexchange = 'amq.topic'\npath = 'in'",
    );
    spy.full_queue("amq.topic", &key);
    let dst = world
        .node(
            "dst",
            &format!("[[subscribe]]\nformat = 'sr3'\ntopics = ['{key}']\n{keys}"),
        )
        .started();
    dst.wait_in_sync();
    let src = world.producer("", "announce = ['sr3']\nsr3.exchange = 'amq.topic'");
    // They are more than one round.
    (0..250).for_each(|n| src.out().write(format!("{topic}/{n}"), "x"));
    let src = src.started();
    dst.inbox().wait_to_equal(&src.out());
    src.wait_problem("refuses notices");
    src.run(&["check"])
        .expect(0, "only Sarracenia on this machine");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_unmodified_subscriber_follows_a_share_beside_towpaths_own() {
    let world = World::new();
    let site = Site::new(&world);
    let (
        Site {
            exchange, broker, ..
        },
        data,
    ) = (&site, site.data());
    let (mut src, dst) = world.pair(
        &format!("announce = ['sr3']\nsr3.exchange = '{exchange}'"),
        MIRROR,
    );
    src.out().write("first", "first");
    src.wait_announced(1);
    let reading =
        format!("broker {broker}\nexchange {exchange}\nqueueName q_guest_{exchange}\nsubtopic #");
    let saving = format!("mirror True\ndirectory {}\naccept .*", data.path.display());
    let _subscriber = site.start(
        "subscribe",
        &format!("{reading}\nsleep 0\namqp_consumer True\nbatch 1\n{saving}"),
    );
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

/// A feed whose notices the test writes itself, and a node that follows it.
struct Scripted {
    dst: Node,
    spy: Spy,
    topic: String,
    site: Site,
    url: String,
    server: Process,
    _world: World,
}

impl Scripted {
    fn start(keys: &str) -> Self {
        Self::without_base_dir(&format!("base_dir = '/feed'\n{keys}"))
    }

    fn without_base_dir(keys: &str) -> Self {
        let world = World::new();
        let site = Site::new(&world);
        let (server, url) = site.serve();
        let topic = world.name("v03.post");
        let feed = format!("name = 'radar'\nexchange = 'amq.topic'\ntopics = ['{topic}']");
        let dst = world
            .node(
                "dst",
                &format!("[[subscribe]]\nformat = 'sr3'\npath = 'in'\n{feed}\n{keys}"),
            )
            .started();
        dst.wait_in_sync();
        Self {
            dst,
            spy: Spy::start(&world.broker, "sr3".into()),
            topic,
            site,
            url,
            server,
            _world: world,
        }
    }

    /// `time` is the seconds of its `pubTime`.
    fn post(&self, time: &str, path: &str, mut notice: Value) {
        notice["pubTime"] = format!("20260101T0000{time}").into();
        notice["baseUrl"] = self.url.clone().into();
        notice["relPath"] = path.into();
        self.spy
            .send("amq.topic", &self.topic, 1, &notice.to_string());
    }

    /// Waits until all that was posted is done, and lists the folder with each file's content.
    fn outcome(&self) -> Vec<String> {
        let mark = fastrand::u64(..).to_string();
        self.post("59", "mark", inline(&mark));
        self.dst.inbox().wait_for("mark", mark);
        self.dst.wait_in_sync();
        let names = self
            .dst
            .inbox()
            .names()
            .into_iter()
            .filter(|name| name != "mark");
        names
            .map(|name| {
                format!(
                    "{name}={:.9}",
                    String::from_utf8_lossy(&self.dst.inbox().read(&name))
                )
            })
            .collect()
    }
}

fn inline(content: &str) -> Value {
    json!({ "content": { "encoding": "utf-8", "value": content } })
}

fn operation(what: Value) -> Value {
    json!({ "fileOp": what })
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_notice_that_was_overtaken_changes_nothing_even_after_a_restart() {
    let mut feed = Scripted::start(MIRROR);
    let renamed = |content, from: &str| {
        let mut notice = inline(content);
        notice["fileOp"] = json!({ "rename": format!("/feed/{from}") });
        notice
    };
    feed.post("20", "replaced", inline("new"));
    feed.post("20", "removed", operation(json!({ "remove": "" })));
    feed.post("20", "kept", inline("new"));
    feed.post("20", "after", renamed("moved", "before"));
    feed.post("20", "reused", inline("new"));
    feed.post("20.00679016e-05", "odd-time", inline("new"));
    feed.outcome();
    feed.dst.kill();
    feed.dst.start();

    for path in ["replaced", "removed", "before", "odd-time"] {
        feed.post("10", path, inline("old"));
    }
    feed.post("10", "kept", operation(json!({ "remove": "" })));
    feed.post("10", "archived", renamed("old", "reused"));
    let expected = [
        "after=moved",
        "archived=old",
        "kept=new",
        "odd-time=new",
        "replaced=new",
        "reused=new",
    ];
    assert_eq!(feed.outcome(), expected);
    feed.spy.wait_for(
        1,
        json!({ "source": feed.dst.name, "path": "replaced", "outcome": "superseded" }),
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn without_base_dir_a_folder_is_renamed_if_the_server_confirms_its_old_name() {
    let feed = Scripted::without_base_dir(MIRROR);
    feed.site.data().write("day/new/a", "moved");
    feed.post("10", "day/old/a", inline("moved"));
    feed.post("10", "old/b", inline("namesake"));
    feed.post(
        "20",
        "day/new",
        operation(json!({ "directory": "", "rename": "/srv/feed/day/old" })),
    );
    assert_eq!(feed.outcome(), ["day/new/a=moved", "old/b=namesake"]);

    feed.post(
        "30",
        "other",
        operation(json!({ "directory": "", "rename": "/tmp/old" })),
    );
    feed.dst.wait_problem("parked");
    assert!(feed.dst.inbox().has("old/b"));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_folder_is_renamed_and_removed_with_all_its_files() {
    let feed = Scripted::start(MIRROR);
    let large = "x".repeat(100 * KIB);
    feed.site.data().write("old/deep/large", &large);
    feed.post("10", "old/deep/large", json!({ "size": large.len() }));
    feed.post("10", "old/small", inline("first"));
    feed.post("10", "old/empty", operation(json!({ "directory": "" })));
    feed.post("10", "old-other/a", inline("other"));
    feed.post("30", "old/reused", inline("later"));
    feed.outcome();
    // Its download is too late for the old name, and the large file is no longer to be had.
    feed.post("10", "old/pending", json!({ "size": 7 }));
    feed.site.data().remove("old/deep/large");
    feed.site.data().write("new/pending", "pending");

    feed.post(
        "20",
        "new",
        operation(json!({ "directory": "", "rename": "/feed/old" })),
    );
    feed.post("15", "old/small", inline("second"));
    let expected = [
        "new/deep/large=xxxxxxxxx",
        "new/pending=pending",
        "new/small=second",
        "old-other/a=other",
        "old/reused=later",
    ];
    let mut found = feed.outcome();
    found.sort();
    assert_eq!(found, expected);
    let inbox = feed.dst.inbox();
    assert!(
        inbox.at("new/empty").is_dir()
            && !inbox.at("old/empty").exists()
            && !inbox.at("old/deep").exists()
    );

    feed.post(
        "40",
        "new",
        operation(json!({ "directory": "", "remove": "" })),
    );
    feed.post("35", "new/late", inline("late"));
    assert_eq!(feed.outcome().len(), 2);
    assert!(!inbox.at("new").exists());
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_collector_gets_a_file_whose_removal_overtook_it() {
    let feed = Scripted::start("");
    feed.post("20", "a", operation(json!({ "remove": "" })));
    feed.post(
        "20",
        "d",
        operation(json!({ "directory": "", "remove": "" })),
    );
    feed.post("10", "a", inline("a"));
    feed.post("10", "d/b", inline("b"));
    assert_eq!(feed.outcome(), ["a=a", "d/b=b"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_missing_file_is_soon_parked_and_no_answer_is_quoted_or_followed() {
    let feed = Scripted::start("");
    // The server redirects a folder's URL to the same with a slash.
    feed.site.data().write("moved/index.html", "index");
    for path in ["missing", "moved"] {
        feed.post("10", path, json!({ "size": 5 }));
    }
    let parked = json!(feed.dst.wait_parked(2)).to_string();
    assert!(
        parked.contains("404 Not Found") && parked.contains("redirects are not followed"),
        "{parked}"
    );
    let receipts = feed
        .spy
        .wait_for(2, json!({ "source": feed.dst.name, "outcome": "parked" }));
    let said = format!(
        "{parked}{receipts:?}{}{}",
        feed.dst.status(),
        feed.dst.process().log()
    );
    assert!(!said.contains("DOCTYPE"), "{said}");
    assert!(!feed.server.log().contains("GET /moved/"));
}
