//! The settings for alerts, which come from the config file or from the console.

use std::path::Path;

use super::{Contact, Escalation, Expectation, Rule};
use crate::{
    Channel, Mistake,
    reader::{TomlSection, read_toml_text, reject_duplicates, without_sections},
};

/// The settings that can be made in the console as well as in the file.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Alerting {
    pub rules: Vec<Rule>,
    pub expectations: Vec<Expectation>,
    pub contacts: Vec<Contact>,
    pub escalations: Vec<Escalation>,
    pub channels: Vec<Channel>,
}

impl Alerting {
    /// Reads `[[rule]]`, `[[expect]]`, `[[contact]]`, `[[escalation]]` and `[[channel]]` from TOML
    /// that the console has made. Variables are not filled in, and relative paths start at the
    /// folder of `file`.
    pub fn parse(text: &str, file: &Path) -> Result<Self, Vec<Mistake>> {
        // A user of the console must not be able to read the monitor's environment.
        let escaped = text.replace("${", "$${");
        let (alerting, mistakes) = read_toml_text(&escaped, file.to_owned(), |mut root, _| {
            let channels = without_sections(root.read_each("channel", Channel::read));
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
        let rules = section.read_each("rule", Rule::read);
        let expectations = section.read_each("expect", Expectation::read);
        let contacts = section.read_each("contact", Contact::read);
        let escalations = section.read_each("escalation", Escalation::read);
        Self {
            rules: reject_duplicates(rules, "metric", Rule::id),
            expectations: reject_duplicates(expectations, "name", |one| one.name.clone()),
            contacts: reject_duplicates(contacts, "name", |one| one.name.clone()),
            escalations: reject_duplicates(escalations, "after", Escalation::id),
            channels: Vec::new(),
        }
    }
}
