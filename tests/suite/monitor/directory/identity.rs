//! What does not pass from one party to another: rights, approvals and addresses.

use super::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn rights_and_approvals_stay_with_the_organisation_that_was_given_them() {
    let post = Post::new(|_| String::new());
    let two = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    let rights = || post.admin(&["list", "rights"]);

    // A node that is invited, and then invited for somebody else.
    let late = post.world.node("late", "");
    post.admin(&[
        "invite",
        &late.name,
        "--organisation",
        "first",
        "--groups",
        "trusted",
    ]);
    post.admin(&["allow", "--nodes", &late.name, "--shares", &two.grid]);
    post.admin(&["approve", &two.grid, &late.name]);
    post.admin(&["invite", &late.name, "--organisation", "first"]);
    assert!(rights().contains(&late.name));
    let invite = ["admin", "invite", &late.name, "--organisation", "second"];
    assert!(
        !post
            .monitor
            .run(&invite)
            .expect(1, "would end")
            .out
            .contains("towpath-join")
    );
    post.monitor
        .run(&[&invite[..], &["--yes"]].concat())
        .expect(0, "towpath-join");
    assert!(
        !rights().contains(&late.name) && !post.admin(&["list", "requests"]).contains(&late.name)
    );
    assert!(!post.admin(&["list", "nodes", "--json"]).contains("trusted"));

    // A member that passes to another organisation must ask again.
    post.admin(&["node", &two.dst.name, "--organisation", "buyers", "--yes"]);
    wait_states(&two.dst, &["awaiting_approval"; 2]);

    // The rights that a removed owner gave are not those of the next owner of its name.
    post.admin(&["allow", "--nodes", &two.dst.name, "--shares", &two.grid]);
    post.admin(&["remove", &two.src.name]);
    post.admin(&["invite", &two.src.name, "--organisation", "successors"]);
    assert!(!rights().contains(&two.grid), "{}", rights());
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_joining_node_cannot_take_the_address_or_alias_of_a_mailbox_that_has_not_joined() {
    let post = Post::new(|_| String::new());
    let alias = format!("aliases = ['{}']", post.world.alias(1));
    let mut holder = post.world.mailbox("holder", &alias);
    // Its share shows when the monitor has its registration.
    holder.configure(&holder.config(&sharing("", ""), &alias));
    holder.out().write("a", "x");
    holder = holder.opened();
    post.console
        .wait_for("/catalogue", |found| found["entries"][0].is_object());

    let mut same_alias = post.world.mailbox("alias", &alias);
    let mut same_address = post.world.node("address", &holder.config("", ""));
    post.enrol(&same_alias, "others");
    post.enrol(&same_address, "others");
    same_alias.start();
    same_address.start();
    same_alias.wait_problem(&format!(
        "{} is a mailbox of {}, which has not joined",
        post.world.alias(1),
        holder.name
    ));
    same_address.wait_problem("is a running mailbox of another node");
    let sender = post.world.mailbox("sender", "");
    post.enrol(&sender, "senders");
    let sender = sender.opened();
    sender.write_to(&holder, "letter", "for the holder");
    holder.tray("IN").wait_for("letter", "for the holder");

    // A stop may be only a restart, so it takes an admin to free the addresses.
    holder.stop();
    same_address.wait_problem(&format!("`towpath admin remove {}`", holder.name));
    post.admin(&["remove", &holder.name]);
    same_address.wait_in_sync();
    same_alias.wait_in_sync();
}
