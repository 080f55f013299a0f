//! The faults. One may begin while others last.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::deck::Fault::{self, *};
use super::deck::points;
use super::lateness::FLOWS;
use super::readers::{Onlooker, empty_in, empty_taken, sweep_collected};
use super::scene::{MONITOR, NO_ROOM, SOURCE, STRANGER, SUBSCRIBER, Scene};
use super::site::{Disk, Health};
use crate::harness::*;

/// What a fault leaves until it is mended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Harm {
    Dead(usize),
    Suspended(usize),
    Full(usize),
    Skewed(usize),
    NoBroker,
    Alarm,
    Link(usize),
    NoDatabase,
    Unmounted(usize, Disk),
    Unsubscribed,
    Locked(usize),
    PausedWriters,
}

impl Harm {
    pub(super) fn is_unmount_at(self, site: usize) -> bool {
        matches!(self, Self::Unmounted(other, _) if other == site)
    }
}

/// The nodes' links to the broker come first, then these.
pub(super) const DOWNLOADS: usize = 3;
const LINKS: usize = 6;

pub(super) struct Injector<'a> {
    pub(super) scene: &'a mut Scene,
    pub(super) rng: Rng,
    /// Oldest first.
    harms: Vec<Harm>,
    /// No crash point comes again before these have.
    points: Vec<(&'static [usize], &'static str)>,
    /// The sessions that hold a table of the source, and of the subscriber.
    pub(super) locks: [Option<Session>; 2],
    pub(super) counts: BTreeMap<Fault, usize>,
}

impl<'a> Injector<'a> {
    pub(super) fn new(scene: &'a mut Scene) -> Self {
        scene.back_up();
        Self {
            rng: Rng::with_seed(!scene.plan.seed),
            scene,
            harms: Vec::new(),
            points: Vec::new(),
            locks: [None, None],
            counts: BTreeMap::new(),
        }
    }

    /// Injects a fault and lets the users write on. Then it mends some of the harm so far, or all.
    pub(super) fn step(&mut self, fault: Fault) {
        // The ledger is not held to what came before a node's loss of state, so it is often audited first.
        if matches!(fault, LostState | RestoredState) && self.rng.bool() {
            self.heal();
        }
        self.scene.evidence.tell(fault);
        self.inject(fault);
        *self.counts.entry(fault).or_default() += 1;
        self.scene.wait_beats(self.rng.u64(2..10));
        self.scene.assert_undamaged();
        if ![Harm::Dead, Harm::Suspended, Harm::Full]
            .iter()
            .any(|harm| self.harms.contains(&harm(MONITOR)))
        {
            self.scene.assert_no_receipt_is_early();
        }
        let lasting = Vec::from_iter(
            self.harms
                .clone()
                .into_iter()
                .rev()
                .take(2)
                .filter(|_| self.rng.bool()),
        );
        self.mend(|harm| !lasting.contains(&harm));
        match self.rng.u32(..12) {
            0 => self.heal(),
            1 => {
                self.heal();
                self.scene.back_up();
            }
            beats => self.scene.wait_beats(beats.into()),
        }
    }

    pub(super) fn heal(&mut self) {
        self.mend(|_| true);
        self.scene.see_traffic_flow();
        (0..3).for_each(|site| self.scene.wait_until_up(site));
        self.scene.audit_ledger();
        self.scene.see_rows_follow();
        self.scene.hold_batches_to_receipts();
        self.scene.has_forgotten = false;
    }

    /// Lets the nodes see their disks, and the monitor its nodes, if one may not know them.
    pub(super) fn heal_if_forgetful(&mut self) {
        if self.scene.has_forgotten {
            self.heal();
        }
    }

