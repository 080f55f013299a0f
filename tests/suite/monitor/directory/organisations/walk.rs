//! Every page in Chromium, as users of two organisations, while faults are going on.

use super::super::super::console::PAGES;
use super::*;

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn every_page_fits_works_by_keyboard_and_keeps_to_its_organisation() {
    let network = Network::new();
    let Network {
        post,
        alert,
        transfer,
        letter,
        grid,
        subscriber,
        ..
    } = &network;
    let details = [
        format!("/alerts/{alert}"),
        format!("/transfers/{transfer}"),
        format!("/letters/{}", letter.as_str().unwrap()),
        format!("/catalogue/{grid}"),
        format!("/nodes/{}", subscriber.name),
    ];
    for (user, organisation) in [("owner", "zq-office"), ("stranger", "strangers")] {
        let password = post.admin(&[
            "password",
            user,
            "--role",
            "admin",
            "--organisation",
            organisation,
        ]);
        let browser = Browser::start(&post.world.path(user));
        browser.open(&post.console.url);
        browser.log_in(user, &password);
        for path in PAGES.into_iter().chain(details.iter().map(String::as_str)) {
            browser.open(&format!("{}{path}", post.console.url));
            browser.look_over(&format!("{user}{}", path.replace('/', "-")));
            browser.assert_tab_reaches_all();
            let text = browser.run("return document.querySelector('main').innerText.toLowerCase()");
            let is_shown = |marker: &&String| {
                text.as_str().unwrap().contains(*marker) && !path.contains(*marker)
            };
            let shown = Vec::from_iter(network.markers.iter().filter(is_shown));
            assert!(
                user == "owner" || shown.is_empty(),
                "{path} shows {shown:?}"
            );
        }
    }
}
