//! A monitor or a producer that comes back with an old directory, or cannot confirm its own.

use super::*;

#[track_caller]
fn shell(node: &Node, script: &str) {
    assert!(
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(&node.home)
            .status()
            .unwrap()
            .success()
    );
}

const BACK_UP: &str = "cp -a state backup";
const RESTORE: &str = "rm -r state; mv backup state";

/// Both shares are revoked after the monitor's backup. Then all is stopped, and the monitor restored.
fn revoked_after_the_backup() -> (Post, Parties) {
    let mut post = Post::new(|_| String::new());
    let mut two = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    post.monitor.stop();
    shell(&post.monitor, BACK_UP);
    post.start_again();
    [&two.grid, &two.rain]
        .iter()
        .for_each(|share| drop(post.admin(&["revoke", share, &two.dst.name])));
    two.assert_stopped(2);
    two.src.stop();
    two.dst.stop();
    post.monitor.stop();
    shell(&post.monitor, RESTORE);
    (post, two)
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_monitor_that_is_restored_while_no_node_runs_finds_the_revocation_on_the_broker() {
    let (mut post, two) = revoked_after_the_backup();
    post.start_again();
    [&two.grid, &two.rain]
        .iter()
        .for_each(|share| post.wait_request(share, &two.dst, "revoked"));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn what_a_restored_monitor_signs_before_the_nodes_are_back_undoes_no_revocation() {
    let (mut post, mut two) = revoked_after_the_backup();
    post.world
        .spy()
        .delete(&format!("Q.control.{}._directory", post.monitor.name));
    post.start_again();
    let newcomer = post.world.node("new", "");
    post.enrol(&newcomer, "newcomers");
    post.admin(&["approve", &two.grid, &newcomer.name]);
    post.wait_request(&two.grid, &two.dst, "approved");

    post.monitor.stop();
    two.src.start();
    two.src.wait_problem("the monitor was restored");
    two.dst.start();
    post.start_again();
    [&two.grid, &two.rain]
        .iter()
        .for_each(|share| post.wait_request(share, &two.dst, "revoked"));
    two.src.wait_in_sync();
    two.assert_stopped(3);
    assert!(!two.dst.inbox().has("large-2"));
    post.wait_request(&two.grid, &newcomer, "approved");
    [&two.grid, &two.rain]
        .iter()
        .for_each(|share| drop(post.admin(&["approve", share, &two.dst.name])));
    two.assert_flowing(4);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_producer_that_is_restored_while_the_monitor_is_away_knows_of_the_revocation() {
    let mut post = Post::new(|_| String::new());
    let mut two = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    two.src.stop();
    two.dst.stop();
    shell(&two.src, BACK_UP);
    two.src.start();
    let before = post.monitor.status()["directory"]["version"].as_i64();
    post.admin(&["revoke", &two.grid, &two.dst.name]);
    let is_newer = |status: &Value| status["directory"]["version"].as_i64() > before;
    two.src.wait_status("the revocation", is_newer);
    post.monitor.stop();
    two.src.stop();

    shell(&two.src, RESTORE);
    two.src.start();
    two.src.wait_status("the revocation again", is_newer);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_producer_that_cannot_confirm_its_directory_serves_only_its_open_shares() {
    let mut post = Post::new(|_| String::new());
    let open = "[[share]]\nname = 'open'\npath = 'open'";
    let mut src = post.world.producer("", &format!("{APPROVED}\n{open}"));
    let dst = post
        .world
        .subscriber("dst", "[[subscribe]]\nfrom = 'src@.open'\npath = 'open'");
    src.folder("open").write("first", "x");
    src.out().write("first", "x");
    [&src, &dst].iter().for_each(|node| post.enrol(node, "met"));
    src.start();
    let dst = dst.started();
    post.approve(&format!("{}.grid", src.name), &dst);
    dst.inbox().wait_for("first", "x");
    post.monitor.stop();
    src.stop();

    // It cannot read its directory queue, so it would not hear of a revocation.
    let spy = post.world.spy();
    let queue = format!("Q.control.{}._directory", src.name);
    spy.delete(&queue);
    spy.occupy(&queue);
    src.out().write("second", "x");
    src.folder("open").write("second", "x");
    src.start();
    dst.folder("open").wait_for("second", "x");
    assert_eq!(
        src.wait_problem("cannot confirm who is approved")["shares"][0]["state"],
        "halted"
    );
    dst.wait_problem("cannot confirm who is approved");
    dst.run(&["verify", "--repair", &format!("{}.grid", src.name)])
        .expect(1, "cannot confirm");
    assert!(!dst.inbox().has("second"));

    spy.delete(&queue);
    dst.inbox().wait_for("second", "x");
    src.wait_in_sync();
}

#[track_caller]
fn wait_first_receipt(post: &Post) {
    post.console
        .wait_for("/transfers?text=first-name", |found| {
            found["items"][0]["deliveries"][0]["outcome"] == "saved"
        });
}

#[track_caller]
fn wait_first_receipt_in_a_new_and_a_restored_ledger(post: &mut Post) {
    post.start_with_a_new_ledger();
    wait_first_receipt(post);

    post.monitor.stop();
    post.monitor.restore(&post.monitor.folder("backup"));
    post.start_again();
    wait_first_receipt(post);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL: run tests/run"]
fn a_receipt_counts_in_a_new_or_restored_ledger_though_its_approval_has_ended() {
    let mut post = Post::new(|_| String::new());
    post.monitor.run(&["backup", "backup"]).expect(0, "");
    let two = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    wait_first_receipt(&post);
    post.admin(&["node", &two.dst.name, "--organisation", "heirs", "--yes"]);
    wait_first_receipt_in_a_new_and_a_restored_ledger(&mut post);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL: run tests/run"]
fn a_receipt_counts_in_a_new_or_restored_ledger_though_its_share_is_no_longer_open() {
    let mut post = Post::new(|_| String::new());
    post.monitor.run(&["backup", "backup"]).expect(0, "");
    let two = Parties::new(&post.world, "", "").joined(&post);
    wait_first_receipt(&post);
    two.src
        .reload(&two.src.config(&sharing(LIVELY, APPROVED), ""));
    post.wait_request(&two.grid, &two.dst, "awaiting approval");
    wait_first_receipt_in_a_new_and_a_restored_ledger(&mut post);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_restored_monitor_waits_for_a_stopped_node_that_joined_after_the_backup_until_that_is_removed()
{
    let mut post = Post::new(|_| String::new());
    post.monitor.run(&["backup", "backup"]).expect(0, "");
    let mut src = post.world.producer("", "");
    post.enrol(&src, "owners");
    src.start();
    src.out().write("a", "1");
    post.console
        .wait_for("/transfers", |found| found["items"][0].is_object());
    src.stop();
    post.monitor.stop();
    post.monitor.restore(&post.monitor.folder("backup"));
    post.start_again();
    post.console
        .wait_for("/gaps", |gaps| gaps["behind"] == json!([src.name]));

    post.admin(&["remove", &src.name]);
    let gaps = post
        .console
        .wait_for("/gaps", |gaps| gaps["behind"] == json!([]));
    assert_eq!(gaps["lost"][0]["node"], src.name);
    assert!(
        gaps["lost"][0]["cause"]
            .to_string()
            .contains("forgotten or removed"),
        "{gaps}"
    );
}
