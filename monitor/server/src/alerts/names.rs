//! Finds the nodes, shares, tables and subjects that settings name, and that do not exist.
//!
//! A rule on a misspelt name never applies, and an expectation on one is never met.

use std::collections::{BTreeMap, BTreeSet};

use chrono::Utc;
use towpath_config::{Alerting, Config, Expectation, Metric, Rule};
use towpath_wire::{Kind, Name, ShareId, health::Health};
use towpath_words::Voice;

use super::{KnownNode, flaws::Flaw, readings, rules, wording};
use crate::access_scope::AccessScope;

/// A health message leaves out shares when they come near 300 KiB.
const WHOLE_LIST_BYTES: usize = 250 << 10;

/// What one scope knows to exist. Nothing outside it changes an answer.
pub(super) struct Network<'a> {
    /// The monitor's own config, which is newer than its last health.
    own: Option<&'a Config>,
    heard: BTreeMap<&'a Name, &'a KnownNode>,
    scope: &'a AccessScope,
    voice: Voice,
}

impl<'a> Network<'a> {
    /// `heard` are the nodes that have been heard of. Before the monitor's first start there are none.
    pub(super) fn new(
        own: &'a Config,
        heard: &'a BTreeMap<Name, KnownNode>,
        scope: &'a AccessScope,
        voice: Voice,
    ) -> Self {
        let heard = heard
            .iter()
            .filter(|(node, _)| scope.has_node(node))
            .collect();
        Self {
            own: Some(own).filter(|own| scope.has_node(&own.node)),
            heard,
            scope,
            voice,
        }
    }

    pub(super) fn unknown_names(&self, alerting: &Alerting) -> Vec<Flaw> {
        let mut flaws = Vec::new();
        for rule in &alerting.rules {
            let of_node = rule
                .node
                .as_ref()
                .and_then(|node| self.node(&self.title(rule), node));
            flaws.extend(of_node.or_else(|| self.subject(rule)));
        }
        for expectation in &alerting.expectations {
            let user = &expectation.name;
            flaws.extend(
                self.share(user, &expectation.share)
                    .or_else(|| self.content(expectation)),
            );
            flaws.extend(
                expectation
                    .at
                    .as_ref()
                    .and_then(|node| self.node(user, node)),
            );
        }
        for contact in &alerting.contacts {
            flaws.extend(
                contact
                    .nodes
                    .iter()
                    .filter_map(|node| self.node(&contact.name, node)),
            );
            flaws.extend(
                contact
                    .shares
                    .iter()
                    .filter_map(|pattern| match pattern.exact() {
                        Some(share) => self.share(&contact.name, &share),
                        None => {
                            let source = pattern.source.as_ref()?;
                            let is_known = self.subscribed().any(|share| share.source == *source);
                            self.node(&contact.name, source).filter(|_| !is_known)
                        }
                    }),
            );
        }
        flaws
    }

    fn title(&self, rule: &Rule) -> String {
        self.voice
            .count("the rule on “{n}”", wording::name(rule.metric, self.voice))
    }

    fn own(&self, node: &Name) -> Option<&Config> {
        self.own.filter(|own| own.node == *node)
    }

    /// The shares of other organisations that the scope receives.
    fn subscribed(&self) -> impl Iterator<Item = &ShareId> {
        self.scope
            .organisation()
            .into_iter()
            .flat_map(|organisation| &organisation.subscribed)
    }

    /// A node may just not have started yet, so only a near miss of a known name counts as a mistake.
    fn node(&self, user: &str, node: &Name) -> Option<Flaw> {
        let is_feed_source =
            node.check_for_node().is_err() && self.foreign_feeds().next().is_some();
        if self.own(node).is_some() || self.heard.contains_key(node) || is_feed_source {
            return None;
        }
        let text = self.voice.fill(
            "{user} names the node {name}, which has not been heard of",
            &[("user", &user), ("name", node)],
        );
        let known = self
            .heard
            .keys()
            .copied()
            .chain(self.own.map(|own| &own.node))
            .map(Name::as_str);
        Some(self.flaw(text, false, node.as_str(), known))
    }

