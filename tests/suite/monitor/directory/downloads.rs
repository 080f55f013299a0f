//! What a revocation does to a download that has begun.

use super::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_revocation_ends_a_running_https_download() {
    // Far more than the buffers between the two nodes hold.
    const SIZE: usize = 48 * MIB;

    let post = Post::new(|_| String::new());
    let (downloads, broker_line) = (Proxy::start(), Proxy::start());
    let advertised = format!(
        "tls = true\nadvertise = '{}'",
        downloads.url().replace("http:", "https:")
    );
    let src = post.world.producer(&advertised, APPROVED);
    let dst = post.world.subscriber("dst", "via = 'http'");
    post.enrol(&src, "owners");
    post.enrol(&dst, "others");
    let broker = post.world.broker_address();
    broker_line.forward_to(&broker);
    let config = String::from_utf8(dst.folder("").read("towpath.toml")).unwrap();
    dst.folder("").write(
        "towpath.toml",
        config.replace(&broker, &broker_line.url()["http://".len()..]),
    );
    let (src, dst) = (src.started(), dst.started());
    downloads.forward_to(&src.server());
    let grid = format!("{}.grid", src.name);
    post.approve(&grid, &dst);
    dst.wait_in_sync();
    src.wait_status("its subscriber", |status| {
        status["shares"][0]["subscribers"][0].is_object()
    });

    downloads.set(Behaviour::StallAfter(MIB));
    src.out().write("large", noise(1, SIZE));
    until("the download to begin", || downloads.carried() >= MIB);
    // The subscriber does not hear of the revocation, so only the producer can end the download.
    broker_line.set(Behaviour::Away);
    dst.wait_status("the cut", |status| status["broker"]["connected"] == false);
    post.admin(&["revoke", &grid, &dst.name]);
    src.wait_status("the revocation", |status| {
        status["shares"][0]["subscribers"] == json!([])
    });

    downloads.set(Behaviour::Pass);
    dst.wait_problem("403");
    assert!(!dst.inbox().has("large"));
    assert!(
        downloads.carried() < SIZE / 2,
        "{} bytes were sent",
        downloads.carried()
    );
}
