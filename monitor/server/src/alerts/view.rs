//! The board as one [`AccessScope`] sees it. The console has no other way to the board.
//!
//! An alert belongs to the node that it is about. What is out of scope answers as if it did not exist.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use chrono::Utc;
use tokio::sync::MutexGuard;
use towpath_wire::{Name, ShareId};
use towpath_words::Voice;

use super::{
    Alert, AlertEventKind, AlertState, KnownNode, Presence, Silence, Step,
    alert::EventAuthor,
    audience::Roster,
    expect,
    flaws::{self, Flaw},
    names::Network,
    readings, rules,
    settings::{self, EffectiveSettings},
};
use crate::{Monitor, access_scope::AccessScope};

/// It holds the board's lock, so nothing is judged while it lives.
pub(crate) struct BoardView<'a> {
    monitor: &'a Monitor,
    board: MutexGuard<'a, AlertState>,
    setup: Arc<EffectiveSettings>,
    scope: &'a AccessScope,
}

/// What a form may offer.
#[derive(Default)]
pub(crate) struct KnownNames {
    pub(crate) shares: BTreeSet<String>,
    /// Disks, processes, shares, subscriptions, mailboxes and expectations.
    pub(crate) subjects: BTreeSet<String>,
}

impl Monitor {
    pub(crate) async fn board_view<'a>(&'a self, scope: &'a AccessScope) -> BoardView<'a> {
        let board = self.board.lock().await;
        BoardView {
            monitor: self,
            board,
            setup: self.setup(),
            scope,
        }
    }
}

