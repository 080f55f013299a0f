//! Gives waiting copies to the broker, each line's in their turn.

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::unix::fs::FileExt,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::timeout_at;
use towpath_bus::Fate;
use towpath_cargo::LARGEST;
use towpath_node::{blocking, crash, lock};
use towpath_store::{Batch, now};
use towpath_wire::{
    Body, Cause, Frame, MAX_PACKET, Message, cause, grouped,
    mail::{Heading, LetterId, Letters, Line, Piece, Stage},
};

use super::{
    RouteBackoff,
    copies::{DeliveryTable, MailDelivery},
    letters::StoredLetter,
    spool::MAX_INLINE_SIZE,
};
use crate::{mailbox::Mailbox, ranges::ByteRanges, retention::SENDER_RETENTION, time};

const LINES_AT_ONCE: usize = 8;
/// What one line posts in one round: this many copies, or about this many bytes. A letter that is too large
/// to be a cargo message takes that much in each round, and lets the others pass meanwhile.
const ROUND: (u32, u64) = (500, 2 << 20);
const RESTS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(10)];
/// A mailbox that is starting for the first time has this long to make its queue, in milliseconds.
const GRACE: u64 = 3000;

pub(crate) async fn run(mailbox: Arc<Mailbox>) -> Result<()> {
    let (out, mut resting, mut mark) = (&mailbox.out, HashMap::<Line, RouteBackoff>::new(), 0);
    loop {
        // A receipt that came before its queue was made would be lost.
        out.listening
            .subscribe()
            .wait_for(|listening| *listening)
            .await
            .map(drop)?;
        drop(out.gate.read().await);
        let mut lines = out.deliveries.waiting_lines().await?;
        resting.retain(|line, _| lines.iter().any(|(waiting, _)| waiting == line));
        lock(&out.obstacles)
            .retain(|(address, _), _| resting.keys().any(|line| line.address == *address));
        lines.retain(|(line, _)| {
            resting
                .get(line)
                .is_none_or(|rest| rest.next_try(RESTS) <= Instant::now())
        });
        if lines.is_empty() {
            let next = resting.values().map(|rest| rest.next_try(RESTS)).min();
            let _ = timeout_at(
                next.unwrap_or(Instant::now() + RESTS[1]).into(),
                out.to_post.notified(),
            )
            .await;
        }
        for urgent in [true, false] {
            mark = now().max(mark + 1);
            let chosen = Vec::from_iter(
                lines
                    .iter()
                    .filter(|(line, _)| line.urgent == urgent)
                    .take(LINES_AT_ONCE),
            );
            let rounds = chosen.iter().map(|(line, seen_at)| {
                post(&mailbox, line, *seen_at, resting.contains_key(line), mark)
            });
            for ((line, _), fate) in chosen.iter().zip(join_all(rounds).await) {
                match fate {
                    Ok(Fate::Taken) => _ = resting.remove(line),
                    Ok(_) => {
                        _ = resting.insert(
                            line.clone(),
                            RouteBackoff::after(resting.get(line), Instant::now()),
                        )
                    }
                    Err(error) => mailbox.node().post.unless_disconnected(error).await?,
                }
            }
        }
    }
}