    fn inject(&mut self, fault: Fault) {
        let (site, link) = (self.rng.usize(..3), self.rng.usize(..LINKS));
        match fault {
            Kill => self.kill(site),
            Suspend => self.suspend(site),
            CrashPoint => self.crash(),
            BrokerRestart => self.end_broker(Rabbit::stop),
            BrokerKill => self.end_broker(Rabbit::kill),
            BrokerDataLoss => {
                self.hold_up(site);
                self.end_broker(Rabbit::kill);
                self.scene.brokers[0].lose_data();
            }
            PurgedQueues => {
                self.hold_up(site);
                self.on_queues(1.0, |spy, queue| _ = spy.purge(queue));
            }
            DeletedQueues => self.on_queues(0.6, Spy::delete),
            MemoryAlarm => {
                self.harm(Harm::Alarm, &[Harm::NoBroker]);
                self.scene.brokers[0].control(&["set_vm_memory_high_watermark", "0"]);
            }
            CutLink => self.spoil(link, Behaviour::Away),
            StalledLink => self.spoil(link, Behaviour::Stall),
            DeadLink => self.deaden(link),
            SilentLink => {
                self.spoil(link, Behaviour::Stall);
                self.scene.wait_beats(10);
                self.link(link).abandon_connections();
            }
            SilentDatabases => self.silence_databases(),
            SlowLink => self.spoil(link, Behaviour::Slow),
            DamagedDownloads => {
                self.heal();
                self.spoil(DOWNLOADS, Behaviour::Damage);
                self.scene.wait_beats(20);
            }
            DatabaseRestart => {
                self.harm(Harm::NoDatabase, &[]);
                self.scene
                    .servers
                    .act("kill", self.scene.databases[site % 2].0.engine)
                    .unwrap();
            }
            FullDisk => {
                // Putting a subscription back takes room.
                self.harm(Harm::Full(site), &[Harm::Unsubscribed]);
                self.scene.record().excuse_hold();
                self.scene.excuse_letters(NO_ROOM);
                self.scene.sites[site].fill_disk();
                self.scene.wait_beats(10);
            }
            LostState => self.lose_state(site),
            RestoredState => {
                self.mend(|harm| harm == Harm::Full(site));
                self.forget(site);
                self.scene.sites[site].restore_state();
            }
            RestoredSource => self.restore_source(),
            ClockJump => {
                self.harm(Harm::Skewed(site), &[]);
                let seconds = self.rng.choice([-1, 1]).unwrap()
                    * self.rng.choice([90, 3600, 2 * 86_400]).unwrap();
                self.scene.evidence.tell(seconds);
                self.scene.record().has_skewed_clock = true;
                self.scene.sites[site].set_clock(seconds);
                self.scene.wait_beats(10);
            }
            UnmountedMirror => self.unmount(SUBSCRIBER, Disk::Mirror, link % 2 == 0),
            UnmountedMailbox => self.unmount(site % 2, Disk::Mail, link % 2 == 0),
            // A start makes it scan, and so miss the files.
            UnmountedAnnex => self.unmount(SOURCE, Disk::Annex, true),
            LocalEdit => self.edit_the_mirror(),
            MovedHome => self.move_home(site),
            Unsubscribed => self.unsubscribe(),
            LockedTable => self.lock_a_table(site % 2),
            Blockage => self.block_every_flow(),
        }
    }

    /// Notes a harm that is about to be done. The same one, and those that would be in its way, are mended first.
    pub(super) fn harm(&mut self, harm: Harm, in_the_way: &[Harm]) {
        self.mend(|other| other == harm || in_the_way.contains(&other));
        self.scene.evidence.tell(harm);
        self.harms.push(harm);
    }

    pub(super) fn mend(&mut self, is_due: impl Fn(Harm) -> bool) {
        for harm in Vec::from_iter(self.harms.extract_if(.., |harm| is_due(*harm))) {
            self.scene.evidence.tell(("mending", harm));
            match harm {
                Harm::Dead(site) => self.scene.launch(site),
                Harm::Suspended(site) => self.scene.sites[site].resume(),
                Harm::Full(site) => self.scene.sites[site].free_disk(),
                Harm::Skewed(site) => self.scene.sites[site].set_clock(0),
                Harm::NoBroker => self.scene.brokers[0].start_again(),
                Harm::Alarm => {
                    _ = self.scene.brokers[0].control(&["set_vm_memory_high_watermark", "0.4"])
                }
                Harm::Link(link) => self.link(link).set(Behaviour::Pass),
                Harm::NoDatabase => _ = self.scene.servers.start_again(),
                Harm::Unmounted(site, disk) => self.scene.sites[site].mount(disk),
                Harm::Unsubscribed => self.scene.subscribe_without(Vec::new()),
                Harm::Locked(site) => self.locks[site] = None,
                Harm::PausedWriters => self.scene.record().paused_sender = None,
            }
        }
    }

    pub(super) fn kill(&mut self, site: usize) {
        self.harms.retain(|harm| *harm != Harm::Suspended(site));
        self.harm(Harm::Dead(site), &[]);
        self.scene.sites[site].kill();
    }

    fn suspend(&mut self, site: usize) {
        self.mend(|harm| {
            [Harm::Dead(site), Harm::Suspended(site), Harm::Full(site)].contains(&harm)
        });
        self.scene.wait_until_up(site);
        self.harm(Harm::Suspended(site), &[]);
        self.scene.sites[site].suspend();
    }

    /// Has messages pile up in the broker.
    fn hold_up(&mut self, site: usize) {
        self.mend(|harm| matches!(harm, Harm::NoBroker | Harm::Alarm));
        self.kill(site);
        self.scene.wait_beats(10);
    }

