//! Filters, paging and exports, in Chromium.

use super::*;

const FILTERS: &str = "form.filters";

/// Writes into a filter, presses Enter, and waits for the page that follows.
fn filter_by(browser: &Browser, field: &str, text: &str) {
    browser.run("window.isOld = true");
    browser.write(&format!("{FILTERS} [name={field}]"), &format!("{text}\n"));
    browser.wait_until("return !window.isOld && document.readyState === 'complete'");
}

fn wait_for_rows(browser: &Browser, count: usize) {
    browser.wait_until(&format!(
        "return [...document.querySelectorAll('tbody tr')].filter((row) => !row.querySelector('.empty')).length === {count}"
    ));
}

/// Clicks an export's button, and returns the file's cells.
fn exported(browser: &Browser, format: &str) -> Vec<Vec<String>> {
    browser.click(&format!("[data-export][href*='/{format}']"));
    let file = eventually("the download", || {
        let mut files = std::fs::read_dir(&browser.downloads)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        files
            .find(|file| {
                file.extension()
                    .is_some_and(|extension| extension == format)
            })
            .ok_or("none yet")
    });
    let rows = cells(&file);
    std::fs::remove_file(file).unwrap();
    rows
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn transfers_are_found_by_any_part_of_a_name_and_exported_without_a_limit() {
    let post = Post::new(|_| String::new());
    let spy = post.world.spy();
    let send = |source: &str, share: &str, first: usize, paths: Vec<String>, outcome: &str| {
        let items = (first..)
            .zip(paths)
            .map(|(seq, path)| json!({ "seq": seq, "path": path, "size": 1, "outcome": outcome }));
        let items = Vec::from_iter(items);
        let receipts = json!({ "kind": "receipts", "to": source, "share": share, "subscription": "s", "items": items });
        spy.report(&format!("harbour.receipt.{source}.{share}"), receipts);
    };
    send(
        "jx",
        "wind",
        1,
        vec!["20261231.idx".into(), "Z_NAFP_20261231_a.grb".into()],
        "parked",
    );
    send("sd", "wind", 1, vec!["a/Прогноз.txt".into()], "saved");
    for first in (0..11_000).step_by(1000) {
        send(
            "jx",
            "grid",
            first,
            (first..first + 1000)
                .map(|number| format!("t/{number}.grb"))
                .collect(),
            "saved",
        );
    }
    post.console.wait_for("/transfers?text=10999", |found| {
        found["items"][0].is_object()
    });

    let browser = post.browser_at("/transfers?since=yesterday&until=today");
    filter_by(&browser, "text", "20261231");
    wait_for_rows(&browser, 2);
    filter_by(&browser, "text", "A/прогноз");
    browser.wait_for("tbody", "a/Прогноз.txt");
    filter_by(&browser, "share", "Wind");
    browser.wait_for_mistake(FILTERS, "share", "jx.wind, sd.wind");
    browser.look_over("transfers-mistake");
    browser.write("[name=text]", "");
    browser.write("[name=share]", "grid");
    let rows = exported(&browser, "csv");
    assert_eq!((rows.len(), &*rows[11_000][2]), (11_001, "t/0.grb"));
    assert_eq!(
        post.export("totals", "xlsx", "share=grid&node=Harbour")[1][1],
        "jx.grid"
    );

    browser.open(&format!("{}/exceptions?kind=transfer", post.console.url));
    assert_eq!(exported(&browser, "docx").len(), 3);
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn logs_are_filtered_paged_and_exported_as_typed() {
    let post = Post::new(|_| String::new());
    let spy = post.world.spy();
    // Three nodes write at the same moments, so the first page ends inside one.
    let noon: DateTime<Utc> = "2026-01-31T12:00:00+08:00".parse().unwrap();
    for node in ["a", "b", "c"] {
        let lines = Vec::from_iter((0..100).map(|number| {
            let at = noon + TimeDelta::seconds(number);
            json!({ "at": at, "node": node, "level": "warn", "component": "consumer", "text": format!("disk {number} is full") })
        }));
        spy.report(
            &format!("{node}.log"),
            json!({ "kind": "log", "lines": lines }),
        );
    }
    post.console
        .wait_for("/logs?text=is+full&limit=400", |found| {
            found["lines"][299].is_object()
        });

    let browser = post.browser_at("/logs?text=DISK*full&since=2026-01-31&until=2026-01-31");
    wait_for_rows(&browser, 200);
    browser.click(".paging .more");
    wait_for_rows(&browser, 100);
    assert_eq!(
        browser.run("return document.querySelector('[name=until]').value"),
        "2026-01-31"
    );
    assert_eq!(exported(&browser, "csv").len(), 301);
    browser.write("[name=text]", "disk 7 ");
    assert_eq!(exported(&browser, "xlsx").len(), 1 + 3 * 11);
    filter_by(&browser, "text", "disk 99");
    wait_for_rows(&browser, 3);
    browser.look_over("logs");

    browser.write("[name=until]", "soon");
    browser.click("[data-export]");
    browser.wait_for_mistake(FILTERS, "until", "“soon” is not a time");
    filter_by(&browser, "since", "31.1.");
    browser.set_language("zh");
    browser.wait_for_mistake(FILTERS, "since", "“31.1.”不是有效的时间");
    browser.wait_for_mistake(FILTERS, "until", "“soon”不是有效的时间");
    assert_eq!(
        browser.run("return document.querySelector('[name=since]').value"),
        "31.1."
    );
    assert_eq!(
        browser.run("return document.querySelector('table').checkVisibility()"),
        false
    );
    browser.look_over("logs-mistake");

    browser.open(&format!("{}/logs?limit=many", post.console.url));
    browser.look_over("failure");
    browser.click("main a[href='/logs']");
    browser.wait_for("tbody", "is full");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_star_means_anything_in_a_node_s_own_log_and_a_stopped_node_s_export_says_what_it_lacks() {
    let post = Post::new(|_| String::new());
    let mut node = post
        .world
        .node("host", "accept_commands_from = 'mon@'")
        .started();
    node.process().wait_for("connected to");
    let query = format!("node={}", node.name);
    post.console
        .wait_for(&format!("/logs?{query}&text=CONN*to"), |found| {
            found["lines"][0]["level"] == "info"
        });
    assert!(
        post.export("logs", "csv", &query)[1..]
            .iter()
            .all(|row| row[1] == node.name)
    );
    node.stop();
    assert!(post.export("logs", "csv", &query)[1][4].contains("only its warnings and errors"));
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn a_list_of_letters_says_how_many_recipients_it_leaves_out() {
    let post = Post::new(|_| String::new());
    let at = Utc::now();
    let steps = Vec::from_iter((0..14).map(|number| {
        let (stage, reason) = match number {
            13 => ("failed", Some("its deadline passed")),
            12 => ("posted", None),
            _ => ("delivered", None),
        };
        json!({ "to": format!("P-TNAXH-TERMINAL00{number:02}"), "stage": stage, "at": at, "reason": reason })
    }));
    let letter = json!({
        "id": "order-17", "name": "FFM_20261231083000_FM9374_PVG-TNA.txt", "size": 84, "taken_at": at, "type": "FFM",
        "flight": "FM9374", "awbs": ["999-10000001", "999-10000012"], "steps": steps,
    });
    let trails = json!({ "kind": "trails", "from": "P-PEKXH-BOOKING00000", "letters": [letter] });
    post.world.spy().report("booking.trails", trails);
    post.console
        .wait_for("/letters", |found| found["letters"][0].is_object());

    let browser = post.browser_at("/letters");
    filter_by(&browser, "address", "p-tnaxh");
    filter_by(&browser, "since", "昨天");
    browser.wait_for("#letters", "12 of 14");
    browser.wait_for("#letters", "TERMINAL0013 failed");
    browser.look_over("letters");
    assert_eq!(exported(&browser, "docx").len(), 15);
    browser.click("#letters td.text a");
    browser.wait_for("#letter", "may be stopped");
    browser.look_over("letter");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn a_long_search_says_how_far_it_has_come_and_goes_on_by_itself() {
    let post = Post::new(|_| String::new());
    let spy = post.world.spy();
    let began = Utc::now() - TimeDelta::hours(1);
    // The database cannot tell Ö from Ü, and one request compares at most some ten thousand names itself.
    for first in (0..12_000).step_by(1000) {
        let letters = Vec::from_iter((first..first + 1000).map(|number| {
            let name = if number == 0 { "Über.txt" } else { "Öber.txt" };
            let at = began + TimeDelta::milliseconds(number);
            json!({ "id": format!("{number:011}"), "name": name, "size": 1, "taken_at": at, "steps": [] })
        }));
        spy.report(
            "booking.trails",
            json!({ "kind": "trails", "from": "P-PEKXH-BOOKING00000", "letters": letters }),
        );
    }
    post.console.wait_for("/letters?limit=1", |found| {
        found["letters"][0]["sender_id"] == "00000011999"
    });
    let page = post.console.page("/letters?text=%C3%BCber", "en");
    assert!(page.contains("Nothing found so far") && page.contains("Searched back to"));

    let browser = post.browser_at("/letters?text=über");
    browser.wait_for("#letters tbody", "Über.txt");
    browser.wait_until(
        "return !document.querySelector('#letters :is(.empty, [data-unfinished], .more)')",
    );
    filter_by(&browser, "text", "äber");
    browser.wait_for("#letters .empty", "Nothing matches.");
    assert_eq!(browser.errors(), [""; 0]);
}
