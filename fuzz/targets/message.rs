//! Any body. One that is read comes back the same from being written.

#![no_main]

use libfuzzer_sys::fuzz_target;
use serde_json::Value;
use towpath_wire::command::CommandReply;
use towpath_wire::{
    Body, Exchange, Frame, Message, decode, decode_envelope, decode_sent_at, encode,
};

fuzz_target!(|body: &[u8]| {
    // The routing key must name the same source.
    let parsed: Value = serde_json::from_slice(body).unwrap_or_default();
    let routing_key = parsed["source"].as_str().unwrap_or("centre").into();
    let body = body.to_vec().into();
    let frame = Frame {
        exchange: Exchange::Data,
        routing_key,
        headers: Default::default(),
        body,
        expires_after: None,
    };
    let _ = (decode_envelope(&frame), decode_sent_at(&frame));
    let Ok(mut message) = decode(&frame) else {
        return;
    };

    forget_rejected(&mut message);
    let written = encode(&message).unwrap();
    assert!(written.routing_key.len() <= 255, "{}", written.routing_key);
    assert_eq!(decode(&written).as_ref(), Ok(&message));
    if let Body::Files(notice) = message.body {
        for item in notice.items.valid {
            assert!(
                item.max_encoded_size() >= serde_json::to_vec(&item).unwrap().len(),
                "{item:?}"
            );
        }
    }
});

/// Items that were set aside are not written again.
fn forget_rejected(message: &mut Message) {
    match &mut message.body {
        Body::Files(notice) => notice.items.rejected.clear(),
        Body::JournalPage(page) => page.items.rejected.clear(),
        Body::CommandReport(report) => report
            .replies
            .retain(|reply| !matches!(reply, CommandReply::Tailed(_))),
        _ => {}
    }
}
