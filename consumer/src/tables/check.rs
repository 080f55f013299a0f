//! One comparison of a feed's tables with their source, and the mending of what differs.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tokio::{
    sync::{MappedMutexGuard, MutexGuard},
    time::{Instant, sleep},
};
use towpath_config::Mode;
use towpath_node::{commands::Replies, lock};
use towpath_sql::target::{
    Altered, Comparison, Doubted, Edits, Extra, Mapped, Reached, Review, RowId, Suspects, Touched,
};
use towpath_wire::{
    Want,
    command::{Difference, DifferenceKind, Reply, Step, Subject},
};

use super::{Feed, writer::Writer};

const PATIENCE: Duration = Duration::from_secs(240);
/// Where two nodes send each other a table, a row may differ because this side has just changed it. So a comparison gives
/// such a change this long to reach the other side, and leaves a row alone that has changed again by then.
const OWN_CHANGES_ARRIVE: Duration = Duration::from_secs(3);
/// At most so many rows that could not be mended one table at a time are tried together.
const MAX_STUCK: usize = 100_000;
/// So many of the feed's other refused rows are tried with them, the newest first.
const TAKEN_ALONG: u32 = 1000;
/// After some rows were mended, the tables are compared at most this many times more. The stream may bring new conflicts meanwhile.
const MAX_FURTHER_PASSES: usize = 3;
/// How many differences a verification names.
const NAMED: usize = 100;
const INTERRUPTED: &str = "the subscription was interrupted meanwhile; try again";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    ByHand,
    Schedule,
    /// These three concern only some tables.
    Uncaptured,
    Differing,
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
    pub(super) compared: Vec<Compared>,
    /// The rows that the database has refused to take, and by table, some among which are those that it has refused to remove.
    stuck: Vec<RowId>,
    stuck_extra: Vec<(String, Extra)>,
}

/// What a comparison has found of one table.
pub(super) struct Compared {
    pub(super) table: String,
    /// The table's [`Doubted::doubts`] when the comparison began, which clears those.
    pub(super) doubts: u32,
    /// Rows are left that only this side has.
    pub(super) has_extra: bool,
    found: u64,
    pub(super) remaining: u64,
    /// No difference is left, and yet the two tables count their rows so.
    miscount: Option<Counts>,
}

#[derive(Clone, Copy)]
struct Counts {
    theirs: u64,
    ours: u64,
}

/// A table whose rows are mended, except those that only this side has.
struct HalfDone<'t> {
    table: &'t Mapped,
    extra: Box<dyn Iterator<Item = Result<Vec<Extra>>> + Send>,
    /// The source has lost most of its rows, and nothing says why.
    has_shrunk: bool,
    their_count: Option<u64>,
    found: u64,
    remaining: u64,
}

impl Tally {
    fn is_stuck(&self) -> bool {
        !self.stuck.is_empty() || !self.stuck_extra.is_empty()
    }

    fn add(&mut self, found: u64, remaining: u64, named: impl IntoIterator<Item = Difference>) {
        self.found += found;
        self.remaining += remaining;
        self.named.extend(named.into_iter().take(NAMED - self.named.len()));
    }
}

impl<'a> Check<'a> {
    pub(super) async fn run(self) -> Result<Tally> {
        let outcome = self.run_passes().await;
        if outcome.as_ref().is_err_and(|error| error.is::<Altered>()) {
            self.writer().await?.outdate();
        }
        outcome
    }

    async fn run_passes(self) -> Result<Tally> {
        let mut tally = self.pass(None).await?;
        let mut tables = Vec::from_iter(tally.compared.iter().map(|one| one.table.clone()));
        // A row that is refused may be waiting for the mending of a table that is in its cooldown.
        let is_stuck = tally.is_stuck();
        let doubted = Vec::from_iter(lock(&self.feed.view).doubted.keys().cloned());
        let left_out =
            Vec::from_iter(doubted.into_iter().filter(|table| is_stuck && !tables.contains(table)));
        let is_waiting = !left_out.is_empty();
        tables.extend(left_out);
        // One difference may have stood in the way of mending another.
        let has_moved = self.mend_together(&tally).await?;
        if has_moved || is_waiting || (self.repair && (1..tally.found).contains(&tally.remaining)) {
            self.pass_again(tables, &mut tally).await?;
        }
        self.confirm_miscounts(&mut tally).await?;
        if matches!(self.occasion, Occasion::ByHand | Occasion::Schedule) {
            self.review_rollups(&mut tally).await?;
        }
        Ok(tally)
    }

