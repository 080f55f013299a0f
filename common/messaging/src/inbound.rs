//! The gate for all that a node receives: checks the signature, drops replays, and unseals.

use std::sync::Arc;
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use towpath_bus::{Ack, Delivery};
use towpath_wire::trust::{DirectoryMember, FrameSerial, KeyId, MembershipState, ShareKey};
use towpath_wire::{
    Body, Cause, Exchange, Frame, InvalidValue, Message, Name, RequestRefusal, ShareId, cause,
    decode, decode_envelope,
};

use crate::messenger::Messenger;
use crate::trust::{DirectoryView, ReplayKey};

const KEY_REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an unsigned message from before its sender joined may have waited in a queue.
const MAX_QUEUED_TIME: TimeDelta = TimeDelta::days(7);

/// A message that is neither forged nor replayed. It may still break the format.
pub struct Incoming {
    /// The frame after unsealing.
    pub frame: Frame,
    pub message: Result<Message, InvalidValue>,
    pub ack: Ack,
}

/// What the gate needs to know of the queue that a delivery comes from.
#[derive(Clone)]
pub(crate) enum QueueRole {
    /// Replays are detected for each queue, by its name.
    Durable(Arc<str>),
    /// A queue that ends with its connection is not worth a record of what it has brought.
    Temporary,
    /// Like `Temporary`, but no share key is requested here: the response would wait behind the
    /// message that needs it.
    Replies,
}

enum SignatureCheck {
    Verified,
    /// The sender has never joined, so only the broker vouches for it.
    Unverified,
    /// The message is from before its sender joined or got new keys, or the sender is disabled.
    Stale,
    Forged(Cause),
}

/// The sender and the serial of a verified message from a durable queue.
struct Receiving {
    key: ReplayKey,
    serial: FrameSerial,
}

/// Checks and opens a delivery. One that must not be acted on is acknowledged, and gives `None`.
pub(crate) async fn admit(
    messenger: Messenger,
    queue: QueueRole,
    delivery: Delivery,
) -> Option<Incoming> {
    let Delivery { frame, mut ack } = delivery;
    let Some(opened) = check_and_open(&messenger, &queue, frame).await else {
        ack.done();
        return None;
    };
    if let Some(Receiving { key, serial }) = opened.receiving {
        let trust = messenger.trust().clone();
        if matches!(
            opened.message,
            Ok(Message {
                body: Body::RemoteCommand(_),
                ..
            })
        ) {
            // An order is carried out at most once, so it counts as seen before it is carried out.
            trust.replays.record(key, serial);
            if trust.save_serials().await.is_err() {
                ack.done();
                return None;
            }
        } else {
            ack = ack.on_done(move || trust.replays.record(key, serial));
        }
    }
    Some(Incoming {
        frame: opened.frame,
        message: opened.message,
        ack,
    })
}

struct OpenedFrame {
    frame: Frame,
    message: Result<Message, InvalidValue>,
    receiving: Option<Receiving>,
}

async fn check_and_open(
    messenger: &Messenger,
    queue: &QueueRole,
    frame: Frame,
) -> Option<OpenedFrame> {
    let trust = messenger.trust();
    let signed_under = frame.serial().map_or(0, |serial| serial.directory_version);
    let view = trust.directory.view_at_least(signed_under).await;
    let is_join = is_control(&frame, "join");
    let is_verified = !is_join && verify(messenger, &view, &frame)?;

    // A notice of a stale session counts whatever its own session is, since both nodes may have been
    // restored. A replay of it changes nothing.
    if is_control(&frame, "outrun") {
        if is_verified
            && let Ok(Message {
                body: Body::StaleSession { run },
                ..
            }) = decode(&frame)
        {
            // If this fails, the other node says so again.
            let _ = trust.serials.start_session_after(run).await;
        }
        return None;
    }
    let receiving = receiving(queue, &frame).filter(|_| is_verified);
    if receiving
        .as_ref()
        .is_some_and(|receiving| is_replay(messenger, receiving))
    {
        return None;
    }
    // A frame that cannot be unsealed is not for this node, or not for the keys that it has now.
    // What it held is caught up like any other loss.
    let may_request_key = is_verified && !matches!(queue, QueueRole::Replies);
    let frame = unseal(messenger, frame, may_request_key).await?;

    let mut message = decode(&frame);
    // A request to join skips the signature check, so nothing else may pass under its routing key.
    if is_join
        != matches!(
            message,
            Ok(Message {
                body: Body::Join(_),
                ..
            })
        )
    {
        return None;
    }
    if let Ok(message) = &mut message {
        message.is_verified = is_verified;
        if let Some(why) = view.impersonation(message) {
            trust.directory.forgeries.record(why);
            return None;
        }
    }
    Some(OpenedFrame {
        frame,
        message,
        receiving,
    })
}

