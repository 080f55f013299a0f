//! The list of all queries of the ledger. Each has its SQL in the file that it calls.

use anyhow::Result;
use chrono::{DateTime, NaiveDate, Utc};
use towpath_access::AccessScope;
use towpath_wire::health::HostSample;
use towpath_wire::log::{LogLine, LogSearch};
use towpath_wire::{Name, ShareId};

use super::arrivals::{self, ExpectedArrivals};
use super::exceptions::{self, ExceptionSearch, LedgerException};
use super::item_search::{self, FoundItems, ItemSearch};
use super::items::{self, LedgerItem};
use super::letter_search::{self, FoundLetters, LetterSearch};
use super::letters::{self, LedgerLetter};
use super::log::{self, LogCursor};
use super::relays::{self, RelayHop};
use super::samples::{self, LagSample};
use super::scoped_db::ScopedDb;
use super::totals::{self, PeriodTotal};
use super::verifications::{self, VerificationRecord, VerificationSearch};
use crate::letters::terms::LetterTerm;
use crate::store::LedgerStore;

/// The ledger as one [`AccessScope`] sees it. No query returns or counts a record outside the
/// scope.
#[derive(Clone, Copy)]
pub struct LedgerView<'a> {
    db: ScopedDb<'a>,
}

impl<'a> LedgerView<'a> {
    pub(crate) fn new(store: &'a LedgerStore, scope: &'a AccessScope) -> Self {
        Self {
            db: ScopedDb::new(store, scope),
        }
    }

    /// Finds up to `limit` items with their deliveries, newest first. It may stop early to answer
    /// in time, and then says where to go on.
    pub async fn search_items(&self, search: &ItemSearch, limit: usize) -> Result<FoundItems> {
        item_search::search(self.db, search, limit).await
    }

    /// Returns an item and the latest other changes of its path, newest first.
    pub async fn item(&self, id: i64) -> Result<Option<(LedgerItem, Vec<LedgerItem>)>> {
        items::item(self.db, id).await
    }

    /// Returns the shares with this name, of any node, that have totals.
    pub async fn shares_named(&self, name: &Name) -> Result<Vec<ShareId>> {
        item_search::shares_named(self.db, name).await
    }

    /// Returns the items in which relays have passed these on, nearer ones first. Each comes with
    /// the id of the origin that it began as.
    pub async fn downstream(
        &self,
        origins: impl IntoIterator<Item = RelayHop>,
    ) -> Result<Vec<(i64, RelayHop)>> {
        relays::downstream(self.db, origins).await
    }

    /// Returns the item that a relay's item passes on.
    pub async fn upstream(&self, hop: &RelayHop) -> Result<Option<RelayHop>> {
        relays::upstream(self.db, hop).await
    }

    /// Returns the time of the newest expected item that has arrived.
    pub async fn last_arrival(
        &self,
        wanted: &ExpectedArrivals<'_>,
    ) -> Result<Option<DateTime<Utc>>> {
        arrivals::last_arrival(self.db, wanted).await
    }

    /// Counts the different paths that have arrived as expected, up to `enough`.
    pub async fn count_arrivals(&self, wanted: &ExpectedArrivals<'_>, enough: u32) -> Result<u32> {
        arrivals::count_arrivals(self.db, wanted, enough).await
    }

    /// Finds up to `limit` letters with their trails, newest first. It may stop early to answer in
    /// time, and then says where to go on.
    pub async fn search_letters(
        &self,
        search: &LetterSearch,
        limit: usize,
    ) -> Result<FoundLetters> {
        letter_search::search(self.db, search, limit).await
    }

    /// Returns one letter with its trail.
    pub async fn letter(&self, id: &str) -> Result<Option<LedgerLetter>> {
        letters::letter(self.db, id).await
    }

    /// Returns whether any letter has the search term.
    pub async fn is_term_used(&self, term: &LetterTerm) -> Result<bool> {
        letter_search::is_term_used(self.db, term).await
    }

    /// Lists exceptions, newest first.
    pub async fn exceptions(
        &self,
        search: &ExceptionSearch,
        limit: u32,
    ) -> Result<Vec<LedgerException>> {
        exceptions::exceptions(self.db, search, limit).await
    }

    /// Returns the ids of the exceptions of a node's parked transfers: those with these paths, or
    /// all of them.
    pub async fn parked_exception_ids(
        &self,
        node: &Name,
        paths: Option<&[String]>,
    ) -> Result<Vec<String>> {
        exceptions::parked_exception_ids(self.db, node, paths).await
    }

    /// Returns the nodes whose outboxes have messages that the ledger lacks so far.
    pub async fn nodes_behind(&self) -> Result<Vec<String>> {
        exceptions::nodes_behind(self.db).await
    }

    /// Lists verifications, newest first.
    pub async fn verifications(
        &self,
        search: &VerificationSearch,
        limit: u32,
    ) -> Result<Vec<VerificationRecord>> {
        verifications::verifications(self.db, search, limit).await
    }

    /// Finds the warnings and errors of one node or of all, newest first.
    pub async fn search_log(
        &self,
        node: Option<&Name>,
        search: &LogSearch,
        before: Option<LogCursor>,
    ) -> Result<Vec<LogLine>> {
        log::log(self.db, node, search, before).await
    }

    /// Returns the totals from the first of `days` to the second, both included, newest first.
    pub async fn daily_totals(
        &self,
        days: [NaiveDate; 2],
        share: Option<&str>,
        node: Option<&str>,
        limit: u32,
    ) -> Result<Vec<PeriodTotal>> {
        totals::daily_totals(self.db, days, share, node, limit).await
    }

    /// Returns what all subscribers saved together, in buckets of `step` milliseconds, oldest
    /// first.
    pub async fn throughput(&self, since: DateTime<Utc>, step: i64) -> Result<Vec<PeriodTotal>> {
        totals::throughput(self.db, since, step).await
    }

    /// Returns what each subscriber has saved of each share since that time.
    pub async fn flows(&self, since: DateTime<Utc>) -> Result<Vec<PeriodTotal>> {
        totals::flows(self.db, since).await
    }

    /// Returns the worst values of a node's machine in each bucket of `step` milliseconds, oldest
    /// first. A bucket has the time of its last sample.
    pub async fn host_samples(
        &self,
        node: &Name,
        since: DateTime<Utc>,
        step: i64,
    ) -> Result<Vec<HostSample>> {
        samples::host_samples(self.db, node, since, step).await
    }

    /// Returns the worst lag and backlog of one node or of all in each bucket of `step`
    /// milliseconds, oldest first.
    pub async fn lag_samples(
        &self,
        node: Option<&Name>,
        since: DateTime<Utc>,
        step: i64,
    ) -> Result<Vec<LagSample>> {
        samples::lag_samples(self.db, node, since, step).await
    }
}
