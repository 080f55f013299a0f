//! For how long the two sides of each flow have differed, by the disks and the databases. No node has a say in it.

use std::fs;
use std::time::{Duration, Instant};

use super::scene::{SOURCE, SUBSCRIBER, Scene};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Flow {
    Mirror,
    Collector,
    Rows,
    LettersFrom(usize),
}

pub(super) const FLOWS: [Flow; 5] = [
    Flow::Mirror,
    Flow::Collector,
    Flow::Rows,
    Flow::LettersFrom(SOURCE),
    Flow::LettersFrom(SUBSCRIBER),
];

impl Flow {
    /// `None` for letters.
    pub(super) fn share(self) -> Option<&'static str> {
        match self {
            Self::Mirror => Some("grid"),
            Self::Collector => Some("reports"),
            Self::Rows => Some("rain"),
            Self::LettersFrom(_) => None,
        }
    }
}

impl Scene {
    /// The age of the oldest change that has not arrived.
    pub(super) fn lateness(&self, flow: Flow) -> Duration {
        let oldest = match flow {
            Flow::Mirror => self.oldest_unmirrored(),
            Flow::Collector => self.oldest_uncollected(),
            Flow::Rows => self
                .oldest_unapplied()
                .into_iter()
                .chain(self.oldest_difference())
                .min(),
            Flow::LettersFrom(site) => self.oldest_undelivered(site),
        };
        oldest.map_or(Duration::ZERO, |oldest| oldest.elapsed())
    }

    /// A change has arrived once the mirror shows it, or a later one.
    fn oldest_unmirrored(&self) -> Option<Instant> {
        let mirror = self.load.users.desks[SUBSCRIBER].mirror();
        let record = &mut *self.record();
        for (path, changes) in &mut record.awaited {
            let shown = fs::read(mirror.at(path))
                .ok()
                .map(|content| blake3::hash(&content));
            let is_disowned =
                shown.is_some_and(|hash| record.disowned.contains(&(path.clone(), hash)));
            let last_arrived = changes
                .iter()
                .rposition(|change| change.hash == shown || (change.hash.is_none() && is_disowned));
            changes.drain(..last_arrived.map_or(0, |last| last + 1));
        }
        record.awaited.retain(|_, changes| !changes.is_empty());
        record.awaited.values().map(|changes| changes[0].at).min()
    }

    fn oldest_uncollected(&self) -> Option<Instant> {
        let record = self.record();
        record
            .owed_reports()
            .map(|report| report.closed_at)
            .chain(record.report_open_since)
            .min()
    }

    /// Each transaction puts its number into one row.
    fn oldest_unapplied(&self) -> Option<Instant> {
        let rows = self
            .read_without_waiting(SUBSCRIBER, "SELECT v FROM gauge WHERE id = -1")
            .unwrap_or_default();
        let applied = rows.first().map_or(0, |number| number.parse().unwrap());
        let mut record = self.record();
        record.applied_transactions = record.applied_transactions.max(applied);
        record
            .transactions
            .get(record.applied_transactions)
            .copied()
    }

    /// A change that fires no trigger can be missed while its transaction's number arrives. So those rows are compared.
    fn oldest_difference(&self) -> Option<Instant> {
        let found = self.unequal_hard_rows().ok()?;
        self.record().differences.note(found, Instant::now())
    }

    /// A letter in ERR has come to its end, until it is sent again.
    fn oldest_undelivered(&self, from: usize) -> Option<Instant> {
        let err = self.load.users.desks[from].tray("ERR");
        let record = self.record();
        let sent = record
            .letters
            .iter()
            .filter(|letter| letter.from == from && !letter.is_misaddressed);
        sent.filter(|letter| {
            !record.trays[1 - from].letters.contains_key(&letter.hash) && !err.has(&letter.name)
        })
        .map(|letter| letter.sent_at)
        .min()
    }
}
