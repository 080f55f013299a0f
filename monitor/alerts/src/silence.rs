//! Silences, which keep alerts from being paged for a time.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_config::Metric;
use towpath_wire::Name;
use utoipa::ToSchema;

use crate::alert::{Alert, EventAuthor};
use crate::settings::EffectiveSettings;

/// While a silence lasts, the alerts that match all of its fields are not paged. Their recoveries
/// are still paged.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Silence {
    pub id: i64,
    /// If set, the silence covers only this organisation's nodes. Otherwise it covers the whole
    /// network.
    #[serde(default)]
    pub organisation: Option<String>,
    #[schema(value_type = Option<String>)]
    pub node: Option<Name>,
    #[schema(value_type = Option<String>)]
    pub metric: Option<Metric>,
    pub subject: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub until: DateTime<Utc>,
    pub by: String,
    pub note: String,
}

impl Silence {
    /// Whether the silence is still in force, and matches this alert.
    pub(crate) fn covers(
        &self,
        alert: &Alert,
        settings: &EffectiveSettings,
        now: DateTime<Utc>,
    ) -> bool {
        let key = &alert.key;
        let is_owner = |organisation| settings.owners.get(&key.node) == Some(organisation);
        let is_subject = |subject| key.subject_names(alert.share.as_ref()).contains(subject);
        now < self.until
            && self.organisation.as_ref().is_none_or(is_owner)
            && self.node.as_ref().is_none_or(|node| *node == key.node)
            && self.metric.is_none_or(|metric| metric == key.metric)
            && self.subject.as_ref().is_none_or(is_subject)
    }

    pub(crate) fn author(&self) -> EventAuthor<'_> {
        EventAuthor {
            name: &self.by,
            organisation: self.organisation.as_deref(),
        }
    }
}
