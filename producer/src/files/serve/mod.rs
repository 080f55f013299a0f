//! Everything that a subscriber can request of a folder share.
//!
//! | Module | Job |
//! | --- | --- |
//! | `listing` | pages of the changes after an offset, for catching up |
//! | `verify`, `inspection` | digests of the journal, and a check of the journal against the disk |
//! | `http` | content over HTTP |
//! | `packets` | content over the broker |
//! | `content` | finds and reads the bytes of a version, for both of those |
//! | `items` | turns journal entries into the items of pages and notices |
//! | `urls` | download URLs, and the tickets in them |

pub(crate) mod content;
pub(crate) mod http;
mod inspection;
pub(crate) mod items;
pub(super) mod listing;
pub(super) mod packets;
pub(super) mod urls;
pub(super) mod verify;
