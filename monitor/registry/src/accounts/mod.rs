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

pub use account::{Account, AccountRole};
pub use actor::Actor;
pub(crate) use logins::load_logins;
pub use passwords::{PASSWORD_LENGTHS, first_password};
pub use secrets::fingerprint;
pub use service::{AccountService, SESSION_LIFETIME};
