//! Who may read each message that this node sends.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use towpath_wire::{
    Body, Frame, Message, Name, Notice, Receipts, RowNotice, ShareId, SubscriberProgress, Summary,
    encode,
    trust::{FrameSerial, SealFor, ShareKey},
};

use super::{DirectoryView, Trust};

enum Readers<'a> {
    Anyone,
    Subscribers(ShareKey),
    Nodes(Vec<&'a Name>),
}

impl Trust {
    /// Encodes a message, and seals and signs it as far as that is called for.
    pub(crate) fn frame(&self, message: &Message, may_seal: bool) -> Result<Frame> {
        let view = self.view();
        let readers = if may_seal {
            self.readers(message, &view)
        } else {
            Readers::Anyone
        };
        self.frame_for(message, readers, &view)
    }

    /// The frames of a message of the outbox: one, but for receipts with reasons to a producer of another organisation.
    /// Those go whole to the monitor alone, and without their reasons to the producer.
    pub(crate) fn outbox_frames(&self, message: &Message) -> Result<Vec<Frame>> {
        let view = self.view();
        let readers = self.readers(message, &view);
        if let (Body::Receipts(receipts), Some(producer), Some(monitor)) =
            (&message.body, &message.to, self.monitor())
            && receipts.has_reasons()
            && producer != monitor
            && view.is_foreign_to(&self.node, producer)
        {
            let mut withheld = message.clone();
            withheld.body = Body::Receipts(receipts.with_reasons_withheld());
            let readers = match readers {
                Readers::Anyone => Readers::Anyone,
                _ => Readers::Nodes(vec![producer]),
            };
            return Ok(vec![
                self.frame_for(message, Readers::Nodes(vec![monitor]), &view)?,
                self.frame_for(&withheld, readers, &view)?,
            ]);
        }
        Ok(vec![self.frame_for(message, readers, &view)?])
    }

    pub(crate) fn must_seal(&self, message: &Message) -> bool {
        !matches!(self.readers(message, &self.view()), Readers::Anyone)
    }

    fn frame_for(
        &self,
        message: &Message,
        readers: Readers,
        view: &DirectoryView,
    ) -> Result<Frame> {
        let mut frame = encode(message)?;
        let Some(identity) = &self.identity else {
            let unjoined = "a share with access = \"approved\" needs its node to have joined a monitor; run `towpath join`";
            return matches!(readers, Readers::Anyone)
                .then_some(frame)
                .context(unjoined);
        };
        match readers {
            Readers::Anyone => {}
            Readers::Subscribers(key) => frame.seal(SealFor::Share(&key))?,
            Readers::Nodes(names) => {
                let keys = names
                    .into_iter()
                    .filter_map(|name| Some((name, view.directory.active_member(name)?.keys)));
                frame.seal(SealFor::Nodes(&Vec::from_iter(keys)))?;
            }
        }
        let (number, directory) = (
            self.signed.fetch_add(1, Relaxed) + 1,
            view.directory.version,
        );
        frame.sign(
            &identity.keys,
            FrameSerial {
                run: self.run.load(Relaxed),
                number,
                directory_version: directory,
            },
        );
        Ok(frame)
    }

    fn readers<'a>(&'a self, message: &'a Message, view: &'a DirectoryView) -> Readers<'a> {
        let to = message
            .to
            .as_ref()
            .filter(|to| view.directory.members.contains_key(to));
        let with_monitor = || Readers::Nodes(to.into_iter().chain(self.monitor()).collect());
        let needs_approval = |source: &Name, share: &Name| {
            view.directory.shares.contains_key(&ShareId {
                source: source.clone(),
                share: share.clone(),
            })
        };
        let is_protected = |share: &Name| {
            to.is_some_and(|source| match *source == self.node {
                true => self.protects(share),
                false => needs_approval(source, share),
            })
        };
        match &message.body {
            Body::Files(Notice { share, .. }) | Body::Rows(RowNotice { share, .. })
                if self.protects(share) =>
            {
                Readers::Subscribers(self.current_key(share, view))
            }
            // The outbox may still have summaries of a share that has left the config.
            Body::Summary(Summary { share, .. })
                if self.protects(share) || needs_approval(&self.node, share) =>
            {
                with_monitor()
            }
            Body::Receipts(Receipts { share, .. })
            | Body::Progress(SubscriberProgress { share, .. })
                if is_protected(share) =>
            {
                with_monitor()
            }
            Body::Files(_)
            | Body::Rows(_)
            | Body::Summary(_)
            | Body::Receipts(_)
            | Body::Progress(_) => Readers::Anyone,
            // A roll call must be answered even by a recipient whose keys have changed meanwhile.
            Body::Head(_)
            | Body::Heartbeat(_)
            | Body::Clock(_)
            | Body::DeliveryProbe(_)
            | Body::Directory(_)
            | Body::StaleSession { .. }
            | Body::Barrier => Readers::Anyone,
            _ if self.identity.is_none() => Readers::Anyone,
            Body::Letters(letters) => view
                .owner(&letters.route.address)
                .map_or(Readers::Anyone, |node| Readers::Nodes(vec![node])),
            Body::LetterReceipts(_) if to.is_some() => with_monitor(),
            // These may name files and quote rows.
            Body::Health(_) | Body::Log(_) | Body::Trails(_) | Body::ResendResponse(_) => {
                with_monitor()
            }
            // Another monitor would ask in vain for what follows them.
            Body::OutboxStart(_) | Body::OutboxHead(_) => with_monitor(),
            Body::CommandReport(_) if message.to.is_none() => with_monitor(),
            _ => to.map_or(Readers::Anyone, |node| Readers::Nodes(vec![node])),
        }
    }
}
