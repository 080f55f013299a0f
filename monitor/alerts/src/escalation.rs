//! When an alert that nobody has acknowledged is escalated to further recipients.

use chrono::{DateTime, Utc};
use towpath_config::{AlertLevel, ContactConfig, EscalationConfig};

use crate::alert::Alert;

/// Whether the alert has been at the step's level or higher, unacknowledged, for the step's
/// `after`.
pub(crate) fn is_due(step: &EscalationConfig, alert: &Alert, now: DateTime<Utc>) -> bool {
    let since = alert.unacknowledged_since[step.level as usize];
    let waited = (now - since).to_std().unwrap_or_default();
    alert.acknowledged_by.is_none() && alert.level >= step.level && waited >= step.after
}

/// Whether a step names this contact for alerts of this level. Such a contact is not paged when the
/// alert opens, but only when it escalates.
pub(crate) fn is_escalation_contact(
    steps: &[EscalationConfig],
    contact: &ContactConfig,
    level: AlertLevel,
) -> bool {
    steps
        .iter()
        .any(|step| level >= step.level && step.to.contains(&contact.name))
}
