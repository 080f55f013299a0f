//! Programs that publish into shares over HTTP and follow them, and the manual's two example services.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::*;

const READ: &str = "0123456789abcdef-read";
const WRITE: &str = "0123456789abcdef-write";

fn tokens() -> String {
    format!("read_token = '{READ}'\nwrite_token = '{WRITE}'\n")
}

fn change(api: &Console, method: &str, path: &str, body: &str) -> Response {
    let headers = [("authorization", &*format!("Bearer {}", api.token))];
    api.send(
        method,
        &format!("/api/v1/shares/grid/files/{path}"),
        &headers,
        body,
    )
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn what_is_put_arrives_though_the_producer_dies_at_once_and_a_repeat_changes_nothing() {
    let world = World::new();
    let (mut src, mut dst) = world.pair(&format!("{}hold = '1h'", tokens()), &on_saved(NOTE_CALL));
    dst.stop();
    let (api, large) = (Console::of_share(&src, WRITE), "0123456789".repeat(100_000));
    let first = change(&api, "PUT", "temp/a%20b%E6%B8%A9.txt", &large)
        .expect(201, "announced")
        .json();
    assert_eq!(first["blake3"], *blake3::hash(large.as_bytes()).to_hex());
    assert_eq!(
        change(&api, "PUT", "temp/a%20b%E6%B8%A9.txt", &large)
            .expect(200, "")
            .json(),
        first
    );
    std::thread::scope(|scope| {
        for version in ["1", "2", "3"] {
            scope.spawn(|| change(&api, "PUT", "racing", version).expect(201, "announced"));
        }
    });
    change(&api, "PUT", "fleeting", "").expect(201, "announced");
    change(&api, "DELETE", "fleeting", "").expect(200, "announced");
    change(&api, "DELETE", "fleeting", "").expect(200, "announced");
    src.kill();

    src.start();
    dst.start();
    dst.wait_level_with(&src);
    assert!(dst.inbox().read("temp/a b温.txt") == large.as_bytes());
    assert_eq!(dst.inbox().read("racing"), src.out().read("racing"));
    let mut calls = dst.calls();
    calls.sort();
    assert_eq!(
        calls,
        ["fleeting", "racing", "racing", "racing", "temp/a b温.txt"]
    );
    assert_eq!((src.shared("seq"), src.out().names().len()), (6, 2));
}

#[test]
fn a_request_that_cannot_be_met_is_refused_with_its_cause_and_leaves_nothing() {
    let world = World::on("embedded");
    let src = world
        .producer(
            "",
            &format!("{}max_upload = '1KiB'\nexclude = ['scratch/']", tokens()),
        )
        .started();
    let (writer, reader) = (
        Console::of_share(&src, WRITE),
        Console::of_share(&src, READ),
    );
    change(&writer, "PUT", "folder/file", &"x".repeat(KIB)).expect(201, "");
    std::fs::create_dir(world.path("outside")).unwrap();
    std::os::unix::fs::symlink(world.path("outside"), src.out().at("link")).unwrap();
    for (path, status, cause) in [
        ("..%2Fescaped", 400, "\\\"..\\\""),
        ("a%00b", 400, "NUL"),
        ("scratch/a", 422, "leaves scratch/a out"),
        ("a.tmp", 422, "skip_temporary"),
        ("folder", 409, "another path"),
        ("folder/file/below", 409, "another path"),
        ("link", 409, "symlink"),
        ("link/a", 409, "another path"),
    ] {
        change(&writer, "PUT", path, "x").expect(status, cause);
    }
    change(&writer, "PUT", "large", &"x".repeat(KIB + 1)).expect(413, "max_upload");
    change(&writer, "DELETE", "folder", "").expect(409, "one by one");
    for (method, header, status, cause) in [
        (
            "PUT",
            ("content-range", "bytes 1023-1023/1024"),
            400,
            "cannot be resumed",
        ),
        (
            "PUT",
            ("content-encoding", "gzip"),
            415,
            "without Content-Encoding",
        ),
        (
            "PUT",
            ("if-none-match", "*"),
            400,
            "leave out if-none-match",
        ),
        ("DELETE", ("if-match", "\"1\""), 400, "leave out if-match"),
    ] {
        let headers = [("authorization", &*format!("Bearer {WRITE}")), header];
        writer
            .send(
                method,
                "/api/v1/shares/grid/files/folder/file",
                &headers,
                "x",
            )
            .expect(status, cause);
    }
    change(&reader, "PUT", "a", "x").expect(401, "write_token");
    change(&reader, "DELETE", "folder/file", "").expect(401, "write_token");
    writer
        .call("GET", "/shares/grid/files", Value::Null)
        .expect(401, "read_token");
    reader
        .call("GET", "/shares/absent/files", Value::Null)
        .expect(401, "read_token");
    reader
        .call("GET", "/shares/grid/files?seq=many", Value::Null)
        .expect(400, "seq");
    reader
        .call("GET", "/shares/grid/files?after=1", Value::Null)
        .expect(400, "unknown field");
    for (path, methods) in reader.get("/openapi.json")["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            reader
                .send(
                    &method.to_uppercase(),
                    &path.replace(['{', '}'], ""),
                    &[],
                    "",
                )
                .expect(401, "token");
        }
    }

    assert_eq!(
        reader.get("/shares/grid/files?topics=other.%23")["items"],
        json!([])
    );
    assert_eq!(
        reader.get("/shares/grid/files?topics=other,folder")["items"][0]["path"],
        "folder/file"
    );
    assert_eq!(
        reader.get("/shares/grid/files?epoch=unknown&seq=9")["reset"],
        true
    );
    assert_eq!((src.shared("seq"), src.out().work_files()), (1, 0));
    assert!(world.path("outside").read_dir().unwrap().next().is_none());
    assert!(!src.process().log().contains("0123456789abcdef"));
}

