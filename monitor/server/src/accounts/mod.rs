//! Who may use the console: users with passwords and sessions, and tokens for programs.
//!
//! Start with `service`, which stores the accounts. `account` and `actor` say who somebody is, and
//! `permissions` which accounts an admin may manage. `passwords`, `secrets` and `throttle` protect
//! the login. `logins` lets a restored monitor end the logins that were removed after its backup.

mod account;
mod actor;
mod logins;
mod passwords;
mod permissions;
mod secrets;
mod service;
mod throttle;

pub(crate) use account::{Account, AccountRole};
pub(crate) use actor::Actor;
pub(crate) use logins::load_logins;
pub(crate) use passwords::PASSWORD_LENGTHS;
pub use passwords::first_password;
pub(crate) use secrets::fingerprint;
pub(crate) use service::{AccountService, SESSION_LIFETIME};
