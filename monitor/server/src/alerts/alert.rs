//! One alert, from its opening to its close.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towpath_config::{Level, Metric};
use towpath_pager::Route;
use towpath_wire::{Cause, Name, ShareId, cause::beside};
use utoipa::ToSchema;

use super::{Time, inhibition::Inhibition, readings::Reading};

/// Of an alert that goes up and down for months, the latest so many steps are kept.
const MAX_EVENTS: usize = 100;

/// What an alert is about. At most one is open for each.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct AlertKey {
    pub(crate) node: Name,
    pub(crate) metric: Metric,
    /// Empty for the node as a whole.
    pub(crate) subject: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Alert {
    pub(crate) id: i64,
    #[serde(flatten)]
    pub(crate) key: AlertKey,
    pub(crate) share: Option<ShareId>,
    pub(crate) level: Level,
    pub(crate) peak: Level,
    /// As last read while it was open.
    pub(crate) value: f64,
    #[serde(flatten, with = "beside::Detail")]
    pub(crate) detail: Cause,
    pub(crate) opened_at: Time,
    /// When its level last rose.
    pub(crate) raised_at: Time,
    /// By level: since when it has been that high, and unacknowledged.
    pub(super) waiting_since: [Time; 3],
    pub(crate) closed_at: Option<Time>,
    /// Until its level rises.
    pub(crate) acknowledged_by: Option<String>,
    pub(super) steps: Vec<Step>,
    /// By the id of their route.
    pub(super) told: BTreeMap<String, LastPage>,
    #[serde(skip)]
    pub(super) inhibition: Option<Inhibition>,
    /// What it is judged by has changed since it was last judged. If it closes now, that is no recovery.
    #[serde(skip)]
    pub(super) is_redefined: bool,
    #[serde(skip)]
    pub(super) is_unsaved: bool,
}

/// What one recipient last heard of an alert.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct LastPage {
    pub(super) route: Route,
    pub(super) level: Level,
    pub(super) at: Time,
    /// How many steps of escalation had reached them.
    pub(super) escalations: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct Step {
    #[schema(value_type = String, format = DateTime)]
    pub(crate) at: Time,
    pub(crate) what: AlertEventKind,
    #[schema(value_type = String)]
    pub(crate) level: Level,
    pub(crate) by: Option<String>,
    /// That of the account that took the step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) organisation: Option<String>,
    pub(crate) note: String,
}

impl Step {
    /// All the acknowledgements among these steps as one, so that a later one hides nobody's name or note.
    pub(crate) fn acknowledgements(steps: &[Self]) -> Option<Self> {
        let all = || {
            steps
                .iter()
                .filter(|step| step.what == AlertEventKind::Acknowledged)
        };
        let mut names = Vec::new();
        for name in all().filter_map(|step| step.by.as_deref()) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let notes = Vec::from_iter(
            all()
                .map(|step| step.note.as_str())
                .filter(|note| !note.is_empty()),
        );
        Some(Self {
            by: Some(names.join(", ")),
            note: notes.join("; "),
            ..all().next_back()?.clone()
        })
    }
}

/// The account that takes a step.
#[derive(Clone, Copy)]
pub(super) struct EventAuthor<'a> {
    pub(super) name: &'a str,
    pub(super) organisation: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = Happened)]
pub(crate) enum AlertEventKind {
    Opened,
    Raised,
    Lowered,
    Acknowledged,
    Silenced,
    /// Another alert explains it.
    Suppressed,
    Escalated,
    Recovered,
    /// What it was about is no longer watched.
    Ended,
}

impl AlertEventKind {
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Alert {
    pub(super) fn open(id: i64, reading: Reading, level: Level, now: Time) -> Self {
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
            waiting_since: [now; 3],
            closed_at: None,
            acknowledged_by: None,
            steps: Vec::new(),
            told: BTreeMap::new(),
            inhibition: None,
            is_redefined: false,
            is_unsaved: true,
        };
        alert.note(AlertEventKind::Opened, None, "", now);
        alert
    }

    pub(super) fn update(&mut self, reading: Reading, level: Level, now: Time) {
        (self.value, self.detail) = (reading.value, reading.detail);
        self.is_redefined = false;
        let before = std::mem::replace(&mut self.level, level);
        if level > before {
            let first_new = if self.acknowledged_by.is_some() {
                0
            } else {
                before as usize + 1
            };
            self.waiting_since[first_new..].fill(now);
            (self.peak, self.raised_at, self.acknowledged_by) = (self.peak.max(level), now, None);
            self.note(AlertEventKind::Raised, None, "", now);
        } else if level < before {
            // So that it is news if it rises again.
            self.told
                .values_mut()
                .for_each(|told| told.level = told.level.min(level));
            self.note(AlertEventKind::Lowered, None, "", now);
        }
    }

    pub(super) fn acknowledge(&mut self, by: EventAuthor, note: &str, now: Time) {
        self.acknowledged_by = Some(by.name.to_owned());
        self.note(AlertEventKind::Acknowledged, Some(by), note, now);
    }

    pub(super) fn note(
        &mut self,
        what: AlertEventKind,
        by: Option<EventAuthor>,
        note: &str,
        at: Time,
    ) {
        if self.steps.len() == MAX_EVENTS {
            self.steps.remove(1);
        }
        self.steps.push(Step {
            at,
            what,
            level: self.level,
            by: by.map(|by| by.name.to_owned()),
            organisation: by.and_then(|by| by.organisation).map(str::to_owned),
            note: note.to_owned(),
        });
        self.is_unsaved = true;
    }

    pub(crate) fn last(&self, what: AlertEventKind) -> Option<&Step> {
        self.steps.iter().rfind(|step| step.what == what)
    }

    /// The producer of the share that it concerns, if that is another node.
    pub(super) fn source(&self) -> Option<&Name> {
        self.share
            .as_ref()
            .map(|share| &share.source)
            .filter(|source| **source != self.key.node)
    }
}
