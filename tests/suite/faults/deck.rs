//! The kinds of fault, and the order in which a seed deals them.

use fastrand::Rng;

use super::scene::{MONITOR, SOURCE, SUBSCRIBER};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    Kill,
    Suspend,
    CrashPoint,
    BrokerRestart,
    BrokerKill,
    BrokerDataLoss,
    PurgedQueues,
    DeletedQueues,
    MemoryAlarm,
    CutLink,
    StalledLink,
    /// A stall that outlasts the heartbeats, and the bound on what may differ untold.
    DeadLink,
    /// Its open connections never carry anything again, and their clients are not told.
    SilentLink,
    /// The same for the open connections to each database in turn, while new ones work.
    SilentDatabases,
    SlowLink,
    DamagedDownloads,
    DatabaseRestart,
    FullDisk,
    LostState,
    RestoredState,
    RestoredSource,
    ClockJump,
    UnmountedMirror,
    UnmountedMailbox,
    /// A disk that is mounted inside a share.
    UnmountedAnnex,
    LocalEdit,
    /// The whole folder of a node that is not running.
    MovedHome,
    /// Subscriptions are taken out of the config, and put back.
    Unsubscribed,
    LockedTable,
    /// Every flow is held up for longer than may go untold.
    Blockage,
}

use Fault::*;

const DECK: [(Fault, usize); 30] = [
    (Kill, 3),
    (Suspend, 2),
    (CrashPoint, 7),
    (BrokerRestart, 1),
    (BrokerKill, 1),
    (BrokerDataLoss, 1),
    (PurgedQueues, 1),
    (DeletedQueues, 1),
    (MemoryAlarm, 1),
    (CutLink, 2),
    (StalledLink, 1),
    (DeadLink, 1),
    (SlowLink, 1),
    (DamagedDownloads, 1),
    (DatabaseRestart, 2),
    (FullDisk, 2),
    (LostState, 2),
    (RestoredState, 2),
    (RestoredSource, 1),
    (ClockJump, 2),
    (SilentLink, 1),
    (SilentDatabases, 1),
    (UnmountedMirror, 1),
    (UnmountedMailbox, 1),
    (UnmountedAnnex, 1),
    (LocalEdit, 2),
    (MovedHome, 2),
    (Unsubscribed, 2),
    (LockedTable, 1),
    (Blockage, 1),
];

/// Four seeds in a row, from a multiple of four, go through the whole deck with this many faults each.
pub(super) const QUARTER: usize = 12;

/// The crash points that this load reaches, by the nodes that do.
const POINTS: [(&[usize], &str); 4] = [
    (
        &[SOURCE],
        "hashed journalled published rows-journalled rows-cleared rows-published",
    ),
    (
        &[SUBSCRIBER],
        "fetched staged placed committed rows-written rows-unreceipted rows-committed",
    ),
    (
        &[SOURCE, SUBSCRIBER],
        "outbox-committed letters-spooled letters-taken letters-posted packets-written letters-receipted receipts-taken IN-staged \
        IN-committed IN-placed BAK-staged BAK-committed BAK-placed ERR-staged ERR-committed ERR-placed",
    ),
    (&[MONITOR], "health-heard ledger-written register-committed"),
];

pub(super) fn points() -> Vec<(&'static [usize], &'static str)> {
    POINTS
        .iter()
        .flat_map(|(sites, names)| names.split_whitespace().map(|name| (*sites, name)))
        .collect()
}

pub(super) fn deck(seed: u64) -> impl Iterator<Item = Fault> {
    let shuffled = move |round: u64| {
        let mut deck = Vec::from_iter(
            DECK.into_iter()
                .flat_map(|(fault, count)| [fault].repeat(count)),
        );
        assert_eq!(deck.len(), 4 * QUARTER);
        Rng::with_seed(if round == 0 {
            seed / 4
        } else {
            !seed ^ (round << 32)
        })
        .shuffle(&mut deck);
        deck.rotate_left(seed as usize % 4 * QUARTER);
        deck
    };
    (0..).flat_map(shuffled)
}
