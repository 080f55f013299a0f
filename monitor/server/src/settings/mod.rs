//! The monitor's settings: those of the config file, then those of the console, then the usual rules.
//!
//! What the console sets has the keys of the file's sections, and goes through the same reader.

mod entries;

use std::path::Path;

use anyhow::{Context, Result};
use axum::http::StatusCode;
use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sqlx::{SqlitePool, sqlite::SqliteConnectOptions};
use towpath_config::{Alerting, Channel, Config, Contact, Metric, Rule};
use towpath_node::api::{Answer, Refusal};
use towpath_node::lock;
use towpath_words::Voice;
use utoipa::ToSchema;

pub(crate) use entries::{Entry, Origin};

use crate::{Monitor, alerts};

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
    pub(crate) const ALL: [Self; 5] =
        [Self::Rule, Self::Expect, Self::Contact, Self::Escalation, Self::Channel];

    pub(crate) fn name(self) -> &'static str {
        ["rule", "expect", "contact", "escalation", "channel"][self as usize]
    }
}

/// A place where an alert would reach nobody.
#[derive(Debug, Serialize, ToSchema)]
pub struct Gap {
    pub text: String,
    /// Something is set, and cannot work.
    pub is_mistake: bool,
}

pub(crate) struct Setup {
    pub(crate) config: Config,
    pub(crate) settings: towpath_config::Monitor,
    pub(crate) voice: Voice,
    pub(crate) from_console: Alerting,
    /// What is in force.
    pub(crate) all: Alerting,
    pub(crate) entries: Vec<Entry>,
    /// What was set in the console, and no longer passes the reader.
    pub(crate) unreadable: Vec<String>,
}

fn parse(kind: Kind, values: &Values, file: &Path) -> Result<Alerting, String> {
    let text = toml::to_string(&json!({ kind.name(): [values] })).map_err(|error| error.to_string())?;
    Alerting::parse(&text, file).map_err(|mistakes| mistakes.join("; "))
}

fn join(all: &mut Alerting, more: Alerting) {
    all.rules.extend(more.rules);
    all.expectations.extend(more.expectations);
    all.contacts.extend(more.contacts);
    all.escalations.extend(more.escalations);
    all.channels.extend(more.channels);
}

impl Setup {
    pub(crate) async fn load(config: &Config, state: &SqlitePool) -> Result<Self> {
        let sql = "SELECT json_array(kind, id, json(body)) FROM console_settings ORDER BY kind, id";
        let rows: Vec<String> = sqlx::query_scalar(sql).fetch_all(state).await?;
        Self::new(config, rows.iter().map(|row| serde_json::from_str(row)).collect::<Result<_, _>>()?)
    }

    pub(crate) fn new(config: &Config, stored: Vec<(Kind, String, Values)>) -> Result<Self> {
        let settings = config.monitor.clone().context("the config has no [monitor]")?;
        let mut setup = Self {
            config: config.clone(),
            voice: Voice { language: config.language, zone: config.zone },
            from_console: Alerting::default(),
            all: settings.alerting.clone(),
            entries: Entry::all_of(&settings.alerting, Origin::File),
            unreadable: Vec::new(),
            settings,
        };
        for (kind, id, values) in stored {
            if setup.entry(kind, &id).is_some() {
                continue;
            }
            match parse(kind, &values, &config.file) {
                Ok(one) => {
                    join(&mut setup.from_console, one.clone());
                    join(&mut setup.all, one);
                }
                Err(why) => setup.unreadable.push(why),
            }
            setup.entries.push(Entry { kind, id, origin: Origin::Console, values });
        }

        let usual = Alerting::parse(include_str!("../../usual_rules.toml"), &config.file);
        let mut usual = usual.map_err(|mistakes| anyhow::anyhow!(mistakes.join("; ")))?;
        let thresholds = [None, None, Some(config.health.page_after.as_secs_f64().max(1.0))];
        usual.rules.push(Rule {
            metric: Metric::BrokerOutageSeconds,
            thresholds,
            duration: Default::default(),
            margin: None,
            ..usual.rules[0].clone()
        });
        usual.rules.retain(|rule| setup.entry(Kind::Rule, &rule.id()).is_none());
        setup.entries.extend(Entry::all_of(&usual, Origin::Usual));
        join(&mut setup.all, usual);
        Ok(setup)
    }

