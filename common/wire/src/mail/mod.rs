//! Letters, their receipts, and what a monitor is told of both.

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
