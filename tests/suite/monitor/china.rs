//! Twilio filters out a message to China that has a link.

use super::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn twilio_pages_have_a_link_except_to_china() {
    const CHINESE: &str = "+8613800000000";
    const AMERICAN: &str = "+15005550001";
    let post = Post::new(|providers| {
        let twilio = providers.channel(
            "twilio",
            &format!("to = ['+86 138-0000-0000', '{AMERICAN}']"),
        );
        format!("{}{twilio}", disk_rule(""))
    });
    let stand_in = post.stand_in();
    stand_in.disk("jx", 0, 99);
    post.providers.wait_for("twilio", 2, "[Critical] jx");
    stand_in.disk("jx", 1, 10);
    post.providers.wait_for("twilio", 2, "[Recovered] jx");
    post.monitor
        .run(&["alert", "test", "twilio"])
        .expect(0, "the provider took it");

    let pages = post.providers.wait_for("twilio", 2, "[Test]");
    let links_to = |number| {
        let pages = pages.iter().filter(|page| page.starts_with(number));
        Vec::from_iter(pages.map(|page| page.contains("://") || page.contains("/alerts")))
    };
    assert_eq!(links_to(CHINESE), [false; 3], "{pages:#?}");
    assert_eq!(links_to(AMERICAN)[..2], [true; 2], "{pages:#?}");
}
