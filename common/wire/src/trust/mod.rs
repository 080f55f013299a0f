//! Keys, the signed directory that says whose they are, and what nodes register with the monitor.
//!
//! - `join`: a node joins a monitor with an invitation.
//! - `directory`: the monitor signs the list of members and approvals. Start here.
//! - `registration`, `access_request`, `end_reason`: a node registers its shares, and requests
//!   those of others.
//! - `catalogue`: shares are described and searched.
//! - `keys`, `secret`, `share_key`: the keys with which a [`Frame`](crate::Frame) is signed and
//!   sealed.
//!
//! The primitives are Ed25519 and AES-256-GCM from aws-lc, and HPKE (RFC 9180) from rustls.

mod access_request;
mod catalogue;
mod directory;
mod end_reason;
mod join;
mod keys;
mod registration;
mod secret;
mod share_key;

pub use access_request::{AccessRequest, RequestState};
pub use catalogue::{
    AuditEvent, CatalogueEntry, CatalogueResults, CatalogueSearch, Category, ShareAccess,
    ShareDescription, ShareListing,
};
pub use directory::{
    Directory, DirectoryMember, DirectoryRevision, MembershipState, OrganisationChange,
    SignedDirectory,
};
pub use end_reason::EndReason;
pub use join::{Invitation, JoinRequest};
pub use keys::{NodeKeys, PublicKeys};
pub use registration::{
    MailboxRouting, NodeGrants, NodeRegistration, RegistrationResponse, WantedShare,
};
pub use secret::RandomSecret;
pub use share_key::{KeyId, ShareKey};

pub use crate::frame::{FrameSerial, SealFor};
