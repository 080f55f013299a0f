//! Keeps the users' programs running, whatever becomes of the nodes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::programs::Programs;
use super::readers::{Onlooker, empty_in, empty_taken, remove_reports};
use super::record::Record;
use super::scene::{SOURCE, SUBSCRIBER};
use super::tables::BALANCE;
use super::writers::{Desk, send_a_letter, transaction};
use crate::harness::*;

const BEAT: Duration = Duration::from_millis(200);
const GLANCE: Duration = Duration::from_millis(25);

pub(super) struct Users {
    pub(super) desks: [Desk; 2],
    pub(super) source: Database,
    target: Database,
    /// Held for each transaction, and while the source is restored.
    pub(super) writing_rows: Mutex<()>,
    /// Held for each look at the mirror, and while a user edits a file there.
    pub(super) looking: Mutex<()>,
    record: Mutex<Record>,
    has_stopped_writing: AtomicBool,
    has_stopped_reading: AtomicBool,
}

impl Users {
    pub(super) fn record(&self) -> MutexGuard<'_, Record> {
        self.record
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn write_files_and_letters(&self, mut rng: Rng) {
        let mut programs = Programs::default();
        while !self.has_stopped_writing.load(Relaxed) {
            let (mut record, burst) = (self.record(), if rng.u32(..40) == 0 { 20 } else { 1 });
            for _ in 0..burst {
                self.desks[0].change_a_file(&mut record, &mut rng);
                send_a_letter(&self.desks, &mut record, &mut rng);
            }
            programs.work(&self.desks, &mut record, &mut rng);
            record.beats += 1;
            drop(record);
            thread::sleep(BEAT);
        }
        programs.stop(&self.desks, &mut self.record(), &mut rng);
    }

    fn write_rows(&self, mut rng: Rng) {
        let mut session = None;
        while !self.has_stopped_writing.load(Relaxed) {
            let sql = transaction(
                self.source.engine,
                self.record().transactions.len() + 1,
                &mut rng,
            );
            let alone = self.writing_rows.lock();
            session = session.or_else(|| self.source.try_connect().ok());
            session.take_if(|session| session.try_run(&sql).is_err());
            drop(alone);
            self.record()
                .transactions
                .extend(session.is_some().then(Instant::now));
            thread::sleep(BEAT);
        }
    }

    fn sum_amounts(&self) {
        let mut session = None;
        while !self.has_stopped_reading.load(Relaxed) {
            let followed_before = self.record().follows_stream;
            session = session.or_else(|| self.target.try_connect().ok());
            match session.as_mut().map(|session| session.try_run(BALANCE)) {
                Some(Ok(sum)) => {
                    let mut record = self.record();
                    if followed_before && record.follows_stream {
                        record.sums += 1;
                        record
                            .wrong_sums
                            .extend(sum.into_iter().filter(|sum| sum != "0"));
                    }
                }
                _ => {
                    session = None;
                    thread::sleep(BEAT);
                }
            }
            thread::sleep(GLANCE);
        }
    }

    fn read(&self) {
        let mut onlooker = Onlooker::default();
        while !self.has_stopped_reading.load(Relaxed) {
            let alone = self.looking.lock();
            let seen = onlooker.look(&self.desks[1]);
            drop(alone);
            let mut record = self.record();
            record.seen.extend(seen);
            self.desks
                .iter()
                .zip(&mut record.trays)
                .for_each(|(desk, tray)| empty_in(desk, tray));
            empty_taken(&self.desks[SUBSCRIBER], &mut record.trays[SUBSCRIBER]);
            remove_reports(&self.desks[SOURCE], &mut record);
            drop(record);
            thread::sleep(GLANCE);
        }
    }
}

pub(super) struct Load {
    pub(super) users: Arc<Users>,
    writers: Vec<JoinHandle<()>>,
    readers: Vec<JoinHandle<()>>,
}

impl Load {
    pub(super) fn start(desks: [Desk; 2], [source, target]: [Database; 2], rng: &mut Rng) -> Self {
        let (writing_rows, looking, record, has_stopped_writing, has_stopped_reading) =
            Default::default();
        let users = Arc::new(Users {
            desks,
            source,
            target,
            writing_rows,
            looking,
            record,
            has_stopped_writing,
            has_stopped_reading,
        });
        let mut spawn = |work: fn(&Users, Rng)| {
            let (users, rng) = (users.clone(), rng.fork());
            thread::spawn(move || work(&users, rng))
        };
        let writers = vec![
            spawn(Users::write_files_and_letters),
            spawn(Users::write_rows),
        ];
        let readers = vec![
            spawn(|users, _| users.read()),
            spawn(|users, _| users.sum_amounts()),
        ];
        Self {
            users,
            writers,
            readers,
        }
    }

    pub(super) fn stop_writing(&mut self) {
        self.users.has_stopped_writing.store(true, Relaxed);
        self.writers
            .drain(..)
            .for_each(|writer| writer.join().unwrap());
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        [
            &self.users.has_stopped_writing,
            &self.users.has_stopped_reading,
        ]
        .iter()
        .for_each(|flag| flag.store(true, Relaxed));
        let ends = Vec::from_iter(
            self.writers
                .drain(..)
                .chain(self.readers.drain(..))
                .map(JoinHandle::join),
        );
        assert!(
            thread::panicking() || ends.iter().all(Result::is_ok),
            "a user's program failed"
        );
    }
}