impl BoardView<'_> {
    fn organisation(&self) -> Option<&str> {
        self.scope
            .organisation()
            .map(|organisation| organisation.name.as_str())
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = (&Name, &KnownNode)> {
        self.board
            .nodes
            .iter()
            .filter(|(name, _)| self.scope.has_node(name))
    }

    pub(crate) fn node(&self, name: &Name) -> Option<&KnownNode> {
        self.board
            .nodes
            .get(name)
            .filter(|_| self.scope.has_node(name))
    }

    /// `None` for a node that has not been heard of.
    pub(crate) fn presence(&self, name: &Name) -> Option<Presence> {
        Some(self.board.presence(name, self.node(name)?, Utc::now()))
    }

    /// Whether a node in the scope can know that it has all of this share. It says no more of another's producer.
    pub(crate) fn presence_of_source(&self, share: &ShareId) -> Option<Presence> {
        let source = &share.source;
        let presence = self
            .board
            .presence(source, self.board.nodes.get(source)?, Utc::now());
        match self.scope.organisation() {
            Some(own) if !own.nodes.contains(source) => {
                let is_heard = presence == Presence::Heard;
                own.subscribed.contains(share).then_some(if is_heard {
                    presence
                } else {
                    Presence::Unknown
                })
            }
            _ => Some(presence),
        }
    }

    /// The nodes outside the scope that receive a share of a node inside it.
    pub(crate) fn outside_receivers(&self) -> BTreeSet<(ShareId, Name)> {
        let mut receivers = BTreeSet::new();
        for (node, known) in self
            .board
            .nodes
            .iter()
            .filter(|(node, _)| !self.scope.has_node(node))
        {
            for feed in &known.health.subscriptions {
                let share = feed
                    .from
                    .parse()
                    .ok()
                    .filter(|share: &ShareId| self.scope.has_node(&share.source));
                receivers.extend(
                    share
                        .filter(|_| !super::readings::is_barred(feed))
                        .map(|share| (share, node.clone())),
                );
            }
        }
        receivers
    }

    pub(crate) fn open_alerts(&self) -> impl Iterator<Item = &Alert> {
        self.board
            .open
            .values()
            .filter(|alert| self.scope.has_node(&alert.key.node))
    }

    /// The board has an open alert's latest value.
    pub(crate) fn latest<'a>(&'a self, saved: &'a Alert) -> &'a Alert {
        self.board
            .open
            .get(&saved.key)
            .filter(|open| open.id == saved.id)
            .unwrap_or(saved)
    }

    pub(crate) fn state(&self, alert: &Alert) -> &'static str {
        let now = Utc::now();
        match alert.closed_at {
            Some(_) if alert.last(AlertEventKind::Ended).is_some() => "ended",
            Some(_) => "recovered",
            None if alert.acknowledged_by.is_some() => "acknowledged",
            None if self
                .board
                .silences
                .iter()
                .any(|silence| silence.covers(alert, &self.setup, now)) =>
            {
                "silenced"
            }
            None if alert.is_inhibited(self.scope, now) => "suppressed",
            None => "firing",
        }
    }

    /// An organisation gets no step that tells of others' nodes or contacts, nor the names of others' users.
    pub(crate) fn steps(&self, alert: &Alert, voice: Voice) -> Vec<Step> {
        let mut steps = alert.steps.clone();
        let Some(organisation) = self.organisation() else {
            return steps;
        };
        let has_outside_source = alert
            .source()
            .is_some_and(|source| !self.scope.has_node(source));
        steps.retain(|step| match step.what {
            AlertEventKind::Suppressed => !has_outside_source,
            AlertEventKind::Escalated => {
                step.note
                    == settings::qualified(settings::unqualified(&step.note), Some(organisation))
            }
            _ => true,
        });
        for step in steps
            .iter_mut()
            .filter(|step| step.by.is_some() && step.organisation.as_deref() != Some(organisation))
        {
            let author = match step.organisation {
                Some(_) => voice.say("somebody outside your organisation"),
                None => voice.say("the network's staff"),
            };
            step.by = Some(author.to_owned());
            // The note of a silence for the whole network may be about anybody.
            if step.what == AlertEventKind::Silenced || step.organisation.is_some() {
                step.note.clear();
            }
            step.organisation = None;
        }
        steps
    }

    /// An organisation sees its own, and the network's that name one of its nodes.
    pub(crate) fn silences(&self, voice: Voice) -> Vec<Silence> {
        let is_visible = |silence: &&Silence| match (&silence.organisation, &silence.node) {
            (None, Some(node)) => self.scope.has_node(node),
            _ => self.may_end(silence),
        };
        let lasting = self
            .board
            .silences
            .iter()
            .filter(is_visible)
            .filter(|silence| silence.until > Utc::now());
        let mut silences = Vec::from_iter(lasting.cloned());
        for silence in silences.iter_mut().filter(|silence| !self.may_end(silence)) {
            silence.by = voice.say("the network's staff").to_owned();
        }
        silences
    }

    fn may_end(&self, silence: &Silence) -> bool {
        self.organisation()
            .is_none_or(|own| silence.organisation.as_deref() == Some(own))
    }

    pub(crate) fn flaws(&self, voice: Voice) -> Vec<Flaw> {
        let network = Network::new(&self.setup.config, &self.board.nodes, self.scope, voice);
        flaws::all(
            Roster::of(&self.setup, self.organisation()),
            &network,
            voice,
        )
    }

    /// Of one node, or of all in the scope.
    pub(crate) fn known_names(&self, only: Option<&Name>) -> KnownNames {
        let mut names = KnownNames::default();
        let is_meant =
            |node: &Name| self.scope.has_node(node) && only.is_none_or(|only| only == node);
        for (node, known) in self.nodes().filter(|(node, _)| is_meant(node)) {
            for reading in readings::of_health(node, &known.health, known.heard_at) {
                names
                    .subjects
                    .extend(rules::names_of(&reading.key, reading.share.as_ref()));
                names
                    .shares
                    .extend(reading.share.map(|share| share.to_string()));
            }
        }
        for expectation in &self.setup.all.expectations {
            let key = expect::key(expectation);
            if is_meant(&key.node) {
                names
                    .subjects
                    .extend(rules::names_of(&key, Some(&expectation.share)));
            }
        }
        names.subjects.remove("");
        names
    }

    pub(crate) async fn acknowledge(&mut self, id: i64, by: &str, note: &str) -> Result<()> {
        let organisation = self
            .scope
            .organisation()
            .map(|organisation| organisation.name.as_str());
        let is_meant = |alert: &&mut Alert| alert.id == id && self.scope.has_node(&alert.key.node);
        if let Some(alert) = self.board.open.values_mut().find(is_meant) {
            alert.acknowledge(
                EventAuthor {
                    name: by,
                    organisation,
                },
                note,
                Utc::now(),
            );
        }
        self.save().await
    }

    /// Gives the silence its id, and the scope's organisation.
    pub(crate) async fn add_silence(&mut self, mut silence: Silence) -> Result<Silence> {
        let now = Utc::now();
        silence.id = now
            .timestamp_millis()
            .max(self.board.silences.last().map_or(0, |last| last.id + 1));
        silence.organisation = self.organisation().map(str::to_owned);
        let all = self
            .board
            .silences
            .iter()
            .cloned()
            .chain([silence.clone()])
            .collect();
        self.board
            .set_silences(&self.monitor.node.store, all, &self.setup, now)
            .await?;
        Ok(silence)
    }

    /// Returns the silence, if the scope had it to end.
    pub(crate) async fn end_silence(&mut self, id: i64) -> Result<Option<Silence>> {
        let silences = self.board.silences.iter().cloned();
        let (mut ended, others): (Vec<_>, _) =
            silences.partition(|silence| silence.id == id && self.may_end(silence));
        self.board
            .set_silences(&self.monitor.node.store, others, &self.setup, Utc::now())
            .await?;
        Ok(ended.pop())
    }

    /// Returns whether the scope had the node.
    pub(crate) async fn forget(&mut self, node: &Name) -> Result<bool> {
        let was_known = self.scope.has_node(node) && self.board.forget(node, Utc::now());
        self.save().await.map(|()| was_known)
    }

    async fn save(&mut self) -> Result<()> {
        self.board
            .save(&self.monitor.node.store, &self.monitor.pager)
            .await
    }
}
