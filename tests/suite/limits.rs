//! The limits on what comes from outside. docs/limits.md lists them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::json;

use crate::harness::*;

const TOKEN: &str = "0123456789abcdef-a";
const ADDRESS: &str = "P-PEKFM-ILINK0000000";
const MONITOR: &str = "[monitor]\nlisten = '127.0.0.1:0'\n";
/// A node that may open 256 files has this many connections on each listener.
const CONNECTIONS: usize = 32;
const LONG_WAIT: Option<Duration> = Some(Duration::from_secs(180));

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

type Connection = Box<dyn Stream>;

/// A node with both listeners: its own, for files and letters, and the console.
struct Site {
    node: Node,
    own: Port,
    console: Port,
    admin: String,
    _world: World,
}

struct Port {
    address: String,
    tls: Option<Arc<ClientConfig>>,
}

impl Site {
    fn start(tls: bool) -> Self {
        let world = World::on("embedded");
        let mailbox = format!(
            "[[mailbox]]\naddress = '{ADDRESS}'\npath = 'mail'\ntoken = '{TOKEN}'\nmax_size = '1MiB'"
        );
        let mut node = world.node(
            "site",
            &format!("listen = '127.0.0.1:0'\ntls = {tls}\n{mailbox}\n{MONITOR}tls = {tls}"),
        );
        node.start_under(&["prlimit", "--nofile=256"]);
        let tls = tls.then(|| {
            let mut roots = RootCertStore::empty();
            roots
                .add(
                    CertificateDer::from_pem_file(node.home.join("state/certificate.pem")).unwrap(),
                )
                .unwrap();
            let config = ClientConfig::builder_with_provider(
                rustls::crypto::aws_lc_rs::default_provider().into(),
            );
            let config = config.with_safe_default_protocol_versions().unwrap();
            Arc::new(config.with_root_certificates(roots).with_no_client_auth())
        });
        let (own, console) = (Console::of_mailbox(&node, TOKEN), Console::of(&node));
        let port = |api: &Console| Port {
            address: api.url.replace("http://", ""),
            tls: tls.clone(),
        };
        Self {
            own: port(&own),
            console: port(&console),
            admin: console.token,
            node,
            _world: world,
        }
    }

    fn command_socket(&self) -> Connection {
        let socket = UnixStream::connect(self.node.home.join("state/socket")).unwrap();
        socket.set_read_timeout(LONG_WAIT).unwrap();
        Box::new(socket)
    }
}

impl Port {
    /// Without TLS, whatever the port speaks.
    fn bare(&self) -> Connection {
        let socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(LONG_WAIT).unwrap();
        Box::new(socket)
    }

    fn connect(&self) -> Connection {
        let Some(tls) = self.tls.clone() else {
            return self.bare();
        };
        Box::new(StreamOwned::new(
            ClientConnection::new(tls, "towpath".try_into().unwrap()).unwrap(),
            self.bare(),
        ))
    }

    fn ask(&self, request: &str) -> String {
        rest(tell(self.connect(), request))
    }
}

/// The node may hang up before it has had all.
fn tell(mut connection: Connection, text: &str) -> Connection {
    let _ = connection
        .write_all(text.as_bytes())
        .and_then(|()| connection.flush());
    connection
}

/// All that the node says until it hangs up.
#[track_caller]
fn rest(mut connection: Connection) -> String {
    let mut said = Vec::new();
    let end = connection.read_to_end(&mut said);
    assert!(
        !end.is_err_and(|error| error.kind() == ErrorKind::WouldBlock),
        "the node never hung up"
    );
    String::from_utf8_lossy(&said).into_owned()
}

fn head(line: &str, headers: &str) -> String {
    format!("{line} HTTP/1.1\r\nhost: towpath\r\nconnection: close\r\n{headers}\r\n")
}

fn letter_head(framing: &str) -> String {
    head(
        &format!("POST /api/v1/letters?to={ADDRESS}"),
        &format!("authorization: Bearer {TOKEN}\r\n{framing}\r\n"),
    )
}

fn login_head(length: usize) -> String {
    head(
        "POST /login",
        &format!("content-type: application/x-www-form-urlencoded\r\ncontent-length: {length}\r\n"),
    )
}

/// Both listeners answer it with 401.
fn anonymous(headers: &str) -> String {
    head("GET /api/v1/openapi.json", headers)
}

#[track_caller]
fn holds(whole: &str, parts: &[&str]) {
    assert!(
        parts.iter().all(|part| whole.contains(part)),
        "wanted {parts:?} in:\n{whole:.2000}"
    );
}

