//! The gate for all that a node sends: decides who may read a message, and seals and signs it.

use anyhow::{Result, ensure};
use towpath_wire::trust::{SealFor, ShareKey};
use towpath_wire::{
    Body, Frame, Message, Name, Notice, Receipts, RowNotice, ShareId, SubscriberProgress, Summary,
    encode,
};

use super::policy::Trust;
use super::view::DirectoryView;

enum AllowedReaders<'a> {
    Anyone,
    /// The approved subscribers of a share, who can get this key.
    Subscribers(ShareKey),
    Nodes(Vec<&'a Name>),
}

/// Encodes a message, seals it if its content calls for that, and signs it if the node has keys.
pub(crate) fn frame(trust: &Trust, message: &Message) -> Result<Frame> {
    let view = trust.view();
    frame_for(
        trust,
        &view,
        message,
        allowed_readers(trust, &view, message),
    )
}

/// Like [`frame`], but anyone can read the result.
pub(crate) fn unsealed_frame(trust: &Trust, message: &Message) -> Result<Frame> {
    frame_for(trust, &trust.view(), message, AllowedReaders::Anyone)
}

/// The frames for a message of the outbox. That is one frame, except for receipts with reasons that go
/// to a producer of another organisation. Those go whole to the monitor alone, and without their
/// reasons to the producer.
pub(crate) fn outbox_frames(trust: &Trust, message: &Message) -> Result<Vec<Frame>> {
    let view = trust.view();
    let readers = allowed_readers(trust, &view, message);
    if let Body::Receipts(receipts) = &message.body
        && let Some(producer) = &message.to
        && let Some(monitor) = trust.monitor()
        && receipts.has_reasons()
        && producer != monitor
        && view.is_foreign_to(&trust.node, producer)
    {
        let mut without_reasons = message.clone();
        without_reasons.body = Body::Receipts(receipts.with_reasons_withheld());
        let readers = match readers {
            AllowedReaders::Anyone => AllowedReaders::Anyone,
            _ => AllowedReaders::Nodes(vec![producer]),
        };
        return Ok(vec![
            frame_for(trust, &view, message, AllowedReaders::Nodes(vec![monitor]))?,
            frame_for(trust, &view, &without_reasons, readers)?,
        ]);
    }
    Ok(vec![frame_for(trust, &view, message, readers)?])
}

/// Whether the message may leave the node only sealed.
pub(crate) fn must_seal(trust: &Trust, message: &Message) -> bool {
    !matches!(
        allowed_readers(trust, &trust.view(), message),
        AllowedReaders::Anyone
    )
}

fn frame_for(
    trust: &Trust,
    view: &DirectoryView,
    message: &Message,
    readers: AllowedReaders,
) -> Result<Frame> {
    let mut frame = encode(message)?;
    let Some(keys) = trust.keys() else {
        ensure!(
            matches!(readers, AllowedReaders::Anyone),
            "a share with access = \"approved\" needs its node to have joined a monitor; run `towpath join`"
        );
        return Ok(frame);
    };
    match readers {
        AllowedReaders::Anyone => {}
        AllowedReaders::Subscribers(key) => frame.seal(SealFor::Share(&key))?,
        AllowedReaders::Nodes(names) => {
            let with_keys = |name| Some((name, view.directory.active_member(name)?.keys));
            frame.seal(SealFor::Nodes(&Vec::from_iter(
                names.into_iter().filter_map(with_keys),
            )))?;
        }
    }
    frame.sign(keys, trust.serials.next(view.directory.version));
    Ok(frame)
}

fn allowed_readers<'a>(
    trust: &'a Trust,
    view: &'a DirectoryView,
    message: &'a Message,
) -> AllowedReaders<'a> {
    use AllowedReaders::{Anyone, Nodes, Subscribers};

    // Nothing can be sealed for a recipient that has not joined.
    let recipient = message
        .to
        .as_ref()
        .filter(|to| view.directory.members.contains_key(to));
    let recipient_and_monitor = || Nodes(recipient.into_iter().chain(trust.monitor()).collect());
    let is_listed = |source: &Name, share: &Name| {
        view.directory.shares.contains_key(&ShareId {
            source: source.clone(),
            share: share.clone(),
        })
    };
    let is_protected_at_recipient = |share: &Name| match recipient {
        Some(source) if *source == trust.node => trust.protects(share),
        Some(source) => is_listed(source, share),
        None => false,
    };
    match &message.body {
        Body::Files(Notice { share, .. }) | Body::Rows(RowNotice { share, .. })
            if trust.protects(share) =>
        {
            Subscribers(trust.current_key(share, view))
        }
        // The outbox may still have summaries of a share that has left the config.
        Body::Summary(Summary { share, .. })
            if trust.protects(share) || is_listed(&trust.node, share) =>
        {
            recipient_and_monitor()
        }
        Body::Receipts(Receipts { share, .. })
        | Body::Progress(SubscriberProgress { share, .. })
            if is_protected_at_recipient(share) =>
        {
            recipient_and_monitor()
        }
        Body::Files(_)
        | Body::Rows(_)
        | Body::Summary(_)
        | Body::Receipts(_)
        | Body::Progress(_) => Anyone,
        // A delivery probe must be answered even by a recipient whose keys have changed meanwhile.
        Body::DeliveryProbe(_) => Anyone,
        Body::Head(_)
        | Body::Heartbeat(_)
        | Body::Clock(_)
        | Body::Directory(_)
        | Body::StaleSession { .. }
        | Body::Barrier => Anyone,
        _ if trust.keys().is_none() => Anyone,
        Body::Letters(letters) => view
            .owner(&letters.route.address)
            .map_or(Anyone, |node| Nodes(vec![node])),
        Body::LetterReceipts(_) if recipient.is_some() => recipient_and_monitor(),
        // These may name files and quote rows.
        Body::Health(_) | Body::Log(_) | Body::Trails(_) | Body::ResendResponse(_) => {
            recipient_and_monitor()
        }
        // Another monitor that read these would request the sealed messages after them, in vain.
        Body::OutboxStart(_) | Body::OutboxHead(_) => recipient_and_monitor(),
        Body::CommandReport(_) if message.to.is_none() => recipient_and_monitor(),
        _ => recipient.map_or(Anyone, |node| Nodes(vec![node])),
    }
}
