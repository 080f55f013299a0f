//! The alert state as one [`AccessScope`] sees it. The console has no other way to that state.
//!
//! An alert belongs to the node that it is about. Whatever is outside the scope is treated as if it
//! did not exist.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use chrono::{DateTime, Utc};
use tokio::sync::MutexGuard;
use towpath_access::AccessScope;
use towpath_pager::Pager;
use towpath_store::Store;
use towpath_wire::{Name, ShareId};
use towpath_words::Locale;

use crate::alert::{Alert, AlertEventKind, AlertHistoryEvent, EventAuthor};
use crate::key::{AlertKey, qualified_name, unqualified_name};
use crate::nodes::{KnownNode, NodePresence};
use crate::settings::{EffectiveSettings, KnownNames};
use crate::settings_checks::{self, SettingsProblem};
use crate::silence::Silence;
use crate::state::AlertState;
use crate::{readings, storage};

/// Reads and changes the nodes, alerts and silences in one scope.
///
/// The view holds the state's lock, so nothing is evaluated until it is dropped.
pub struct AlertsView<'a> {
    state: MutexGuard<'a, AlertState>,
    settings: Arc<EffectiveSettings>,
    scope: &'a AccessScope,
    store: &'a Store,
    pager: &'a Pager,
}

impl<'a> AlertsView<'a> {
    pub(crate) fn new(
        state: MutexGuard<'a, AlertState>,
        settings: Arc<EffectiveSettings>,
        scope: &'a AccessScope,
        store: &'a Store,
        pager: &'a Pager,
    ) -> Self {
        Self {
            state,
            settings,
            scope,
            store,
            pager,
        }
    }

    /// The nodes in the scope that have sent a heartbeat or a report.
    pub fn nodes(&self) -> impl Iterator<Item = (&Name, &KnownNode)> {
        self.state
            .nodes
            .iter()
            .filter(|(name, _)| self.scope.has_node(name))
    }

    pub fn node(&self, name: &Name) -> Option<&KnownNode> {
        self.state
            .nodes
            .get(name)
            .filter(|_| self.scope.has_node(name))
    }

    /// Whether a node's last report is current. Returns `None` for a node that is not known.
    pub fn presence(&self, name: &Name) -> Option<NodePresence> {
        Some(self.state.presence(name, self.node(name)?, Utc::now()))
    }

    /// The presence of a share's producer, which says whether a subscriber can know that it has all
    /// of the share.
    ///
    /// About another organisation's producer, a subscriber learns only whether it is reporting. An
    /// organisation that does not subscribe learns nothing.
    pub fn producer_presence(&self, share: &ShareId) -> Option<NodePresence> {
        let producer = &share.source;
        let known = self.state.nodes.get(producer)?;
        let presence = self.state.presence(producer, known, Utc::now());
        if self.scope.has_node(producer) {
            return Some(presence);
        }
        if !self.scope.organisation()?.subscribed.contains(share) {
            return None;
        }
        match presence {
            NodePresence::Reporting => Some(NodePresence::Reporting),
            NodePresence::Silent | NodePresence::Unknown => Some(NodePresence::Unknown),
        }
    }

    /// The nodes outside the scope that receive a share of a node inside it, each with that share.
    pub fn outside_receivers(&self) -> BTreeSet<(ShareId, Name)> {
        let mut receivers = BTreeSet::new();
        let outside_nodes = self
            .state
            .nodes
            .iter()
            .filter(|(node, _)| !self.scope.has_node(node));
        for (node, known) in outside_nodes {
            for feed in &known.health.subscriptions {
                if let Ok(share) = feed.from.parse::<ShareId>()
                    && self.scope.has_node(&share.source)
                    && !readings::lacks_access(feed)
                {
                    receivers.insert((share, node.clone()));
                }
            }
        }
        receivers
    }

    pub fn open_alerts(&self) -> impl Iterator<Item = &Alert> {
        self.state
            .alerts
            .open
            .values()
            .filter(|alert| self.scope.has_node(&alert.key.node))
    }

    /// Returns the open alert in memory that a stored alert is a copy of, or else the stored alert.
    /// Only the one in memory has the latest value.
    pub fn latest<'b>(&'b self, saved: &'b Alert) -> &'b Alert {
        self.state
            .alerts
            .open
            .get(&saved.key)
            .filter(|open| open.id == saved.id)
            .unwrap_or(saved)
    }

