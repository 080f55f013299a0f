//! Finds the deliveries that were lost, and has them published again.
//!
//! A *delivery probe* is a small message that follows a route's unreceipted deliveries through
//! their queue. The recipient answers it when it has handled all that came before. A delivery that
//! still has no receipt then was lost, damaged, or dropped for arriving before its predecessor; or
//! its receipt was lost. So a recipient that is away for days is sent a few small probes, and no
//! letter twice.
//!
//! `prober` is the task that sends the probes, `probe_schedule` decides when, and `requeue` acts on
//! the result.

pub(super) mod probe_schedule;
pub(crate) mod prober;
pub(super) mod requeue;
