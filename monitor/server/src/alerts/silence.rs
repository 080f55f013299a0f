//! Silences, which keep alerts from paging for a time.

use serde::{Deserialize, Serialize};
use towpath_config::Metric;
use towpath_wire::Name;
use utoipa::ToSchema;

use super::{Alert, Time, rules, settings::EffectiveSettings};

/// While it lasts, the alerts that match all that it names page nobody. Their recoveries still do.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct Silence {
    pub(crate) id: i64,
    /// It covers only the nodes of this organisation. Without one, the whole network.
    #[serde(default)]
    pub(crate) organisation: Option<String>,
    #[schema(value_type = Option<String>)]
    pub(crate) node: Option<Name>,
    #[schema(value_type = Option<String>)]
    pub(crate) metric: Option<Metric>,
    pub(crate) subject: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub(crate) until: Time,
    pub(crate) by: String,
    pub(crate) note: String,
}

impl Silence {
    pub(super) fn covers(&self, alert: &Alert, setup: &EffectiveSettings, now: Time) -> bool {
        let key = &alert.key;
        now < self.until
            && self
                .organisation
                .as_ref()
                .is_none_or(|owner| setup.owners.get(&key.node) == Some(owner))
            && self.node.as_ref().is_none_or(|node| *node == key.node)
            && self.metric.is_none_or(|metric| metric == key.metric)
            && self
                .subject
                .as_ref()
                .is_none_or(|subject| rules::names_of(key, alert.share.as_ref()).contains(subject))
    }
}
