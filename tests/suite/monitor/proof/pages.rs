//! The ledger's pages in Chromium.

use super::*;

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn nobody_is_shown_to_have_a_file_without_a_receipt_for_it() {
    let post = Post::new(|_| String::new());
    let src = post.world.producer("", "").started();
    let second =
        "[[subscribe]]\nname = 'archive'\nfrom = 'src@.grid'\npath = 'archive'\nretry_for = '1s'";
    let mut dst = post
        .world
        .subscriber("dst", &format!("{MIRROR}\n{second}\n{LIVELY}"))
        .started();
    post.console
        .wait_for(&format!("/nodes/{}", dst.name), |node| {
            [0, 1]
                .iter()
                .all(|place| node["health"]["subscriptions"][place]["state"] == "in_sync")
        });
    dst.stop();
    for queue in [
        format!("Q.{}.grid.{}", src.name, dst.name),
        format!("Q.{}.grid.{}.archive", src.name, dst.name),
    ] {
        post.world.spy().delete(&queue);
    }
    src.out().write("fleeting", "1");
    src.out().write("blocked", "1");
    src.wait_announced(2);

    let browser = post.browser_at(&format!("/transfers?text=fleeting&node={}", dst.name));
    browser.wait_for("#transfers .receipts", &format!("{}: waiting", dst.name));
    browser.click("#transfers tbody a");
    browser.wait_until(
        "return /not been heard|silent/.test(document.querySelector('#holders')?.textContent)",
    );
    browser.wait_for("#holders", "archive");

    // The old name of a file that is renamed is a removal too.
    std::fs::rename(src.out().at("fleeting"), src.out().at("renamed")).unwrap();
    src.out().write("blocked", "22");
    src.wait_announced(5);
    dst.folder("archive").write("blocked/in-the-way", "");
    dst.start();
    browser.wait_for(
        "#holders",
        "deleted at the source, and this node never had this version",
    );
    let has_green = "return document.querySelector('#transfer .ok, #transfers .ok') !== null";
    assert_eq!(browser.run(has_green), false);
    browser.open(&format!("{}/transfers?text=fleeting", post.console.url));
    browser.wait_for("#transfers", &format!("{}: did not have it", dst.name));
    browser.wait_for(
        "#transfers",
        &format!("{} (archive): did not have it", dst.name),
    );
    assert_eq!(browser.run(has_green), false);
    browser.look_over("transfers");

    let found = post.console.wait_for("/transfers?text=blocked", |found| {
        entries(found) == ["put blocked", "put blocked parked saved"]
    });
    browser.open(&format!(
        "{}/transfers/{}",
        post.console.url, found["items"][1]["id"]
    ));
    browser.wait_for("#holders", "the node does not have that either");
    browser.wait_for("#holders", "the node has that");
    browser.look_over("transfer");
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn a_retry_shows_as_going_on_and_then_shows_its_outcome() {
    let post = Post::new(|_| String::new());
    let mut tables = Tables::new(&post.world, 0).started();
    let mailbox = post.world.mailbox("a", LIVELY).opened();
    mailbox.drop_off("for-nobody", "hello");
    tables.insert(0..120, 99);
    tables.dst.wait_parked(120);

    // They have failed in one millisecond.
    let browser = post.browser_at("/exceptions?kind=transfer");
    browser.wait_for("#exceptions", "parked");
    let mut seen = std::collections::HashSet::new();
    for size in [50, 50, 20] {
        let ids =
            "[...document.querySelectorAll('#exceptions [data-id]')].map((row) => row.dataset.id)";
        browser.wait_until(&format!(
            "return {ids}.length === {size} && !{}.includes({ids}[0])",
            json!(seen)
        ));
        seen.extend(
            browser
                .run(&format!("return {ids}"))
                .as_array()
                .unwrap()
                .iter()
                .map(|id| id.as_str().unwrap().to_owned()),
        );
        if size == 50 {
            browser.click("#exceptions .more");
        }
    }
    assert_eq!(seen.len(), 120);
    browser.look_over("exceptions");

    tables.src.stop();
    browser.open(&format!("{}/parked", post.console.url));
    browser.wait_for("#parked .letters", "for-nobody");
    let section = format!("#parked [data-id='{}']", tables.dst.name);
    browser.click(&format!("{section} .head button"));
    browser.wait_for(&format!("{section} .retried"), "retrying");
    browser.look_over("parked");
    tables.from.run("UPDATE t SET v = 1 WHERE id > 0");
    tables.src.start();
    browser.wait_for(&format!("{section} .retried"), "retried by admin");
    post.console
        .wait_for("/exceptions?open=true&kind=transfer", |open| {
            handlings(open, "transfer") == ["parked"]
        });
    browser.wait_for(&format!("{section} .cause"), "CHECK");
    assert!(
        post.console
            .get("/audit")
            .as_array()
            .unwrap()
            .iter()
            .any(|line| line["action"] == "retry ordered")
    );

    tables.dst.stop();
    std::fs::remove_dir_all(tables.dst.home.join("state")).unwrap();
    tables.dst.start();
    browser.open(&format!("{}/totals", post.console.url));
    browser.wait_for("#totals .notice", "The ledger has a gap");
    browser.look_over("totals");

    // The row is refused again, and what the lost state had parked is no longer open beside it.
    let all = post
        .console
        .wait_for("/exceptions?kind=transfer&limit=1000", |all| {
            all[120].is_object()
        });
    assert_eq!(handlings(&all, "transfer")[0], "cleared");
    post.console
        .wait_for("/exceptions?open=true&kind=transfer", |open| {
            handlings(open, "transfer") == ["parked"]
        });
    // The day's failures are those of the rows, before and after the loss, and of the letter.
    browser.wait_for("#totals .sum td:last-child", "122");
}
