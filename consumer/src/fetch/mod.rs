//! How content is read from where it is published.
//!
//! Start at the [`Fetcher`](fetcher::Fetcher) trait. [`http`] and [`broker`] implement it, and
//! `memory` does for tests. A new protocol is one more module here, with one more test in
//! `conformance`. The rest works with any fetcher:
//!
//! - [`delta`] fetches only the chunks that no local file has.
//! - [`rate_limiter`] applies `bandwidth`.
//! - [`content_locks`] makes one content travel once, however many paths want it.
//! - [`address_guard`] decides which hosts a download may connect to.
//!
//! Nothing here knows a feed, the node or a destination. `files::router` picks the fetcher.

pub(crate) mod address_guard;
pub(crate) mod broker;
#[cfg(test)]
mod conformance;
pub(crate) mod content_locks;
pub(crate) mod delta;
pub(crate) mod fetcher;
pub(crate) mod http;
#[cfg(test)]
pub(crate) mod memory;
pub(crate) mod rate_limiter;
