//! Tests of the alerts over hours of simulated time. The tests pass the time in, and never sleep.

mod escalation;
mod grouping;
mod inhibition;
mod liveness;
mod recovery;
mod reminders;
mod rig;
mod silences;
mod thresholds;