/// Whether the routing key is that of a control message of this kind.
fn is_control(frame: &Frame, kind: &str) -> bool {
    frame.exchange == Exchange::Control && frame.routing_key.split('.').skip(2).eq([kind])
}

/// Returns whether the sender is proven, or `None` if the frame must be dropped.
fn verify(messenger: &Messenger, view: &DirectoryView, frame: &Frame) -> Option<bool> {
    match check_signature(view, frame) {
        SignatureCheck::Verified => Some(true),
        SignatureCheck::Unverified => Some(false),
        SignatureCheck::Stale => None,
        SignatureCheck::Forged(why) => {
            messenger.trust().directory.forgeries.record(why);
            if frame.serial().is_none() && is_control(frame, "ask") {
                explain_missing_keys(messenger, frame);
            }
            None
        }
    }
}

fn check_signature(view: &DirectoryView, frame: &Frame) -> SignatureCheck {
    let sender = frame.sender();
    let Some((node, member)) =
        sender.and_then(|sender| view.directory.members.get_key_value(&sender))
    else {
        return SignatureCheck::Unverified;
    };
    if frame.is_signed_by(&member.keys) {
        let is_current = member.state == MembershipState::Active && frame.serial().is_some();
        return if is_current {
            SignatureCheck::Verified
        } else {
            SignatureCheck::Stale
        };
    }
    let has_former_keys = member
        .previous_keys
        .is_some_and(|keys| frame.is_signed_by(&keys));
    if has_former_keys || is_from_before_joining(frame, member) {
        return SignatureCheck::Stale;
    }
    SignatureCheck::Forged(cause!(
        "message-unsigned",
        "a message on {exchange} in the name of {node} lacks its signature",
        exchange = frame.exchange.name(),
        node
    ))
}

fn is_from_before_joining(frame: &Frame, member: &DirectoryMember) -> bool {
    let before = member.joined_at - MAX_QUEUED_TIME..member.joined_at + TimeDelta::seconds(1);
    let may_be_queued = Utc::now() < member.joined_at + MAX_QUEUED_TIME;
    may_be_queued
        && frame.serial().is_none()
        && towpath_wire::decode_sent_at(frame).is_some_and(|at| before.contains(&at))
}

/// Refuses an unsigned request with a reason. A joined node that has lost its keys takes itself for
/// one that has never joined, and would otherwise blame whoever does not answer.
fn explain_missing_keys(messenger: &Messenger, frame: &Frame) {
    let Some(request) = decode_envelope(frame) else {
        return;
    };
    let reason = cause!(
        "keys-missing",
        "{node} has joined a monitor, but its state folder lacks its keys; run `towpath admin rekey {node}` on the monitor, and `towpath join` with the new token",
        node = request.source
    );
    messenger.reply_unsealed(
        &request,
        Body::Refusal(RequestRefusal {
            reason,
            gone: false,
        }),
    );
}

fn receiving(queue: &QueueRole, frame: &Frame) -> Option<Receiving> {
    let QueueRole::Durable(queue) = queue else {
        return None;
    };
    let key = ReplayKey {
        queue: queue.clone(),
        sender: frame.sender()?,
    };
    Some(Receiving {
        key,
        serial: frame.serial()?,
    })
}

/// Whether the message has been handled before. If it only seems so because its sender was restored
/// and repeats an old session, the sender is told which session to pass.
fn is_replay(messenger: &Messenger, Receiving { key, serial }: &Receiving) -> bool {
    let replays = &messenger.trust().replays;
    if !replays.has_seen(key, *serial) {
        return false;
    }
    if let Some(run) = replays.newer_session_to_report(key, *serial) {
        messenger.send_best_effort(&key.sender, Body::StaleSession { run });
    }
    true
}

async fn unseal(messenger: &Messenger, frame: Frame, may_request_key: bool) -> Option<Frame> {
    if !frame.is_sealed() {
        return Some(frame);
    }
    if may_request_key && let Some((id, source)) = frame.key_id().zip(frame.sender()) {
        return frame.unsealed_with(&share_key(messenger, source, id).await?);
    }
    frame.unsealed_for(messenger.node(), messenger.trust().keys()?)
}

/// Gets the key of another node's approved share, from the cache or else from that node.
async fn share_key(messenger: &Messenger, source: Name, id: KeyId) -> Option<ShareKey> {
    let trust = messenger.trust();
    let share = ShareId {
        source,
        share: id.share.clone(),
    };
    if !trust.view().directory.allows(&share, messenger.node()) {
        return None;
    }
    if let Some(cached) = trust.received_keys.get(&share, &id) {
        return cached;
    }
    let request = Body::ShareKeyRequest { key_id: id.clone() };
    let key = match messenger
        .request(&share.source, request, KEY_REQUEST_TIMEOUT)
        .await
    {
        Ok(Body::ShareKey(key)) => Some(key),
        _ => None,
    };
    trust.received_keys.insert(share, id, key.clone());
    key
}
