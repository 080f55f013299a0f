//! The command line, as a new user and an operator meet it.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;

fn try_the_quickstart(arguments: &[&str]) {
    let home = tempfile::tempdir().unwrap();
    let mut process = Process::spawn(
        home.path(),
        "log",
        &[&["towpath", "quickstart"], arguments].concat(),
    );
    let advice = process.wait_for("is running");
    let folder = |name| Folder {
        path: home.path().join("towpath-quickstart").join(name),
    };
    folder("incoming").wait_to_equal(&folder("products"));

    let after = |words| {
        advice
            .split(words)
            .nth(1)
            .unwrap()
            .lines()
            .next()
            .unwrap()
            .to_owned()
    };
    let console = Console {
        url: after("The console is at "),
        token: String::new(),
    };
    let login = format!(
        "name=admin&password={}",
        after("Log in as admin, with the password ")
    );
    console
        .send(
            "POST",
            "/login",
            &[("content-type", "application/x-www-form-urlencoded")],
            &login,
        )
        .expect(303, "");

    let commands = advice
        .lines()
        .filter(|line| line.starts_with("    ") && !line.ends_with("tail"));
    let (queries, commands): (Vec<_>, Vec<_>) = commands.partition(|line| line.contains("sqlite3"));
    let [(branch, insert), (centre, select)] = [0, 1].map(|number| {
        let (file, sql) = queries[number]
            .split_once("5000' ")
            .unwrap()
            .1
            .split_once(' ')
            .unwrap();
        (
            Database {
                engine: Engine::Sqlite,
                url: format!("sqlite://{}", home.path().join(file).display()),
            },
            &sql[1..sql.len() - 1],
        )
    });
    branch.run(insert);
    until("the target", || {
        home.path().join("towpath-quickstart/centre.db").exists()
    });
    centre.wait_for(
        select,
        &[
            "harbour|2026-01-01|0.2",
            "ridge|2026-01-01|7.8",
            "ridge|2026-01-02|3.5",
        ],
    );
    for line in commands {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", line]).current_dir(home.path());
        until(line, || shell.output().unwrap().status.success());
    }
    folder("incoming").wait_for("hello.txt", "hello\n");
    assert!(folder("incoming").has("outlook.txt"));
    process.signal(Signal::INT);
    assert!(process.wait().success());
}

