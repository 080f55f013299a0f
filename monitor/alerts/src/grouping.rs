//! Grouping keeps a flood of similar alerts from becoming a flood of pages.
//!
//! The first pages about a metric are sent at once. Further alerts are held back until those pages
//! are `group_for` old, and are then sent together.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use towpath_config::{AlertLevel, Metric};
use towpath_wire::{Name, ShareId};

use crate::alert::Alert;
use crate::readings::is_flow_metric;

/// How many pages about one metric a recipient gets before further ones are held back.
const MAX_UNGROUPED_PAGES: usize = 3;

/// Remembers the pages that were sent recently.
#[derive(Default)]
pub(crate) struct PageGrouping {
    recent: HashMap<PageGroupKey, Vec<RecentPage>>,
}

/// Pages are grouped only with others of the same key.
#[derive(PartialEq, Eq, Hash)]
struct PageGroupKey {
    route_id: String,
    metric: Metric,
    is_recovery: bool,
}

impl PageGroupKey {
    fn new(route_id: &str, alert: &Alert) -> Self {
        Self {
            route_id: route_id.to_owned(),
            metric: alert.key.metric,
            is_recovery: alert.closed_at.is_some(),
        }
    }
}

struct RecentPage {
    at: DateTime<Utc>,
    /// The highest level among the page's alerts.
    level: AlertLevel,
    /// The node and the share of each of those alerts.
    subjects: Vec<(Name, Option<ShareId>)>,
}

impl PageGrouping {
    /// Forgets the pages that are older than `group_for`, or that lie in the future because the
    /// clock was set back.
    pub(crate) fn expire(&mut self, group_for: Duration, now: DateTime<Utc>) {
        self.recent.retain(|_, pages| {
            pages.retain(|page| (page.at..page.at + group_for).contains(&now));
            !pages.is_empty()
        });
    }

    /// Whether this alert is so similar to the recipient's recent pages that it should wait.
    ///
    /// A page of a lower level holds back no open alert. Transfers that fail for the same node or
    /// share are held back from the first page on.
    pub(crate) fn holds_back(&self, route_id: &str, alert: &Alert) -> bool {
        let pages = self
            .recent
            .get(&PageGroupKey::new(route_id, alert))
            .into_iter()
            .flatten();
        let pages = Vec::from_iter(
            pages.filter(|page| alert.closed_at.is_some() || page.level >= alert.level),
        );
        let is_related = |(node, share): &(_, _)| *node == alert.key.node || *share == alert.share;
        let is_transfer = is_flow_metric(alert.key.metric) && !alert.key.metric.is_expected();
        pages.len() >= MAX_UNGROUPED_PAGES
            || (is_transfer && pages.iter().flat_map(|page| &page.subjects).any(is_related))
    }

    /// Records that the alert is paged now. Alerts that are recorded at the same instant share one
    /// page.
    pub(crate) fn record(&mut self, route_id: &str, alert: &Alert, now: DateTime<Utc>) {
        let pages = self
            .recent
            .entry(PageGroupKey::new(route_id, alert))
            .or_default();
        let subject = (alert.key.node.clone(), alert.share.clone());
        match pages.last_mut().filter(|page| page.at == now) {
            Some(page) => {
                page.level = page.level.max(alert.level);
                page.subjects.push(subject);
            }
            None => pages.push(RecentPage {
                at: now,
                level: alert.level,
                subjects: vec![subject],
            }),
        }
    }
}
