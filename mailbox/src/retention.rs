//! How long the state keeps its records of letters, in milliseconds. `cleanup` applies these.

const DAY: i64 = 86_400_000;

/// How long past a letter's deadline its recipient still recognises it as a duplicate.
pub(crate) const RECIPIENT_RETENTION: i64 = 7 * DAY;

/// How long past a letter's deadline its sender still knows it. This is a day longer than at the
/// recipient, so that the sender never makes a new letter that would be dropped as a duplicate.
pub(crate) const SENDER_RETENTION: i64 = 8 * DAY;

/// How much longer the records of a mailbox stay after it has left the config, in case it returns.
pub(crate) const REMOVED_MAILBOX_RETENTION: i64 = 30 * DAY;
