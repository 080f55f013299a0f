//! Which of the messages that come are believed, and unsealing them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use chrono::{TimeDelta, Utc};
use tokio::time::timeout;
use towpath_bus::{Ack, Delivery};
use towpath_wire::{
    Body, Cause, Exchange, Frame, InvalidValue, Message, Name, RequestRefusal, cause, decode,
    decode_envelope,
    mail::{DeliveryProbe, LetterBatch},
    status::ForgerySummary,
    trust::{DirectoryMember, MembershipState},
};

use super::{DirectoryView, Trust};
use crate::{Messenger, lock};

/// For a directory that a message's sender has already.
const PATIENCE: Duration = Duration::from_secs(2);
/// After such a wait in vain, no message is worth another for this long.
const RESPITE: Duration = Duration::from_secs(10);
const REMEMBERED: Duration = Duration::from_secs(600);

/// A message that is no forgery and no replay. It may still break the format.
pub struct Incoming {
    /// Unsealed.
    pub frame: Frame,
    pub message: Result<Message, InvalidValue>,
    pub ack: Ack,
}

#[derive(Default)]
pub(super) struct Suspicions {
    forgeries: Option<(Instant, ForgerySummary)>,
    waited_in_vain: Option<Instant>,
}

impl Suspicions {
    pub(super) fn recent(&self) -> Option<ForgerySummary> {
        self.forgeries
            .clone()
            .filter(|(at, _)| at.elapsed() < REMEMBERED)
            .map(|(_, forgeries)| forgeries)
    }
}

enum Verdict {
    Verified,
    /// Its sender has never joined, so the broker's word is all that there is.
    Unverified,
    /// It is from before its sender joined or was re-keyed, or its sender is disabled.
    Stale,
    Forged(Cause),
}

impl Messenger {
    /// `None` if it is not to be acted on; it has been acknowledged then. The queue of replies has no `queue`,
    /// and a temporary one an empty name.
    pub(crate) async fn admit(
        &self,
        queue: Option<Arc<str>>,
        Delivery { frame, ack }: Delivery,
    ) -> Option<Incoming> {
        let trust = self.trust();
        let (view, sender, serial) = (trust.view_for(&frame).await, frame.sender(), frame.serial());
        let is_control = |kind| {
            frame.exchange == Exchange::Control && frame.routing_key.split('.').skip(2).eq([kind])
        };
        let (is_join, is_outrun) = (is_control("join"), is_control("outrun"));
        let member = sender
            .as_ref()
            .and_then(|sender| view.directory.members.get(sender))
            .filter(|_| !is_join);
        let is_verified = match member.map_or(Verdict::Unverified, |member| judge(&frame, member)) {
            Verdict::Verified => true,
            Verdict::Unverified => false,
            Verdict::Stale => return refuse(ack),
            Verdict::Forged(why) => {
                trust.note_forgery(why);
                if serial.is_none() && is_control("ask") {
                    self.refuse_unsigned(&frame);
                }
                return refuse(ack);
            }
        };
        // It counts whatever its own run, since both nodes may have been restored. A replay of it changes nothing.
        if is_outrun {
            if is_verified
                && let Ok(Message {
                    body: Body::StaleSession { run },
                    ..
                }) = decode(&frame)
            {
                // If this fails, the node is told again.
                let _ = trust.pass_run(run).await;
            }
            return refuse(ack);
        }
        let place = queue
            .clone()
            .filter(|queue| !queue.is_empty())
            .zip(sender.clone())
            .zip(serial)
            .filter(|_| is_verified);
        if let Some((place, serial)) = place
            .as_ref()
            .filter(|(place, serial)| trust.replays.has_seen(place, *serial))
        {
            if let Some(run) = trust.replays.run_to_tell(place, *serial) {
                self.send_best_effort(&place.1, Body::StaleSession { run });
            }
            return refuse(ack);
        }
        let unsealed = match (frame.key_id().zip(sender), trust.keys()) {
            _ if !frame.is_sealed() => Some(frame),
            // The queue of replies must not wait for a reply.
            (Some((id, source)), _) if is_verified && queue.is_some() => self
                .share_key(source, id)
                .await
                .and_then(|key| frame.unsealed_with(&key)),
            (_, keys) => keys.and_then(|keys| frame.unsealed_for(&trust.node, keys)),
        };
        // It is not for this node, or not for the keys that it has now. What is missed is made up for, as any loss is.
        let Some(frame) = unsealed else {
            return refuse(ack);
        };

        let message = decode(&frame).map(|mut message| {
            message.is_verified = is_verified;
            message
        });
        if is_join
            != message
                .as_ref()
                .is_ok_and(|message| matches!(message.body, Body::Join(_)))
        {
            return refuse(ack);
        }
        if let Some(why) = message
            .as_ref()
            .ok()
            .and_then(|message| view.impersonation(message))
        {
            trust.note_forgery(why);
            return refuse(ack);
        }
        let ack = match (place, &message) {
            // An order is carried out at most once, whatever happens next.
            (
                Some((place, serial)),
                Ok(Message {
                    body: Body::RemoteCommand(_),
                    ..
                }),
            ) => {
                trust.replays.note(place, serial);
                if trust.replays.save(&trust.store).await.is_err() {
                    return refuse(ack);
                }
                ack
            }
            (Some((place, serial)), _) => {
                let trust = trust.clone();
                ack.on_done(move || trust.replays.note(place, serial))
            }
            _ => ack,
        };
        Some(Incoming {
            frame,
            message,
            ack,
        })
    }