    /// The alert's state, in the API's word for it.
    pub fn state(&self, alert: &Alert) -> &'static str {
        let now = Utc::now();
        match alert.closed_at {
            Some(_) if alert.has_ended_unwatched() => "ended",
            Some(_) => "recovered",
            None if alert.acknowledged_by.is_some() => "acknowledged",
            None if self.state.is_silenced(alert, &self.settings, now) => "silenced",
            None if alert.is_inhibited(self.scope, now) => "suppressed",
            None => "firing",
        }
    }

    /// The alert's history. An organisation gets no event that reveals the nodes or contacts of
    /// others, and not the names of their users.
    pub fn events(&self, alert: &Alert, locale: Locale) -> Vec<AlertHistoryEvent> {
        let mut events = alert.events.clone();
        let Some(organisation) = self.scope.organisation_name() else {
            return events;
        };
        let has_outside_producer = alert
            .remote_producer()
            .is_some_and(|producer| !self.scope.has_node(producer));
        let is_own_recipient =
            |name: &str| name == qualified_name(unqualified_name(name), Some(organisation));
        events.retain(|event| match event.kind {
            AlertEventKind::Suppressed => !has_outside_producer,
            AlertEventKind::Escalated => is_own_recipient(&event.note),
            _ => true,
        });
        for event in &mut events {
            if event.by.is_some() && event.organisation.as_deref() != Some(organisation) {
                hide_author(event, locale);
            }
        }
        events
    }

    /// The silences that are in force. An organisation sees its own, and those of the network that
    /// name one of its nodes.
    pub fn silences(&self, locale: Locale) -> Vec<Silence> {
        let is_visible = |silence: &&Silence| match (&silence.organisation, &silence.node) {
            (None, Some(node)) => self.scope.has_node(node),
            _ => self.may_end(silence),
        };
        let in_force = self
            .state
            .silences
            .iter()
            .filter(is_visible)
            .filter(|silence| silence.until > Utc::now());
        let mut silences = Vec::from_iter(in_force.cloned());
        for silence in silences.iter_mut().filter(|silence| !self.may_end(silence)) {
            silence.by = locale.say("the network's staff").to_owned();
        }
        silences
    }

    fn may_end(&self, silence: &Silence) -> bool {
        self.scope
            .organisation_name()
            .is_none_or(|own| silence.organisation.as_deref() == Some(own))
    }

    /// The problems in the scope's settings.
    pub fn settings_problems(&self, locale: Locale) -> Vec<SettingsProblem> {
        settings_checks::check_all(&self.settings, &self.state.nodes, self.scope, locale)
    }

    /// The shares and subjects that exist, on the node `only` or on all nodes in the scope.
    pub fn known_names(&self, only: Option<&Name>) -> KnownNames {
        let mut names = KnownNames::default();
        let is_selected =
            |node: &Name| self.scope.has_node(node) && only.is_none_or(|only| only == node);
        for (node, known) in self.nodes().filter(|(node, _)| is_selected(node)) {
            for reading in readings::of_health(node, &known.health, known.last_seen_at) {
                let share = reading.share.as_ref();
                names.subjects.extend(reading.key.subject_names(share));
                names.shares.extend(share.map(ShareId::to_string));
            }
        }
        for expectation in &self.settings.expectations {
            let key = AlertKey::for_expectation(expectation);
            if is_selected(&key.node) {
                names
                    .subjects
                    .extend(key.subject_names(Some(&expectation.share)));
            }
        }
        names.subjects.remove("");
        names
    }

    /// Acknowledges the alert with this id, if it is open and in the scope.
    pub async fn acknowledge(&mut self, id: i64, by: &str, note: &str) -> Result<()> {
        let author = EventAuthor {
            name: by,
            organisation: self.scope.organisation_name(),
        };
        let is_target = |alert: &&mut Alert| alert.id == id && self.scope.has_node(&alert.key.node);
        if let Some(alert) = self.state.alerts.open.values_mut().find(is_target) {
            alert.acknowledge(author, note, Utc::now());
        }
        self.save().await
    }

    /// Adds a silence, and returns it with its id and the scope's organisation filled in.
    pub async fn add_silence(&mut self, mut silence: Silence) -> Result<Silence> {
        let now = Utc::now();
        let mut silences = self.state.silences.clone();
        let min_id = silences.last().map_or(0, |last| last.id + 1);
        silence.id = now.timestamp_millis().max(min_id);
        silence.organisation = self.scope.organisation_name().map(str::to_owned);
        silences.push(silence.clone());
        self.replace_silences(silences, now).await?;
        Ok(silence)
    }

    /// Ends a silence and returns it. Returns `None` if the scope has no such silence to end.
    pub async fn end_silence(&mut self, id: i64) -> Result<Option<Silence>> {
        let silences = self.state.silences.iter().cloned();
        let (mut ended, others): (Vec<_>, _) =
            silences.partition(|silence| silence.id == id && self.may_end(silence));
        self.replace_silences(others, Utc::now()).await?;
        Ok(ended.pop())
    }

    /// Stores these silences, without the expired ones. They take effect only after the commit.
    async fn replace_silences(
        &mut self,
        mut silences: Vec<Silence>,
        now: DateTime<Utc>,
    ) -> Result<()> {
        silences.retain(|silence| silence.until > now);
        storage::save_silences(self.store, &silences).await?;
        self.state.replace_silences(silences, &self.settings, now);
        Ok(())
    }

    /// Forgets a node that is gone for good, and ends its alerts. Returns whether the node was
    /// known and in the scope.
    pub async fn forget_node(&mut self, node: &Name) -> Result<bool> {
        let was_known = self.scope.has_node(node) && self.state.forget_node(node, Utc::now());
        self.save().await?;
        Ok(was_known)
    }

    async fn save(&mut self) -> Result<()> {
        storage::save(&mut self.state, self.store, self.pager).await
    }
}

/// Hides who caused an event, for a reader of another organisation.
fn hide_author(event: &mut AlertHistoryEvent, locale: Locale) {
    let author = match event.organisation {
        Some(_) => locale.say("somebody outside your organisation"),
        None => locale.say("the network's staff"),
    };
    event.by = Some(author.to_owned());
    // The network's acknowledgements keep their notes. The note of its silence may be about
    // anybody, and that of another organisation is private.
    if event.kind == AlertEventKind::Silenced || event.organisation.is_some() {
        event.note.clear();
    }
    event.organisation = None;
}
