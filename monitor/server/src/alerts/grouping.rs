//! Keeps a flood of like alerts from becoming a flood of pages.

use std::{collections::HashMap, time::Duration};

use towpath_config::{Level, Metric};
use towpath_wire::{Name, ShareId};

use super::{Alert, Time, inhibition::is_flow_metric};

/// So many pages about one metric reach a recipient at once. Later ones wait until the first is old enough.
const MAX_UNGROUPED_PAGES: usize = 3;

/// The recent pages, by route, metric and whether they told of recoveries.
#[derive(Default)]
pub(super) struct PageGrouping(HashMap<(String, Metric, bool), Vec<RecentPage>>);

struct RecentPage {
    at: Time,
    level: Level,
    about: Vec<(Name, Option<ShareId>)>,
}

fn kind(route: &str, alert: &Alert) -> (String, Metric, bool) {
    (
        route.to_owned(),
        alert.key.metric,
        alert.closed_at.is_some(),
    )
}

impl PageGrouping {
    pub(super) fn forget(&mut self, after: Duration, now: Time) {
        self.0.retain(|_, pages| {
            pages.retain(|page| (page.at..page.at + after).contains(&now));
            !pages.is_empty()
        });
    }

    /// Whether the news of this alert is more of what the recipient has just heard. When transfers fail for one
    /// node or one share, that is so from the first page on.
    pub(super) fn holds(&self, route: &str, alert: &Alert) -> bool {
        let pages = self.0.get(&kind(route, alert)).into_iter().flatten();
        let pages = Vec::from_iter(
            pages.filter(|page| alert.closed_at.is_some() || page.level >= alert.level),
        );
        let is_related = |(node, share): &(_, _)| *node == alert.key.node || *share == alert.share;
        let is_transfer = is_flow_metric(alert.key.metric) && !alert.key.metric.is_expected();
        pages.len() >= MAX_UNGROUPED_PAGES
            || (is_transfer && pages.iter().flat_map(|page| &page.about).any(is_related))
    }

    pub(super) fn note(&mut self, route: &str, alert: &Alert, now: Time) {
        let (pages, about) = (
            self.0.entry(kind(route, alert)).or_default(),
            (alert.key.node.clone(), alert.share.clone()),
        );
        match pages.last_mut().filter(|page| page.at == now) {
            Some(page) => {
                page.level = page.level.max(alert.level);
                page.about.push(about);
            }
            None => pages.push(RecentPage {
                at: now,
                level: alert.level,
                about: vec![about],
            }),
        }
    }
}