    /// Compares these tables, and then those that still differ for as long as more can be mended. The tally is left with each
    /// table's last result.
    async fn pass_again(self, mut tables: Vec<String>, tally: &mut Tally) -> Result<()> {
        for pass in 1..=MAX_FURTHER_PASSES {
            let again = self.pass(Some(&tables)).await?;
            let has_moved = pass < MAX_FURTHER_PASSES && self.mend_together(&again).await?;
            tally.remaining = again.remaining.min(tally.found);
            tally.compared.retain(|one| !tables.contains(&one.table));
            let differing = again.compared.iter().filter(|one| one.remaining > 0);
            tables = differing.map(|one| one.table.clone()).collect();
            tally.compared.extend(again.compared);
            if !has_moved {
                break;
            }
        }
        Ok(())
    }

    /// Writes the rows that were refused in one transaction, as the source has. Returns whether any has landed.
    async fn mend_together(self, tally: &Tally) -> Result<bool> {
        if !tally.is_stuck() {
            return Ok(false);
        }
        let mut writer = self.writer().await?;
        let mut rows = [tally.stuck.clone(), self.other_refused(&writer, &tally.stuck).await?].concat();
        if rows.len() + tally.stuck_extra.len() < 2 {
            return Ok(false);
        }
        let mut edits = writer.gather(&mut rows).await?;
        // Only of these tables has the comparison decided that they may lose rows.
        let may_shrink = HashSet::from_iter(tally.stuck_extra.iter().map(|(table, _)| table.as_str()));
        writer.target.limit_removals(&mut edits, &may_shrink);
        for rows in tally.stuck_extra.chunk_by(|a, b| a.0 == b.0) {
            let extra = rows.iter().map(|(_, row)| row.clone()).collect();
            edits.append(writer.target.removing(&rows[0].0, extra, &lock(self.touched))?);
        }
        Ok(writer.write_refused(&edits).await? > 0)
    }

    /// Rows that the stream has brought and the database has refused, in any table. They may be what is in the way.
    async fn other_refused(self, writer: &Writer, stuck: &[RowId]) -> Result<Vec<RowId>> {
        let known: HashSet<_> = stuck.iter().map(RowId::fingerprint).collect();
        // In a table that is shared again, such a row may have been changed here since.
        let is_shared_again = |row: &RowId| {
            writer.target.tables().iter().any(|table| table.name() == row.table && table.is_shared_again())
        };
        let mut rows = self.feed.jobs.latest(TAKEN_ALONG).await?;
        rows.retain(|row| {
            writer.target.can_ask_for(row) && !is_shared_again(row) && !known.contains(&row.fingerprint())
        });
        Ok(rows)
    }

    /// Counts may differ because a row has just come. If a second comparison finds nothing and they still do, it is blind to
    /// some rows.
    async fn confirm_miscounts(self, tally: &mut Tally) -> Result<()> {
        let suspects = Vec::from_iter(
            tally.compared.iter().filter(|one| one.miscount.is_some()).map(|one| one.table.clone()),
        );
        if suspects.is_empty() {
            return Ok(());
        }
        let second = self.pass(Some(&suspects)).await?;
        tally.add(second.found, second.remaining, second.named);
        for mut again in second.compared {
            if let Some(Counts { theirs, ours }) = again.miscount.filter(|_| again.found == 0) {
                let key =
                    format!("rows that no key finds: the source counts {theirs}, and this table {ours}");
                let kind = if theirs > ours { DifferenceKind::Missing } else { DifferenceKind::Extra };
                again.remaining = theirs.abs_diff(ours);
                let difference =
                    Difference { subject: Subject::Row { table: again.table.clone(), key }, kind };
                tally.add(again.remaining, again.remaining, [difference]);
            }
            tally.compared.retain(|one| one.table != again.table);
            tally.compared.push(again);
        }
        Ok(())
    }

    async fn review_rollups(self, tally: &mut Tally) -> Result<()> {
        let tables = self.writer().await?.target.tables().to_vec();
        let keeps_history = self.feed.line.common.settings.mode != Mode::Mirror;
        for table in &tables {
            for rollup in 0..table.rollup_count() {
                let mut review = Review::new(self.repair, keeps_history);
                while !review.is_over() {
                    let writer = self.writer().await?;
                    let mut lease = self.feed.lease().await?;
                    let found =
                        writer.target.review_rollup(&mut lease.db, table.name(), rollup, &mut review).await?;
                    lease.release();
                    let remaining = if self.repair { 0 } else { found.len() as u64 };
                    tally.add(found.len() as u64, remaining, found);
                    self.step(&format!("totals of {}", table.name()), tally.found, tally.found);
                }
            }
        }
        Ok(())
    }

