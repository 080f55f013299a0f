//! The faults that are no breakdown, but what users and operators do on an ordinary day.

use std::fs;
use std::time::Instant;

use super::inject::{DOWNLOADS, Harm, Injector};
use super::lateness::{FLOWS, Flow};
use super::scene::{SOURCE, SUBSCRIBER};
use super::site::Disk;
use crate::harness::*;

impl Injector<'_> {
    /// With `restart`, the node then starts without the disk.
    pub(super) fn unmount(&mut self, site: usize, disk: Disk, restart: bool) {
        self.heal_if_forgetful();
        self.harm(Harm::Unmounted(site, disk), &[]);
        self.scene.sites[site].unmount(disk);
        if restart {
            self.kill(site);
            self.mend(|harm| [Harm::Dead(site), Harm::Full(site)].contains(&harm));
            self.scene.wait_until_up(site);
        }
        self.scene.wait_beats(10);
    }

    /// Edits a file in the mirror, and makes one of its own there. Then the source writes both.
    pub(super) fn edit_the_mirror(&mut self) {
        self.mend(|harm| matches!(harm, Harm::Full(_)));
        let users = &self.scene.load.users;
        let mut record = users.record();
        // The files are written in place, so the onlooker would find them empty for a moment.
        let _alone = users.looking.lock();
        let number = record.edits.len() / 2;
        for path in [
            format!("plans/{number}.txt"),
            format!("plans/own-{number}.txt"),
        ] {
            let edit = format!("{path}, as it was written at the destination");
            fs::write(users.desks[SUBSCRIBER].mirror().at(&path), &edit).unwrap();
            users.desks[SOURCE].write_file(&mut record, &path, b"the source's next version");
            record.edits.insert((path, blake3::hash(edit.as_bytes())));
        }
    }

    pub(super) fn move_home(&mut self, site: usize) {
        self.kill(site);
        self.mend(|harm| harm == Harm::Full(site) || harm.is_unmount_at(site));
        self.scene.has_forgotten = true;
        // The users' programs wait meanwhile.
        let users = self.scene.load.users.clone();
        let _record = users.record();
        self.scene.sites[site].move_home();
    }

    /// The collector always goes, since it has most to lose. A subscription to an approved share stays, since it
    /// would have to be approved anew.
    pub(super) fn unsubscribe(&mut self) {
        self.harm(Harm::Unsubscribed, &[Harm::Full(SUBSCRIBER)]);
        let are_open = !self.scene.plan.is_joined;
        let others = [Flow::Mirror, Flow::Rows]
            .into_iter()
            .filter(|_| self.rng.bool() && are_open);
        let flows = others.chain([Flow::Collector]).collect();
        self.scene.subscribe_without(flows);
        self.scene.wait_beats(30);
    }

    /// At the source, nobody can read the table. At the subscriber, nobody can write it.
    pub(super) fn lock_a_table(&mut self, site: usize) {
        // A transaction that a stalled link or a suspended node holds open would hold up the lock.
        self.mend(|harm| {
            matches!(
                harm,
                Harm::NoDatabase | Harm::Link(DOWNLOADS..) | Harm::Suspended(_)
            )
        });
        self.harm(Harm::Locked(site), &[]);
        let database = &self.scene.databases[site].0;
        let sql = match (database.engine, site) {
            (Engine::Postgres, SOURCE) => "BEGIN; LOCK TABLE bulletin IN ACCESS EXCLUSIVE MODE",
            (Engine::Postgres, _) => "BEGIN; LOCK TABLE gauge IN EXCLUSIVE MODE",
            (_, SOURCE) => "LOCK TABLES bulletin WRITE",
            _ => "LOCK TABLES gauge READ",
        };
        // It may be chosen as the victim of a deadlock.
        self.locks[site] = Some(eventually("the lock", || {
            let mut session = database.try_connect()?;
            session.try_run(sql).map(|_| session)
        }));
        self.scene.wait_beats(15);
    }

    /// Holds up every flow by a cause of its own, until each is past the bound and that has been told.
    /// The nodes and the broker are well meanwhile, so no one alert can speak for all.
    pub(super) fn block_every_flow(&mut self) {
        self.heal();
        let since = Instant::now();
        let sender = self.rng.usize(..2);
        self.harm(Harm::PausedWriters, &[]);
        self.scene.record().paused_sender = Some(sender);
        for (site, disk) in [(SUBSCRIBER, Disk::Mirror), (1 - sender, Disk::Mail)] {
            self.harm(Harm::Unmounted(site, disk), &[]);
            self.scene.sites[site].unmount(disk);
        }
        self.lock_a_table(SUBSCRIBER);
        self.scene
            .wait("every flow to be late, and told of", |scene| {
                FLOWS
                    .into_iter()
                    .find(|flow| !scene.has_admitted(*flow, since))
                    .map_or(Ok(()), Err)
            });
        self.mend(|_| true);
    }
}