#[test]
fn heads_and_bodies_are_taken_up_to_their_limits() {
    for site in [false, true].map(Site::start) {
        for port in [&site.own, &site.console] {
            let large = |size| anonymous(&format!("x-note: {}\r\n", "x".repeat(size)));
            holds(&port.ask(&large(63 * KIB)), &["HTTP/1.1 401"]);
            holds(&port.ask(&large(130 * KIB)), &["HTTP/1.1 431"]);
            holds(
                &port.ask(&anonymous(&"x-note: x\r\n".repeat(98))),
                &["HTTP/1.1 401"],
            );
            holds(
                &port.ask(&anonymous(&"x-note: x\r\n".repeat(99))),
                &["HTTP/1.1 431"],
            );
        }

        let stated = |size| letter_head(&format!("content-length: {size}"));
        holds(
            &site.own.ask(&(stated(MIB) + &"x".repeat(MIB))),
            &["HTTP/1.1 201"],
        );
        holds(
            &site.own.ask(&stated(1 << 40)),
            &["HTTP/1.1 413", "max_size"],
        );
        let unending = format!(
            "{}{:x}\r\n{}",
            letter_head("transfer-encoding: chunked"),
            1u64 << 40,
            "x".repeat(MIB + 1)
        );
        holds(&site.own.ask(&unending), &["HTTP/1.1 413", "max_size"]);

        let login = |size| {
            format!(
                "{}name=admin&password={}",
                login_head(size),
                "x".repeat(size - 20)
            )
        };
        holds(&site.console.ask(&login(32 * KIB)), &["HTTP/1.1 401"]);
        holds(&site.console.ask(&login(32 * KIB + 1)), &["HTTP/1.1 413"]);

        let silence = |size: usize| {
            let headers = format!(
                "authorization: Bearer {}\r\ncontent-type: application/json\r\ncontent-length: {size}\r\n",
                site.admin
            );
            format!(
                "{}{}0",
                head("POST /api/v1/silences", &headers),
                " ".repeat(size - 1)
            )
        };
        holds(
            &site.console.ask(&silence(2 * MIB)),
            &["HTTP/1.1 422", "invalid type"],
        );
        holds(
            &site.console.ask(&silence(2 * MIB + 1)),
            &["HTTP/1.1 413", "at most 2 MiB"],
        );
    }
}

#[test]
fn a_client_that_sends_all_before_it_reads_learns_why_it_is_refused() {
    let (site, size) = (Site::start(false), 16 * MIB);
    let stated = format!("content-length: {size}");
    let stranger = head("PUT /api/v1/shares/grid/files/a", &format!("{stated}\r\n"));
    for (port, head, status) in [
        (&site.own, letter_head(&stated), "413"),
        (&site.own, stranger, "401"),
        (&site.console, login_head(size), "413"),
        (&site.console, "GET / HTTP/1.1\r\nx-note: ".into(), "431"),
    ] {
        let mut connection = port.connect();
        connection
            .write_all((head + &"x".repeat(size)).as_bytes())
            .unwrap();
        holds(&rest(connection), &[&format!("HTTP/1.1 {status}")]);
    }
    let asked = site
        .own
        .ask(&letter_head(&format!("{stated}\r\nexpect: 100-continue")));
    assert!(asked.starts_with("HTTP/1.1 413"), "{asked}");
}

#[test]
fn connections_past_the_limit_are_told_so_and_the_other_listeners_go_on() {
    for site in [false, true].map(Site::start) {
        for (port, other) in [(&site.own, &site.console), (&site.console, &site.own)] {
            // An answer shows that the node has counted the connection.
            let open = |_| {
                eventually("a place", || {
                    let mut connection = tell(
                        port.connect(),
                        &anonymous("").replace("close", "keep-alive"),
                    );
                    let mut status = String::new();
                    BufReader::new(&mut connection)
                        .read_line(&mut status)
                        .unwrap();
                    if status.contains("401") {
                        Ok(connection)
                    } else {
                        Err(status)
                    }
                })
            };
            let mut held = Vec::from_iter((0..CONNECTIONS).map(open));
            holds(
                &port.ask(&anonymous("")),
                &["HTTP/1.1 503", "32 connections, which is the limit"],
            );
            // These are more than the node could open.
            held.extend((0..300).map(|_| port.bare()));
            assert_eq!(rest(held.pop().unwrap()), "");
            until("the other listener", || {
                other.ask(&anonymous("")).contains("HTTP/1.1 401")
            });
            site.node.run(&["parked", "list"]).expect(0, "");
            drop(held);
            until("room again", || {
                port.ask(&anonymous("")).contains("HTTP/1.1 401")
            });
        }
        assert_eq!(
            site.node
                .process()
                .log()
                .matches("connections at once are refused")
                .count(),
            2
        );
    }
}

