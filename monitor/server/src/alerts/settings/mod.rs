//! The monitor's settings: those of the config file, then those of the console, then the usual rules.
//!
//! What the console sets has the keys of the file's sections, and goes through the same reader. What an
//! organisation sets is kept apart from the network's: it has its own names, and holds only for its own nodes.

mod editing;
mod entries;
mod form_errors;
mod references;
mod threshold_checks;
mod view;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use anyhow::{Context, Result};
use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sqlx::{SqlitePool, sqlite::SqliteConnectOptions};
use tokio::time::sleep;
use towpath_config::{Alerting, Channel, Config, Expectation, Metric, Mistake, Rule};
use towpath_node::lock;
use towpath_pager::Pager;
use towpath_wire::{Cause, Name};
use towpath_words::Voice;
use utoipa::ToSchema;

pub use super::flaws::Flaw;
pub(crate) use editing::{Edit, Target};
pub(crate) use entries::{Entry, Origin};
pub(crate) use view::SettingsView;

use super::{EVALUATION_INTERVAL, alert::AlertKey, audience::Roster, expect, names::Network};
use crate::{Monitor, access_scope::AccessScope, directory::owners::Owners};

pub(crate) type Values = Map<String, Value>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Rule,
    Expect,
    Contact,
    Escalation,
    Channel,
}

impl Kind {
    pub(crate) const ALL: [Self; 5] = [
        Self::Rule,
        Self::Expect,
        Self::Contact,
        Self::Escalation,
        Self::Channel,
    ];

    pub(crate) fn name(self) -> &'static str {
        ["rule", "expect", "contact", "escalation", "channel"][self as usize]
    }
}

/// Outside the alerts, its rules and people are read through a [`SettingsView`], which has a scope.
pub(crate) struct EffectiveSettings {
    pub(super) config: Config,
    /// The keys of `[monitor]` itself. Its `alerting` is empty.
    pub(crate) settings: towpath_config::Monitor,
    pub(crate) voice: Voice,
    /// The network's own settings.
    network: Alerting,
    organisations: BTreeMap<String, Alerting>,
    /// The network's settings, and the organisations' expectations that are in force, under [`qualified`] names.
    pub(super) all: Alerting,
    pub(super) owners: Owners,
    console_channels: Vec<Channel>,
    entries: Vec<Entry>,
    /// What was set in the console, and no longer passes the reader: whose it is, and why.
    pub(super) unreadable: Vec<(Option<String>, Cause)>,
}

/// The name by which an organisation's expectation or contact goes among those of all. No name has a comma.
pub(super) fn qualified(name: &str, organisation: Option<&str>) -> String {
    organisation.map_or(name.to_owned(), |organisation| {
        format!("{name}, {organisation}")
    })
}

pub(super) fn unqualified(name: &str) -> &str {
    name.split_once(',').map_or(name, |(name, _)| name)
}

fn parse(kind: Kind, values: &Values, file: &Path) -> Result<Alerting, Vec<Mistake>> {
    let text = toml::to_string(&json!({ kind.name(): [values] }))
        .map_err(|error| vec![Mistake::of_file(Cause::shown(&error))])?;
    Alerting::parse(&text, file)
}

fn join(all: &mut Alerting, more: Alerting) {
    all.rules.extend(more.rules);
    all.expectations.extend(more.expectations);
    all.contacts.extend(more.contacts);
    all.escalations.extend(more.escalations);
    all.channels.extend(more.channels);
}

fn usual_rules(config: &Config) -> Result<Alerting> {
    let usual = Alerting::parse(include_str!("../../../usual_rules.toml"), &config.file);
    let mut usual =
        usual.map_err(|mistakes| anyhow::anyhow!(form_errors::in_one_cause(&mistakes)))?;
    usual.rules.push(Rule {
        metric: Metric::BrokerOutageSeconds,
        thresholds: [
            None,
            None,
            Some(config.health.page_after.as_secs_f64().max(1.0)),
        ],
        duration: Default::default(),
        margin: None,
        ..usual.rules[0].clone()
    });
    Ok(usual)
}