    fn entry(&self, kind: Kind, id: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.kind == kind && entry.id == id)
    }

    pub(crate) fn channel(&self, name: &str) -> Option<&Channel> {
        self.all.channels.iter().find(|channel| channel.name.as_str() == name)
    }

    pub(crate) fn contact(&self, name: &str) -> Option<&Contact> {
        self.all.contacts.iter().find(|contact| contact.name == name)
    }

    fn editable(&self, kind: Kind, id: &str) -> Answer<Option<&Entry>> {
        match self.entry(kind, id) {
            Some(Entry { origin: Origin::File, .. }) => Err(Refusal::new(
                StatusCode::CONFLICT,
                format!("the config file sets the {} {id:?}; change it there", kind.name()),
            )),
            entry => Ok(entry.filter(|entry| entry.origin == Origin::Console)),
        }
    }
}

/// For `towpath check`. It counts what was set in the console, whether or not the monitor runs.
pub async fn gaps(config: &Config) -> Result<Vec<Gap>> {
    let state = SqlitePool::connect_lazy_with(
        SqliteConnectOptions::new().filename(config.state_dir.join("state.db")),
    );
    let rows = sqlx::query_scalar("SELECT json_array(name, json(body)) FROM known_nodes").fetch_all(&state);
    let (setup, rows): (_, Vec<String>) = match rows.await {
        Ok(rows) => (Setup::load(config, &state).await?, rows),
        Err(_) => (Setup::new(config, Vec::new())?, Vec::new()),
    };
    state.close().await;
    let heard = rows.iter().map(|row| serde_json::from_str(row)).collect::<Result<_, _>>()?;
    Ok(alerts::gaps(&setup, &heard, Voice { language: Default::default(), ..setup.voice }))
}

impl Monitor {
    /// The caller holds `editing`.
    pub(crate) async fn take_on(&self, config: &Config) -> Result<()> {
        let setup = std::sync::Arc::new(Setup::load(config, self.node.store.reader()).await?);
        let mut board = self.board.lock().await;
        self.pager.add_channels(setup.from_console.channels.clone());
        *lock(&self.setup) = setup.clone();
        board.judge_all(&setup, Utc::now());
        board.save(&self.node.store, &self.pager).await
    }

    /// Adds a setting, or puts it in the place of the one that it `replaces`. Returns its id.
    pub(crate) async fn set(
        &self,
        kind: Kind,
        mut values: Values,
        replaces: Option<&str>,
        by: &str,
    ) -> Answer<String> {
        let (_editing, setup) = (self.editing.lock().await, self.setup());
        values.retain(|_, value| !value.is_null() && value != "");
        let old = replaces.map(|id| setup.editable(kind, id)).transpose()?.flatten();
        // A secret is never shown, so an edit that leaves it out keeps it.
        for (key, secret) in old
            .filter(|old| old.values.get("kind") == values.get("kind"))
            .into_iter()
            .flat_map(Entry::secrets)
        {
            values.entry(key).or_insert(secret.clone());
        }
        let one = parse(kind, &values, &setup.config.file).map_err(Refusal::mistaken)?;
        let id = Entry::all_of(&one, Origin::Console).pop().context("the reader made nothing of it")?.id;
        if setup.editable(kind, &id)?.is_some() && replaces != Some(&id) {
            return Err(Refusal::new(
                StatusCode::CONFLICT,
                format!("there is a {} {id:?} already; edit that one", kind.name()),
            ));
        }
        let insert =
            sqlx::query("REPLACE INTO console_settings VALUES (?, ?, ?)").bind(kind.name()).bind(id.clone());
        self.node
            .store
            .commit([removal(kind, replaces.unwrap_or(&id)), insert.bind(serde_json::to_string(&values)?)])
            .await?;
        tracing::info!("{by} has set the {} {id:?}", kind.name());
        self.take_on(&setup.config).await?;
        Ok(id)
    }

    pub(crate) async fn unset(&self, kind: Kind, id: &str, by: &str) -> Answer<()> {
        let (_editing, setup) = (self.editing.lock().await, self.setup());
        setup
            .editable(kind, id)?
            .ok_or_else(|| Refusal::unknown(format!("{} {id:?} that was set in the console", kind.name())))?;
        self.node.store.commit([removal(kind, id)]).await?;
        tracing::info!("{by} has removed the {} {id:?}", kind.name());
        Ok(self.take_on(&setup.config).await?)
    }
}

fn removal(kind: Kind, id: &str) -> towpath_store::Query {
    sqlx::query("DELETE FROM console_settings WHERE kind = ? AND id = ?")
        .bind(kind.name())
        .bind(id.to_owned())
}