#[test]
fn all_that_quickstart_suggests_works() {
    try_the_quickstart(&[]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn quickstart_runs_the_same_on_rabbitmq() {
    try_the_quickstart(&["--broker", &World::apart().broker]);
}

#[test]
fn init_writes_a_config_that_checks_and_never_overwrites_one() {
    let home = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| towpath(home.path(), arguments);
    run(&["check"]).expect(2, "write one with `towpath init`");
    run(&["init", "--broker", "rabbit"]).expect(2, "broker: write amqp://");
    run(&["init", "--node", "centre"]).expect(0, "Wrote towpath.toml");
    run(&["check"]).expect(0, "config of node centre");
    run(&["init"]).expect(2, "is there already");
    run(&["status"]).expect(1, "no node is running");
    run(&["verify"]).expect(1, "start it with `towpath run`");
    for shell in ["bash", "zsh", "fish"] {
        run(&["completions", shell]).expect(0, "quickstart");
    }
    run(&["man", "pages"]).expect(0, "");
    assert!(
        std::fs::read_to_string(home.path().join("pages/towpath-verify.1"))
            .unwrap()
            .contains("repair")
    );
}

#[test]
fn every_example_config_loads() {
    let examples = Folder {
        path: repository().join("config"),
    };
    assert!(examples.names().len() >= 4);
    for name in examples
        .names()
        .into_iter()
        .filter(|name| name.ends_with(".toml") && !name.starts_with("mappings/"))
    {
        let (world, text) = (
            World::on("embedded"),
            String::from_utf8(examples.read(&name)).unwrap(),
        );
        let copy = Folder {
            path: world.path(""),
        };
        copy.write(
            &name,
            text.replace("${BROKER_URL}", "embedded")
                .replace("${", "")
                .replace("_PASSWORD}", "")
                .replace("_KEY}", "")
                .replace("_TOKEN}", "-0123456789abcdef"),
        );
        towpath_config::Config::load(&world.path(&name))
            .unwrap_or_else(|mistakes| panic!("{mistakes}"));
    }
}

#[test]
fn case_21_a_misspelt_key_fails_check_and_status() {
    let world = World::on("embedded");
    let node = world.producer("", "inclde = ['*.grb']\nrecursive = 'no'");
    for command in ["check", "status", "run"] {
        let finished = node.run(&[command]);
        finished.expect(
            2,
            "towpath.toml:8: share.inclde: unknown key; did you mean `include`?",
        );
        finished.expect(2, "towpath.toml:9: share.recursive: write true or false");
        assert!(!finished.out.contains("all is well"));
    }
    assert_eq!(
        node.run(&["check", "--json"]).json()["mistakes"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn case_24_folders_inside_each_other_are_refused_at_start() {
    let world = World::on("embedded");
    let node = world.producer("", &subscribing("").replace("'in'", "'out/copy'"));
    node.run(&["run"])
        .expect(2, "subscribe.path: leads back into the share grid");
    std::os::unix::fs::symlink("out", node.home.join("in")).unwrap();
    node.configure(&sharing("", &subscribing("")));
    node.run(&["run"])
        .expect(2, "subscribe.path: leads back into the share grid");
    node.configure(&sharing("state_dir = 'out/state'", ""));
    node.run(&["run"])
        .expect(2, "share.path: holds the node's state folder");
    assert_eq!(node.out().names(), [""; 0]);
}

#[test]
fn check_names_what_cannot_be_used() {
    let (world, taken) = (World::on("embedded"), Proxy::start());
    let listen = format!("listen = '{}'", taken.url().replace("http://", ""));
    let node = world.node(
        "src",
        &sharing(&listen, &subscribing("").replace("src@", "other")),
    );
    let finished = node.run(&["check"]);
    for cause in [
        "free the port, or change `listen`",
        "make the folder",
        "the embedded bus has only this node's shares",
    ] {
        finished.expect(1, cause);
    }
    node.run(&["run"]).expect(1, "free the port");
}

#[test]
fn a_second_process_on_one_state_folder_is_refused() {
    let world = World::on("embedded");
    let node = world
        .producer(
            &format!("state_dir = '{}'", "a-very-long-name/".repeat(12)),
            "",
        )
        .started();
    node.run(&["run"]).expect(
        1,
        &format!(
            "another towpath (process {}) is using it",
            node.process().id()
        ),
    );
    node.wait_in_sync();
}

#[test]
fn a_bad_reload_changes_nothing_and_a_good_one_takes_effect() {
    let world = World::on("embedded");
    let node = world.producer("", &subscribing("")).started();
    let moved = sharing("", &subscribing("").replace("'in'", "'moved'"));
    assert!(
        node.reload(&format!("{moved}mod = 'mirror'"))
            .contains("did you mean `mode`?")
    );
    node.run(&["status"])
        .expect(2, "the config was not reloaded");
    assert!(
        node.reload(&format!("tls = true\n{moved}"))
            .contains("needs a restart")
    );
    node.out().write("a", "x");
    node.inbox().wait_for("a", "x");
    assert!(!node.home.join("moved").exists());

    node.reload(&moved);
    node.folder("moved").wait_for("a", "x");
    node.wait_in_sync();
}

#[test]
fn an_operator_needs_no_password_to_see_the_status() {
    let world = World::on("embedded");
    let mut node = world.producer("", "include = ['${TOWPATH_TEST_PATTERN}']");
    node.run(&["check"]).expect(
        2,
        "the environment variable TOWPATH_TEST_PATTERN is not set",
    );
    node.start_under(&["env", "TOWPATH_TEST_PATTERN=*"]);
    node.run(&["status"]).expect(0, "all is well");
}

fn watch_the_tail(world: &World) {
    let node = world.producer("", &subscribing("")).started();
    node.wait_in_sync();
    let pattern = format!("{}.grid.temp.#", node.name);
    let plain = Process::spawn(&node.home, "plain", &["towpath", "tail", &pattern]);
    let json = Process::spawn(
        &node.home,
        "json",
        &["towpath", "tail", "--json", &format!("{}.grid", node.name)],
    );
    for tail in [&plain, &json] {
        tail.wait_for("listening");
    }
    node.out().write("other", "secret");
    node.inbox().wait_for("other", "secret");
    node.out().write("temp/a\x1b[2J", "x");
    let lines = plain.wait_for(&format!(
        "saved      {0}.grid temp/a\\u{{1b}}[2J at {0}",
        node.name
    ));
    assert!(
        lines.contains(" put ") && !lines.contains("other"),
        "{lines}"
    );
    let notice: Value =
        serde_json::from_str(json.wait_for("receipts").lines().nth(1).unwrap()).unwrap();
    assert!(
        notice["items"][0]["path"] == "other" && notice["items"][0]["content"].is_null(),
        "{notice}"
    );
}

#[test]
fn tail_shows_what_passes_on_the_embedded_bus() {
    watch_the_tail(&World::on("embedded"));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn tail_shows_what_passes_on_rabbitmq() {
    watch_the_tail(&World::new());
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_terminal_gets_progress_bars_for_first_sync_and_verify() {
    let (world, proxy) = (World::new(), Proxy::start());
    let src = world
        .producer(&format!("advertise = '{}'", proxy.url()), "")
        .started();
    proxy.forward_to(&src.server());
    proxy.set(Behaviour::StallAfter(MIB));
    src.out().write("small", "x");
    src.out().write("stalled", noise(1, 4 * MIB));
    src.wait_announced(2);

    let dst = world.subscriber("dst", "");
    let on_a_terminal = |command: &str| {
        let line = format!("stty cols 120 rows 24; TERM=xterm exec \"$TOWPATH\" {command}");
        Process::spawn(
            &dst.home,
            command,
            &["script", "--quiet", "--command", &line, "/dev/null"],
        )
    };
    let mut node = on_a_terminal("run");
    node.wait_for("1/2 files");
    let verify = on_a_terminal("verify");
    verify.wait_for("0/1");
    proxy.set(Behaviour::Pass);
    verify.wait_for("2 files at the source, each saved here once");
    assert!(node.log().contains("first sync of") && !src.process().log().contains('\x1b'));
    node.signal(Signal::TERM);
    node.wait();
}
