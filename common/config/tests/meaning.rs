//! Tests that a setting which cannot mean what was written is a mistake, and that an unusual but
//! meaningful one is accepted.

use towpath_config::Config;
use towpath_wire::RelPath;

const SHARE: &str = "[[share]]\nname = 'a'\npath = 'out'\n";
const SUBSCRIBE: &str = "[[subscribe]]\nfrom = 'b.c'\npath = 'in'\n";
const FEED: &str =
    "broker = 'amqp://host'\n[[subscribe]]\nformat = 'sr3'\nname = 'f'\npath = 'in'\n";
const EXPECT: &str = "[[monitor.expect]]\nname = 'e'\nshare = 'b.c'\nevery = '1h'\n";

/// Loads a node's config with these keys. `HERE` in the text stands for the config's folder.
fn load(text: &str) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("towpath.toml");
    let text = text.replace("HERE", folder.path().to_str().unwrap());
    std::fs::write(&file, format!("node = 'n'\n{text}")).unwrap();
    Config::load(&file).map_err(|mistakes| mistakes.to_string())
}

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let message = load(text).err().unwrap_or_default();
    assert!(
        message.contains(cause),
        "wanted {cause:?} for:\n{text:.300}\nand got {message:?}"
    );
}

#[test]
fn a_pattern_of_another_syntax_is_refused_wherever_patterns_are_taken() {
    let cases = [
        (
            "backslash",
            &[r"private\*.xls", r".*\.xls", r"D:\data\private"][..],
        ),
        (
            "several patterns",
            &[
                "*.doc;*.xls",
                "*.doc, *.xls",
                "*.doc,*.xls",
                "*.doc *.xls",
                "*.doc|*.xls",
                "*.[doc,xls]",
            ],
        ),
        (
            "several patterns",
            &["*.doc；*.xls", "*.{doc;xls}", "secret* private*"],
        ),
        ("several patterns", &["*.doc:*.xls", "a.doc b.doc"]),
        ("space around one", &["*.{doc, xls}", "a{,.bak}"]),
        ("without a comma", &["{date}/*"]),
        (
            "space at the start or end",
            &[" *.xls", "*.xls ", "private /a", "a/ b/"],
        ),
        ("invisible", &["\u{202a}private", "*.doc\t*.xls"]),
        ("second pair of quotes", &["\"*.xls\""]),
        (
            "regular expression",
            &[
                "^private",
                "xls$",
                ".*secret.*",
                "private/.*",
                "[0-9]+.xls",
                "*.(doc|xls)",
            ],
        ),
        ("negated", &["!public"]),
        ("like a topic", &["private.#"]),
        ("crosses no folder", &["private/**.xls"]),
        (
            "put * in front",
            &[".xls", ".sql", ".tar.gz", ".p12", ".parquet"],
        ),
        (
            "no path inside",
            &[
                "../private",
                "a//b",
                ".",
                "./",
                "D:/private",
                "~/private",
                "$HOME/private",
            ],
        ),
    ];
    for (cause, patterns) in cases {
        for pattern in patterns {
            assert_refused(&format!("{SHARE}exclude = ['{pattern}']"), cause);
            assert_refused(&format!("{SHARE}priority.urgent = '{pattern}'"), cause);
            assert_refused(&format!("{SUBSCRIBE}include = '{pattern}'"), cause);
            assert_refused(&format!("{EXPECT}files = '{pattern}'"), "expect.files");
        }
    }
    assert_refused(&format!("{SHARE}exclude = '%Y%m%d/*'"), "date field");
    for pattern in [
        "HERE/out/private",
        "HERE/out/*.xls",
        "out/private/",
        "./out/*.xls",
    ] {
        assert_refused(
            &format!("{SHARE}exclude = '{pattern}'"),
            "the folder's own path",
        );
    }
    let tables = "[[subscribe]]\nfrom = 'b.*'\ndatabase = 'sqlite://a.db'\n";
    assert_refused(
        &format!("{tables}exclude = 'salary*'"),
        "not one table's name",
    );
}

#[test]
fn an_unusual_pattern_that_can_be_meant_excludes_its_file() {
    for (pattern, file) in [
        ("/private/", "private/a"),
        ("./private/*.xls", "private/A.XLS"),
        ("/out/a", "out/a"),
        ("out", "x/out/a"),
        ("*.{doc,xls}", "a/b.xls"),
        ("Smith[,] John.xls", "Smith, John.xls"),
        (r"a[\]b", r"a\b"),
        ("Copy of *.xls", "Copy of a.xls"),
        ("* - Copy*", "a - Copy.xls"),
        ("* (?).doc", "a (1).doc"),
        (".*", "a/.env"),
        (".git", "a/.git/config"),
        ("[.]tool", ".tool"),
        ("übersicht*", "U\u{308}bersicht.xls"),
        ("u\u{308}bersicht*", "übersicht.xls"),
        ("[.]*.swp", ".a.swp"),
        ("**/!*", "a/!b"),
        ("~$*", "~$a.doc"),
        ("$RECYCLE.BIN/", "$RECYCLE.BIN/a"),
        ("工资??.xls", "工资一月.xls"),
    ] {
        let config = load(&format!("{SHARE}exclude = '{pattern}'")).unwrap();
        let selects = |path: &str| {
            config.shares[0]
                .selector
                .selects(&RelPath::new(path).unwrap())
        };
        assert!(!selects(file) && selects("public.txt"), "{pattern}");
    }
}

