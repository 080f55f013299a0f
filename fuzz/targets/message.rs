//! Any body. One that is read comes back the same from being written.

#![no_main]

use libfuzzer_sys::fuzz_target;
use serde_json::Value;
use towpath_wire::{
    Body, Exchange, Frame, Message, command::Reply, decode, encode, envelope, sent_at,
};

fuzz_target!(|body: &[u8]| {
    // The routing key must name the same source.
    let parsed: Value = serde_json::from_slice(body).unwrap_or_default();
    let (key, body) = (
        parsed["source"].as_str().unwrap_or("centre").into(),
        body.to_vec().into(),
    );
    let frame = Frame {
        exchange: Exchange::Data,
        key,
        headers: Default::default(),
        body,
        expires: None,
    };
    let _ = (envelope(&frame), sent_at(&frame));
    let Ok(mut message) = decode(&frame) else {
        return;
    };

    forget_rejected(&mut message);
    let written = encode(&message).unwrap();
    assert!(written.key.len() <= 255, "{}", written.key);
    assert_eq!(decode(&written).as_ref(), Ok(&message));
    if let Body::Files(notice) = message.body {
        for item in notice.items.good {
            assert!(
                item.weight() >= serde_json::to_vec(&item).unwrap().len(),
                "{item:?}"
            );
        }
    }
});

/// Items that were set aside are not written again.
fn forget_rejected(message: &mut Message) {
    match &mut message.body {
        Body::Files(notice) => notice.items.rejected.clear(),
        Body::Page(page) => page.items.rejected.clear(),
        Body::Report(report) => report
            .replies
            .retain(|reply| !matches!(reply, Reply::Passed(_))),
        _ => {}
    }
}
