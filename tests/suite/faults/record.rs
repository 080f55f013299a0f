//! What the users' programs have written, and what they have seen. No node has a say in it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Instant;

use blake3::Hash;

use super::scene::SUBSCRIBER;
use super::tables::Differences;

#[derive(Default)]
pub(super) struct Record {
    /// Rounds of writes so far. Faults last for a number of these.
    pub(super) beats: u64,
    /// When each was committed, and how many the target has been seen to have.
    pub(super) transactions: Vec<Instant>,
    pub(super) applied_transactions: usize,
    pub(super) differences: Differences,
    /// The target's tables are neither being loaded nor compared, so each transaction must show there whole.
    pub(super) follows_stream: bool,
    /// How often the target's amounts were summed meanwhile, and each result that was not 0.
    pub(super) sums: usize,
    pub(super) wrong_sums: BTreeSet<String>,
    /// Each content that a shared path has had, and each that it was seen with in a mirror.
    pub(super) written: HashSet<(String, Hash)>,
    pub(super) seen: HashSet<(String, Hash)>,
    /// Those that a path has had more than once.
    pub(super) rewritten: HashSet<(String, Hash)>,
    /// The beat at which each path was last written.
    pub(super) written_at: BTreeMap<String, u64>,
    /// What the mirror held when it lost its record of that. It must not delete what it does not know as its own.
    pub(super) disowned: HashSet<(String, Hash)>,
    /// The changes of each path that the mirror has not been found to have, oldest first.
    pub(super) awaited: BTreeMap<String, Vec<Change>>,
    /// What users have written in the mirror itself.
    pub(super) edits: HashSet<(String, Hash)>,
    pub(super) reports: Vec<Report>,
    /// The source holds what it announces, for a collector that it knows.
    pub(super) can_hold: bool,
    /// While it is set, the writers of one report and of one letter from this site pause with their files open.
    pub(super) paused_sender: Option<usize>,
    pub(super) report_open_since: Option<Instant>,
    pub(super) has_skewed_clock: bool,
    pub(super) letters: Vec<Letter>,
    named_letters: u64,
    /// Those that were moved from ERR back to OUT.
    pub(super) retried: HashSet<String>,
    /// The causes that faults have given letters to go to ERR, each with the last beat whose letters it may hit.
    pub(super) excuses: BTreeMap<&'static str, u64>,
    pub(super) trays: [Tray; 2],
    /// The ledger can be asked to know all that was written from this beat on.
    pub(super) ledger_since: u64,
    /// Each batch after this item of the ledger, and after this `seq`, must have its receipt.
    pub(super) streamed_after: Option<(i64, u64)>,
}

impl Record {
    /// A finished version in the mirrored share.
    pub(super) fn note_file(&mut self, path: &str, content: &[u8]) {
        let hash = blake3::hash(content);
        self.rewritten
            .extend(self.written.replace((path.into(), hash)));
        self.written_at.insert(path.into(), self.beats);
        self.await_change(path, Some(hash));
    }

    pub(super) fn await_change(&mut self, path: &str, hash: Option<Hash>) {
        self.awaited.entry(path.into()).or_default().push(Change {
            at: Instant::now(),
            hash,
        });
    }

    pub(super) fn note_report(&mut self, path: String, content: &[u8]) {
        let hash = blake3::hash(content);
        self.written.insert((path.clone(), hash));
        self.reports.push(Report {
            path,
            hash,
            beat: self.beats,
            closed_at: Instant::now(),
            is_held: self.can_hold,
            is_removed: false,
        });
    }

    /// Those that `on_saved` must get, and has not.
    pub(super) fn owed_reports(&self) -> impl Iterator<Item = &Report> {
        let collected = &self.trays[SUBSCRIBER].reports;
        self.reports.iter().filter(|report| {
            (report.is_held || !report.is_removed) && !collected.contains_key(&report.hash)
        })
    }

    /// For a fault after which the source may lack its copies, or its collector. It lasts until traffic is seen to flow.
    pub(super) fn excuse_hold(&mut self) {
        self.can_hold = false;
        self.reports
            .iter_mut()
            .for_each(|report| report.is_held = false);
    }

    pub(super) fn name_letter(&mut self) -> String {
        self.named_letters += 1;
        format!("letter-{}", self.named_letters)
    }

    pub(super) fn note_letter(&mut self, name: String, from: usize, content: &[u8]) {
        self.letters.push(Letter {
            name,
            hash: blake3::hash(content),
            from,
            is_misaddressed: false,
            beat: self.beats,
            sent_at: Instant::now(),
        });
    }
}

pub(super) struct Change {
    pub(super) at: Instant,
    /// `None` is a removal.
    pub(super) hash: Option<Hash>,
}

/// A file of the share with `hold`. Its writer removes it as soon as that is safe.
pub(super) struct Report {
    pub(super) path: String,
    pub(super) hash: Hash,
    pub(super) beat: u64,
    pub(super) closed_at: Instant,
    /// Once it is announced, it must reach the collector even if it is removed.
    pub(super) is_held: bool,
    pub(super) is_removed: bool,
}

pub(super) struct Letter {
    pub(super) name: String,
    pub(super) hash: Hash,
    /// It is for the other of the two mailboxes, unless it is misaddressed.
    pub(super) from: usize,
    pub(super) is_misaddressed: bool,
    pub(super) beat: u64,
    /// When it last entered OUT.
    pub(super) sent_at: Instant,
}

/// What was taken out of one site's IN, and from its `on_saved`.
#[derive(Default)]
pub(super) struct Tray {
    /// How often its node has lost its state, or had it restored.
    pub(super) life: usize,
    /// The lives in which each content came, and those in which a receipt said that a letter of each name was delivered.
    pub(super) letters: HashMap<Hash, Vec<usize>>,
    pub(super) receipts: BTreeMap<String, Vec<usize>>,
    /// The lives in which `on_saved` got each content.
    pub(super) reports: HashMap<Hash, Vec<usize>>,
}
