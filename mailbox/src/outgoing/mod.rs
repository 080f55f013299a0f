//! The sender's side of a letter: from OUT to the last receipt.
//!
//! A letter has one *delivery* for each recipient. A delivery is first waiting, then published
//! (`LetterStage::Published`), and ends as delivered or failed. It is *open* until it ends. A
//! *route* is the way from this mailbox into one queue, and its messages stay in order.
//!
//! | Module | Step |
//! | --- | --- |
//! | `intake` | Makes letters of the files in OUT, or of what a command or the API submits |
//! | `ordering` | Decides which delivery goes first, and which must wait for another |
//! | `publish` | Gives the waiting deliveries to the broker |
//! | `receipts` | Ends deliveries when their receipt arrives or their deadline passes |
//! | `resend` | Finds lost deliveries with probes, and makes them wait again |
//! | `archive` | Moves each letter's file to BAK or ERR |
//!
//! Each step runs as its own task. They communicate through the tables in `state`, and wake each
//! other through the `sender::MailSender` that they share. `trails` reports the progress.

pub(crate) mod archive;
pub(crate) mod intake;
pub(crate) mod ordering;
pub(crate) mod publish;
pub(crate) mod receipts;
pub(crate) mod resend;
mod route_backoff;
pub(crate) mod sender;
pub(crate) mod state;
pub(crate) mod trails;
