//! Whom a node believes, and whom it lets read its messages.
//!
//! [`Trust`] joins the parts: the node's keys ([`Identity`]), its copy of the monitor's directory
//! ([`DirectoryReplica`]), the numbering of its messages (`serials`) and of others' (`replays`), and
//! the keys of approved shares (`share_keys`). `outbound` decides who may read each message that leaves.

mod forgeries;
mod identity;
pub(crate) mod outbound;
mod policy;
mod replays;
mod replica;
mod serials;
mod share_keys;
mod stored;
mod view;

pub use identity::Identity;
pub use policy::Trust;
pub(crate) use replays::ReplayKey;
pub use replica::DirectoryReplica;
pub use view::DirectoryView;