/// One round on one line. Returns `Taken` unless the line had better rest.
async fn post(
    mailbox: &Arc<Mailbox>,
    line: &Line,
    seen_at: i64,
    is_wary: bool,
    mark: i64,
) -> Result<Fate> {
    let out = &mailbox.out;
    let copies = out.deliveries.waiting(line, ROUND.0).await?;
    let records = out
        .letters
        .numbered(copies.iter().map(|copy| copy.letter))
        .await?;
    let mut load = PublishRound::new(mailbox, copies, records).await?;
    let view = mailbox.node().trust.view();
    if let Some(owner) = view
        .owner(&line.address)
        .filter(|owner| view.directory.active(owner).is_none())
    {
        load.fail_all(&cause!(
            "recipient-disabled",
            "{address} is a mailbox of {owner}, which is disabled or removed; ask an admin of the monitor",
            address = line.address,
            owner
        ));
    }
    let (packer, packed_line) = (mailbox.clone(), line.clone());
    // After a refusal, one packet is enough to see whether there is room.
    let (mut load, packets) = blocking(move || {
        load.pack(&packer, &packed_line, is_wary)
            .map(|packets| (load, packets))
    })
    .await?;
    let frames = Vec::from_iter(packets.iter().map(|packet| packet.frame.clone()));
    let fates = mailbox.node().post.bus().hand_over(&frames).await?;
    crash::point("letters-posted");

    // What follows a refused packet is posted again, so that the order holds.
    let taken = fates
        .iter()
        .take_while(|fate| **fate == Fate::Taken)
        .count();
    packets[..taken]
        .iter()
        .for_each(|packet| load.note_posted(packet, mark));
    let (fate, mut batch) = (
        fates.get(taken).copied().unwrap_or(Fate::Taken),
        Batch::default(),
    );
    if taken > 0 {
        batch.push(out.deliveries.set_seen(&line.address));
    }
    // A broker that has lost its data has no queue for a mailbox until that runs again.
    let is_known = taken > 0
        || view.owner(&line.address).is_some()
        || seen_at > now() - SENDER_RETENTION
        || lock(&mailbox.service.addresses).contains(&line.address);
    let obstacle = match fate {
        Fate::Refused => Some(cause!("queue-is-full", "is full")),
        Fate::Unrouted if is_known => Some(cause!("queue-is-gone", "is gone from the broker")),
        _ => None,
    };
    let obstacle = obstacle.map(|what| {
        cause!(
            "letters-wait",
            "the queue of {address} {what}, so its letters wait here; check that {address} is running",
            address = line.address,
            what
        )
    });
    match (obstacle, (line.address.clone(), line.urgent)) {
        (Some(obstacle), key) => drop(lock(&out.obstacles).insert(key, obstacle)),
        (None, key) => drop(lock(&out.obstacles).remove(&key)),
    }
    if fate == Fate::Unrouted && !is_known {
        load.note_unknown(&mailbox.config);
        batch.push(out.deliveries.add_addresses(mailbox.config.gateway.iter()));
    }

    let changed = Vec::from_iter(load.changed.into_values());
    let has_ended_some = changed
        .iter()
        .any(|copy| copy.stage == Stage::Failed || copy.address != line.address);
    if !changed.is_empty() {
        batch.push(DeliveryTable::advance(Stage::Waiting, &changed));
        let moved_on = changed.iter().filter(|copy| copy.stage != Stage::Waiting);
        mailbox.add_trails(&mut batch, load.records.values(), moved_on);
        mailbox.store().commit(batch).await?;
        out.to_file.notify_one();
        out.to_call.notify_one();
    }
    Ok(if has_ended_some { Fate::Taken } else { fate })
}

/// The copies of one round, with all that it takes to post them.
struct PublishRound {
    copies: Vec<MailDelivery>,
    /// How many of them fit the round.
    fitting: usize,
    records: HashMap<i64, StoredLetter>,
    contents: HashMap<i64, Bytes>,
    predecessors: HashMap<i64, Vec<LetterId>>,
    /// By their place among `copies`.
    changed: HashMap<usize, MailDelivery>,
}

struct PackedFrame {
    frame: Frame,
    /// For each piece: its copy's place, and its first byte and the one after its last.
    pieces: Vec<(usize, u64, u64)>,
}

impl PublishRound {
    async fn new(
        mailbox: &Mailbox,
        copies: Vec<MailDelivery>,
        records: Vec<StoredLetter>,
    ) -> Result<Self> {
        let records: HashMap<_, _> = records
            .into_iter()
            .map(|record| (record.seq, record))
            .collect();
        let (mut bytes, mut huge) = (0, 0);
        let fits = |copy: &&MailDelivery| {
            let has_room = bytes < ROUND.1;
            match records[&copy.letter].letter.size {
                size if size <= LARGEST as u64 => bytes += size,
                _ => huge += 1,
            }
            has_room && huge <= 4
        };
        let fitting = &copies[..copies.iter().take_while(fits).count()];
        let (contents, predecessors) = tokio::try_join!(
            mailbox
                .out
                .letters
                .contents(fitting.iter().map(|copy| copy.letter)),
            mailbox.out.deliveries.predecessors(fitting)
        )?;
        let (fitting, contents) = (fitting.len(), HashMap::from_iter(contents));
        Ok(Self {
            copies,
            fitting,
            records,
            contents,
            predecessors,
            changed: HashMap::new(),
        })
    }

    fn pack(&mut self, mailbox: &Mailbox, line: &Line, only_one: bool) -> Result<Vec<PackedFrame>> {
        let (node, mut pieces) = (mailbox.node(), Vec::new());
        for place in 0..self.fitting {
            match self.cut(mailbox, &self.copies[place]) {
                Ok(some) => pieces.extend(some.into_iter().map(|piece| (place, piece))),
                Err(error) => {
                    let why = cause!(
                        "own-copy-unreadable",
                        "the node's own copy of it cannot be read: {why}; check its state folder",
                        why = error
                    );
                    self.changed.insert(
                        place,
                        self.copies[place]
                            .clone()
                            .moved_on(Stage::Failed, Some(why)),
                    );
                }
            }
        }
        let groups = grouped(pieces, node.packet_size as usize, |(_, piece)| {
            piece.weight()
        });
        let pack = |group: Vec<(usize, Piece)>| {
            let span = |(place, piece): &(usize, Piece)| {
                (
                    *place,
                    piece.offset,
                    piece.offset + piece.bytes.len() as u64,
                )
            };
            let pieces = group.iter().map(span).collect();
            let letters = Letters::new(
                line.clone(),
                group.into_iter().map(|(_, piece)| piece).collect(),
            );
            Ok(PackedFrame {
                frame: node.post.frame(&Message::new(
                    node.name.clone(),
                    None,
                    Body::Letters(letters),
                ))?,
                pieces,
            })
        };
        groups
            .into_iter()
            .take(if only_one { 1 } else { usize::MAX })
            .map(pack)
            .collect()
    }