    /// Rows are mended parents first, and then removed children first. `only` names the tables, unless the occasion decides.
    async fn pass(self, only: Option<&[String]>) -> Result<Tally> {
        let (all, doubted) = self.begin().await?;
        let doubted = |table: &Mapped| doubted.iter().find(|doubted| doubted.table == table.name());
        let now = Instant::now();
        let tables = Vec::from_iter(all.iter().filter(|table| match (only, self.occasion) {
            (Some(only), _) => only.iter().any(|name| name == table.name()),
            (_, Occasion::ByHand | Occasion::Schedule) => true,
            (_, Occasion::Uncaptured) => table.is_uncaptured(),
            (_, Occasion::Differing) => lock(&self.feed.view).differing.contains_key(table.name()),
            (_, Occasion::Doubt) => {
                doubted(table).is_some() && !lock(&self.feed.cooldowns).is_on(table.name(), now)
            }
        }));
        let mut tally = Tally { is_whole: tables.len() == all.len(), ..Tally::default() };
        let mut half_done = Vec::new();
        for table in tables {
            half_done.push(
                self.mend_rows(table, &mut tally).await.with_context(|| format!("table {}", table.name()))?,
            );
        }
        for HalfDone { table, extra, has_shrunk, their_count, found, remaining } in
            half_done.into_iter().rev()
        {
            let (found_before, remaining_before) = (tally.found, tally.remaining);
            // So a source that has been emptied by a mishap does not empty its copies.
            let is_plausible = doubted(table).is_some_and(|doubted| doubted.is_deliberate)
                || (self.feed.line.common.settings.repair && !has_shrunk);
            self.remove_extra(table, extra, is_plausible, &mut tally).await?;
            let remaining = remaining + tally.remaining - remaining_before;
            let miscount = match their_count.filter(|_| remaining == 0) {
                Some(theirs) => self.miscount(table, theirs).await?,
                None => None,
            };
            tally.compared.push(Compared {
                table: table.name().to_owned(),
                doubts: doubted(table).filter(|_| self.repair).map_or(0, |doubted| doubted.doubts),
                has_extra: tally.remaining > remaining_before,
                found: found + tally.found - found_before,
                remaining,
                miscount,
            });
        }
        Ok(tally)
    }

