//! What the consumer keeps in the node's SQLite state. The tables are in `consumer/migrations`.
//!
//! - [`feed_record`]: the row that every feed has, and [`destination`]: whether that row still
//!   applies after a folder or database was moved.
//! - [`checkpoint`]: how far a feed of files has come.
//! - [`file_records`]: what was announced and what was saved, for each path.
//! - [`file_task`]: one change of a file, which is also the payload of a job.
//! - [`file_state`]: the records and the jobs of one feed of files together.
//!
//! A function that returns a `Query` changes nothing yet. Its caller commits the query, together
//! with everything else that must take effect at the same moment.

pub(crate) mod checkpoint;
pub(crate) mod destination;
pub(crate) mod feed_record;
pub(crate) mod file_records;
pub(crate) mod file_state;
pub(crate) mod file_task;

use towpath_store::Store;

/// Creates the consumer's tables, or brings them up to date. A released migration never changes.
pub(crate) async fn migrate(store: &Store) -> anyhow::Result<()> {
    let migrations = [
        include_str!("../../migrations/1_feeds.sql"),
        include_str!("../../migrations/2_destinations.sql"),
        include_str!("../../migrations/3_sr3_history.sql"),
    ];
    store.migrate("consumer", &migrations).await?;
    Ok(())
}
