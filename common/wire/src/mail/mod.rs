//! The messages of mailboxes.
//!
//! - `letter`: letters as they travel. Start here.
//! - `receipt`: what a recipient answers.
//! - `trail`: what a sender reports to the monitor.
//! - `route`, `names`: the way that a letter takes, and its id and file name.

mod letter;
mod names;
mod receipt;
mod route;
mod trail;

pub use letter::{DeliveryProbe, LetterBatch, LetterHeader, LetterPart, MAX_PREDECESSORS};
pub use names::{FileName, LetterId};
pub use receipt::{LetterOutcome, LetterReceipt, LetterReceipts, MissingRanges};
pub use route::MailRoute;
pub use trail::{LetterStage, LetterTrail, ReceiptOrigin, TrailBatch, TrailStep};