    fn share(&self, user: &str, id: &ShareId) -> Option<Flaw> {
        let name = id.to_string();
        if self.foreign_feeds().any(|feed| feed == name)
            || self.subscribed().any(|share| share == id)
        {
            return None;
        }
        let (shares, is_whole) = match self.shares_of(&id.source) {
            Some(shares) if shares.contains_key(&id.share) => return None,
            Some(shares) => (
                Vec::from_iter(shares.keys().map(|share| format!("{}.{share}", id.source))),
                self.knows_all_shares(&id.source),
            ),
            None if id.source.check_for_node().is_err() => (self.foreign_feeds().collect(), false),
            None => return self.node(user, &id.source),
        };
        let text = self.voice.fill(
            "{user} names the share {name}, which its node does not have",
            &[("user", &user), ("name", id)],
        );
        Some(self.flaw(text, is_whole, &name, shares.iter().map(String::as_str)))
    }

    /// Whether the share can have the files or the table that are expected.
    fn content(&self, expectation: &Expectation) -> Option<Flaw> {
        let Expectation {
            name: user,
            share,
            files,
            table,
            ..
        } = expectation;
        let kind = *self.shares_of(&share.source)?.get(&share.share)?;
        let own = self
            .own(&share.source)
            .and_then(|own| own.table_shares.iter().find(|own| own.name == share.share));
        let tables = Vec::from_iter(
            own.into_iter()
                .flat_map(|own| &own.tables)
                .map(|table| table.name.as_str()),
        );
        let lacks = |wanted: &str| {
            own.is_some()
                && !tables
                    .iter()
                    .any(|name| name.to_lowercase() == wanted.to_lowercase())
        };
        let missing = match (files, table) {
            (Some(files), _) if kind == Kind::Rows => files.to_string(),
            (_, Some(table)) if kind == Kind::Files || lacks(table) => table.clone(),
            _ => return None,
        };
        let text = self.voice.fill(
            "{user} expects {name}, which the share {share} cannot have",
            &[("user", user), ("name", &missing), ("share", share)],
        );
        Some(self.flaw(text, true, &missing, tables.into_iter()))
    }

    /// A subject may appear later, as a disk or a share that a `*` finds does. The shares of a known node are certain.
    fn subject(&self, rule: &Rule) -> Option<Flaw> {
        let subject = rule.subject.as_deref()?;
        let is_meant = |node: &Name| rule.node.as_ref().is_none_or(|named| named == node);
        let mut known = BTreeSet::new();
        for (node, heard) in self.heard.iter().filter(|(node, _)| is_meant(node)) {
            let readings = readings::of_health(node, &heard.health, Utc::now());
            let readings = readings
                .iter()
                .filter(|reading| reading.key.metric == rule.metric);
            known.extend(
                readings.flat_map(|reading| rules::names_of(&reading.key, reading.share.as_ref())),
            );
        }
        if let Some(own) = self.own.filter(|own| is_meant(&own.node)) {
            known.extend(Self::own_subjects(own, rule.metric));
        }
        if known.contains(subject) {
            return None;
        }
        if let Some(flaw) = subject
            .parse()
            .ok()
            .filter(|_| is_about_shares(rule.metric))
            .and_then(|id| self.share(&self.title(rule), &id))
        {
            return Some(flaw);
        }
        let text = self.voice.fill(
            "{user} names the subject {name}, which has not been heard of",
            &[("user", &self.title(rule)), ("name", &subject)],
        );
        Some(self.flaw(text, false, subject, known.iter().map(String::as_str)))
    }

    /// What the monitor's own config has for the rules of a metric to name.
    fn own_subjects(own: &Config, metric: Metric) -> Vec<String> {
        if metric.name().starts_with("process_") {
            own.health
                .processes
                .iter()
                .map(|process| process.name.clone())
                .collect()
        } else if metric.name().starts_with("share_") {
            own.publications
                .keys()
                .map(|share| format!("{}.{share}", own.node))
                .collect()
        } else if is_about_shares(metric) {
            let feeds = own.subscriptions.iter().flat_map(|one| {
                [
                    one.id(),
                    one.from.to_string(),
                    format!("{}/{}", one.id(), one.from),
                ]
            });
            feeds
                .chain(
                    own.mailboxes
                        .iter()
                        .map(|mailbox| mailbox.address.to_string()),
                )
                .collect()
        } else {
            Vec::new()
        }
    }

