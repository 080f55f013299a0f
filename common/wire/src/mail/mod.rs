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

pub use letter::{Heading, Letters, MOST_PREDECESSORS, Piece, Roll};
pub use names::{FileName, LetterId};
pub use receipt::{Lacking, LetterReceipt, LetterReceipts, Verdict};
pub use route::Line;
pub use trail::{Recipient, Stage, Step, Trail, Trails};