#[test]
fn a_file_that_is_replaced_keeps_its_permission_bits() {
    let world = World::on("embedded");
    let mut src = world.producer("", &tokens());
    src.out().write("private", "old");
    std::fs::set_permissions(src.out().at("private"), PermissionsExt::from_mode(0o600)).unwrap();
    src.start();
    src.wait_announced(1);
    change(&Console::of_share(&src, WRITE), "PUT", "private", "new").expect(201, "");
    assert_eq!(
        src.out()
            .at("private")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
}

/// One of the examples, with the producer's address.
struct Service<'a> {
    program: &'a [&'a str],
    broker: &'a str,
    src: &'a Node,
}

impl Service<'_> {
    fn start(&self, token: &str, command: &str, share: &str, rest: &[&str]) -> Process {
        let (api, token) = (
            format!("TOWPATH_API=http://{}", self.src.server()),
            format!("TOWPATH_TOKEN={token}"),
        );
        let (broker, share) = (
            format!("BROKER_URL={}", self.broker),
            format!("{}.{share}", self.src.name),
        );
        let words = [
            &["env", "PYTHONDONTWRITEBYTECODE=1", &api, &token, &broker],
            self.program,
            &[command, &share],
            rest,
        ];
        Process::spawn(&self.src.home, &format!("{command}.log"), &words.concat())
    }

    fn publish(&self, path: &str, content: Option<&[u8]>) {
        self.src
            .folder("")
            .write("upload", content.unwrap_or_default());
        let mut process = match content {
            Some(_) => self.start(WRITE, "put", "grid", &[path, "upload"]),
            None => self.start(WRITE, "delete", "grid", &[path]),
        };
        assert!(
            process.wait().success() && process.log().contains("announced"),
            "{}",
            process.log()
        );
    }

    fn follow(&self) -> [Process; 2] {
        [("files", "grid"), ("rows", "rain")].map(|(kind, share)| {
            let process = self.start(READ, kind, share, &[kind]);
            process.wait_for("caught up");
            process
        })
    }

    /// Its folder and its table are the producer's, and the producer knows it.
    fn wait_equal(&self, source: &Database) {
        let (out, copy) = (self.src.out(), self.src.folder("files"));
        let contents = |folder: &Folder| {
            let names = folder
                .try_names()
                .ok()?
                .into_iter()
                .filter(|name| !name.starts_with('.'));
            names
                .map(|name| Some((std::fs::read(folder.at(&name)).ok()?, name)))
                .collect::<Option<Vec<_>>>()
        };
        until("the same files", || contents(&copy) == contents(&out));
        let mut wanted = source.run("SELECT id, v FROM t");
        wanted.sort();
        until("the same rows", || {
            let state: Value =
                serde_json::from_slice(&self.src.folder("rows").read(".state.json")).unwrap();
            let rows = state["tables"]["t"].as_object().unwrap().values();
            let mut rows = Vec::from_iter(
                rows.map(|row| format!("{}|{}", row["id"], row["v"].as_str().unwrap())),
            );
            rows.sort();
            rows == wanted
        });
        self.src.wait_status("its progress", |status| {
            [0, 1]
                .iter()
                .all(|share| status["shares"][share]["subscribers"][0]["in_sync"] == true)
        });
    }
}

