//! One alert, from its opening to its close. It is stored as JSON, so its serialised names must not
//! change.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_access::AccessScope;
use towpath_config::AlertLevel;
use towpath_pager::PageRoute;
use towpath_wire::cause::beside;
use towpath_wire::{Cause, Name, ShareId};
use utoipa::ToSchema;

use crate::key::AlertKey;
use crate::readings::MetricReading;

/// Bounds the history of an alert whose level goes up and down for months. The opening and the
/// latest events are kept.
const MAX_EVENTS: usize = 100;

/// A reading that is, or was, past a threshold.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Alert {
    pub id: i64,
    #[serde(flatten)]
    pub key: AlertKey,
    /// The share that the alert concerns, if any.
    pub share: Option<ShareId>,
    pub level: AlertLevel,
    /// The highest level that the alert has had.
    pub peak: AlertLevel,
    /// The last value that was read while the alert was open.
    pub value: f64,
    #[serde(flatten, with = "beside::Detail")]
    pub detail: Cause,
    pub opened_at: DateTime<Utc>,
    /// When the level last rose, or else when the alert opened.
    pub(crate) raised_at: DateTime<Utc>,
    /// For each level: since when the alert has been at least that high, without being
    /// acknowledged. Escalation counts from here.
    #[serde(rename = "waiting_since")]
    pub(crate) unacknowledged_since: [DateTime<Utc>; 3],
    pub closed_at: Option<DateTime<Utc>>,
    /// Who has acknowledged the alert. A rise of the level clears this.
    pub acknowledged_by: Option<String>,
    /// The alert's history, oldest first.
    #[serde(rename = "steps")]
    pub(crate) events: Vec<AlertHistoryEvent>,
    /// The last page about this alert for each recipient, by the id of the route. A recipient is
    /// removed when the recovery has been paged.
    #[serde(rename = "told")]
    pub(crate) last_pages: BTreeMap<String, LastPage>,
    #[serde(skip)]
    pub(crate) inhibition: Option<Inhibition>,
    /// Whether the alert's rule or expectation has changed since its last evaluation. If the alert
    /// closes now, it has ended, and not recovered.
    #[serde(skip)]
    pub(crate) has_new_rule: bool,
    #[serde(skip)]
    pub(crate) is_unsaved: bool,
}

impl Alert {
    pub(crate) fn open(
        id: i64,
        reading: MetricReading,
        level: AlertLevel,
        now: DateTime<Utc>,
    ) -> Self {
        let mut alert = Self {
            id,
            key: reading.key,
            share: reading.share,
            level,
            peak: level,
            value: reading.value,
            detail: reading.detail,
            opened_at: now,
            raised_at: now,
            unacknowledged_since: [now; 3],
            closed_at: None,
            acknowledged_by: None,
            events: Vec::new(),
            last_pages: BTreeMap::new(),
            inhibition: None,
            has_new_rule: false,
            is_unsaved: true,
        };
        alert.record(AlertEventKind::Opened, None, "", now);
        alert
    }

    /// Takes a new reading for an open alert.
    pub(crate) fn update(&mut self, reading: MetricReading, level: AlertLevel, now: DateTime<Utc>) {
        self.value = reading.value;
        self.detail = reading.detail;
        self.has_new_rule = false;
        if level > self.level {
            self.raise(level, now);
        } else if level < self.level {
            self.lower(level, now);
        }
    }

    fn raise(&mut self, level: AlertLevel, now: DateTime<Utc>) {
        // Escalation goes on counting for the levels already reached, unless an acknowledgement had
        // stopped it.
        let first_restarted = if self.acknowledged_by.is_some() {
            0
        } else {
            self.level as usize + 1
        };
        self.unacknowledged_since[first_restarted..].fill(now);
        self.level = level;
        self.peak = self.peak.max(level);
        self.raised_at = now;
        self.acknowledged_by = None;
        self.record(AlertEventKind::Raised, None, "", now);
    }

    fn lower(&mut self, level: AlertLevel, now: DateTime<Utc>) {
        self.level = level;
        // The paged levels drop too, so that another rise is paged again.
        for page in self.last_pages.values_mut() {
            page.level = page.level.min(level);
        }
        self.record(AlertEventKind::Lowered, None, "", now);
    }

    /// Stops pages about this alert until its level rises. Its recovery is still paged.
    pub(crate) fn acknowledge(&mut self, by: EventAuthor, note: &str, now: DateTime<Utc>) {
        self.acknowledged_by = Some(by.name.to_owned());
        self.record(AlertEventKind::Acknowledged, Some(by), note, now);
    }