#[test]
fn connections_that_are_silent_or_dawdle_are_ended_and_a_steady_upload_is_not() {
    /// Sends a piece every second, which is the pace that is being tried.
    fn drip(mut connection: Connection, piece: &str, count: usize) -> String {
        for _ in 0..count {
            if connection
                .write_all(piece.as_bytes())
                .and_then(|()| connection.flush())
                .is_err()
            {
                break;
            }
            std::thread::sleep(Duration::from_secs(1));
        }
        rest(connection)
    }

    let sites = [false, true].map(Site::start);
    std::thread::scope(|scope| {
        for site in &sites {
            for port in [&site.own, &site.console] {
                scope.spawn(|| assert_eq!(rest(port.bare()), ""));
                // With TLS, this one ends its handshake first.
                scope.spawn(|| assert_eq!(rest(port.connect()), ""));
                scope.spawn(|| {
                    holds(
                        &port.ask(&anonymous("").replace("close", "keep-alive")),
                        &["HTTP/1.1 401"],
                    )
                });
                scope.spawn(|| {
                    let begun = tell(port.connect(), "GET /api/v1/openapi.json HTTP/1.1\r\n");
                    assert_eq!(drip(begun, "x-note: x\r\n", 90), "");
                });
            }
            let upload = |size| {
                tell(
                    site.own.connect(),
                    &letter_head(&format!("content-length: {size}")),
                )
            };
            scope.spawn(move || {
                holds(
                    &rest(upload(100)),
                    &["HTTP/1.1 400", "less than 1024 bytes came in 20s"],
                )
            });
            scope.spawn(move || assert!(!drip(upload(100), "x", 100).contains("HTTP/1.1 201")));
            scope.spawn(move || {
                holds(
                    &drip(upload(23 * 256), &"x".repeat(256), 23),
                    &["HTTP/1.1 201"],
                )
            });
            scope.spawn(|| {
                holds(
                    &site.console.ask(&login_head(100)),
                    &["HTTP/1.1 400", "less than 1024 bytes"],
                )
            });
            scope.spawn(|| {
                holds(
                    &rest(tell(site.command_socket(), "{")),
                    &["no whole command came in 20s"],
                )
            });
        }
    });
    for site in &sites {
        until("the one letter", || {
            site.node.folder("mail/IN").has("letter")
        });
        assert_eq!(site.node.folder("mail/IN").read("letter").len(), 23 * 256);
        assert_eq!(
            fs::read_dir(site.node.home.join("state/mail"))
                .unwrap()
                .count(),
            0
        );
    }
}

#[test]
fn the_command_socket_refuses_a_long_command_and_too_many_at_once() {
    let site = Site::start(false);
    let status = serde_json::to_string(&towpath_wire::command::Command::Status).unwrap();
    let padded = |size: usize| format!("{}{status}\n", " ".repeat(size - status.len() - 1));
    holds(
        &rest(tell(site.command_socket(), &padded(4 * MIB))),
        &[&site.node.name],
    );
    holds(
        &rest(tell(site.command_socket(), &padded(4 * MIB + 1))),
        &["at most 4 MiB"],
    );

    let mut held = Vec::from_iter((1..CONNECTIONS).map(|_| site.command_socket()));
    // An earlier command may have kept its place for a moment, and so one of these out.
    let refused = eventually("no room", || {
        held.push(site.command_socket());
        Some(site.node.run(&["parked", "list"]))
            .filter(|run| run.code != 0)
            .ok_or("there is room")
    });
    refused.expect(1, "32 connections, which is the limit");
    drop(held);
    until("room again", || {
        site.node.run(&["parked", "list"]).code == 0
    });
}

