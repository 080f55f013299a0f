//! What each side sees of a share that one organisation gets from another.

use super::*;

fn finds_the_file(console: &Console, name: &str) -> bool {
    console.get(&format!("/transfers?text={name}"))["items"][0].is_object()
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and Chromium: run tests/run"]
fn a_producer_sees_who_lacks_its_file_and_a_receiver_only_what_it_may_have() {
    let post = Post::new(|_| String::new());
    let mut parties = Parties::new(&post.world, "", APPROVED).joined(&post).approved(&post);
    let [owners, others] = ["owners", "others"].map(|organisation| post.operator_of(organisation));
    let (src, dst) = (parties.src.name.clone(), parties.dst.name.clone());
    owners.wait_for("/overview", |overview| overview["flows"][1]["state"] == "receives");
    parties.dst.stop();
    parties.src.out().write("late", "1");
    others.wait_for("/transfers?text=late", |found| found["items"][0].is_object());

    let password = post.admin(&["password", "desk", "--role", "viewer", "--organisation", "owners"]);
    let browser = Browser::start(&post.world.path("browser"));
    browser.open(&format!("{}/transfers?text=late&node={dst}", post.console.url));
    browser.log_in("desk", &password);
    browser.wait_for("#transfers", &format!("{dst}: no receipt"));
    browser.click("#transfers tbody a");
    browser.wait_for("#holders", "Only its own organisation can see why");

    // A receipt of a node that never had the share is not recorded. The one after it shows that it has been read.
    let items = json!([{ "seq": 1, "table": "t", "from": "page", "rows": 1000, "outcome": "saved" }]);
    for share in ["rain", "open"] {
        let receipts =
            json!({ "kind": "receipts", "to": src, "share": share, "subscription": "s", "items": items });
        post.world.spy().report(&format!("nobody.receipt.{src}.{share}"), receipts);
    }
    let claimed = post.console.wait_for("/totals?node=nobody", |all| all[0].is_object());
    assert_eq!((&claimed[0]["share"], &claimed[1]), (&json!(format!("{src}.open")), &Value::Null));

    post.admin(&["disable", &dst]);
    assert!(!finds_the_file(&others, "late"));
    post.admin(&["enable", &dst]);
    assert!(finds_the_file(&others, "late"));

    // The register forgets a withdrawn share when its node passes to another organisation.
    parties.src.configure(&parties.src.config("", ""));
    parties.src.run(&["reload"]).expect(0, "");
    post.console.wait_for("/catalogue", |found| found["entries"] == json!([]));
    post.admin(&["node", &src, "--organisation", "heirs", "--yes"]);
    assert!(!finds_the_file(&others, "late"));
    assert!(finds_the_file(&others, "first-name"), "what it has got stays its own");
}
