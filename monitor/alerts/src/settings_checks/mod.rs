//! Finds problems in settings that the parser accepts, but that will not do what was meant.
//!
//! `reachability` finds alerts that would reach nobody. `unknown_names` finds nodes, shares and
//! subjects that do not exist. `thresholds` finds rules that would never fire, or never recover.

mod problem;
mod reachability;
mod thresholds;
mod unknown_names;

use std::collections::BTreeMap;

use anyhow::Result;
pub use problem::SettingsProblem;
use sqlx::SqlitePool;
use sqlx::sqlite::SqliteConnectOptions;
use towpath_access::{AccessScope, NodeOwners};
use towpath_config::{AlertingConfig, Config};
use towpath_wire::Name;
use towpath_words::Locale;
use unknown_names::NameChecker;

use super::nodes::KnownNode;
use super::recipients::Roster;
use super::settings::EffectiveSettings;

/// Finds the problems in the network's alert settings, for `towpath check`. This includes the
/// settings that were made in the console, whether or not the monitor is running.
pub async fn check_alert_settings(config: &Config) -> Result<Vec<SettingsProblem>> {
    let options = SqliteConnectOptions::new().filename(config.state_dir.join("state.db"));
    let state = SqlitePool::connect_lazy_with(options);
    let query =
        sqlx::query_scalar::<_, String>("SELECT json_array(name, json(body)) FROM known_nodes");
    let node_rows = query.fetch_all(&state).await;
    let settings = match node_rows {
        Ok(_) => EffectiveSettings::load(config, &state, NodeOwners::new()).await?,
        // Before the monitor's first start, there is no state to read.
        Err(_) => EffectiveSettings::new(config, Vec::new(), NodeOwners::new())?,
    };
    state.close().await;
    let nodes = node_rows
        .iter()
        .flatten()
        .map(|row| serde_json::from_str(row))
        .collect::<Result<_, _>>()?;
    let english = Locale {
        language: Default::default(),
        ..settings.locale
    };
    Ok(check_all(&settings, &nodes, &AccessScope::Network, english))
}

/// Finds the problems in the settings that the scope owns: an organisation's, or the network's.
pub(super) fn check_all(
    settings: &EffectiveSettings,
    nodes: &BTreeMap<Name, KnownNode>,
    scope: &AccessScope,
    locale: Locale,
) -> Vec<SettingsProblem> {
    let roster = Roster::of(settings, scope.organisation_name());
    let mut problems = reachability::unknown_recipients(roster, roster.alerting, locale);
    problems.extend(reachability::escalations_without_recipients(roster, locale));
    match roster.organisation {
        None => problems.extend(reachability::unusable_notify_channels(roster, locale)),
        Some(organisation) => problems.extend(lapsed_expectations(roster, organisation, locale)),
    }
    for (owner, why) in &settings.invalid {
        if owner.as_deref() == roster.organisation {
            problems.push(SettingsProblem::mistake(locale.cause(why)));
        }
    }
    problems.sort();
    problems.dedup();
    if roster.organisation.is_none() {
        problems.extend(reachability::levels_without_recipients(roster, locale));
    }
    let names = NameChecker::new(&settings.config, nodes, scope, locale);
    problems.extend(names.check(roster.alerting));
    problems
}

/// Returns the warnings for one setting that is about to be saved. `scope` is that of its owner.
pub(super) fn check_one(
    setting: &AlertingConfig,
    settings: &EffectiveSettings,
    nodes: &BTreeMap<Name, KnownNode>,
    scope: &AccessScope,
    locale: Locale,
) -> Vec<String> {
    let roster = Roster::of(settings, scope.organisation_name());
    let mut problems = NameChecker::new(&settings.config, nodes, scope, locale).check(setting);
    problems.extend(reachability::unknown_recipients(roster, setting, locale));
    let mut warnings = Vec::from_iter(problems.into_iter().map(|problem| problem.text));
    for rule in &setting.rules {
        warnings.extend(thresholds::check(rule, locale).map(str::to_owned));
    }
    warnings
}

/// An organisation's expectations that are no longer in force, because it has lost their node.
fn lapsed_expectations(roster: Roster, organisation: &str, locale: Locale) -> Vec<SettingsProblem> {
    let lapsed = roster
        .alerting
        .expectations
        .iter()
        .filter(|expectation| !roster.settings.is_in_force(expectation, organisation));
    let text = |name| {
        locale.count(
            "{n} is not watched, since its node is no longer your organisation's",
            name,
        )
    };
    lapsed
        .map(|expectation| SettingsProblem::mistake(text(&expectation.name)))
        .collect()
}
