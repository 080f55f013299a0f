//! The monitor's records of which nodes have joined, what they share, and who may have it.
//!
//! The *registry* is everything that the monitor knows about nodes, shares, requests and rights.
//! The *directory* is the part of it that the monitor signs and sends to all nodes. Each node also
//! gets its own *grants*: the state of its requests. The console's `accounts` are in this crate
//! too, because the directory lists their logins.
//!
//! # How a change is made
//!
//! 1. `service` copies the `registry` into a `draft`. Start reading there.
//! 2. The draft is changed: by a person (`commands`, carried out in `apply`), by a node (`joining`,
//!    `registration`), or by the `merge` after a restore.
//! 3. `reconcile` draws the consequences, such as ending the requests that have lost their right.
//! 4. `signing` makes the next directory, and `storage` commits the draft with its `audit_log`.
//! 5. `publish` sends the directory to the nodes.
//!
//! Steps 2 and 3 do no IO. People read the registry through `views`, which take an `Actor`, and
//! nodes through `node_requests`. This crate knows nothing of the ledger, the alerts or the
//! console.
//!
//! # Invariants
//!
//! - A directory's version only rises, even if the monitor's clock is set back.
//! - The registry is committed first. A directory that a crash loses is made from it again.
//! - A name that has joined stays in the directory, so that nobody can use it without signing.
//! - After a start, nothing is changed until every active member has registered, or 5 s have
//!   passed. So a restored monitor seldom signs a directory that must be merged.

mod accounts;
mod apply;
mod audit_log;
mod commands;
mod departure;
mod draft;
mod edit_checks;
mod facts;
mod form_fields;
mod joining;
mod merge;
mod migrations;
mod node_requests;
mod notifications;
mod outcome;
mod publish;
mod published;
mod quota;
mod reconcile;
mod records;
mod registration;
mod registry;
mod rights;
mod route_history;
mod service;
mod signing;
mod startup_wait;
mod storage;
mod versions;
mod views;

pub use accounts::{
    Account, AccountRole, AccountService, Actor, PASSWORD_LENGTHS, SESSION_LIFETIME, fingerprint,
    first_password,
};
pub use audit_log::AuditSearch;
pub use commands::{RegistryChange, RegistryChangeRequest, RegistryCommand, RegistryListing};
pub use edit_checks::is_only_dots;
pub use form_fields::FieldParser;
pub use migrations::MIGRATIONS;
pub use node_requests::answer_node_request;
pub use outcome::RegistryChangeOutcome;
pub use publish::publish_updates;
pub use registry::Registry;
pub use route_history::RouteTableVersion;
pub use service::RegistryService;
pub use views::{
    CategoryView, MemberView, NameSuggestions, RegistrySnapshot, RequestView, RightView,
    RouteTableView, ShareView,
};