    /// `None` for a node whose health has not come.
    fn shares_of(&self, node: &Name) -> Option<BTreeMap<&Name, Kind>> {
        if let Some(own) = self.own(node) {
            let folders = own.shares.iter().map(|share| (&share.name, Kind::Files));
            return Some(
                folders
                    .chain(
                        own.table_shares
                            .iter()
                            .map(|share| (&share.name, Kind::Rows)),
                    )
                    .collect(),
            );
        }
        Some(
            self.health_of(node)?
                .shares
                .iter()
                .map(|share| (&share.share, share.of))
                .collect(),
        )
    }

    fn knows_all_shares(&self, node: &Name) -> bool {
        let is_whole = |health: &Health| {
            serde_json::to_vec(&health.shares).is_ok_and(|json| json.len() < WHOLE_LIST_BYTES)
        };
        self.own(node).is_some() || self.health_of(node).is_some_and(is_whole)
    }

    fn health_of(&self, node: &Name) -> Option<&Health> {
        self.heard
            .get(node)
            .map(|known| &known.health)
            .filter(|health| !health.version.is_empty())
    }

    /// Sarracenia feeds are named like shares, and only their subscribers know them.
    fn foreign_feeds(&self) -> impl Iterator<Item = String> {
        let own = self
            .own
            .into_iter()
            .flat_map(|own| &own.subscriptions)
            .map(|one| one.from.to_string());
        let heard = self
            .heard
            .values()
            .flat_map(|known| &known.health.subscriptions)
            .map(|one| one.from.clone());
        own.chain(heard).filter(|from| from.starts_with("sr3."))
    }

    fn flaw<'b>(
        &self,
        text: String,
        is_certain: bool,
        name: &str,
        mut known: impl Iterator<Item = &'b str>,
    ) -> Flaw {
        match known.find(|known| is_misspelling(name, known)) {
            Some(meant) => {
                let text = self.voice.fill(
                    "{text}; did you mean {name}?",
                    &[("text", &text), ("name", &meant)],
                );
                Flaw {
                    text,
                    is_mistake: true,
                }
            }
            None => Flaw {
                text,
                is_mistake: is_certain,
            },
        }
    }
}

/// Whether its subjects are shares, subscriptions or mailboxes, and no parts of a machine.
fn is_about_shares(metric: Metric) -> bool {
    metric > Metric::NodeProblems
}

/// Names of one series, such as `site-1` and `site-2` or `site-a` and `site-b`, are no misspellings of each other.
fn is_misspelling(name: &str, known: &str) -> bool {
    let stem = |name: &str| {
        let letters = name.replace(|c: char| c.is_ascii_digit(), "");
        letters
            .split('-')
            .filter(|word| word.len() > 1)
            .collect::<String>()
    };
    let name_folded = name.trim_end_matches('/').to_lowercase();
    let known_folded = known.trim_end_matches('/').to_lowercase();
    let lacks_node = known
        .split_once('.')
        .is_some_and(|(_, share)| share == name);
    let is_one_edit_away = strsim::osa_distance(&name_folded, &known_folded) == 1 && name.len() > 3;
    name_folded == known_folded || lacks_node || (is_one_edit_away && stem(name) != stem(known))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_slip_is_told_from_another_name() {
        for (name, known, expected) in [
            ("center", "centre", true),
            ("harbor", "harbour", true),
            ("/data/", "/data", true),
            ("grid", "centre.grid", true),
            ("east", "west", false),
            ("site-2", "site-1", false),
            ("site-b", "site-a", false),
            ("hb", "hn", false),
        ] {
            assert_eq!(super::is_misspelling(name, known), expected, "{name}");
        }
    }
}
