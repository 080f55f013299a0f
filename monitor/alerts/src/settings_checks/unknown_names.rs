//! Finds the nodes, shares, tables and subjects that the settings name, but that do not exist.
//!
//! A rule with a misspelt name never applies, and an expectation with one is never met. In this
//! file, `referrer` describes the setting that contains the name, for the problem's text.

use std::collections::{BTreeMap, BTreeSet};

use chrono::Utc;
use towpath_access::AccessScope;
use towpath_config::{AlertingConfig, Config, ExpectationConfig, Metric, RuleConfig};
use towpath_wire::health::HealthReport;
use towpath_wire::{Name, ShareId, ShareKind, SharePattern};
use towpath_words::Locale;

use super::problem::SettingsProblem;
use crate::nodes::KnownNode;
use crate::{readings, wording};

/// A health report leaves out shares when their list nears 300 KiB. A list below this size is
/// therefore complete.
const MAX_COMPLETE_LIST_BYTES: usize = 250 << 10;

/// Checks names against what one scope knows to exist. Nothing outside the scope influences a
/// result, so the results reveal nothing about other organisations.
pub(super) struct NameChecker<'a> {
    /// The config of the monitor's own node, if that is in the scope. It is more recent than the
    /// node's last health report.
    monitor_config: Option<&'a Config>,
    nodes: BTreeMap<&'a Name, &'a KnownNode>,
    scope: &'a AccessScope,
    locale: Locale,
}

impl<'a> NameChecker<'a> {
    /// `nodes` are all the nodes that have ever reported. Before the monitor's first start there
    /// are none.
    pub(super) fn new(
        config: &'a Config,
        nodes: &'a BTreeMap<Name, KnownNode>,
        scope: &'a AccessScope,
        locale: Locale,
    ) -> Self {
        Self {
            monitor_config: scope.has_node(&config.node).then_some(config),
            nodes: nodes
                .iter()
                .filter(|(node, _)| scope.has_node(node))
                .collect(),
            scope,
            locale,
        }
    }

    /// Checks all names in the rules, expectations and contacts.
    pub(super) fn check(&self, alerting: &AlertingConfig) -> Vec<SettingsProblem> {
        let mut problems = Vec::new();
        for rule in &alerting.rules {
            let node_problem = rule
                .node
                .as_ref()
                .and_then(|node| self.check_node(&self.rule_title(rule), node));
            problems.extend(node_problem.or_else(|| self.check_subject(rule)));
        }
        for expectation in &alerting.expectations {
            let share_problem = self.check_share(&expectation.name, &expectation.share);
            problems.extend(share_problem.or_else(|| self.check_expected_content(expectation)));
            if let Some(node) = &expectation.at {
                problems.extend(self.check_node(&expectation.name, node));
            }
        }
        for contact in &alerting.contacts {
            for node in &contact.nodes {
                problems.extend(self.check_node(&contact.name, node));
            }
            for pattern in &contact.shares {
                problems.extend(self.check_share_pattern(&contact.name, pattern));
            }
        }
        problems
    }

    /// An unknown node may just not have started yet. So it is a mistake only if its name is close
    /// to a known one.
    fn check_node(&self, referrer: &str, node: &Name) -> Option<SettingsProblem> {
        // The source of a Sarracenia feed is no node, and has a name that no node may take.
        let is_feed_source =
            node.check_not_reserved().is_err() && self.sarracenia_feeds().next().is_some();
        if self.config_of(node).is_some() || self.nodes.contains_key(node) || is_feed_source {
            return None;
        }
        let text = self.locale.fill(
            "{user} names the node {name}, which has not been heard of",
            &[("user", &referrer), ("name", node)],
        );
        let monitor_node = self.monitor_config.map(|config| &config.node);
        let candidates = self
            .nodes
            .keys()
            .copied()
            .chain(monitor_node)
            .map(Name::as_str);
        Some(self.suggest(SettingsProblem::warning(text), node.as_str(), candidates))
    }

    fn check_share_pattern(
        &self,
        referrer: &str,
        pattern: &SharePattern,
    ) -> Option<SettingsProblem> {
        if let Some(share) = pattern.exact() {
            return self.check_share(referrer, &share);
        }
        let producer = pattern.source.as_ref()?;
        if self.subscribed().any(|share| share.source == *producer) {
            return None;
        }
        self.check_node(referrer, producer)
    }

