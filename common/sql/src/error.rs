//! Classifies the errors of all databases by what Towpath must do about them.
//!
//! Callers test an error with `is::<T>()` for one of the types here. Any other error means that the
//! connection is to be dropped.

use anyhow::anyhow;
use sqlx::mysql::MySqlDatabaseError;
use towpath_wire::{Cause, cause};

/// The data of a row is at fault, and not the connection, the rights or the disk.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct RowError {
    reason: Cause,
    /// Another row is in the way, or is missing. In another order of writes, the row may be
    /// accepted.
    pub is_conflict: bool,
}

impl RowError {
    /// A row that is unacceptable in itself.
    pub fn value(reason: impl Into<Cause>) -> Self {
        Self {
            reason: reason.into(),
            is_conflict: false,
        }
    }

    /// A row that is unacceptable beside the other rows.
    pub fn conflict(reason: impl Into<Cause>) -> Self {
        Self {
            reason: reason.into(),
            is_conflict: true,
        }
    }
}

/// The account lacks a right.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PermissionDenied(String);

/// The server has ended a wait for a lock, by a timeout or because of a deadlock.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LockTimeout(String);

/// An index of that name exists already.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct IndexNameTaken(String);

/// The code that a server has given to an error. The texts are SQLSTATEs.
#[derive(Clone, Copy)]
pub(crate) enum DatabaseErrorCode<'a> {
    SqlState(&'a str),
    /// MySQL gives many errors the general SQLSTATE `HY000`, so its own number counts first.
    MySql(i32, &'a str),
    /// The extended result code.
    Sqlite(u32),
    #[cfg_attr(not(feature = "odbc"), expect(dead_code))]
    Oracle(i32, &'a str),
    #[cfg_attr(not(feature = "odbc"), expect(dead_code))]
    SqlServer(i32, &'a str),
}

/// Turns a server's error into one of this module's types, if its code is known.
pub(crate) fn classify(code: DatabaseErrorCode, message: String) -> anyhow::Error {
    match code {
        // A unique key, a foreign key or an exclusion constraint is violated.
        DatabaseErrorCode::MySql(
            1062 | 1216 | 1217 | 1451 | 1452 | 1586 | 1761 | 1762 | 3008,
            _,
        )
        | DatabaseErrorCode::Sqlite(787 | 1555 | 1811 | 2067 | 2579)
        | DatabaseErrorCode::Oracle(1 | 2091 | 2291 | 2292, _)
        | DatabaseErrorCode::SqlServer(547 | 2601 | 2627, _)
        | DatabaseErrorCode::SqlState("23001" | "23503" | "23505" | "23P01") => {
            RowError::conflict(message).into()
        }

        // A value is missing, or does not fit a character set, a partition, an index, an SRID, the
        // size of a row or a CHECK.
        DatabaseErrorCode::MySql(
            1118
            | 1267
            | 1270
            | 1271
            | 1300
            | 1364
            | 1366
            | 1369
            | 1423
            | 1526
            | 1591
            | 1977
            | 3643
            | 3751
            | 3752
            | 3819
            | 3854
            | 3903..=3907
            | 3988,
            _,
        )
        | DatabaseErrorCode::Oracle(
            1400 | 1407 | 1426 | 1438 | 1461 | 2290 | 12713 | 12899 | 14400 | 20000..=20999,
            _,
        )
        | DatabaseErrorCode::SqlServer(2628 | 8114 | 50000.., _) => RowError::value(message).into(),
        // These are SQLITE_TOOBIG, SQLITE_CONSTRAINT and SQLITE_MISMATCH.
        DatabaseErrorCode::Sqlite(number) if matches!(number & 0xff, 18..=20) => {
            RowError::value(message).into()
        }

        DatabaseErrorCode::SqlState("42501") if message.contains("row-level security") => {
            anyhow!(cause!(
                "row-security-denied",
                "{said}; rows that the account cannot see would pass for deleted, so run ALTER ROLE … BYPASSRLS for it",
                said = message
            ))
        }
        DatabaseErrorCode::SqlState("42501")
        | DatabaseErrorCode::MySql(1044 | 1142 | 1143 | 1227, _)
        | DatabaseErrorCode::Oracle(1031, _)
        | DatabaseErrorCode::SqlServer(229 | 230 | 262, _) => PermissionDenied(message).into(),

        DatabaseErrorCode::SqlState("55P03" | "40P01")
        | DatabaseErrorCode::MySql(1205 | 1213, _)
        | DatabaseErrorCode::Oracle(54, _)
        | DatabaseErrorCode::SqlServer(1222, _) => LockTimeout(message).into(),
        DatabaseErrorCode::MySql(1061, _) => IndexNameTaken(message).into(),

        DatabaseErrorCode::MySql(_, state)
        | DatabaseErrorCode::Oracle(_, state)
        | DatabaseErrorCode::SqlServer(_, state) => {
            classify(DatabaseErrorCode::SqlState(state), message)
        }
        // These classes are a warning raised as an error, bad data, a constraint, a view's check
        // option, a trigger's refusal (two), and a value too large for an index.
        DatabaseErrorCode::SqlState(state)
            if matches!(
                state.get(..2),
                Some("01" | "22" | "23" | "44" | "45" | "P0" | "54")
            ) =>
        {
            RowError::value(message).into()
        }
        DatabaseErrorCode::SqlState(_) | DatabaseErrorCode::Sqlite(_) => anyhow!(message),
    }
}

/// Classifies an error of sqlx, and keeps only the database's own message. sqlx would wrap that in
/// its own words, and show its cause twice.
pub(crate) fn from_sqlx(error: sqlx::Error) -> anyhow::Error {
    match error {
        sqlx::Error::Database(reported) => {
            let state = reported.code().unwrap_or_default();
            let code = match (
                reported.try_downcast_ref::<MySqlDatabaseError>(),
                state.parse(),
            ) {
                (Some(mysql), _) => DatabaseErrorCode::MySql(mysql.number().into(), &state),
                // An SQLSTATE has five characters, so a shorter number is SQLite's.
                (None, Ok(number)) if state.len() < 5 => DatabaseErrorCode::Sqlite(number),
                _ => DatabaseErrorCode::SqlState(&state),
            };
            classify(code, reported.message().to_owned())
        }
        sqlx::Error::Configuration(_) => {
            anyhow!(cause!(
                "database-url-invalid",
                "its URL is not valid; in a password, write / ? # as %2F %3F %23"
            ))
        }
        _ if error.to_string().contains("UnknownIssuer") => anyhow!(cause!(
            "database-certificate-untrusted",
            "its certificate is from an authority that is not trusted (UnknownIssuer); name that one's certificate in `ca_file`, \
            or as ssl-ca in the URL"
        )),
        sqlx::Error::Io(cause) => {
            anyhow!(cause!(
                "connection-failed",
                "the connection failed: {why}",
                why = cause
            ))
        }
        other => other.into(),
    }
}
