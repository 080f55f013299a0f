//! From invitation to revocation, in Chromium.

use super::super::console::first_password;
use super::*;

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn a_node_joins_browses_requests_and_gets_a_folder_and_a_table_until_that_is_revoked() {
    let post = Post::new(|_| String::new());
    let mut two = Parties::new(&post.world, "", APPROVED);
    let offers = format!(
        "[[offer]]\nname = 'files'\npath = 'in'\n[[offer]]\nname = 'rows'\ndatabase = '{}'",
        two.to.url
    );
    two.dst.configure(&two.dst.config(&offers, ""));
    let browser = Browser::start(&post.world.path("browser"));
    let open = |path: &str| browser.open(&format!("{}{path}", post.console.url));
    open("/directory/members");
    browser.write("[name=name]", "admin");
    browser.write("[name=password]", &format!("{}\n", first_password(&post)));
    for (node, organisation) in [(&mut two.src, "owners"), (&mut two.dst, "others")] {
        browser.write("#invite [name=node]", &node.name);
        browser.write("#invite [name=organisation]", &format!("{organisation}\n"));
        browser.wait_for("#secret[open]", "Copy this now");
        let token = browser.run("return document.querySelector('#secret input').value");
        browser.click("#secret button");
        node.run(&["join", token.as_str().unwrap()])
            .expect(0, organisation);
        node.start();
        browser.wait_for(&format!("[data-id='{}']", node.name), "active");
    }

    let row = |share: &str| format!("#requests [data-id='{share} {}']", two.dst.name);
    for (share, words, place) in [(&two.grid, "雷达", "files"), (&two.rain, "rain", "rows")] {
        post.console
            .wait_for(&format!("/catalogue?text={words}"), |found| {
                found["entries"][0].is_object()
            });
        post.console
            .wait_for(&format!("/catalogue/{share}"), |found| {
                found["places"][0].is_array()
            });
        browser.click("nav [href='/catalogue']");
        browser.write("[name=text]", &format!("{words}\n"));
        browser.click(&format!("#shares [href='/catalogue/{share}']"));
        browser.write(
            &format!("[data-id='{} {place}'] [name=purpose]", two.dst.name),
            "<b>flood</b> warnings\n",
        );
        browser.wait_for(&row(share), "<b>flood</b> warnings");
    }
    wait_states(&two.dst, &["awaiting_approval"; 2]);
    open("/directory/requests");
    for share in [&two.grid, &two.rain] {
        browser.click(&format!("{} form[data-body*='approve'] button", row(share)));
        browser.wait_for(&row(share), "approved");
    }
    two.write(2);
    let folder = two.dst.folder(&format!("in/{}", two.grid));
    folder.wait_to_equal(&two.src.out());
    two.to
        .wait_for(ALL, &["first-row-value", "later-row-value"]);

    for share in [&two.grid, &two.rain] {
        browser.click(&format!("{} [data-open=revoke]", row(share)));
        browser.write("#revoke [name=reason]", "the contract has ended\n");
        browser.wait_for(&row(share), "the contract has ended");
    }
    two.assert_stopped(3);

    // What its node has given up, the owner cannot start again.
    post.admin(&["withdraw", &two.grid, &two.dst.name]);
    post.admin(&["approve", &two.grid, &two.dst.name]);
    assert_eq!(
        post.console.get(&format!("/requests?share={}", two.grid))[0]["place"],
        Value::Null
    );
    wait_states(&two.dst, &["unapproved"]);
    assert_eq!(browser.errors(), [""; 0]);
}