    fn crash(&mut self) {
        if self.points.is_empty() {
            self.points = points();
        }
        let (sites, point) = self.points.swap_remove(self.rng.usize(..self.points.len()));
        let (site, time) = (*self.rng.choice(sites).unwrap(), self.rng.u32(1..4));
        let is_rare = ["ERR", "register", "letters-spooled", "packets"]
            .iter()
            .any(|start| point.starts_with(start));
        let setting = format!(
            "TOWPATH_CRASH_AT={point}:{}",
            if is_rare { 1 } else { time }
        );
        self.scene.evidence.tell((site, &setting));
        self.harms
            .retain(|harm| ![Harm::Dead(site), Harm::Suspended(site)].contains(harm));
        self.scene.sites[site].launch(&setting);
        self.mend(|harm| !matches!(harm, Harm::Skewed(_)));
        self.scene.wait(point, |scene| {
            (scene.sites[site].look_after() == Health::Crashed)
                .then_some(())
                .ok_or(site)
        });
        self.kill(site);
    }

    fn end_broker(&mut self, how: fn(&Rabbit)) {
        self.harms.retain(|harm| *harm != Harm::Alarm);
        self.harm(Harm::NoBroker, &[]);
        how(&self.scene.brokers[0]);
    }

    fn on_queues(&mut self, share: f32, act: fn(&Spy, &str)) {
        self.mend(|harm| harm == Harm::NoBroker);
        let (spy, mut rng) = (
            Spy::start(&self.scene.brokers[0].url, "nobody".into()),
            self.rng.fork(),
        );
        for (queue, _) in self.scene.queues(0).iter().filter(|_| rng.f32() < share) {
            self.scene.evidence.tell(queue);
            act(&spy, queue);
        }
    }

    fn link(&self, link: usize) -> &Proxy {
        let to_broker = self.scene.sites.iter().map(|site| &site.link);
        let to_databases = self.scene.databases.iter().map(|(_, link)| link);
        to_broker
            .chain([&self.scene.downloads])
            .chain(to_databases)
            .nth(link)
            .unwrap()
    }

    fn spoil(&mut self, link: usize, behaviour: Behaviour) {
        self.harm(Harm::Link(link), &[]);
        self.link(link).set(behaviour);
    }

    /// Stalls a link until each flow that needs it is past the bound, and that has been told.
    fn deaden(&mut self, link: usize) {
        self.heal_if_forgetful();
        let since = Instant::now();
        self.spoil(link, Behaviour::Stall);
        self.scene.wait_beats(170);
        self.mend(|harm| harm != Harm::Link(link));
        self.scene
            .wait("each flow to go on, or be told of", |scene| {
                let is_stuck = |flow| scene.lateness(flow) > Duration::from_secs(20);
                FLOWS
                    .into_iter()
                    .find(|&flow| !scene.has_admitted(flow, since) && is_stuck(flow))
                    .map_or(Ok(()), Err)
            });
    }

    /// No other fault comes meanwhile, since a restart would make new connections for the nodes.
    fn silence_databases(&mut self) {
        self.heal();
        for site in [SOURCE, SUBSCRIBER] {
            self.scene.databases[site].1.abandon_connections();
            self.scene.see_traffic_flow();
        }
    }

    /// Kills a node that will not remember what it has done, nor which disks it had.
    fn forget(&mut self, site: usize) {
        self.kill(site);
        self.mend(|harm| harm.is_unmount_at(site));
        self.scene.has_forgotten = true;
        self.scene.excuse_letters(STRANGER);
        if site != MONITOR {
            self.scene.excuse_sums();
        }
        let users = &self.scene.load.users;
        if let Some(desk) = users.desks.get(site) {
            let mut record = users.record();
            empty_in(desk, &mut record.trays[site]);
            sweep_collected(desk);
            empty_taken(desk, &mut record.trays[site]);
            record.trays[site].life += 1;
            record.ledger_since = record.beats + 1;
            record.excuse_hold();
            record.disowned.extend(Onlooker::default().look(desk));
        }
    }

    fn lose_state(&mut self, site: usize) {
        self.mend(|harm| harm == Harm::Dead(site));
        self.forget(site);
        self.scene.sites[site].lose_state();
        if self.scene.plan.is_joined {
            // Its keys have gone too, and new ones need the monitor.
            self.mend(|harm| site == MONITOR || harm != Harm::Dead(site));
            self.harms.clear();
            if site == MONITOR {
                self.scene.enrol_all()
            } else {
                self.scene.enrol(site, "rekey")
            }
            self.heal();
            self.scene.back_up();
        }
    }

    fn restore_source(&mut self) {
        // A transaction that a stalled link holds open would hold up the restore.
        self.mend(|harm| {
            matches!(
                harm,
                Harm::NoDatabase
                    | Harm::Link(DOWNLOADS..)
                    | Harm::Suspended(SOURCE)
                    | Harm::Locked(SOURCE)
            )
        });
        self.scene.excuse_sums();
        let (users, engine) = (
            &self.scene.load.users,
            self.scene.databases[SOURCE].0.engine,
        );
        let _alone = users.writing_rows.lock();
        // It may be chosen as the victim of a deadlock.
        eventually("the restore", || self.scene.servers.act("load", engine));
    }
}