fn publishes_follows_and_catches_up(program: &[&str], name: &str) {
    let world = World::new();
    let source = Database::new(&world, Engine::Postgres, "from");
    source.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, 'first' FROM generate_series(1, 12000) n");
    let rain = format!(
        "[[share]]\nname = 'rain'\ndatabase = '{}'\ntables = ['t']\nread_token = '{READ}'",
        source.url
    );
    let (mut src, spy) = (world.producer("", &(tokens() + &rain)), world.spy());
    src.run(&["capture", "install"]).expect(0, "");
    src.out().write("before", "it was there");
    src.start();

    let service = Service {
        program,
        broker: &world.broker,
        src: &src,
    };
    let following = service.follow();
    service.publish("temp/a 温#?.txt", Some(b"small"));
    service.publish("large", Some(&noise(1, MIB)));
    source.run("UPDATE t SET v = 'live' WHERE id < 3; DELETE FROM t WHERE id = 3");
    service.wait_equal(&source);
    spy.wait_for(
        1,
        json!({ "source": name, "path": "large", "outcome": "saved", "size": MIB }),
    );
    spy.wait_for(1, json!({ "source": name, "outcome": "saved", "rows": 3 }));

    // Its queues go with it, so only HTTP can tell it of these.
    drop(following);
    service.publish("large", None);
    service.publish("missed", Some(&noise(2, 100 * KIB)));
    source.run("UPDATE t SET v = 'missed' WHERE id > 11995; DELETE FROM t WHERE id = 4");
    src.wait_status("the batch", |status| status["shares"][1]["captured"] == 9);
    src.stop();
    src.start();
    let service = Service {
        program,
        broker: &world.broker,
        src: &src,
    };
    let _following = service.follow();
    assert!(src.folder("files").has("missed") && !src.folder("files").has("large"));
    spy.wait_for(1, json!({ "source": name, "outcome": "saved", "rows": 6 }));
    service.publish("after", Some(b"the restart"));
    source.run("INSERT INTO t VALUES (0, 'after')");
    service.wait_equal(&source);
    assert_eq!(
        spy.all(json!({ "source": name, "path": "before" })).len(),
        1
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_python_service_publishes_follows_and_catches_up() {
    let example = repository().join("docs/examples/service.py");
    publishes_follows_and_catches_up(
        &[&setting("TOWPATH_TEST_PYTHON"), example.to_str().unwrap()],
        "python-service",
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_rust_service_publishes_follows_and_catches_up() {
    let example =
        std::path::Path::new(env!("CARGO_BIN_EXE_towpath")).with_file_name("examples/service");
    publishes_follows_and_catches_up(&[example.to_str().unwrap()], "rust-service");
}