    async fn mend_rows<'t>(self, table: &'t Mapped, tally: &mut Tally) -> Result<HalfDone<'t>> {
        let (found_before, remaining_before) = (tally.found, tally.remaining);
        let began = Instant::now();
        let comparison = self.compare(table).await?;
        if self.occasion == Occasion::Doubt {
            lock(&self.feed.cooldowns).charge(table.name(), began.elapsed(), Instant::now());
        }
        let has_shrunk = comparison.our_rows > 100 && comparison.their_rows < comparison.our_rows / 2;
        let their_count = comparison.their_count;
        tally.rows += comparison.their_rows;
        let Suspects { keys, extra, repeated } = towpath_node::blocking(|| comparison.suspects()).await?;
        let first_repeated = repeated.1.map(|key| Difference {
            subject: Subject::Row {
                table: table.name().into(),
                key: format!("{key:.200}, one of several rows of the source that have the same key here"),
            },
            kind: DifferenceKind::Missing,
        });
        tally.add(repeated.0, repeated.0, first_repeated);
        let mut keys = keys.peekable();
        if table.is_shared_again() && keys.peek().is_some() {
            sleep(OWN_CHANGES_ARRIVE).await;
        }
        for chunk in keys {
            let suspects = chunk?;
            let mut keys = Vec::from_iter(suspects.iter().map(|suspect| suspect.key.clone()));
            while !keys.is_empty() {
                let mut writer = self.writer().await?;
                let mut edits = writer.reread(table.name(), &mut keys).await?;
                if table.is_shared_again() {
                    let mut lease = self.feed.lease().await?;
                    table.spare_changed(&mut lease.db, &mut edits, &suspects).await?;
                    lease.release();
                }
                self.mend(&mut writer, table, &edits, self.repair, tally).await?;
            }
        }
        let found = tally.found - found_before;
        Ok(HalfDone {
            table,
            extra,
            has_shrunk,
            their_count,
            found,
            remaining: tally.remaining - remaining_before,
        })
    }

    async fn remove_extra(
        self,
        table: &Mapped,
        extra: impl Iterator<Item = Result<Vec<Extra>>>,
        is_plausible: bool,
        tally: &mut Tally,
    ) -> Result<()> {
        if self.feed.line.common.settings.mode != Mode::Mirror {
            return Ok(());
        }
        let mut may_remove = None;
        for chunk in extra {
            let rows = chunk?;
            let mut writer = self.writer().await?;
            if may_remove.is_none() {
                // A removal that is still on its way is no difference.
                writer.reread(table.name(), &mut Vec::new()).await?;
                let mut lease = self.feed.lease().await?;
                let is_safe = is_plausible && !writer.target.is_spared(&mut lease.db, table.name()).await?;
                lease.release();
                may_remove = Some(self.repair && (is_safe || self.occasion == Occasion::ByHand));
            }
            let edits = writer.target.removing(table.name(), rows.clone(), &lock(self.touched))?;
            let remaining_before = tally.remaining;
            self.mend(&mut writer, table, &edits, may_remove == Some(true), tally).await?;
            if may_remove == Some(true)
                && tally.remaining > remaining_before
                && tally.stuck_extra.len() < MAX_STUCK
            {
                tally.stuck_extra.extend(rows.into_iter().map(|row| (table.name().to_owned(), row)));
            }
        }
        Ok(())
    }

    /// The two tables' own counts, if the changes since the source's was taken cannot explain them.
    async fn miscount(self, table: &Mapped, theirs: u64) -> Result<Option<Counts>> {
        let mut lease = self.feed.lease().await?;
        let ours = table.count(&mut lease.db).await?;
        lease.release();
        let is_mirror = self.feed.line.common.settings.mode == Mode::Mirror;
        let difference = if is_mirror { theirs.abs_diff(ours) } else { theirs.saturating_sub(ours) };
        if difference == 0 {
            return Ok(None);
        }
        let mut writer = self.writer().await?;
        writer.reread(table.name(), &mut Vec::new()).await?;
        let leeway = writer.target.leeway(table.name(), &lock(self.touched))?;
        Ok((difference > leeway).then_some(Counts { theirs, ours }))
    }

    /// Waits until the tables are ready and loaded. Returns them, and those that are doubted.
    async fn begin(self) -> Result<(Vec<Arc<Mapped>>, Vec<Doubted>)> {
        loop {
            let (view, line) = (lock(&self.feed.view).clone(), &self.feed.line);
            if let Some(why) =
                line.common.node.post.bus().status().problem.or(view.halted.clone()).or(line.unanswered())
            {
                bail!(why);
            }
            ensure!(!view.is_retired, "the share is no longer expected");
            if view.is_open
                && !view.is_loading()
                && let Ok(mut writer) = self.lock().await
                && !writer.is_outdated
            {
                match self.catch_up(&mut writer).await {
                    Err(error) if error.is::<Altered>() => {
                        tracing::info!("{}: {error}", self.feed.name());
                        writer.outdate();
                    }
                    Err(error) => return Err(error),
                    Ok(()) if writer.target.loading().is_some() || writer.target.is_unrolled() => {}
                    Ok(()) => {
                        *lock(self.touched) = Touched::default();
                        writer.touched = Arc::downgrade(self.touched);
                        return Ok((writer.target.tables().to_vec(), writer.target.doubted()));
                    }
                }
            }
            self.step("waiting for the first load", 0, 0);
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// A verification of the whole share first makes sure that the feed knows all its tables and columns.
    async fn catch_up(self, writer: &mut Writer) -> Result<()> {
        if matches!(self.occasion, Occasion::ByHand | Occasion::Schedule) {
            writer.review_source().await?;
            writer.review_target().await?;
        }
        if let Some(table) = writer.target.tables().first().cloned() {
            writer.reread(table.name(), &mut Vec::new()).await?;
        }
        Ok(())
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
            let refused = writer.write(edits, Reached::Nothing).await?.refused;
            let stuck = refused.into_iter().filter(|refusal| refusal.by_database).map(|refusal| refusal.row);
            tally.stuck.extend(stuck.take(MAX_STUCK - tally.stuck.len()));
            remaining = self.differences(writer, table, edits).await?.len();
        }
        tally.add(found.len() as u64, remaining as u64, found);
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
