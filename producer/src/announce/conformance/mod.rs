//! The conformance suite of [`Announcer`](super::Announcer): each case runs against each protocol.
//!
//! The announcers run on a real node and journal. `broker` stands in for their brokers, and holds
//! each publish until the case responds to it. `rig` starts and stops all that.

mod broker;
mod rig;

use rig::{AnnouncerRig, NoticeProtocol};

async fn publishes_the_journal_and_nothing_else(protocol: NoticeProtocol) {
    let mut rig = AnnouncerRig::open().await;
    rig.share.write_file("not-journalled");
    rig.share.add_file("a").await;
    rig.share.add_file("b").await;
    rig.start(protocol);
    assert_eq!(rig.next_publish(protocol).await.confirm(), ["a", "b"]);
    rig.share.add_file("c").await;
    assert_eq!(rig.next_publish(protocol).await.confirm(), ["c"]);
    assert_eq!(rig.share.journal_end(), 3);
}

async fn resumes_after_its_stored_offset(protocol: NoticeProtocol) {
    let mut rig = AnnouncerRig::open().await;
    rig.share.add_file("before").await;
    rig.start(protocol);
    assert_eq!(rig.next_publish(protocol).await.confirm(), ["before"]);
    rig.until_stored_offset_is(protocol, 1).await;

    rig.crash().await;
    rig.share.add_file("after").await;
    rig.start(protocol);
    assert_eq!(rig.next_publish(protocol).await.confirm(), ["after"]);
}

async fn repeats_after_a_crash_what_had_no_response(protocol: NoticeProtocol) {
    let mut rig = AnnouncerRig::open().await;
    rig.share.add_file("a").await;
    rig.start(protocol);
    let _unanswered = rig.next_publish(protocol).await;
    rig.pass_seconds(6).await;
    assert_eq!(rig.stored_offset(protocol).await, 0);

    rig.crash().await;
    rig.start(protocol);
    assert_eq!(rig.next_publish(protocol).await.confirm(), ["a"]);
}

async fn repeats_a_publish_that_has_failed(protocol: NoticeProtocol) {
    let mut rig = AnnouncerRig::open().await;
    rig.share.add_file("a").await;
    rig.start(protocol);
    rig.next_publish(protocol).await.fail();
    rig.pass_seconds(3).await;
    let repeated = rig.next_publish(protocol).await;
    assert_eq!(rig.stored_offset(protocol).await, 0);
    assert_eq!(repeated.confirm(), ["a"]);
}

async fn delays_neither_the_journal_nor_another_announcer(stuck: NoticeProtocol) {
    let other = match stuck {
        NoticeProtocol::Native => NoticeProtocol::Sr3,
        NoticeProtocol::Sr3 => NoticeProtocol::Native,
    };
    let mut rig = AnnouncerRig::open().await;
    rig.share.add_file("a").await;
    rig.start(stuck);
    rig.start(other);
    let unanswered = rig.next_publish(stuck).await;
    assert_eq!(rig.next_publish(other).await.confirm(), ["a"]);
    rig.share.add_file("b").await;
    assert_eq!(rig.next_publish(other).await.confirm(), ["b"]);
    rig.until_stored_offset_is(other, 2).await;
    assert_eq!(rig.stored_offset(stuck).await, 0);

    unanswered.confirm();
    assert_eq!(rig.next_publish(stuck).await.confirm(), ["b"]);
}

/// Makes a module of each case, with a test for each protocol.
macro_rules! for_each_protocol {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[tokio::test]
            async fn native() {
                super::$case(super::NoticeProtocol::Native).await;
            }

            #[tokio::test]
            async fn sr3() {
                super::$case(super::NoticeProtocol::Sr3).await;
            }
        }
    )*};
}

for_each_protocol!(
    publishes_the_journal_and_nothing_else,
    resumes_after_its_stored_offset,
    repeats_after_a_crash_what_had_no_response,
    repeats_a_publish_that_has_failed,
    delays_neither_the_journal_nor_another_announcer,
);