    /// An unknown share is certainly a mistake if all the shares of its node are known.
    fn check_share(&self, referrer: &str, id: &ShareId) -> Option<SettingsProblem> {
        let name = id.to_string();
        if self.sarracenia_feeds().any(|feed| feed == name)
            || self.subscribed().any(|share| share == id)
        {
            return None;
        }
        let (candidates, is_mistake) = match self.shares_of(&id.source) {
            Some(shares) if shares.contains_key(&id.share) => return None,
            Some(shares) => (
                Vec::from_iter(shares.keys().map(|share| format!("{}.{share}", id.source))),
                self.knows_all_shares(&id.source),
            ),
            None if id.source.check_not_reserved().is_err() => {
                (self.sarracenia_feeds().collect(), false)
            }
            None => return self.check_node(referrer, &id.source),
        };
        let text = self.locale.fill(
            "{user} names the share {name}, which its node does not have",
            &[("user", &referrer), ("name", id)],
        );
        Some(self.suggest(
            SettingsProblem { text, is_mistake },
            &name,
            candidates.iter().map(String::as_str),
        ))
    }

    /// Checks that the share can contain the expected files or table. The names of tables are known
    /// only for the monitor's own shares.
    fn check_expected_content(&self, expectation: &ExpectationConfig) -> Option<SettingsProblem> {
        let ExpectationConfig {
            name: referrer,
            share,
            files,
            table,
            ..
        } = expectation;
        let kind = *self.shares_of(&share.source)?.get(&share.share)?;
        let configured_share = self.config_of(&share.source).and_then(|config| {
            config
                .table_shares
                .iter()
                .find(|configured| configured.name == share.share)
        });
        let tables = configured_share.into_iter().flat_map(|share| &share.tables);
        let tables = Vec::from_iter(tables.map(|table| table.name.as_str()));
        let lacks = |wanted: &str| {
            configured_share.is_some()
                && !tables
                    .iter()
                    .any(|name| name.to_lowercase() == wanted.to_lowercase())
        };
        let missing = match (files, table) {
            (Some(files), _) if kind == ShareKind::Rows => files.to_string(),
            (_, Some(table)) if kind == ShareKind::Files || lacks(table) => table.clone(),
            _ => return None,
        };
        let text = self.locale.fill(
            "{user} expects {name}, which the share {share} cannot have",
            &[("user", referrer), ("name", &missing), ("share", share)],
        );
        Some(self.suggest(SettingsProblem::mistake(text), &missing, tables.into_iter()))
    }

    /// An unknown subject may appear later, as a new disk does, or a share that a `*` finds. So it
    /// is only a warning, unless it is a share that a known node does not have.
    fn check_subject(&self, rule: &RuleConfig) -> Option<SettingsProblem> {
        let subject = rule.subject.as_deref()?;
        let candidates = self.known_subjects(rule);
        if candidates.contains(subject) {
            return None;
        }
        let title = self.rule_title(rule);
        if is_about_shares(rule.metric)
            && let Ok(share) = subject.parse()
            && let Some(problem) = self.check_share(&title, &share)
        {
            return Some(problem);
        }
        let text = self.locale.fill(
            "{user} names the subject {name}, which has not been heard of",
            &[("user", &title), ("name", &subject)],
        );
        Some(self.suggest(
            SettingsProblem::warning(text),
            subject,
            candidates.iter().map(String::as_str),
        ))
    }

    /// The subjects that the rule's metric has on the nodes that the rule applies to.
    fn known_subjects(&self, rule: &RuleConfig) -> BTreeSet<String> {
        let applies_to = |node: &Name| rule.node.as_ref().is_none_or(|named| named == node);
        let mut subjects = BTreeSet::new();
        for (node, known) in self.nodes.iter().filter(|(node, _)| applies_to(node)) {
            for reading in readings::of_health(node, &known.health, Utc::now()) {
                if reading.key.metric == rule.metric {
                    subjects.extend(reading.key.subject_names(reading.share.as_ref()));
                }
            }
        }
        if let Some(config) = self
            .monitor_config
            .filter(|config| applies_to(&config.node))
        {
            subjects.extend(subjects_in_config(config, rule.metric));
        }
        subjects
    }