    /// A joined node that has lost its keys takes itself for one that never joined, and would blame whoever is silent.
    fn refuse_unsigned(&self, frame: &Frame) {
        let Some(request) = decode_envelope(frame) else {
            return;
        };
        let reason = cause!(
            "keys-missing",
            "{node} has joined a monitor, but its state folder lacks its keys; run `towpath admin rekey {node}` on the monitor, and `towpath join` with the new token",
            node = request.source
        );
        let refusal = Body::Refusal(RequestRefusal {
            reason,
            gone: false,
        });
        let mut reply = Message::new(self.trust().node.clone(), Some(request.source), refusal);
        reply.reply_to = Some(request.id);
        if let Ok(unsealed) = self.trust().frame(&reply, false) {
            self.send_later(unsealed);
        }
    }
}

fn refuse(ack: Ack) -> Option<Incoming> {
    ack.done();
    None
}

fn judge(frame: &Frame, member: &DirectoryMember) -> Verdict {
    let is_from_before_joining = || {
        let before =
            member.joined_at - TimeDelta::days(7)..member.joined_at + TimeDelta::seconds(1);
        let may_be_queued = Utc::now() < member.joined_at + TimeDelta::days(7);
        may_be_queued
            && frame.serial().is_none()
            && towpath_wire::decode_sent_at(frame).is_some_and(|at| before.contains(&at))
    };
    if frame.is_signed_by(&member.keys) {
        if member.state == MembershipState::Active && frame.serial().is_some() {
            Verdict::Verified
        } else {
            Verdict::Stale
        }
    } else if member
        .previous_keys
        .is_some_and(|keys| frame.is_signed_by(&keys))
        || is_from_before_joining()
    {
        Verdict::Stale
    } else {
        let sender = frame
            .sender()
            .as_ref()
            .map(Name::to_string)
            .unwrap_or_default();
        Verdict::Forged(cause!(
            "message-unsigned",
            "a message on {exchange} in the name of {node} lacks its signature",
            exchange = frame.exchange.name(),
            node = sender
        ))
    }
}

impl DirectoryView {
    /// Why a node may not speak for the mailbox that a message names.
    pub fn impersonation(&self, message: &Message) -> Option<Cause> {
        let address = match &message.body {
            Body::Letters(LetterBatch { route: line, .. })
            | Body::DeliveryProbe(DeliveryProbe { route: line, .. }) => &line.from,
            Body::LetterReceipts(receipts) => &receipts.route.address,
            Body::Trails(trails) => &trails.from,
            _ => return None,
        };
        let owner = self
            .owner(address)
            .filter(|owner| **owner != message.source)?;
        Some(cause!(
            "letter-in-others-name",
            "{node} has written in the name of {address}, which is a mailbox of {owner}",
            node = message.source,
            address,
            owner
        ))
    }
}

impl Trust {
    /// A sender may have heard of a new member or a new approval a moment before this node does.
    async fn view_for(&self, frame: &Frame) -> Arc<DirectoryView> {
        let version = frame.serial().map_or(0, |serial| serial.directory_version);
        // A node that is joining, or a monitor that has been restored, learns the rest from the messages themselves.
        let is_behind =
            |view: &DirectoryView| view.signed.is_some() && view.directory.version < version;
        let may_wait = || {
            lock(&self.suspicions)
                .waited_in_vain
                .is_none_or(|at| at.elapsed() > RESPITE)
        };
        if is_behind(&self.view()) && self.monitor() != Some(&self.node) && may_wait() {
            let has_come = timeout(PATIENCE, self.watch().wait_for(|view| !is_behind(view)))
                .await
                .is_ok();
            lock(&self.suspicions).waited_in_vain = (!has_come).then(Instant::now);
        }
        self.view()
    }

    pub(super) fn note_forgery(&self, last: Cause) {
        let mut suspicions = lock(&self.suspicions);
        let count = suspicions.recent().map_or(0, |recent| recent.count) + 1;
        if count.is_power_of_two() {
            tracing::warn!("forgery number {count} was refused: {last}");
        }
        suspicions.forgeries = Some((Instant::now(), ForgerySummary { count, last }));
    }
}