#[test]
fn a_topic_that_is_written_as_something_else_is_refused() {
    for (topic, cause) in [
        (r"temp\daily", "backslash"),
        ("temp/daily", "topics"),
        ("temp.#,wind.#", "several topics"),
        ("temp.# ", "space"),
        ("temp*", "inside a word"),
        ("t?mp", "glob"),
    ] {
        assert_refused(&format!("{SUBSCRIBE}topics = '{topic}'"), cause);
        assert_refused(&format!("{FEED}topics = 'v03.{topic}'"), cause);
    }
    assert_refused(&format!("{SUBSCRIBE}topics = '*.grb2'"), "names folders");
    assert_refused(&format!("{SUBSCRIBE}topics = 'v1%2e2'"), "stray %");
    load(&format!(
        "{SUBSCRIBE}topics = ['v1%2E2.#', '*.daily', '*.csv.#', 'a b']"
    ))
    .unwrap();
}

#[test]
fn a_path_of_another_kind_is_refused_in_every_key_that_takes_one() {
    let keys = [
        "state_dir = 'PATH'",
        "ca_file = 'PATH'",
        "tls_cert = 'PATH'\ntls_key = 'k'",
        "tls_cert = 'c'\ntls_key = 'PATH'",
        "log.folder = 'PATH'",
        "share = { name = 'a', path = 'PATH' }",
        "subscribe = { from = 'b.c', path = 'PATH' }",
        "subscribe = { from = 'b.c', path = 'in', on_saved = ['PATH', '-v'] }",
        "offer = { name = 'a', path = 'PATH' }",
        "mailbox = { address = 'P-CTUXH-ILINK0000000', path = 'PATH' }",
        "mailbox = { address = 'P-CTUXH-ILINK0000000', path = 'm', routes = 'PATH' }",
        "channel = { name = 'a', kind = 'gammu', config = 'PATH' }",
        "monitor.database = 'sqlite://PATH'",
    ];
    let cases = [
        ("drive letters", &[r"D:\data\in", "d:/data", "C:"][..]),
        ("network path", &[r"\\server\share"]),
        (
            "URL",
            &["s3://bucket/in", "file:/data", "host:/data", "me@host:data"],
        ),
        ("backslash", &[r"data\in"]),
        ("no date", &["in/%Y%m%d", "in/%F", "in/YYYY-MM-DD"]),
        ("~ is not", &["~/in", "~me/in"]),
        ("${NAME}", &["$HOME/in", "%APPDATA%/in", "in/$(date)"]),
        (
            "placeholder",
            &["in/{date}", "in/{Source}", "in/{source", "in/<share>"],
        ),
        ("wildcards", &["in/*.csv"]),
        ("space", &["in /a", " in"]),
        ("several paths", &["/a;/b", "/a, /b"]),
        ("invisible", &["\u{202a}/data"]),
    ];
    for key in keys {
        for (cause, paths) in cases {
            for path in paths {
                assert_refused(&key.replace("PATH", path), cause);
            }
        }
        for path in [
            "My Files/Smith, John",
            "Photos [2020]/50%done",
            "a%20b/c$",
            "./12:00",
            "数据/x",
        ] {
            load(&key.replace("PATH", path)).unwrap();
        }
    }
    assert_refused(
        "share = { name = 'a', path = 'out/{share}' }",
        "placeholder",
    );
    assert_refused(
        "share = { name = 'a', path = '//server/share' }",
        "network path",
    );
    assert_refused(
        &format!("{SUBSCRIBE}on_saved = ['gzip', '{{file}}']"),
        "the only placeholder",
    );
    assert_refused(
        &format!("{SUBSCRIBE}on_saved = ['echo', '{{path}}', '>', 'log']"),
        "no shell reads this",
    );
    assert_refused(&format!("{FEED}base_dir = '~/feed'"), "~ is not");
    load(&format!("{FEED}base_dir = 'D:/feed'")).unwrap();
}

#[test]
fn a_table_is_not_saved_under_an_empty_name() {
    let subscribe = "[[subscribe]]\nfrom = 'b.rain'\ndatabase = 'sqlite://rain.db'\n";
    load(&format!("{subscribe}tables.t.into = 'u'")).unwrap();
    assert_refused(
        &format!("{subscribe}tables.t.into = ''"),
        "name the target's table",
    );
}

#[test]
fn a_node_is_held_to_the_limits_of_its_monitor() {
    let many = |count, section: &str| {
        String::from_iter((0..count).map(|n| section.replace('N', &format!("{n:04}"))))
    };
    let share = "[[share]]\nname = 'sN'\npath = 'sN'\n";
    for section in [
        share,
        "[[subscribe]]\nfrom = 'b.sN'\npath = 'sN'\n",
        "[[offer]]\nname = 'sN'\npath = 'sN'\n",
        "[[mailbox]]\naddress = 'P-CTUXH-ABCDE000N'\npath = 'sN'\n",
    ] {
        load(&many(2000, section)).unwrap();
        assert_refused(&many(2001, section), "up to 2,000");
    }
    let approved =
        share.replacen("sN", &format!("{}N", "s".repeat(56)), 1) + "access = 'approved'\n";
    load(&many(1092, &approved)).unwrap();
    assert_refused(&many(1093, &approved), "64 KiB");
}

#[test]
fn a_rule_or_a_host_that_could_never_apply_is_refused() {
    assert_refused(
        "monitor.rule = { metric = 'cpu_percent', subject = 'centre', major = 9 }",
        "as a whole",
    );
    assert_refused(
        "monitor.rule = { metric = 'disk_used_percent', major = 950 }",
        "never passes 100",
    );
    assert_refused("health.processes = 'nginx, sshd'", "not one program's name");
    for host in ["http://files", "files:80", "*.example.org", "10.0.0.0/33"] {
        assert_refused(
            &format!("{FEED}allow_hosts = '{host}'"),
            "without a scheme or port",
        );
    }
    load(&format!(
        "{FEED}allow_hosts = ['Files.example.org', '10.0.0.0/8', '::1', '[::1]']"
    ))
    .unwrap();
}
