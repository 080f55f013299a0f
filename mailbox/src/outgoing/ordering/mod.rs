//! Decides the order in which a sender publishes its letters.
//!
//! - `priority` gives each letter a sort key, and chooses the urgent or the normal queue.
//! - `groups` overrules that where letters about one air waybill or flight must stay in order.
//!
//! The recipient's part of the ordering is in `incoming::plan` and `incoming::fairness`.

pub(crate) mod groups;
pub(crate) mod priority;