    /// If one of the candidates is close to the unknown name, turns the problem into a mistake that
    /// suggests it.
    fn suggest<'b>(
        &self,
        problem: SettingsProblem,
        name: &str,
        mut candidates: impl Iterator<Item = &'b str>,
    ) -> SettingsProblem {
        match candidates.find(|candidate| is_misspelling(name, candidate)) {
            Some(meant) => SettingsProblem::mistake(self.locale.fill(
                "{text}; did you mean {name}?",
                &[("text", &problem.text), ("name", &meant)],
            )),
            None => problem,
        }
    }

    fn rule_title(&self, rule: &RuleConfig) -> String {
        self.locale.count(
            "the rule on “{n}”",
            wording::metric_name(rule.metric, self.locale),
        )
    }

    /// The node's config, which is known only for the monitor's own node.
    fn config_of(&self, node: &Name) -> Option<&Config> {
        self.monitor_config.filter(|config| config.node == *node)
    }

    /// The shares of other organisations that the scope receives.
    fn subscribed(&self) -> impl Iterator<Item = &ShareId> {
        self.scope
            .organisation()
            .into_iter()
            .flat_map(|organisation| &organisation.subscribed)
    }

    /// A node's shares, each with its kind. Returns `None` if the node has sent no report.
    fn shares_of(&self, node: &Name) -> Option<BTreeMap<&Name, ShareKind>> {
        if let Some(config) = self.config_of(node) {
            let folders = config
                .shares
                .iter()
                .map(|share| (&share.name, ShareKind::Files));
            let tables = config
                .table_shares
                .iter()
                .map(|share| (&share.name, ShareKind::Rows));
            return Some(folders.chain(tables).collect());
        }
        let shares = &self.health_of(node)?.shares;
        Some(
            shares
                .iter()
                .map(|share| (&share.share, share.kind))
                .collect(),
        )
    }

    fn knows_all_shares(&self, node: &Name) -> bool {
        let is_complete = |health: &HealthReport| {
            serde_json::to_vec(&health.shares)
                .is_ok_and(|json| json.len() < MAX_COMPLETE_LIST_BYTES)
        };
        self.config_of(node).is_some() || self.health_of(node).is_some_and(is_complete)
    }

    fn health_of(&self, node: &Name) -> Option<&HealthReport> {
        self.nodes
            .get(node)
            .map(|known| &known.health)
            .filter(|health| !health.version.is_empty())
    }

    /// The Sarracenia feeds in the scope. They are named like shares, but only their subscribers
    /// know of them.
    fn sarracenia_feeds(&self) -> impl Iterator<Item = String> {
        let configured = self
            .monitor_config
            .into_iter()
            .flat_map(|config| &config.subscriptions)
            .map(|subscription| subscription.from.to_string());
        let reported = self
            .nodes
            .values()
            .flat_map(|known| &known.health.subscriptions)
            .map(|subscription| subscription.from.clone());
        configured
            .chain(reported)
            .filter(|from| from.starts_with("sr3."))
    }
}

/// The subjects that a node with this config has for a metric.
fn subjects_in_config(config: &Config, metric: Metric) -> Vec<String> {
    let mut subjects = Vec::new();
    if metric.name().starts_with("process_") {
        let processes = config.health.processes.iter();
        subjects.extend(processes.map(|process| process.name.clone()));
    } else if metric.name().starts_with("share_") {
        let shares = config.publications.keys();
        subjects.extend(shares.map(|share| format!("{}.{share}", config.node)));
    } else if is_about_shares(metric) {
        for subscription in &config.subscriptions {
            subjects.push(subscription.id());
            subjects.push(subscription.from.to_string());
            subjects.push(format!("{}/{}", subscription.id(), subscription.from));
        }
        let mailboxes = config.mailboxes.iter();
        subjects.extend(mailboxes.map(|mailbox| mailbox.address.to_string()));
    }
    subjects
}

/// Whether the metric's subjects are shares, subscriptions or mailboxes, and not parts of a
/// machine. This relies on the order of the variants of [`Metric`].
fn is_about_shares(metric: Metric) -> bool {
    metric > Metric::NodeProblems
}

/// Whether `name` looks like a misspelling of `known`. Names in a series, such as `site-1` and
/// `site-2`, or `site-a` and `site-b`, are not misspellings of each other.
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
    fn a_misspelling_is_distinguished_from_another_name() {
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
