//! Keys, what they do to a frame, and the directory that says whose they are.
//!
//! The primitives are aws-lc's Ed25519 and AES-256-GCM, and HPKE (RFC 9180) as rustls has it.

mod catalogue;
mod directory;
mod ending;
mod keys;
mod registration;
mod seal;

pub use catalogue::{Access, Catalogue, Category, Description, Entry, Event, Listing, Search};
pub use directory::{Directory, Handover, Member, Membership, Revision, SignedDirectory};
pub use ending::EndReason;
pub use keys::{Keys, PublicKeys, Secret};
pub use registration::{
    Invitation, Join, MailboxRouting, Registered, Registration, Request, RequestState, Standing,
    Want,
};
pub use seal::{KeyId, Lock, Serial, ShareKey};
