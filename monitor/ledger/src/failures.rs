//! Tracks the exceptions of single files, rows and letters.
//!
//! Each of those is a *subject*, named by a `subject_key`. A subject has one exception from its
//! first failure to its outcome, however often it fails in between.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use chrono::serde::{ts_milliseconds, ts_milliseconds_option};
use chrono::{DateTime, TimeDelta, Utc};
use serde::Deserialize;
use towpath_access::RegistryFacts;
use towpath_wire::Cause;

use crate::columns::row_id;
use crate::db::{LedgerDb, MAX_LIST_LENGTH, Sql, sql};
use crate::exceptions::{self, ExceptionOrigin};

/// A failure that comes this soon after its subject's last exception has ended reopens that
/// exception.
const REOPEN_WINDOW: TimeDelta = TimeDelta::minutes(10);

/// The latest exception of one subject.
#[derive(Clone, Deserialize)]
pub(crate) struct LatestException {
    id: String,
    subject_key: String,
    #[serde(with = "ts_milliseconds")]
    at: DateTime<Utc>,
    /// The item that failed last.
    pub(crate) item: Option<i64>,
    handling: String,
    #[serde(with = "ts_milliseconds_option")]
    ended_at: Option<DateTime<Utc>>,
}

impl LatestException {
    /// Returns whether an outcome can still change the exception. One that is `cleared` was ended
    /// by a health report, and still waits for its outcome.
    fn is_open(&self) -> bool {
        self.ended_at.is_none() || self.handling == "cleared"
    }
}

/// The exceptions that one group of messages is about, and the statements that change them.
pub(crate) struct FailureTracker<'a> {
    db: &'a LedgerDb,
    registry: &'a dyn RegistryFacts,
    /// The latest exception of each subject that has been loaded or has failed, by its
    /// `subject_key`.
    latest: HashMap<String, LatestException>,
    statements: Vec<Sql>,
}

impl<'a> FailureTracker<'a> {
    pub(crate) fn new(db: &'a LedgerDb, registry: &'a dyn RegistryFacts) -> Self {
        Self {
            db,
            registry,
            latest: HashMap::new(),
            statements: Vec::new(),
        }
    }

    /// Returns those of the nodes that have an exception which a success after `since` could end.
    /// The subjects of the other nodes need not be loaded.
    pub(crate) async fn failing_nodes(
        &self,
        nodes: BTreeSet<&str>,
        since: DateTime<Utc>,
    ) -> Result<HashSet<String>> {
        let mut failing = HashSet::new();
        for node in nodes {
            let text = "SELECT 1 FROM exceptions
                WHERE node = ? AND (ended_at IS NULL OR (ended_at >= ?
                AND handling = 'cleared')) LIMIT 1";
            if self.db.number(sql!(text, node, since)).await?.is_some() {
                failing.insert(node.to_owned());
            }
        }
        Ok(failing)
    }

    /// Reads the stored exceptions of these subjects. Any other subject counts as having none.
    pub(crate) async fn load(&mut self, subject_keys: BTreeSet<String>) -> Result<()> {
        for chunk in Vec::from_iter(subject_keys).chunks(MAX_LIST_LENGTH) {
            let query = sql!(
                "SELECT id, subject_key, at, item, handling, ended_at FROM exceptions
                    WHERE subject_key IN"
            )
            .append([Sql::list(chunk), sql!("ORDER BY at")]);
            let found = self.db.rows::<LatestException>(query).await?;
            self.latest.extend(
                found
                    .into_iter()
                    .map(|failure| (failure.subject_key.clone(), failure)),
            );
        }
        Ok(())
    }

    /// Returns the subject's exception, if an outcome can still change it.
    pub(crate) fn open_exception(&self, subject_key: &str) -> Option<&LatestException> {
        self.latest
            .get(subject_key)
            .filter(|failure| failure.is_open())
    }

    /// Records a failure of a subject. An empty `cause` stands for an operator's retry. Returns
    /// whether the failure is new, and so counts in the totals.
    pub(crate) fn record_failure(
        &mut self,
        subject_key: &str,
        origin: &ExceptionOrigin,
        subject: &str,
        cause: &Cause,
        handling: &str,
    ) -> bool {
        let open = self.open_exception(subject_key);
        let item = origin.item.or(open.and_then(|open| open.item));
        let was_failing = self
            .latest
            .get(subject_key)
            .is_some_and(|last| last.ended_at.is_none());
        if !cause.is_empty() {
            self.end_at_handover(subject_key, origin);
        }
        let continues = |last: &&LatestException| {
            last.ended_at
                .is_none_or(|ended| origin.at < ended + REOPEN_WINDOW)
        };
        let last = self.latest.get(subject_key).filter(continues);
        let id = last.map_or_else(
            || row_id(&[&subject_key, &origin.at]),
            |last| last.id.clone(),
        );
        let at = last.map_or(origin.at, |last| last.at);
        let is_new = last.is_none();
        if is_new {
            self.statements.extend(exceptions::insert(
                self.db, &id, origin, subject, cause, handling, None,
            ));
        }
        let text = "UPDATE exceptions SET subject_key = ?, item = ?, handling = ?, failed_at = ?,
                ended_at = NULL
            WHERE id = ?";
        self.statements
            .push(sql!(text, subject_key, item, handling, origin.at, &id));
        if !is_new && !cause.is_empty() {
            let text = "UPDATE exceptions SET cause = ?, cause_coded = ? WHERE id = ?";
            self.statements
                .push(sql!(text, cause, cause.stored_code(), &id));
        }
        let failure = LatestException {
            id,
            subject_key: subject_key.into(),
            at,
            item,
            handling: handling.into(),
            ended_at: None,
        };
        self.latest.insert(subject_key.into(), failure);
        // A failure that continues across a handover begins a new exception, but is not counted
        // twice.
        is_new && !was_failing
    }

    /// Ends and forgets the subject's exception if its node has passed to another organisation
    /// since it began. The previous organisation sees that exception, and must not learn of later
    /// failures from it.
    fn end_at_handover(&mut self, subject_key: &str, origin: &ExceptionOrigin) {
        let Some(handover_at) = self.registry.last_handover(origin.node, origin.at) else {
            return;
        };
        let Some(last) = self
            .latest
            .get(subject_key)
            .filter(|last| last.at <= handover_at)
        else {
            return;
        };
        if last.ended_at.is_none() {
            self.set_handling(subject_key, "cleared", Some(handover_at));
        }
        self.latest.remove(subject_key);
    }

    /// Changes the handling of the subject's open exception, if it has one. With `ended_at`, it
    /// also ends the exception.
    pub(crate) fn set_handling(
        &mut self,
        subject_key: &str,
        handling: &str,
        ended_at: Option<DateTime<Utc>>,
    ) {
        if let Some(failure) = self
            .latest
            .get_mut(subject_key)
            .filter(|failure| failure.is_open())
        {
            failure.handling = handling.into();
            failure.ended_at = ended_at;
            let text = "UPDATE exceptions SET handling = ?, ended_at = ? WHERE id = ?";
            self.statements
                .push(sql!(text, handling, ended_at, &failure.id));
        }
    }

    /// Returns the statements for all changes, in their order.
    pub(crate) fn statements(self) -> Vec<Sql> {
        self.statements
    }
}