impl EffectiveSettings {
    pub(crate) async fn load(config: &Config, state: &SqlitePool, owners: Owners) -> Result<Self> {
        let rows = sqlx::query("SELECT * FROM console_settings ORDER BY kind, id")
            .fetch_all(state)
            .await?;
        Self::new(
            config,
            rows.iter().map(Entry::of_row).collect::<Result<_>>()?,
            owners,
        )
    }

    pub(super) fn new(config: &Config, stored: Vec<Entry>, owners: Owners) -> Result<Self> {
        let mut settings = config
            .monitor
            .clone()
            .context("the config has no [monitor]")?;
        let from_file = std::mem::take(&mut settings.alerting);
        let mut setup = Self {
            config: config.clone(),
            settings,
            voice: Voice {
                language: config.language,
                zone: config.zone,
            },
            entries: Entry::all_of(&from_file, Origin::File),
            network: from_file,
            organisations: BTreeMap::new(),
            all: Alerting::default(),
            owners,
            console_channels: Vec::new(),
            unreadable: Vec::new(),
        };
        for entry in stored {
            setup.add_stored(entry);
        }
        let mut usual = usual_rules(config)?;
        usual
            .rules
            .retain(|rule| setup.entry(None, Kind::Rule, &rule.id()).is_none());
        setup.entries.extend(Entry::all_of(&usual, Origin::Usual));
        join(&mut setup.network, usual);

        let mut all = setup.network.clone();
        for (organisation, alerting) in &setup.organisations {
            for one in alerting
                .expectations
                .iter()
                .filter(|one| setup.is_in_force(one, organisation))
            {
                all.expectations.push(Expectation {
                    name: qualified(&one.name, Some(organisation)),
                    ..one.clone()
                });
            }
        }
        Ok(Self { all, ..setup })
    }

    /// One that the config file has too is left out.
    fn add_stored(&mut self, entry: Entry) {
        if self
            .entry(entry.organisation.as_deref(), entry.kind, &entry.id)
            .is_some()
        {
            return;
        }
        match (
            parse(entry.kind, &entry.values, &self.config.file),
            &entry.organisation,
        ) {
            (Ok(one), Some(organisation)) => join(
                self.organisations.entry(organisation.clone()).or_default(),
                one,
            ),
            (Ok(one), None) => {
                self.console_channels.extend(one.channels.clone());
                join(&mut self.network, one);
            }
            (Err(mistakes), owner) => self
                .unreadable
                .push((owner.clone(), form_errors::in_one_cause(&mistakes))),
        }
        self.entries.push(entry);
    }

    pub(crate) fn add_console_channels_to(&self, pager: &Pager) {
        pager.add_channels(self.console_channels.clone());
    }

    pub(crate) fn has_organisations(&self) -> bool {
        !self.owners.is_empty()
    }

    fn entry(&self, organisation: Option<&str>, kind: Kind, id: &str) -> Option<&Entry> {
        self.entries_of(organisation, kind)
            .find(|entry| entry.id == id)
    }

