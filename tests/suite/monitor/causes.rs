//! Causes in Chinese: the catalogue against the codes in the sources, and the console with real faults.

use std::collections::{BTreeMap, BTreeSet};

use towpath_wire::cause::system_codes;

use super::*;

/// One use of `cause!`.
struct Site {
    file: String,
    code: String,
    text: String,
    params: BTreeSet<String>,
}

/// The string literal at the start of `source`, with continued lines joined, and what follows it.
fn literal(source: &str) -> (String, &str) {
    let mut rest = source
        .trim_start()
        .strip_prefix('"')
        .expect("a code and a text are literals");
    let mut text = String::new();
    loop {
        let end = rest.find(['"', '\\']).unwrap();
        text += &rest[..end];
        match rest[end..].split_at(1) {
            ("\"", after) => return (text, after),
            (_, after) if after.starts_with('\n') => rest = after.trim_start(),
            (_, after) => {
                text += &after[..1];
                rest = &after[1..];
            }
        }
    }
}

/// The names of the arguments with which `source` starts, up to the bracket that ends them.
fn argument_names(mut source: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let mut depth = 0;
    loop {
        source = &source[source
            .find([',', '"', '(', '[', '{', '}', ']', ')'])
            .unwrap()..];
        let (sign, rest) = source.split_at(1);
        source = if sign == "\"" {
            literal(source).1
        } else {
            rest
        };
        match sign {
            "," if depth == 0 => {
                let name = rest
                    .trim_start()
                    .split(|c: char| !c.is_alphanumeric() && c != '_')
                    .next();
                names.extend(name.filter(|name| !name.is_empty()).map(str::to_owned));
            }
            "(" | "[" | "{" => depth += 1,
            ")" if depth == 0 => return names,
            ")" | "]" | "}" => depth -= 1,
            _ => {}
        }
    }
}

fn sites() -> Vec<Site> {
    let mut sites = Vec::new();
    for name in ["common", "consumer", "mailbox", "monitor", "producer"] {
        let folder = Folder {
            path: repository().join(name),
        };
        for file in folder
            .names()
            .iter()
            .filter(|file| file.ends_with(".rs") && !file.contains("tests"))
        {
            let source = String::from_utf8(folder.read(file)).unwrap();
            let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let lines = product
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"));
            let product = Vec::from_iter(lines).join("\n");
            for (at, call) in product.match_indices("cause!(") {
                let arguments = &product[at + call.len()..];
                if arguments.starts_with("@param") {
                    continue;
                }
                let (code, rest) = literal(arguments);
                let (text, rest) = literal(&rest[1..]);
                sites.push(Site {
                    file: format!("{name}/{file}"),
                    code,
                    text,
                    params: argument_names(rest),
                });
            }
        }
    }
    sites
}

fn placeholders(text: &str) -> BTreeSet<String> {
    text.split(['{', '}'])
        .skip(1)
        .step_by(2)
        .map(str::to_owned)
        .collect()
}

#[test]
fn every_code_has_one_text_and_its_chinese_with_the_same_parameters() {
    let file = std::fs::read_to_string(repository().join("monitor/words/zh/causes.toml")).unwrap();
    let chinese: BTreeMap<String, String> = toml::from_str(&file).unwrap();
    let mut english =
        BTreeMap::from_iter(system_codes().map(|code| (code.to_string(), String::new())));
    let mut mistakes = Vec::new();
    for Site {
        file,
        code,
        text,
        params,
    } in sites()
    {
        if params != placeholders(&text) {
            mistakes.push(format!("{file}: {code} is given {params:?} for {text:?}"));
        }
        if *english.entry(code.clone()).or_insert(text.clone()) != text {
            mistakes.push(format!("{file}: {code} has another text elsewhere"));
        }
    }
    for (code, text) in &english {
        match chinese.get(code) {
            None => mistakes.push(format!("{code} has no Chinese")),
            Some(translation) if placeholders(translation) != placeholders(text) => {
                mistakes.push(format!("{code} has other parameters in Chinese"));
            }
            Some(_) => {}
        }
    }
    let unused = chinese.keys().filter(|code| !english.contains_key(*code));
    mistakes.extend(unused.map(|code| format!("{code} is not used")));
    assert!(english.len() > 500 && mistakes.is_empty(), "{mistakes:#?}");
}

/// Waits until the page shows each of these, and checks that it has no English sentence then.
///
/// A sentence is three words in a row. A list of keys is none, and nor is a command, which stands between backticks.
#[track_caller]
fn assert_chinese(browser: &Browser, url: &str, expected: &[&str]) {
    browser.open(url);
    for text in expected {
        browser.wait_for("main", text);
    }
    let script = "const text = document.querySelector('main').innerText.replace(/`[^`]*`/g, '');
        return text.match(/([a-z]+[,;:]? [a-z]+|[a-z]+ [a-z]+[,;:]) [a-z]+.*/g) ?? []";
    assert_eq!(browser.run(script), json!([]), "{url}");
}

