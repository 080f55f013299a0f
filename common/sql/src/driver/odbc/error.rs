//! Turns the diagnostics of an ODBC driver into the errors of [`crate::error`].

use anyhow::anyhow;
use towpath_wire::cause;

use crate::error::{DatabaseErrorCode, classify};

/// Classifies an ODBC error, and keeps only the first line of the database's own message.
pub(super) fn from_odbc(error: odbc_api::Error) -> anyhow::Error {
    let odbc_api::Error::Diagnostics { record, .. } = error else {
        return error.into();
    };
    let reported = String::from_utf16_lossy(&record.message);
    // Each layer of ODBC puts its name in front, in brackets.
    let mut bare = reported.as_str();
    while let Some((_, rest)) = bare.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        bare = rest;
    }
    let words = bare
        .lines()
        .next()
        .unwrap_or_default()
        .trim_matches([' ', ';'])
        .to_owned();
    if reported.contains("Driver Manager") {
        return anyhow!(cause!(
            "odbc-no-driver",
            "{said}; `odbcinst -q -d` and `-q -s` list the drivers and DSNs",
            said = words
        ));
    }
    let state = record.state.as_str();
    let code = match record.native_error {
        number if reported.contains("ORA-") => DatabaseErrorCode::Oracle(number, state),
        number if reported.contains("SQL Server") => DatabaseErrorCode::SqlServer(number, state),
        // PostgreSQL's driver has only small numbers, so a large one is MySQL's.
        number @ 1000.. => DatabaseErrorCode::MySql(number, state),
        _ => DatabaseErrorCode::SqlState(state),
    };
    classify(code, words)
}
