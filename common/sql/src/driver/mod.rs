//! Connections to databases.
//!
//! A driver sends statements and returns raw values. It does not make SQL: [`connect`] returns the
//! dialect that does.
//!
//! - [`session`] is the interface of a connection.
//! - [`postgres`], [`mysql`], [`sqlite`] and `odbc` implement it.
//! - [`watchdog`] gives every call a deadline, and [`liveness`] detects a lost connection sooner.
//! - [`pooler`] refuses a PostgreSQL pooler that shares sessions among its clients.

pub(crate) mod liveness;
mod mysql;
#[cfg(feature = "odbc")]
mod odbc;
mod pooler;
pub mod postgres;
mod session;
mod sqlite;
pub(crate) mod watchdog;

use anyhow::{Result, bail};
use towpath_wire::cause;

pub(crate) use self::session::DriverSession;
pub use self::session::OpenMode;
pub use self::watchdog::{DatabaseStalled, Watchdog};
use crate::dialect::Dialect;

/// Connects with the driver that the URL's scheme names, and sets the session up.
pub(crate) async fn connect(
    url: &str,
    access: OpenMode,
) -> Result<(&'static dyn Dialect, Box<dyn DriverSession>)> {
    match url.split_once(':').map_or("", |(scheme, _)| scheme) {
        "postgres" | "postgresql" => postgres::connect(url).await,
        "mysql" | "mariadb" => mysql::connect(url).await,
        "sqlite" => sqlite::connect(url, access).await,
        #[cfg(feature = "odbc")]
        "odbc" => odbc::connect(&url["odbc:".len()..]).await,
        #[cfg(not(feature = "odbc"))]
        "odbc" => {
            bail!(cause!(
                "no-odbc",
                "this build has no ODBC; install the Debian package, or build with `--features odbc`"
            ))
        }
        _ => bail!(cause!(
            "database-url-scheme",
            "its URL must start with postgres://, mysql://, sqlite:// or odbc:"
        )),
    }
}