#[test]
#[ignore = "needs RabbitMQ, Chromium, and root or user namespaces: run tests/run"]
fn real_faults_are_told_in_chinese_on_every_page_and_to_people() {
    let post = Post::new(|providers| {
        providers.channel("hook", "language = 'zh'")
            + &rule("subscription_stalled", "major = 1\nfor = '0s'")
    });
    let (world, console) = (&post.world, &post.console);
    let commanded = format!("accept_commands_from = 'mon@'\n{LIVELY}");

    let mut src = world.producer("", "").started();
    let subscription = "[[subscribe]]\nfrom = 'src@.grid'\nretry_for = '1s'";
    let blocked = world.node(
        "blocked",
        &format!("{commanded}{subscription}\npath = 'in'"),
    );
    blocked.folder("in").write("report/kept", "");
    let blocked = blocked.started();

    let mut diskless = world.node(
        "diskless",
        &format!("{commanded}{subscription}\npath = 'mnt/in'"),
    );
    let mounts = Mounts::new(
        &diskless.home,
        "mkdir mnt && mount -t tmpfs tmpfs mnt",
        &diskless.home,
    );
    diskless.start_under(&Vec::from_iter(mounts.entry.iter().map(String::as_str)));
    src.out().write("first", "1");
    Folder {
        path: mounts.reach(&diskless.home.join("mnt/in")),
    }
    .wait_for("first", "1");
    mounts.shell("umount -l mnt");
    src.out().write("report", "2");
    blocked.wait_parked(1);

    let [from, to] = ["from", "to"].map(|role| Database::new(world, Engine::Sqlite, role));
    from.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'many')");
    to.run("CREATE TABLE t (id int PRIMARY KEY, v int)");
    let east = world.node(
        "east",
        &format!(
            "[[share]]\nname = 'rain'\ndatabase = '{}'\ntables = ['t']",
            from.url
        ),
    );
    east.run(&["capture", "install"]).expect(0, "");
    let _east = east.started();
    let subscription = format!(
        "[[subscribe]]\nfrom = 'east@.rain'\ndatabase = '{}'",
        to.url
    );
    let bureau = world
        .node("bureau", &format!("{commanded}{subscription}"))
        .started();
    bureau.wait_parked(1);

    let mailbox = world.mailbox("a", LIVELY).opened();
    mailbox.drop_off("for-nobody", "hello");

    let in_the_way = "已有同名目录";
    let no_disk = "未挂载磁盘";
    let refused = "有记录被拒绝";
    let no_route = "没有路由";
    let browser = post.browser_at("/");
    browser.set_language("zh");
    let shows = |path: &str, expected: &[&str]| {
        assert_chinese(&browser, &format!("{}{path}", console.url), expected)
    };
    shows(&format!("/nodes/{}", blocked.name), &[in_the_way]);
    shows(&format!("/nodes/{}", diskless.name), &[no_disk]);
    shows(&format!("/nodes/{}", bureau.name), &[refused]);
    shows("/exceptions", &[in_the_way, refused, no_route]);
    shows("/parked", &[in_the_way, "不是数字"]);
    shows("/alerts", &[in_the_way, no_disk, refused]);
    shows("/", &[no_disk]);

    // The node may not quote rows, so only its own list of parked items has the refused value.
    for path in ["/nodes", "/alerts", "/exceptions", "/transfers"] {
        let answer = console.get(path).to_string();
        assert!(
            answer.contains("rows-refused") && !answer.contains("many"),
            "{answer}"
        );
    }

    let found = console.wait_for("/transfers?text=report", |found| {
        found.to_string().contains("parked")
    });
    shows(
        &format!("/transfers/{}", found["items"][0]["id"]),
        &[in_the_way],
    );
    let found = console.wait_for("/letters?failed=true", |found| {
        found["letters"][0].is_object()
    });
    let letter = &found["letters"][0];
    shows(
        &format!("/letters/{}", letter["id"].as_str().unwrap()),
        &[no_route],
    );
    assert!(
        letter["trail"][0]["reason"]
            .as_str()
            .unwrap()
            .starts_with("no route: ")
    );
    assert_eq!(letter["trail"][0]["reason_coded"]["code"], "no-route");

    src.stop();
    console.post(&format!("/nodes/{}/verify", blocked.name), json!({}));
    console.wait_for("/verifications", |all| {
        all.to_string().contains("does not answer")
    });
    shows("/verify", &["没有响应"]);
    shows(&format!("/nodes/{}", blocked.name), &["没有响应"]);
    let health = &console.get(&format!("/nodes/{}", diskless.name))["health"]["subscriptions"][0];
    assert!(
        health["problems"]
            .to_string()
            .contains("no disk is mounted at"),
        "{health}"
    );
    assert!(
        health["problems_coded"]
            .to_string()
            .contains(r#""code":"disk-away""#),
        "{health}"
    );
    let pages = post.providers.wait_for("hook", 1, no_disk).concat();
    assert!(!pages.contains("no disk is mounted"), "{pages}");

    blocked.reload(&format!(
        "{commanded}[[subscribe]]\nfrom = 'src@.grid'\npath = '~/in'\nretri = 1"
    ));
    shows(
        &format!("/nodes/{}", blocked.name),
        &["配置未能重新加载", "这里不会展开 ~", "未知的配置项"],
    );

    browser.open(&format!("{}/directory/routes", console.url));
    browser.click("#add-table");
    browser.write("#table [name=csv]", "type,to\nFSU,PEKFMCA");
    browser.write("#table [name=message]", "FSU/15\n999-10000046PEKTNA/T1K3\n");
    browser.write("#table [name=from]", "PEKFMCB\n");
    browser.wait_for("#tried", "999-10000046 的校验位有误");
    browser.wait_for("#tried", "匹配 type FSU，指定了 PEKFMCA");
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn that_the_ledger_s_database_is_away_is_said_in_the_callers_language() {
    let world = World::apart();
    let monitor = world
        .node(
            "mon",
            &monitoring("database = 'mysql://nobody@127.0.0.1:1/ledger'\n"),
        )
        .started();
    let console = Console::of(&monitor);
    let token = format!("Bearer {}", console.token);
    for (language, expected) in [
        ("en", "no connection to the ledger's database"),
        ("zh", "无法连接台账数据库"),
    ] {
        let headers = [
            ("authorization", token.as_str()),
            ("accept-language", language),
        ];
        console
            .send("GET", "/api/v1/transfers", &headers, "")
            .expect(500, expected);
    }
}
