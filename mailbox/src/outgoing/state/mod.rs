//! What a sender stores about its letters and their deliveries.
//!
//! `letter` and `delivery` have the types, and the two `_table` modules have their SQL. The tables
//! are defined in `migrations/1_mail.sql`, which is released and keeps some older words:
//!
//! | In SQL | In Rust |
//! | --- | --- |
//! | `mail_copies`, copy | delivery |
//! | `mail_threads`, thread | ordering group |
//! | `turn` | `sort_key` |
//! | `mark` | `publish_offset` |
//! | `news` | `pending_changes` |
//! | `filed` | `is_archived` |
//! | `'posted'` | published |
//!
//! Statements that write many rows take them as one JSON parameter. There, `value->>N` is element N
//! of the tuple that is built beside the statement. A unary `+` before a column keeps SQLite from
//! choosing an index on that column.

pub(crate) mod delivery;
pub(crate) mod delivery_table;
pub(crate) mod letter;
pub(crate) mod letter_table;