    /// The pieces of a copy that go in this round.
    fn cut(&self, mailbox: &Mailbox, copy: &MailDelivery) -> io::Result<Vec<Piece>> {
        let letter = &self.records[&copy.letter].letter;
        let heading = Heading {
            id: copy.id.clone(),
            name: if copy.id == letter.id {
                letter.name.clone()
            } else {
                letter.name.tagged(&format!("for-{}", copy.recipient))
            },
            size: letter.size,
            hash: letter.hash.unwrap_or_default(),
            deadline: Some(time(copy.deadline)),
            after: self
                .predecessors
                .get(&copy.seq)
                .cloned()
                .unwrap_or_default(),
        };
        let empty = Piece {
            heading,
            offset: 0,
            bytes: Bytes::new(),
        };
        let length =
            (mailbox.node().packet_size as usize).min(MAX_PACKET as usize - empty.weight());
        let most = if letter.size <= LARGEST as u64 {
            usize::MAX
        } else {
            (ROUND.1 as usize).div_ceil(length)
        };
        let file = (letter.size > MAX_INLINE_SIZE)
            .then(|| File::open(mailbox.service.spool.path(copy.letter)))
            .transpose()?;
        let read = |(offset, length): (u64, usize)| {
            let bytes = match (&file, self.contents.get(&copy.letter)) {
                (Some(file), _) => {
                    let mut bytes = vec![0; length];
                    file.read_exact_at(&mut bytes, offset)
                        .map(|()| bytes.into())?
                }
                (_, Some(all)) => all.slice(offset as usize..offset as usize + length),
                _ => return Err(io::ErrorKind::NotFound.into()),
            };
            Ok(Piece {
                offset,
                bytes,
                ..empty.clone()
            })
        };
        copy.unsent
            .clone()
            .unwrap_or(ByteRanges::all(letter.size))
            .pieces(length)
            .take(most)
            .map(read)
            .collect()
    }

    fn note_posted(&mut self, packet: &PackedFrame, mark: i64) {
        for &(place, from, to) in &packet.pieces {
            let copy = self
                .changed
                .entry(place)
                .or_insert_with(|| self.copies[place].clone());
            let unsent = copy
                .unsent
                .get_or_insert_with(|| ByteRanges::all(self.records[&copy.letter].letter.size));
            unsent.remove(from, to);
            if unsent.is_empty() {
                *copy = MailDelivery {
                    unsent: None,
                    mark: Some(mark),
                    ..copy.clone().moved_on(Stage::Posted, None)
                };
            }
        }
    }

    fn fail_all(&mut self, why: &Cause) {
        let failed = self
            .copies
            .iter()
            .map(|copy| copy.clone().moved_on(Stage::Failed, Some(why.into())));
        (self.changed, self.fitting) = (failed.enumerate().collect(), 0);
    }

    /// No mailbox has the line's address.
    fn note_unknown(&mut self, settings: &towpath_config::Mailbox) {
        for (place, copy) in self.copies.iter().cloned().enumerate() {
            let gateway = settings
                .gateway
                .clone()
                .filter(|gateway| *gateway != settings.address && *gateway != copy.address);
            let changed = match gateway.filter(|_| copy.address.is_alias()) {
                // A gateway can read the envelope. For any other address it needs a file that names it.
                Some(address)
                    if self.records[&copy.letter]
                        .letter
                        .enveloped
                        .contains(&copy.recipient) =>
                {
                    MailDelivery { address, ..copy }
                }
                Some(address) => MailDelivery {
                    address,
                    id: copy.id.on_behalf_of(&copy.recipient),
                    ..copy
                },
                None if now().abs_diff(copy.taken_at) < GRACE => continue,
                None => {
                    let or_else = if copy.address.is_alias() {
                        cause!("advice-gateway", ", or set a `gateway`")
                    } else {
                        Cause::default()
                    };
                    let why = cause!(
                        "unknown-address",
                        "unknown address: no mailbox on this broker has {address}; check its spelling, and that its node has run at least once{advice}",
                        address = copy.address,
                        advice = or_else
                    );
                    copy.moved_on(Stage::Failed, Some(why))
                }
            };
            self.changed.insert(place, changed);
        }
    }
}
