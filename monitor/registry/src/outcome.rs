//! The answer to a person's change of the registry.

use serde::Serialize;
use towpath_words::Locale;
use utoipa::ToSchema;

/// Says whether a change was made, or what must be confirmed first.
#[derive(Serialize, ToSchema)]
#[schema(as = Outcome)]
pub struct RegistryChangeOutcome {
    /// False if nothing was changed, because the change must first be confirmed.
    #[serde(rename = "done")]
    pub is_done: bool,
    /// A token with which a node can join. It is shown only this once.
    pub secret: Option<String>,
    /// The subscriptions that lose their right, or whose node passes to another organisation.
    pub ends: Vec<EndedSubscription>,
    /// What else the change cuts off, and what looks like a mistake.
    pub warnings: Vec<String>,
    /// Everything that must be confirmed, as one text.
    #[serde(rename = "error", skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
}

impl RegistryChangeOutcome {
    pub(crate) fn new(
        secret: Option<String>,
        ends: Vec<EndedSubscription>,
        warnings: Vec<String>,
        is_confirmed: bool,
        locale: Locale,
    ) -> Self {
        let mut lines = warnings.clone();
        if !ends.is_empty() {
            lines.push(locale.say("This ends these subscriptions:").to_owned());
            lines.extend(
                ends.iter()
                    .map(|EndedSubscription { share, node }| format!("{share} → {node}")),
            );
        }
        let is_done = is_confirmed || lines.is_empty();
        let question = (!is_done).then(|| lines.join("\n"));
        Self {
            is_done,
            secret: secret.filter(|_| is_done),
            ends,
            warnings,
            question,
        }
    }
}

/// A subscription that a change ends.
#[derive(Serialize, ToSchema)]
#[schema(as = Ending)]
pub struct EndedSubscription {
    pub share: String,
    pub node: String,
}
