//! Tests that config files load as people write them, and that each mistake is reported in place.

use std::time::Duration;

use towpath_config::{BrokerConfig, CaptureConfig, Config, StartFrom, SubscriptionMode, TlsConfig};

/// Loads `text` as a config. The error has the mistakes' lines, without the file's path.
fn load(text: impl AsRef<[u8]>) -> Result<Config, Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("towpath.toml");
    std::fs::write(&file, text).unwrap();
    let prefix = format!("{}:", file.display());
    Config::load(&file).map_err(|mistakes| {
        mistakes
            .lines()
            .map(|line| line.replace(&prefix, ""))
            .collect()
    })
}

/// Asserts that there is one mistake for each of `expected`, and that it starts with that text.
#[track_caller]
fn assert_refused(text: &str, expected: &[&str]) {
    let lines = load(text).unwrap_err();
    let agree = lines.len() == expected.len()
        && lines
            .iter()
            .zip(expected)
            .all(|(line, start)| line.starts_with(start));
    assert!(agree, "{lines:#?}");
}

const CLEAN: &str = "node = \"jx\"\n[[share]]\nname = \"grid\"\npath = \"products\"\ninclude = [\"*.grb\"]\n\
    [[subscribe]]\nfrom = \"*.grid\"\npath = \"in/{source}\"\nmode = \"mirror\"\nstart = \"24h\"\n";

#[test]
fn defaults_are_those_of_the_manual() {
    let config = load(CLEAN).unwrap();
    let folder = config.file.parent().unwrap();
    assert_eq!(config.broker, BrokerConfig::Embedded);
    assert_eq!(config.state_dir, folder.join("state"));
    assert_eq!(config.listener.address.to_string(), "127.0.0.1:7460");
    assert_eq!(config.listener.tls, TlsConfig::Off);
    assert_eq!(
        config.subscriptions[0]
            .folder_destination()
            .unwrap()
            .folder(&"hb.grid".parse().unwrap()),
        folder.join("in/hb")
    );
    assert_eq!(
        config.subscriptions[0].folder_destination().unwrap().base(),
        folder.join("in")
    );
    assert_eq!(config.subscriptions[0].id(), "*.grid");
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let variants = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "  \n\n"),
        CLEAN.replace("mirror", "Mirror").replace("24h", "1 Day"),
        CLEAN
            .replace("[\"*.grb\"]", "'*.grb'")
            .replace("[[share]]", "[share]"),
    ];
    for text in variants {
        let config = load(&text).unwrap();
        assert_eq!(
            config.shares[0].selector.filter().include,
            ["*.grb"],
            "{text}"
        );
        let subscription = &config.subscriptions[0];
        assert_eq!(subscription.mode, SubscriptionMode::Mirror);
        assert_eq!(
            subscription.folder_destination().unwrap().start,
            StartFrom::Last(Duration::from_secs(86_400))
        );
    }
    assert_eq!(
        load(b"\xff\xfen\0o\0").unwrap_err(),
        [" the file is not UTF-8 text; save it as UTF-8"]
    );
}

#[test]
fn all_mistakes_are_reported_at_once_with_key_and_line() {
    let text = "node = \"Jx\"\nbrokr = 1\nlisten = 7460\n[[share]]\nname = \"a\"\nsettle = 5\ninclude = [\"[\"]\n\
        [[subscribe]]\nfrom = \"*.b\"\npath = \"in\"\nmode = \"copy\"\ntopics = [\"a/b\"]\nretry_for = \"5M\"\nx = \n";
    let expected = [
        "1: node: \"Jx\" is not a name",
        "2: brokr: unknown key; did you mean `broker`?",
        "3: listen: write an IP address and a port",
        "4: share.path: missing",
        "6: share.settle: write a time with its unit",
        "7: share.include: pattern \"[\"",
        "10: subscribe.path: needs {source}",
        "11: subscribe.mode: choose one of collect, mirror",
        "12: subscribe.topics: topic \"a/b\" has a slash",
        "13: subscribe.retry_for: M could be minutes or months",
        "14: not valid TOML",
    ];
    assert_refused(text, &expected);
}

