//! Ends deliveries: when their receipts arrive, or when their deadlines pass.
//!
//! `receipt_reader` is the task. It uses `matching` to find the deliveries that receipts end, and
//! `expiry` to fail the overdue ones. One task does both, so that a receipt which is waiting in the
//! queue is read before its letter is declared late.

mod expiry;
mod matching;
pub(crate) mod receipt_reader;
