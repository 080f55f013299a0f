//! One comparison of a feed's tables with their source, and the mending of what differs.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tokio::{
    sync::{MappedMutexGuard, MutexGuard},
    time::sleep,
};
use towpath_config::Mode;
use towpath_node::{commands::Replies, lock};
use towpath_sql::target::{Comparison, Edits, Mapped, Reached, Suspects, Touched};
use towpath_wire::{
    Want,
    command::{Difference, DifferenceKind, Reply, Step, Subject},
};

use super::{Feed, writer::Writer};

const PATIENCE: Duration = Duration::from_secs(240);
/// How many differences a verification names.
const NAMED: usize = 100;
const INTERRUPTED: &str = "the subscription was interrupted meanwhile; try again";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    ByHand,
    Schedule,
    /// These two concern only some tables.
    Uncaptured,
    Doubt,
}

#[derive(Clone, Copy)]
pub(super) struct Check<'a> {
    pub(super) feed: &'a Arc<Feed>,
    pub(super) occasion: Occasion,
    pub(super) repair: bool,
    pub(super) replies: Option<&'a Replies>,
    pub(super) touched: &'a Arc<Mutex<Touched>>,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) rows: u64,
    pub(super) found: u64,
    pub(super) remaining: u64,
    pub(super) named: Vec<Difference>,
    pub(super) is_whole: bool,
    /// For each table: the doubts that this has cleared, and whether rows are left that only this side has.
    pub(super) compared: Vec<(String, u32, bool)>,
}

impl<'a> Check<'a> {
    pub(super) async fn run(self) -> Result<Tally> {
        let mut tally = self.pass().await?;
        // One difference may have stood in the way of mending another.
        if self.repair && (1..tally.found).contains(&tally.remaining) {
            let again = self.pass().await?;
            (tally.remaining, tally.compared) = (again.remaining.min(tally.found), again.compared);
        }
        if self.repair && self.occasion == Occasion::ByHand {
            let (mut writer, mut lease) = (self.writer().await?, self.feed.lease().await?);
            writer.target.roll_up(&mut lease.db, true).await?;
            lease.release();
        }
        Ok(tally)
    }

    /// Rows are mended parents first, and then removed children first.
    async fn pass(self) -> Result<Tally> {
        let (all, doubted) = self.begin().await?;
        let doubts = |table: &Mapped| {
            doubted.iter().find(|(name, _)| name == table.name()).map_or(0, |(_, doubts)| *doubts)
        };
        let tables = Vec::from_iter(all.iter().filter(|table| match self.occasion {
            Occasion::ByHand | Occasion::Schedule => true,
            Occasion::Uncaptured => table.is_uncaptured(),
            Occasion::Doubt => doubts(table) > 0,
        }));
        let (mut tally, mut extras) =
            (Tally { is_whole: tables.len() == all.len(), ..Tally::default() }, Vec::new());
        for table in tables {
            let comparison = self.compare(table).await.with_context(|| format!("table {}", table.name()))?;
            // So a source that has been emptied by mistake does not empty its copies.
            let has_shrunk = comparison.our_rows > 100 && comparison.their_rows < comparison.our_rows / 2;
            tally.rows += comparison.their_rows;
            let Suspects { keys, extra, repeated } = towpath_node::blocking(|| comparison.suspects()).await?;
            (tally.found, tally.remaining) = (tally.found + repeated.0, tally.remaining + repeated.0);
            tally.named.extend(repeated.1.filter(|_| tally.named.len() < NAMED).map(|key| Difference {
                subject: Subject::Row {
                    table: table.name().into(),
                    key: format!("{key:.200}, which several rows of the source have as their key"),
                },
                kind: DifferenceKind::Missing,
            }));
            for chunk in keys {
                let mut keys = chunk?;
                while !keys.is_empty() {
                    let mut writer = self.writer().await?;
                    let edits = writer.reread(table.name(), &mut keys).await?;
                    self.mend(&mut writer, table, &edits, self.repair, &mut tally).await?;
                }
            }
            extras.push((table, extra, has_shrunk));
        }
        let settings = &self.feed.line.common.settings;
        for (table, extra, has_shrunk) in extras.into_iter().rev() {
            let (before, mut may_remove) = (tally.remaining, None);
            for chunk in extra.take_while(|_| settings.mode == Mode::Mirror) {
                let (rows, mut writer) = (chunk?, self.writer().await?);
                if may_remove.is_none() {
                    // A removal that is still on its way is no difference.
                    writer.reread(table.name(), &mut Vec::new()).await?;
                    let mut lease = self.feed.lease().await?;
                    let is_safe = settings.repair
                        && !has_shrunk
                        && !writer.target.is_spared(&mut lease.db, table.name()).await?;
                    lease.release();
                    may_remove = Some(self.repair && (is_safe || self.occasion == Occasion::ByHand));
                }
                let edits = writer.target.removing(table.name(), rows, &lock(self.touched))?;
                self.mend(&mut writer, table, &edits, may_remove == Some(true), &mut tally).await?;
            }
            tally.compared.push((
                table.name().to_owned(),
                if self.repair { doubts(table) } else { 0 },
                tally.remaining > before,
            ));
        }
        Ok(tally)
    }

