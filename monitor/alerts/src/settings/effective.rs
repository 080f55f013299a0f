//! The settings that are in force: the config file's, the console's and the built-in rules, merged.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use sqlx::SqlitePool;
use towpath_access::NodeOwners;
use towpath_config::{
    AlertingConfig, ChannelConfig, Config, ExpectationConfig, Metric, RuleConfig,
};
use towpath_wire::{Cause, Name};
use towpath_words::Locale;

use super::entry::{SettingEntry, SettingOrigin};
use super::kind::SettingKind;
use super::{form_errors, values};
use crate::key::{AlertKey, qualified_name};

/// An immutable snapshot of all alert settings. Every change makes a new snapshot.
///
/// Code outside the `alerts` module reads the rules and contacts only through a `SettingsView`,
/// which has an access scope.
pub struct EffectiveSettings {
    pub(crate) config: Config,
    /// The keys of `[monitor]` itself. Its `alerting` is empty, because that has been merged.
    pub monitor_config: towpath_config::MonitorConfig,
    /// The monitor's language and time zone.
    pub locale: Locale,
    /// The settings of the network, which belong to no organisation.
    network: AlertingConfig,
    organisations: BTreeMap<String, AlertingConfig>,
    /// All expectations that are in force. Those of an organisation have a [`qualified_name`].
    pub(crate) expectations: Vec<ExpectationConfig>,
    pub(crate) owners: NodeOwners,
    console_channels: Vec<ChannelConfig>,
    /// Every setting in the form that the console shows, but with its secrets.
    pub(super) entries: Vec<SettingEntry>,
    /// The console's settings that the parser no longer accepts: the owning organisation, and why.
    pub(crate) invalid: Vec<(Option<String>, Cause)>,
}

impl EffectiveSettings {
    /// Reads the console's settings from `state.db`, and merges them with the config.
    pub(crate) async fn load(
        config: &Config,
        state: &SqlitePool,
        owners: NodeOwners,
    ) -> Result<Self> {
        let rows = sqlx::query("SELECT * FROM console_settings ORDER BY kind, id")
            .fetch_all(state)
            .await?;
        let stored = rows
            .iter()
            .map(SettingEntry::from_row)
            .collect::<Result<_>>()?;
        Self::new(config, stored, owners)
    }

    pub(crate) fn new(
        config: &Config,
        stored: Vec<SettingEntry>,
        owners: NodeOwners,
    ) -> Result<Self> {
        let mut monitor_config = config
            .monitor
            .clone()
            .context("the config has no [monitor]")?;
        let from_file = std::mem::take(&mut monitor_config.alerting);
        let mut merged = Self {
            config: config.clone(),
            monitor_config,
            locale: Locale {
                language: config.language,
                zone: config.zone,
            },
            entries: SettingEntry::all_of(&from_file, SettingOrigin::File),
            network: from_file,
            organisations: BTreeMap::new(),
            expectations: Vec::new(),
            owners,
            console_channels: Vec::new(),
            invalid: Vec::new(),
        };
        for entry in stored {
            merged.add_stored(entry);
        }
        merged.add_built_in_rules()?;
        merged.expectations = merged.expectations_in_force();
        Ok(merged)
    }

    /// Adds a setting from the console, unless the config file has one with the same id.
    fn add_stored(&mut self, entry: SettingEntry) {
        if self
            .entry(entry.organisation.as_deref(), entry.kind, &entry.id)
            .is_some()
        {
            return;
        }
        let parsed = values::parse(entry.kind, &entry.values, &self.config.file);
        match (parsed, &entry.organisation) {
            (Ok(setting), Some(organisation)) => {
                let own = self.organisations.entry(organisation.clone()).or_default();
                append(own, setting);
            }
            (Ok(setting), None) => {
                self.console_channels.extend(setting.channels.clone());
                append(&mut self.network, setting);
            }
            (Err(mistakes), owner) => {
                let why = form_errors::join_mistakes(&mistakes);
                self.invalid.push((owner.clone(), why));
            }
        }
        self.entries.push(entry);
    }

    /// Adds the built-in rules that no rule of the network replaces.
    fn add_built_in_rules(&mut self) -> Result<()> {
        let mut built_in = built_in_rules(&self.config)?;
        built_in
            .rules
            .retain(|rule| self.entry(None, SettingKind::Rule, &rule.id()).is_none());
        self.entries
            .extend(SettingEntry::all_of(&built_in, SettingOrigin::BuiltIn));
        append(&mut self.network, built_in);
        Ok(())
    }