    fn entries_of(&self, organisation: Option<&str>, kind: Kind) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| {
            entry.kind == kind && entry.organisation.as_deref() == organisation
        })
    }

    pub(super) fn channel(&self, name: &str) -> Option<&Channel> {
        self.network
            .channels
            .iter()
            .find(|channel| channel.name.as_str() == name)
    }

    /// What one organisation has set, or the network itself.
    pub(super) fn alerting_of(&self, organisation: Option<&str>) -> &Alerting {
        static NONE: Alerting = Alerting {
            rules: Vec::new(),
            expectations: Vec::new(),
            contacts: Vec::new(),
            escalations: Vec::new(),
            channels: Vec::new(),
        };
        organisation.map_or(&self.network, |organisation| {
            self.organisations.get(organisation).unwrap_or(&NONE)
        })
    }

    /// The network's rules, and those of the node's organisation.
    pub(super) fn rules_for(&self, node: &Name) -> [&[Rule]; 2] {
        let own = self
            .owners
            .get(node)
            .map(|owner| &self.alerting_of(Some(owner)).rules[..]);
        [&self.network.rules, own.unwrap_or_default()]
    }

    /// An organisation's expectation is in force while its alert would be about one of that organisation's nodes.
    pub(super) fn is_in_force(&self, expectation: &Expectation, organisation: &str) -> bool {
        self.owners
            .get(&expect::key(expectation).node)
            .is_some_and(|owner| owner == organisation)
    }

    /// Whether the two differ in the rules or the expectation that an alert is judged by.
    pub(super) fn evaluates_differently(&self, other: &Self, key: &AlertKey) -> bool {
        let basis = |setup: &Self| {
            let rules = setup
                .rules_for(&key.node)
                .into_iter()
                .flatten()
                .filter(|rule| rule.metric == key.metric);
            let expectation = setup
                .all
                .expectations
                .iter()
                .find(|one| expect::key(one) == *key);
            (Vec::from_iter(rules.cloned()), expectation.cloned())
        };
        basis(self) != basis(other)
    }
}

/// For `towpath check`. It counts what was set in the console, whether or not the monitor runs.
pub async fn flaws(config: &Config) -> Result<Vec<Flaw>> {
    let state = SqlitePool::connect_lazy_with(
        SqliteConnectOptions::new().filename(config.state_dir.join("state.db")),
    );
    let rows = sqlx::query_scalar("SELECT json_array(name, json(body)) FROM known_nodes")
        .fetch_all(&state);
    let (setup, rows): (_, Vec<String>) = match rows.await {
        Ok(rows) => (
            EffectiveSettings::load(config, &state, Owners::new()).await?,
            rows,
        ),
        Err(_) => (
            EffectiveSettings::new(config, Vec::new(), Owners::new())?,
            Vec::new(),
        ),
    };
    state.close().await;
    let heard = rows
        .iter()
        .map(|row| serde_json::from_str(row))
        .collect::<Result<_, _>>()?;
    let voice = Voice {
        language: Default::default(),
        ..setup.voice
    };
    let network = Network::new(config, &heard, &AccessScope::Network, voice);
    Ok(super::flaws::all(Roster::of(&setup, None), &network, voice))
}

impl Monitor {
    /// The caller holds `editing`.
    pub(crate) async fn reload(&self, config: &Config) -> Result<()> {
        let setup = self.load_setup(config).await?;
        self.put_in_force(setup, &mut *self.board.lock().await)
            .await
    }

    async fn load_setup(&self, config: &Config) -> Result<EffectiveSettings> {
        EffectiveSettings::load(
            config,
            self.node.store.reader(),
            self.directory.register().owners(),
        )
        .await
    }

    async fn put_in_force(
        &self,
        setup: EffectiveSettings,
        board: &mut super::AlertState,
    ) -> Result<()> {
        let setup = Arc::new(setup);
        setup.add_console_channels_to(&self.pager);
        let before = std::mem::replace(&mut *lock(&self.setup), setup.clone());
        board.evaluate_all(&before, &setup, Utc::now());
        board.save(&self.node.store, &self.pager).await
    }

    /// When a node changes its organisation, other settings hold for it.
    pub(crate) async fn follow_owners(self) -> Result<()> {
        let mut seen = None;
        loop {
            let register = self.directory.register();
            let is_new = seen
                .as_ref()
                .is_none_or(|seen| !Arc::ptr_eq(seen, &register));
            if is_new && register.owners() != self.setup().owners {
                let _editing = self.editing.lock().await;
                self.reload(&self.setup().config).await?;
            }
            seen = Some(register);
            sleep(EVALUATION_INTERVAL).await;
        }
    }
}
