//! The recipient's side of a letter: from the broker's queues into IN.
//!
//! Letters go straight into IN, a few at a time, and no backlog forms here. So an urgent letter
//! only has to overtake the normal queue. Anything may be dropped, since the sender still has it.
//!
//! Start with `receiver`, the task that drives the rest:
//!
//! 1. `queue_reader` decodes the messages of one queue, and `fairness` picks the queue to serve.
//! 2. `round` handles up to a hundred parts with one commit, and sends their receipts.
//! 3. For each part, `plan` decides whether to accept, refuse or drop it.
//! 4. `reassembly` joins the parts of a large letter, and `convert` changes a letter's format.

mod convert;
mod fairness;
mod plan;
mod queue_reader;
pub(crate) mod reassembly;
pub(crate) mod receiver;
mod round;
