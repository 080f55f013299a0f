//! How times and lists of rows are passed to the state's SQL.

/// Encodes many rows as one parameter, which the SQL unpacks with `jsonb_each`. One statement for
/// all rows is far quicker than one for each. If a row is a tuple, the SQL reads its element N as
/// `value->>N`.
pub fn json_rows<T: serde::Serialize>(rows: impl IntoIterator<Item = T>) -> String {
    serde_json::to_string(&rows.into_iter().collect::<Vec<_>>())
        .expect("rows are made of text and numbers")
}

/// The present time as the state stores it: milliseconds since 1970.
pub fn now() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

/// Converts a stored time. A value that is out of range becomes 1970.
pub fn datetime_from_millis(milliseconds: i64) -> chrono::DateTime<chrono::Utc> {
    chrono::DateTime::from_timestamp_millis(milliseconds).unwrap_or_default()
}