#[test]
fn no_message_shows_a_password() {
    let texts = [
        "node = \"a\"\nbroker = \"amqp://u:hunter2@host:port/\"",
        "node = \"a\"\nbroker = \"amqp://u:1/hunter2@host/\"",
        "node = \"a\"\nbroker = \"amqp://u:hunter2@host/",
        "node = \"a\"\nbroker = amqp://u:hunter2@host/",
        "node = \"amqp://u:hunter2@host/\"",
        "node = \"a\"\nadvertise = \"http://u:hunter2@host/\"",
        "node = 'a'\nsubscribe = { from = 'b.c', database = 'oracle://u:hunter2@host/d' }",
        "node = 'a'\nsubscribe = { from = 'b.c', database = 'mysql://u:1/hunter2@host/d' }",
    ];
    for text in texts {
        let message = load(text).unwrap_err().join("\n");
        assert!(!message.contains("hunter2"), "{message}");
    }
    let config = load(
        "node = 'a'\nbroker = 'amqp://u:hunter2@host/'
        subscribe = { from = 'b.c', database = 'postgres://u:hunter2@host/d?password=hunter2' }",
    )
    .unwrap();
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn an_open_address_has_tls_unless_it_is_turned_off() {
    assert_eq!(
        load("node = \"a\"\nlisten = \"0.0.0.0:1\"")
            .unwrap()
            .listener
            .tls,
        TlsConfig::OwnCertificate
    );
    assert_eq!(
        load("node = \"a\"\nlisten = \"0.0.0.0:1\"\ntls = false")
            .unwrap()
            .listener
            .tls,
        TlsConfig::Off
    );
    assert_refused(
        "node = \"a\"\ntls_cert = \"c.pem\"",
        &["2: tls_cert: needs `tls_key`"],
    );
}

#[test]
fn names_are_unique_and_not_reserved() {
    let subscription = "[[subscribe]]\nfrom = \"b.c\"\npath = \"in\"\n";
    let text = format!("node = \"mail\"\n{subscription}{subscription}");
    assert_refused(
        &text,
        &[
            "1: node: mail, status",
            "6: subscribe.from: an earlier subscription",
        ],
    );
}

#[test]
fn two_shares_that_feed_each_other_are_refused() {
    let text = "node = \"n\"\nshare = [{ name = \"a\", path = \"a\" }, { name = \"b\", path = \"b\" }]\n\
        subscribe = [{ from = \"n.a\", path = \"b/x\" },\n{ from = \"n.b\", path = \"c/../a/y\" }]";
    assert_refused(
        text,
        &[
            "3: subscribe.path: leads back into the share a",
            "4: subscribe.path: leads back",
        ],
    );
}

#[test]
fn sizes_and_rates_are_read_as_people_write_them() {
    let rate = |text: &str| {
        load(format!("{CLEAN}bandwidth = {text}")).map(|config| config.subscriptions[0].bandwidth)
    };
    for text in [
        "'2MB/s'",
        "'2 MB'",
        "'16Mbit/s'",
        "'16 Mbps'",
        "'2000 kB/s'",
        "'2mb/S'",
        "2_000_000",
    ] {
        assert_eq!(rate(text), Ok(Some(2_000_000)), "{text}");
    }
    assert_eq!(rate("'1.5MiB/s'"), Ok(Some(3 << 19)));
    assert!(rate("'16Mb/s'").unwrap_err()[0].contains("bits or bytes"));
    for text in ["'1,5MB/s'", "'fast'", "0", "-5", "'10'"] {
        assert!(rate(text).is_err(), "{text}");
    }
    assert_eq!(
        load(format!("packet_size = '64KiB'\n{CLEAN}"))
            .unwrap()
            .packet_size,
        65_536
    );
    assert_refused(
        &format!("packet_size = '2MiB'\n{CLEAN}"),
        &["1: packet_size: write a size from 4.0 KiB to 1.0 MiB"],
    );
}

#[test]
fn keys_that_cannot_work_together_are_refused() {
    let text = format!(
        "{CLEAN}group = 'g'\non_saved = ['sh', '-c', 'gzip {{path}}']\nkeep_for\u{a0}= '1d'"
    );
    let expected = [
        "11: subscribe.group: each member",
        "12: subscribe.on_saved: {path} must be",
        "13: not valid TOML",
    ];
    assert_refused(&text, &expected);
    assert!(load(text).unwrap_err()[2].contains("typographic space"));
    assert_refused(
        &format!("{CLEAN}on_saved = 'gzip -9'"),
        &["11: subscribe.on_saved: no shell reads this"],
    );
}

const TABLES: &str =
    "node = 'n'\n[[share]]\nname = 'rain'\ndatabase = 'sqlite://a.db'\ntables = ['a', 'b']\n";

#[test]
fn a_table_has_its_shares_capture_unless_it_names_its_own() {
    let text = format!("{TABLES}capture = 'Cursor'\ncursor = 'at'\ntable.b.capture = 'none'");
    let config = load(text).unwrap();
    let share = &config.table_shares[0];
    assert_eq!(
        share.database.file().unwrap(),
        config.file.with_file_name("a.db")
    );
    assert!(
        matches!(&share.tables[0].capture, CaptureConfig::Cursor(cursor) if cursor.window.as_secs() == 300)
    );
    assert_eq!(share.tables[1].capture, CaptureConfig::None);
}

#[test]
fn a_capture_that_lacks_something_says_what() {
    for (keys, expected) in [
        (
            "capture = 'cursor'",
            "6: share.capture: needs a column that rises",
        ),
        (
            "capture = 'change-table'",
            "6: share.capture: needs the change table",
        ),
        (
            "capture = 'change-table'\nchanges.table = 'log'",
            "6: share.capture: needs `delete = true`",
        ),
        (
            "cursor = 'at'",
            "6: share.cursor: has no effect with triggers",
        ),
        ("table.c.key = 'id'", "6: share.table.c: is not in `tables`"),
        (
            "table.a = { columns = 'x', ignore = 'y' }",
            "6: share.table.a.ignore: give either",
        ),
    ] {
        assert_refused(&format!("{TABLES}{keys}"), &[expected]);
    }
}

#[test]
fn the_mistakes_of_a_roll_up_are_named() {
    let text =
        "node = 'n'\n[[subscribe]]\nfrom = 'b.c'\ndatabase = 'sqlite://a.db'\n[subscribe.tables.t.rollups.d]
        every = 'week'\nday_starts = '8 am'\ncolumns = { a = 'median(x)', b = 'sum(*)', c = 'Avg( x , 2 )' }";
    let expected = [
        "5: subscribe.tables.t.rollups.d.time: missing",
        "6: subscribe.tables.t.rollups.d.every: choose one of hour, day, month",
        "7: subscribe.tables.t.rollups.d.day_starts: write a time of day",
        "8: subscribe.tables.t.rollups.d.columns.a: write sum, avg",
        "8: subscribe.tables.t.rollups.d.columns.b: write sum, avg",
    ];
    assert_refused(text, &expected);
}

#[test]
fn a_mailbox_is_checked_by_itself_and_against_the_others() {
    let mailbox =
        |address: &str, keys: &str| format!("[[mailbox]]\naddress = '{address}'\n{keys}\n");
    let first = mailbox(
        "p-ctuxh-ilink0000000",
        "path = 'a'\naliases = ['ctufmxh', 'ZUUUYFYX']\ntoken = '0123456789abcdef'",
    );
    let config = load(format!("node = 'n'\n{first}")).unwrap();
    assert_eq!(config.mailboxes[0].addresses()[1].as_str(), "CTUFMXH");
    assert_eq!(config.mailboxes[0].max_size, 2 << 30);
    assert!(config.mailboxes[0].receipts);
    assert!(!format!("{config:?}").contains("0123456789abcdef"));

    let other = "P-PEKXH-ILINK0000000";
    for (address, keys, mistake) in [
        (
            "PEKFMXH",
            "path = 'b'",
            "8: mailbox.address: write 20 letters",
        ),
        (
            "P-PEKXH",
            "path = 'b'",
            "8: mailbox.address: \"P-PEKXH\" is not an address",
        ),
        (
            other,
            "path = 'a/IN/b'",
            "9: mailbox.path: its folders overlap with an earlier",
        ),
        (
            other,
            "path = 'state'",
            "9: mailbox.path: its folders overlap with the node's state",
        ),
        (
            other,
            "path = 'b'\naliases = 'CTUFMXH'",
            "10: mailbox.aliases: CTUFMXH is named twice",
        ),
        (
            other,
            "path = 'b'\ntoken = '0123456789abcdef'",
            "10: mailbox.token: an earlier mailbox",
        ),
        (
            other,
            "path = 'b'\ntoken = 'secret'",
            "10: mailbox.token: write 16 or more",
        ),
        (
            other,
            "path = 'b'\nreceive_as = 'xml'",
            "10: mailbox.receive_as: choose one of original",
        ),
        (
            other,
            "path = 'b'\nconvert_with = ['cat', '{path}']",
            "10: mailbox.convert_with: there is no {path}",
        ),
        (
            other,
            "path = 'b'\n[priority]\nurgent = 0",
            "11: priority.urgent: every letter would be urgent",
        ),
    ] {
        assert_refused(
            &format!("node = 'n'\n{first}{}", mailbox(address, keys)),
            &[mistake],
        );
    }
}