    /// Adds an event to the history, and marks the alert as unsaved.
    pub(crate) fn record(
        &mut self,
        kind: AlertEventKind,
        by: Option<EventAuthor>,
        note: &str,
        at: DateTime<Utc>,
    ) {
        if self.events.len() == MAX_EVENTS {
            self.events.remove(1);
        }
        self.events.push(AlertHistoryEvent {
            at,
            kind,
            level: self.level,
            by: by.map(|by| by.name.to_owned()),
            organisation: by.and_then(|by| by.organisation).map(str::to_owned),
            note: note.to_owned(),
        });
        self.is_unsaved = true;
    }

    pub(crate) fn last_event(&self, kind: AlertEventKind) -> Option<&AlertHistoryEvent> {
        self.events.iter().rfind(|event| event.kind == kind)
    }

    /// Whether the alert closed because its subject is no longer watched, and not by recovering.
    pub(crate) fn has_ended_unwatched(&self) -> bool {
        self.last_event(AlertEventKind::Ended).is_some()
    }

    /// The producer of the share that the alert concerns, if that is another node.
    pub(crate) fn remote_producer(&self) -> Option<&Name> {
        self.share
            .as_ref()
            .map(|share| &share.source)
            .filter(|source| **source != self.key.node)
    }

    /// Whether an alert in the scope, or a broker outage, inhibits this alert for at least some of
    /// its recipients.
    pub(crate) fn is_inhibited(&self, scope: &AccessScope, now: DateTime<Utc>) -> bool {
        self.inhibition.as_ref().is_some_and(|inhibition| {
            let nodes = &inhibition.cause_nodes;
            let is_cause_visible =
                nodes.is_empty() || nodes.iter().any(|node| scope.has_node(node));
            now < inhibition.until && is_cause_visible
        })
    }

    /// Whether the alert must not be paged on this route now, because its cause is paged there.
    pub(crate) fn is_inhibited_for(&self, route: &PageRoute, now: DateTime<Utc>) -> bool {
        self.inhibition.as_ref().is_some_and(|inhibition| {
            let routes = inhibition.routes.as_ref();
            now < inhibition.until && routes.is_none_or(|routes| routes.contains(&route.key()))
        })
    }
}

/// The last page that one recipient was sent about an alert.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct LastPage {
    pub(crate) route: PageRoute,
    pub(crate) level: AlertLevel,
    pub(crate) at: DateTime<Utc>,
    /// How many escalation steps had reached the recipient by then.
    pub(crate) escalations: usize,
}

/// Says that another fault explains an alert, so the alert itself is not paged.
#[derive(Debug, Clone)]
pub(crate) struct Inhibition {
    /// The keys of the routes that are paged about the cause. `None` stands for every route.
    pub(crate) routes: Option<BTreeSet<String>>,
    /// The nodes that have the causes. Empty if the broker is the cause.
    pub(crate) cause_nodes: BTreeSet<Name>,
    pub(crate) until: DateTime<Utc>,
}

/// One event in an alert's history.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Step)]
pub struct AlertHistoryEvent {
    #[schema(value_type = String, format = DateTime)]
    pub at: DateTime<Utc>,
    #[serde(rename = "what")]
    pub kind: AlertEventKind,
    #[schema(value_type = String)]
    pub level: AlertLevel,
    pub by: Option<String>,
    /// The organisation of the account that caused the event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub organisation: Option<String>,
    pub note: String,
}

impl AlertHistoryEvent {
    /// Combines all acknowledgements among these events into one, so that a later one hides
    /// nobody's name or note.
    pub fn acknowledgements(events: &[Self]) -> Option<Self> {
        let acknowledgements = || {
            events
                .iter()
                .filter(|event| event.kind == AlertEventKind::Acknowledged)
        };
        let mut names = Vec::new();
        for name in acknowledgements().filter_map(|event| event.by.as_deref()) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let notes = Vec::from_iter(
            acknowledgements()
                .map(|event| event.note.as_str())
                .filter(|note| !note.is_empty()),
        );
        Some(Self {
            by: Some(names.join(", ")),
            note: notes.join("; "),
            ..acknowledgements().next_back()?.clone()
        })
    }
}

/// The account that causes an event.
#[derive(Clone, Copy)]
pub(crate) struct EventAuthor<'a> {
    pub(crate) name: &'a str,
    pub(crate) organisation: Option<&'a str>,
}

/// What has happened to an alert.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = Happened)]
pub enum AlertEventKind {
    Opened,
    Raised,
    Lowered,
    Acknowledged,
    Silenced,
    /// Another alert explains this one, and is paged instead.
    Suppressed,
    Escalated,
    Recovered,
    /// The alert's subject is no longer watched.
    Ended,
}

impl AlertEventKind {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
