//! What an alert is about, and the names by which rules and silences refer to it.

use serde::{Deserialize, Serialize};
use towpath_config::{ExpectationConfig, ExpectedSchedule, Metric};
use towpath_wire::{Name, ShareId};

/// Identifies what is measured. At most one alert is open for each key.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AlertKey {
    pub node: Name,
    pub metric: Metric,
    /// The disk, process, share, feed, mailbox or expectation. Empty for the node as a whole.
    pub subject: String,
}

impl AlertKey {
    /// The key of the alert that says that this node has gone silent.
    pub(crate) fn for_silent_node(node: &Name) -> Self {
        Self {
            node: node.clone(),
            metric: Metric::MissedProbes,
            subject: String::new(),
        }
    }

    /// The key of the alert for an expectation. The alert belongs to the node that must have saved
    /// the data, or else to the share's producer.
    pub(crate) fn for_expectation(expectation: &ExpectationConfig) -> Self {
        let metric = match expectation.schedule {
            ExpectedSchedule::Every(_) => Metric::QuietSeconds,
            ExpectedSchedule::Daily { .. } => Metric::FilesMissing,
        };
        let node = expectation.at.as_ref().unwrap_or(&expectation.share.source);
        Self {
            node: node.clone(),
            metric,
            subject: expectation.name.clone(),
        }
    }

    /// All the names that the `subject` of a rule or a silence may use for this key.
    ///
    /// A feed is called `<subscription>/<share>`, and either part matches too. An expectation
    /// matches by its name and by its share.
    pub(crate) fn subject_names(&self, share: Option<&ShareId>) -> Vec<String> {
        let mut names = vec![self.subject.clone()];
        if self.metric.is_expected() {
            names.push(unqualified_name(&self.subject).to_owned());
            names.extend(share.map(ShareId::to_string));
        } else if share.is_some() {
            names.extend(self.subject.split('/').map(str::to_owned));
        }
        names
    }
}

/// Makes the name of an organisation's expectation or contact unique in the whole network. The
/// organisation follows a comma, which no name may contain.
pub(crate) fn qualified_name(name: &str, organisation: Option<&str>) -> String {
    organisation.map_or(name.to_owned(), |organisation| {
        format!("{name}, {organisation}")
    })
}

/// Undoes [`qualified_name`].
pub(crate) fn unqualified_name(name: &str) -> &str {
    name.split_once(',').map_or(name, |(name, _)| name)
}
