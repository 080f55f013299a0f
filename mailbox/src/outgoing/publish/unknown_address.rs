//! Decides what becomes of a delivery to an address that no mailbox on the broker has.
//!
//! A Type B or AFTN address goes to the mailbox's `gateway`, if it has one. Any other fails.

use std::time::Duration;

use towpath_config::MailboxConfig;
use towpath_runtime::time;
use towpath_wire::mail::LetterStage;
use towpath_wire::{Cause, cause};

use crate::outgoing::state::delivery::MailDelivery;
use crate::outgoing::state::letter::OutgoingLetter;

/// A recipient that is starting for the first time has this long to create its queue.
const NEW_QUEUE_TIMEOUT: Duration = Duration::from_secs(3);

/// Returns the changed delivery, or `None` if it should wait a little longer.
pub(super) fn redirect_or_fail(
    delivery: &MailDelivery,
    letter: &OutgoingLetter,
    config: &MailboxConfig,
    now: i64,
) -> Option<MailDelivery> {
    let is_alias = delivery.address.is_alias();
    if let Some(gateway) = &config.gateway
        && is_alias
        && *gateway != config.address
        && *gateway != delivery.address
    {
        // A gateway can read the recipients in the envelope. For any other recipient it needs a
        // letter of its own, whose id and file name say whom it is for.
        let id = if letter.envelope_recipients.contains(&delivery.recipient) {
            delivery.id.clone()
        } else {
            delivery.id.on_behalf_of(&delivery.recipient)
        };
        return Some(MailDelivery {
            address: gateway.clone(),
            id,
            ..delivery.clone()
        });
    }
    let waited = Duration::from_millis(now.abs_diff(delivery.taken_at));
    if waited < time::real(NEW_QUEUE_TIMEOUT) {
        return None;
    }
    let advice = if is_alias {
        cause!("advice-gateway", ", or set a `gateway`")
    } else {
        Cause::default()
    };
    let why = cause!(
        "unknown-address",
        "unknown address: no mailbox on this broker has {address}; check its spelling, and that its node has run at least once{advice}",
        address = delivery.address,
        advice
    );
    Some(
        delivery
            .clone()
            .with_stage(LetterStage::Failed, Some(why), now),
    )
}