    /// Waits for the first load. Returns the tables, and those that are doubted.
    async fn begin(self) -> Result<(Vec<Arc<Mapped>>, Vec<(String, u32)>)> {
        loop {
            let (view, line) = (lock(&self.feed.view).clone(), &self.feed.line);
            if let Some(why) =
                line.common.node.post.bus().status().problem.or(view.halted).or(line.unanswered())
            {
                bail!(why);
            }
            ensure!(!view.is_retired, "the share is no longer expected");
            if view.is_open && !view.is_loading {
                let mut writer = self.lock().await?;
                if let Some(table) = writer.target.tables().first().cloned() {
                    writer.reread(table.name(), &mut Vec::new()).await?;
                }
                if writer.target.loading().is_none() {
                    *lock(self.touched) = Touched::default();
                    writer.touched = Arc::downgrade(self.touched);
                    return Ok((writer.target.tables().to_vec(), writer.target.doubted()));
                }
            }
            self.step("waiting for the first load", 0, 0);
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn compare(self, table: &Mapped) -> Result<Comparison> {
        let (lens, comparison) =
            (table.lens()?, tokio::sync::Mutex::new(Comparison::new(&self.feed.line.common.node.state_dir)));
        loop {
            let (buckets, total) = {
                let comparison = comparison.lock().await;
                (comparison.buckets(), comparison.their_rows)
            };
            let theirs = async {
                let (mut from, mut done) = (None, 0);
                loop {
                    let want = Want::Sums {
                        table: table.name().to_owned(),
                        from,
                        lens: lens.clone(),
                        buckets: buckets.clone(),
                    };
                    let (extract, sums) = self.feed.ask(want, PATIENCE).await?;
                    done += comparison.lock().await.add_theirs(&sums)?;
                    self.step(&format!("comparing {}", table.name()), done, total.max(done));
                    let Some(next) = extract.next else { return anyhow::Ok(()) };
                    from = Some(next);
                }
            };
            let ours = async {
                let mut from = None;
                loop {
                    let mut lease = self.feed.lease().await?;
                    from = comparison.lock().await.add_ours(&mut lease.db, table, from.as_deref()).await?;
                    lease.release();
                    if from.is_none() {
                        return anyhow::Ok(());
                    }
                }
            };
            tokio::try_join!(theirs, ours)?;
            if buckets.is_some() || !comparison.lock().await.narrow() {
                return Ok(comparison.into_inner());
            }
        }
    }

    /// Counts what the edits would change, and if it is to `repair`, what they have not.
    async fn mend(
        self,
        writer: &mut Writer,
        table: &Mapped,
        edits: &Edits,
        repair: bool,
        tally: &mut Tally,
    ) -> Result<()> {
        let found = self.differences(writer, table, edits).await?;
        let mut remaining = found.len();
        if repair && remaining > 0 {
            writer.write(edits, Reached::Nothing).await?;
            remaining = self.differences(writer, table, edits).await?.len();
        }
        (tally.found, tally.remaining) =
            (tally.found + found.len() as u64, tally.remaining + remaining as u64);
        tally.named.extend(found.into_iter().take(NAMED - tally.named.len()));
        self.step(&format!("differences in {}", table.name()), tally.found, tally.found);
        Ok(())
    }

    async fn differences(
        self,
        writer: &mut Writer,
        table: &Mapped,
        edits: &Edits,
    ) -> Result<Vec<Difference>> {
        let mut lease = self.feed.lease().await?;
        let found = writer.target.differences(&mut lease.db, table.name(), edits).await?;
        lease.release();
        Ok(found)
    }

    fn step(self, doing: &str, done: u64, total: u64) {
        if let Some(replies) = self.replies {
            replies.offer(Reply::Step(Step { doing: format!("{}: {doing}", self.feed.name()), done, total }));
        }
    }

    async fn lock(self) -> Result<MappedMutexGuard<'a, Writer>> {
        MutexGuard::try_map(self.feed.writer.lock().await, Option::as_mut).ok().context(INTERRUPTED)
    }

    /// The writer that this pass began with.
    async fn writer(self) -> Result<MappedMutexGuard<'a, Writer>> {
        Some(self.lock().await?)
            .filter(|writer| writer.touched.ptr_eq(&Arc::downgrade(self.touched)))
            .context(INTERRUPTED)
    }
}
