//! Sends pages, which are messages about alerts: by SMS, WeChat, WeCom or webhook, or to the
//! console.
//!
//! # Invariants
//!
//! - A page is a job in the node's job table, so it outlives a restart. It is added in the caller's
//!   transaction.
//! - This crate does not decide who is paged, or when.
//! - No error holds a provider's URL or secret.
//!
//! # Where to start
//!
//! | Module | Holds |
//! | --- | --- |
//! | `pager` | [`Pager`], the role and the interface for other crates |
//! | `page` | [`Page`], its news and its route |
//! | `queue` | the task that merges, sends, retries and falls back |
//! | `channels` | the channels that are configured, and their fallbacks |
//! | `text` | the wording of a page |
//! | `providers` | a module for each service that delivers pages |
//! | `attempts` | the record of what was sent |
//! | `test_page` | the page that `towpath alert test` sends |

mod attempts;
mod channels;
mod page;
mod pager;
mod providers;
mod queue;
mod test_page;
mod text;

pub use attempts::{AttemptLog, AttemptOutcome, PageAttempt};
pub use page::{AlertEvent, AlertUpdate, Page, PageRoute};
pub use pager::{JOB_OWNER, Pager};
pub use providers::check_channel;
pub use test_page::{test_routes, test_without_node};