    fn expectations_in_force(&self) -> Vec<ExpectationConfig> {
        let mut in_force = self.network.expectations.clone();
        for (organisation, alerting) in &self.organisations {
            for expectation in &alerting.expectations {
                if self.is_in_force(expectation, organisation) {
                    in_force.push(ExpectationConfig {
                        name: qualified_name(&expectation.name, Some(organisation)),
                        ..expectation.clone()
                    });
                }
            }
        }
        in_force
    }

    /// The channels that were made in the console. The pager reads the others from the config.
    pub(crate) fn console_channels(&self) -> Vec<ChannelConfig> {
        self.console_channels.clone()
    }

    /// Whether any node belongs to an organisation.
    pub fn has_organisations(&self) -> bool {
        !self.owners.is_empty()
    }

    pub(super) fn entry(
        &self,
        organisation: Option<&str>,
        kind: SettingKind,
        id: &str,
    ) -> Option<&SettingEntry> {
        self.entries_of(organisation, kind)
            .find(|entry| entry.id == id)
    }

    pub(super) fn entries_of(
        &self,
        organisation: Option<&str>,
        kind: SettingKind,
    ) -> impl Iterator<Item = &SettingEntry> {
        self.entries.iter().filter(move |entry| {
            entry.kind == kind && entry.organisation.as_deref() == organisation
        })
    }

    pub(crate) fn channel(&self, name: &str) -> Option<&ChannelConfig> {
        self.network
            .channels
            .iter()
            .find(|channel| channel.name.as_str() == name)
    }

    /// The settings of one organisation, or those of the network for `None`.
    pub(crate) fn alerting_of(&self, organisation: Option<&str>) -> &AlertingConfig {
        static EMPTY: AlertingConfig = AlertingConfig {
            rules: Vec::new(),
            expectations: Vec::new(),
            contacts: Vec::new(),
            escalations: Vec::new(),
            channels: Vec::new(),
        };
        organisation.map_or(&self.network, |organisation| {
            self.organisations.get(organisation).unwrap_or(&EMPTY)
        })
    }

    /// The rules that apply to a node: the network's, and those of the node's organisation.
    pub(crate) fn rules_for(&self, node: &Name) -> [&[RuleConfig]; 2] {
        let own = self
            .owners
            .get(node)
            .map(|owner| &self.alerting_of(Some(owner)).rules[..]);
        [&self.network.rules, own.unwrap_or_default()]
    }

    /// Whether an organisation's expectation is in force. That is so while its alert would be about
    /// one of that organisation's nodes.
    pub(crate) fn is_in_force(&self, expectation: &ExpectationConfig, organisation: &str) -> bool {
        self.owners
            .get(&AlertKey::for_expectation(expectation).node)
            .is_some_and(|owner| owner == organisation)
    }

    /// The expectation in force whose alert has this key.
    pub(crate) fn expectation_for(&self, key: &AlertKey) -> Option<&ExpectationConfig> {
        self.expectations
            .iter()
            .find(|expectation| AlertKey::for_expectation(expectation) == *key)
    }

    /// Whether the two snapshots differ in the rules or the expectation for this key.
    pub(crate) fn evaluates_differently(&self, other: &Self, key: &AlertKey) -> bool {
        let has_same_rules = self.rules_on_metric(key).eq(other.rules_on_metric(key));
        !has_same_rules || self.expectation_for(key) != other.expectation_for(key)
    }

    fn rules_on_metric(&self, key: &AlertKey) -> impl Iterator<Item = &RuleConfig> {
        let rules = self.rules_for(&key.node).into_iter().flatten();
        rules.filter(|rule| rule.metric == key.metric)
    }
}

fn append(all: &mut AlertingConfig, more: AlertingConfig) {
    all.rules.extend(more.rules);
    all.expectations.extend(more.expectations);
    all.contacts.extend(more.contacts);
    all.escalations.extend(more.escalations);
    all.channels.extend(more.channels);
}

/// The rules of `usual_rules.toml`, and the rule for a broker outage, whose threshold is the
/// config's `page_after`.
fn built_in_rules(config: &Config) -> Result<AlertingConfig> {
    let parsed = AlertingConfig::parse(include_str!("../../usual_rules.toml"), &config.file);
    let mut built_in =
        parsed.map_err(|mistakes| anyhow::anyhow!(form_errors::join_mistakes(&mistakes)))?;
    built_in.rules.push(RuleConfig {
        metric: Metric::BrokerOutageSeconds,
        thresholds: [
            None,
            None,
            Some(config.health.page_after.as_secs_f64().max(1.0)),
        ],
        duration: Default::default(),
        margin: None,
        ..built_in.rules[0].clone()
    });
    Ok(built_in)
}
