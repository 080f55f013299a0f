//! The settings for alerts, which come from the config file or from the console.

use std::path::Path;

use super::{ContactConfig, EscalationConfig, ExpectationConfig, RuleConfig};
use crate::reader::{TomlSection, read_toml_text, reject_duplicates, without_sections};
use crate::{ChannelConfig, ConfigMistake};

/// The settings that can be made in the console as well as in the file.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AlertingConfig {
    pub rules: Vec<RuleConfig>,
    pub expectations: Vec<ExpectationConfig>,
    pub contacts: Vec<ContactConfig>,
    pub escalations: Vec<EscalationConfig>,
    pub channels: Vec<ChannelConfig>,
}

impl AlertingConfig {
    /// Reads `[[rule]]`, `[[expect]]`, `[[contact]]`, `[[escalation]]` and `[[channel]]` from TOML
    /// that the console has made. Variables are not filled in, and relative paths start at the
    /// folder of `file`.
    pub fn parse(text: &str, file: &Path) -> Result<Self, Vec<ConfigMistake>> {
        // A user of the console must not be able to read the monitor's environment.
        let escaped = text.replace("${", "$${");
        let (alerting, mistakes) = read_toml_text(&escaped, file.to_owned(), |mut root, _| {
            let channels = without_sections(root.read_each("channel", ChannelConfig::read));
            let alerting = Self {
                channels,
                ..Self::read(&mut root)
            };
            root.finish();
            alerting
        });
        if mistakes.is_empty() {
            Ok(alerting)
        } else {
            Err(mistakes)
        }
    }

    /// Reads all but the channels, which a config has at its top level.
    pub(super) fn read(section: &mut TomlSection) -> Self {
        let rules = section.read_each("rule", RuleConfig::read);
        let expectations = section.read_each("expect", ExpectationConfig::read);
        let contacts = section.read_each("contact", ContactConfig::read);
        let escalations = section.read_each("escalation", EscalationConfig::read);
        Self {
            rules: reject_duplicates(rules, "metric", RuleConfig::id),
            expectations: reject_duplicates(expectations, "name", |one| one.name.clone()),
            contacts: reject_duplicates(contacts, "name", |one| one.name.clone()),
            escalations: reject_duplicates(escalations, "after", EscalationConfig::id),
            channels: Vec::new(),
        }
    }
}
