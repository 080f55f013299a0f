//! What the users' programs have written, and what they have seen. No node has a say in it.

use std::collections::{BTreeMap, HashSet};

use blake3::Hash;

#[derive(Default)]
pub(super) struct Record {
    /// Rounds of writes so far. Faults last for a number of these.
    pub(super) beats: u64,
    pub(super) transactions: u64,
    /// Each content that a shared path has had, and each that it was seen with in the mirror.
    pub(super) written: HashSet<(String, Hash)>,
    pub(super) seen: HashSet<(String, Hash)>,
    /// The beat at which each path was last written.
    pub(super) written_at: BTreeMap<String, u64>,
    /// What the mirror held when it lost its record of that. It must not delete what it does not know as its own.
    pub(super) disowned: HashSet<(String, Hash)>,
    pub(super) letters: Vec<Letter>,
    /// Those that were moved from ERR back to OUT.
    pub(super) retried: HashSet<String>,
    /// The causes that faults have given letters to go to ERR, each with the last beat whose letters it may hit.
    pub(super) excuses: BTreeMap<&'static str, u64>,
    pub(super) trays: [Tray; 2],
    /// The ledger can be asked to know all that was written from this beat on.
    pub(super) ledger_since: u64,
}

pub(super) struct Letter {
    pub(super) name: String,
    pub(super) hash: Hash,
    /// It is for the other of the two mailboxes, unless it is misaddressed.
    pub(super) from: usize,
    pub(super) is_misaddressed: bool,
    pub(super) beat: u64,
}

/// What was taken out of one IN.
#[derive(Default)]
pub(super) struct Tray {
    /// How often its node has lost its state, or had it restored.
    pub(super) life: usize,
    /// The lives in which each content came, and those in which a receipt said that a letter of each name was delivered.
    pub(super) letters: std::collections::HashMap<Hash, Vec<usize>>,
    pub(super) receipts: BTreeMap<String, Vec<usize>>,
}