#[test]
fn files_of_settings_are_read_up_to_16_mib() {
    let world = World::on("embedded");
    let node = world.node("host", "");
    let routes = "type,sender,origin,carrier,flight,stop1,stop2,final,to\n,,,,,,,,PEKFMFM\n";
    node.folder("").write("routes.csv", routes);
    node.folder("").write(
        "letter",
        "FFM/8\r\n1/FM9374/18JAN0930/PEK\r\nSHA\r\nLAST\r\n",
    );
    let route = [
        "route",
        "letter",
        "--routes",
        "routes.csv",
        "--from",
        ADDRESS,
    ];
    node.run(&route).expect(0, "PEKFMFM");

    let config = fs::read_to_string(node.home.join("towpath.toml")).unwrap();
    node.folder("").write(
        "towpath.toml",
        format!("{config}#{}", " ".repeat(16 * MIB - config.len() - 1)),
    );
    node.run(&["check"]).expect(0, "");
    for size in [16 * MIB as u64 + 1, 1 << 36] {
        for (file, command) in [("towpath.toml", &["check"][..]), ("routes.csv", &route)] {
            File::options()
                .write(true)
                .open(node.home.join(file))
                .unwrap()
                .set_len(size)
                .unwrap();
            node.run(command).expect(2, "over 16 MiB").expect(2, file);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL: run tests/run"]
fn a_row_past_the_limit_is_reported_unread_and_holds_up_no_other() {
    let huge = 600 * MIB;
    for (engine, too_long) in [
        (
            Engine::Sqlite,
            [
                format!("hex(zeroblob({}))", 40 * MIB),
                format!("zeroblob({huge})"),
            ],
        ),
        (
            Engine::Postgres,
            [80 * MIB, huge].map(|size| format!("repeat(repeat('x', 1024), {})", size / KIB)),
        ),
    ] {
        let world = World::on("embedded");
        let (from, to) = (
            Database::new(&world, engine, "from"),
            Database::new(&world, Engine::Sqlite, "to"),
        );
        from.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (0, 'first')");
        let share = format!(
            "[[share]]\nname = 'rain'\ndatabase = '{}'\ntables = ['t']",
            from.url
        );
        let node = world.node(
            "src",
            &format!(
                "{share}\n[[subscribe]]\nfrom = 'src@.rain'\ndatabase = '{}'",
                to.url
            ),
        );
        node.run(&["capture", "install"]).expect(0, "");
        let (node, rows) = (
            node.started(),
            "SELECT id, substr(v, 1, 9) FROM t ORDER BY id",
        );
        to.wait_for(rows, &["0|first"]);
        for (id, value) in (1..).zip(too_long) {
            from.run(&format!(
                "INSERT INTO t VALUES ({id}, {value}); UPDATE t SET v = 'after {id}' WHERE id = 0"
            ));
            to.wait_for(rows, &[&format!("0|after {id}")]);
            node.wait_problem("is not shared: the limit for a row is 80 MiB");
        }
        assert!(node.peak_memory() < huge, "{}", node.peak_memory());
    }
}

#[test]
fn a_provider_that_answers_at_length_and_a_talkative_program_are_cut_short() {
    let (world, providers) = (World::on("embedded"), Providers::start());
    let program = on_saved(
        "head -c 300000000 /dev/zero; head -c 300000000 /dev/zero >&2; echo the end >&2; exit 1",
    );
    let config = [
        sharing("", ""),
        subscribing(&program),
        providers.channel("robot", ""),
    ]
    .concat();
    let node = world.node("src", &config);
    let answer = |size| (200, json!({ "errcode": 0, "errmsg": "x".repeat(size) }));
    providers.script("robot", [answer(63 * KIB), answer(4 * MIB)]);
    node.run(&["alert", "test", "robot"])
        .expect(0, "the provider took it");
    assert!(
        node.run(&["alert", "test", "robot"])
            .expect(1, "")
            .err
            .len()
            < KIB
    );

    node.out().write("a", "x");
    let node = node.started();
    assert!(node.wait_problem("the end").to_string().len() < 16 * KIB);
    assert!(node.peak_memory() < 250 * MIB, "{}", node.peak_memory());
}

#[test]
fn a_node_that_could_not_be_registered_is_refused_beforehand() {
    let world = World::on("embedded");
    let aliases = Vec::from_iter((0..2000).map(|number| format!("PEK{number:04}")));
    let node = world.node(
        "site",
        &format!("[[mailbox]]\naddress = '{ADDRESS}'\npath = 'mail'\naliases = {aliases:?}"),
    );
    for command in ["check", "run"] {
        node.run(&[command])
            .expect(2, "a node has up to 2,000 addresses");
    }
    let share = |number| {
        format!(
            "[[share]]\nname = 's{number}'\npath = 'out'\ndescription = '{}'\n",
            "x".repeat(4000)
        )
    };
    node.out().write("a", "x");
    node.configure(&String::from_iter((0..200).map(share)));
    node.run(&["check"]).expect(0, "what a monitor is told");
    node.configure(&String::from_iter((0..300).map(share)));
    node.run(&["check"]).expect(1, "a monitor takes 1024 KiB");
}

#[test]
fn check_fails_for_what_would_never_get_any_data() {
    let world = World::on("embedded");
    let node = world.producer("", "");
    let many = String::from_iter(
        (0..1025).map(|number| format!("[[share]]\nname = 's{number}'\npath = 'out'\n")),
    );
    for (config, cause) in [
        (
            sharing("", &subscribing("").replace("grid", "gird")),
            "this node has no such share",
        ),
        (
            sharing(
                "",
                "[[subscribe]]\nfrom = 'src@.grid'\ndatabase = 'sqlite://a.db'",
            ),
            "the other kind",
        ),
        (sharing("", "access = 'approved'"), "run `towpath join`"),
        (
            many + "[[subscribe]]\nfrom = 'src@.*'\npath = 'in/{share}'",
            "follows up to 1024 shares",
        ),
    ] {
        node.configure(&config);
        node.run(&["check"]).expect(1, cause);
    }
}
