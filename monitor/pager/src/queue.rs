//! Sends the pages in the job table: merges those that wait for one recipient, retries, and falls
//! back to another channel.
//!
//! An attempt first sends, and its outcome is committed afterwards. So a crash in between sends the
//! page again, and never loses it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono::TimeDelta;
use towpath_config::{ChannelConfig, Language, ProviderConfig, WEB_CHANNEL};
use towpath_runtime::{Failure, NextAttempt, crash};
use towpath_store::{Batch, Job, JobLane, JobScheduler, JobTable, NewJob, Store, now};
use towpath_wire::{Cause, cause};

use crate::attempts::{self, AttemptLog, AttemptOutcome};
use crate::channels::{PagerChannels, unknown_channel};
use crate::page::{AlertUpdate, Page};
use crate::providers::{self, Providers, SendResult};
use crate::text::{CHARACTERS, PageText};

/// How long a page that cannot fall back is retried before it is parked.
const RETRY_TIMEOUT: Duration = Duration::from_secs(86_400);
/// A page that can fall back waits no longer than this for a rate limit.
const MAX_RATE_LIMIT_DELAY: Duration = Duration::from_secs(300);
/// After this many attempts a page falls back, even if the channel's `timeout` is not over.
const MAX_ATTEMPTS: u32 = 4;
/// The most parked pages for each kind of channel.
const MAX_PARKED_PAGES: u32 = 1000;
/// How many pages may be on their way at once, for each kind of channel.
const MAX_CONCURRENT_PAGES: usize = 8;
/// How much of a page's text the record keeps.
const RECORDED_CHARACTERS: usize = 2000;

/// The pages that wait, and the task that sends them.
pub(crate) struct PageQueue {
    store: Store,
    jobs: JobTable<Page>,
    attempts: AttemptLog,
    channels: Arc<PagerChannels>,
    providers: Arc<Providers>,
}

/// One attempt at all the pages that were waiting for one recipient.
struct SendAttempt {
    /// The jobs that were merged into `page`.
    job_ids: Vec<i64>,
    page: Page,
    /// The page's text for the record.
    text: String,
    sent: SendResult,
    /// Recoveries of alerts whose last page went by the fallback. The fallback's recipients must
    /// get these too.
    fallback_recoveries: Vec<AlertUpdate>,
    /// News for an organisation's contact that already went to the same place for somebody else. It
    /// is not sent again, but is recorded for that organisation.
    shared: Vec<AlertUpdate>,
}

impl PageQueue {
    pub(crate) fn new(
        store: &Store,
        jobs: JobTable<Page>,
        channels: &Arc<PagerChannels>,
        providers: &Arc<Providers>,
    ) -> Self {
        Self {
            store: store.clone(),
            jobs,
            attempts: AttemptLog(store.clone()),
            channels: channels.clone(),
            providers: providers.clone(),
        }
    }

    /// Queues pages. They are sent once `batch` is committed.
    pub(crate) fn add(&self, batch: &mut Batch, pages: impl IntoIterator<Item = Page>) {
        let jobs = Vec::from_iter(pages.into_iter().map(|page| self.new_job(page)));
        self.jobs.add(batch, &jobs);
    }

    /// The task that sends pages.
    pub(crate) async fn run(self: Arc<Self>) -> Result<()> {
        // Each kind of channel has its own lane, so that a modem that hangs does not hold up a
        // chat.
        let kinds = ProviderConfig::KINDS.into_iter().chain([WEB_CHANNEL]);
        let lanes = kinds
            .map(|kind| JobLane::new(kind, MAX_CONCURRENT_PAGES))
            .collect();
        let queue = self.clone();
        let work = move |job: &Job<Page>| queue.clone().attempt(job.clone());
        let mut scheduler = JobScheduler::new(self.jobs.clone(), lanes, work);
        loop {
            scheduler.start_due().await?;
            let mut batch = Batch::default();
            for (job, result) in scheduler.finished().await {
                match result {
                    Ok(attempt) => self.record_attempt(&mut batch, &job, attempt),
                    Err(fault) => {
                        self.jobs.fail(&mut batch, &job, &fault, RETRY_TIMEOUT);
                    }
                }
            }
            self.store.commit(batch).await?;
        }
    }

    fn new_job(&self, page: Page) -> NewJob<Page> {
        let channel = self.channels.get(&page.route.channel);
        // Each level gives a day's head start, so worse news goes first.
        let head_start_days = page.level().map_or(0, |level| level as i64 + 1);
        NewJob {
            lane: channel.map_or(WEB_CHANNEL, |channel| channel.provider.kind()),
            key: page.route.key(),
            label: page.label(),
            head_start: TimeDelta::days(head_start_days),
            bytes: 0,
            payload: page,
        }
    }

    /// Sends the job's page, merged with later ones. A provider's failure is part of the result. An
    /// error means that nothing was tried.
    async fn attempt(self: Arc<Self>, job: Job<Page>) -> Result<SendAttempt, Failure> {
        let (job_ids, mut page) = self.merge_waiting(job).await.map_err(retry_later)?;
        let locale = self.channels.locale(page.route.language);
        let shared = self
            .remove_already_sent(&mut page, locale.language)
            .await
            .map_err(retry_later)?;
        let fallback_recoveries = self.fallback_recoveries(&page).await.map_err(retry_later)?;
        let mut text = String::new();
        let mut sent = Ok(());
        if !page.news.is_empty() {
            let page_text = PageText::new(&page, locale);
            sent = self.send(&page, &page_text).await?;
            text = page_text.text(RECORDED_CHARACTERS, CHARACTERS);
        }
        Ok(SendAttempt {
            job_ids,
            page,
            text,
            sent,
            fallback_recoveries,
            shared,
        })
    }

    /// Merges the job's page with all later pages for the same recipient. Returns the ids of all
    /// their jobs, and the merged page.
    async fn merge_waiting(&self, job: Job<Page>) -> Result<(Vec<i64>, Page)> {
        let mut job_ids = vec![job.id];
        let mut page = job.payload;
        let route_id = page.route.id();
        for other in self.jobs.with_keys([job.key]).await? {
            if other.id > job.id && !other.parked && other.payload.route.id() == route_id {
                job_ids.push(other.id);
                page.news.extend(other.payload.news);
                page.tried.extend(other.payload.tried);
            }
        }
        Ok((job_ids, page))
    }

    /// Removes the news that the destination has had already, as when several failed pages fall
    /// back to one chat. Returns what belongs in [`SendAttempt::shared`].
    async fn remove_already_sent(
        &self,
        page: &mut Page,
        language: Language,
    ) -> Result<Vec<AlertUpdate>> {
        let sent = self.attempts.recently_sent(&page.route).await?;
        let was_sent = |news: &mut AlertUpdate| sent.contains(&news.id(language));
        let mut removed = Vec::from_iter(page.news.extract_if(.., was_sent));
        if page.route.organisation.is_none() || removed.is_empty() {
            return Ok(Vec::new());
        }
        let recorded = self.attempts.recently_sent_to_contact(&page.route).await?;
        removed.retain(|news| !recorded.contains(&news.id(language)));
        Ok(removed)
    }

    async fn fallback_recoveries(&self, page: &Page) -> Result<Vec<AlertUpdate>> {
        let alerts = self.attempts.alerts_sent_by_fallback(&page.route).await?;
        let recoveries = page
            .news
            .iter()
            .filter(|news| !news.is_bad() && alerts.contains(&news.alert.unwrap_or(0)));
        Ok(recoveries.cloned().collect())
    }

    /// Hands the page to its provider, unless a rate limit forbids that. A page that must wait is
    /// blocked, but it fails at once if the wait is long and it can fall back.
    async fn send(&self, page: &Page, page_text: &PageText) -> Result<SendResult, Failure> {
        let route = &page.route;
        let Some(channel) = self.channels.get(&route.channel) else {
            // The console reads its pages from the record of attempts.
            if route.channel.as_str() == WEB_CHANNEL {
                return Ok(Ok(()));
            }
            let why = unknown_channel(&route.channel);
            return Ok(Err(Failure::Permanent(why)));
        };
        if let Some(delay) = self
            .rate_limit_delay(&channel, page)
            .await
            .map_err(retry_later)?
        {
            if delay > MAX_RATE_LIMIT_DELAY && !self.channels.fallback_pages(page).is_empty() {
                let why = cause!("rate-limit-reached", "its rate limit is reached");
                return Ok(Err(Failure::Throttled(why, delay)));
            }
            return Err(Failure::Blocked(cause!(
                "channel-rate-limit-reached",
                "the channel's rate limit is reached"
            )));
        }
        crash::point("page-due");
        let sent = self
            .providers
            .send(&channel, route.to.as_deref(), page_text)
            .await;
        crash::point("page-sent");
        Ok(sent)
    }

    /// The longer of the provider's cooldown and the wait for the channel's quota.
    async fn rate_limit_delay(
        &self,
        channel: &ChannelConfig,
        page: &Page,
    ) -> Result<Option<Duration>> {
        let cooldown = self.providers.cooldown(channel, page.route.to.as_deref());
        let Some(quota) = providers::quota(channel) else {
            return Ok(cooldown);
        };
        Ok(cooldown.max(self.attempts.quota_delay(&page.route, quota).await?))
    }

    /// Adds to `batch` the record of an attempt, and what becomes of its jobs.
    fn record_attempt(&self, batch: &mut Batch, job: &Job<Page>, attempt: SendAttempt) {
        let SendAttempt {
            job_ids,
            mut page,
            text,
            sent,
            fallback_recoveries,
            shared,
        } = attempt;
        let locale = self.channels.locale(page.route.language);
        let language = locale.language;
        if !shared.is_empty() {
            let shared = Page {
                news: shared,
                ..page.clone()
            };
            let text = PageText::new(&shared, locale).text(RECORDED_CHARACTERS, CHARACTERS);
            attempts::record_shared(batch, &shared, language, &text);
        }
        match sent {
            Ok(()) => {
                if !page.news.is_empty() {
                    tracing::info!("paged {}", page.label());
                    attempts::record(batch, &page, language, &text, AttemptOutcome::Sent, None);
                }
                if !fallback_recoveries.is_empty() {
                    page.news = fallback_recoveries;
                    self.add(batch, self.channels.fallback_pages(&page));
                }
                self.jobs.finish(batch, &job_ids);
            }
            Err(failure) => {
                let why = failure.reason();
                page.tried
                    .insert(page.route.channel.clone(), why.to_string());
                let outcome = self.handle_failure(batch, job, &job_ids, &page, &failure);
                let is_repeat =
                    outcome == AttemptOutcome::Retrying && job.reason.as_ref() == Some(why);
                if !is_repeat {
                    tracing::warn!("a page by {} failed: {why}", page.route.key());
                }
                attempts::record(batch, &page, language, &text, outcome, Some(why));
            }
        }
    }

    /// Lets a failed page fall back, be retried, or be parked, and returns which it was.
    fn handle_failure(
        &self,
        batch: &mut Batch,
        job: &Job<Page>,
        job_ids: &[i64],
        page: &Page,
        failure: &Failure,
    ) -> AttemptOutcome {
        let why = failure.reason();
        if self.is_channel_exhausted(job, failure) {
            batch.push(attempts::note_unreached(&page.route, why));
            let fallback_pages = self.channels.fallback_pages(page);
            if !fallback_pages.is_empty() {
                self.jobs.finish(batch, job_ids);
                self.add(batch, fallback_pages);
                return AttemptOutcome::FellBack;
            }
        }
        // A throttled page is retried on the usual schedule too. `send` holds it back until the
        // provider's cooldown is over.
        let fault = match failure {
            Failure::Permanent(_) => Failure::Permanent(why.clone()),
            _ => Failure::Transient(why.clone()),
        };
        match self.jobs.fail(batch, job, &fault, RETRY_TIMEOUT) {
            NextAttempt::RetryIn(_) => AttemptOutcome::Retrying,
            NextAttempt::Park => {
                // The merged page is parked as one job. It forgets the channels that it has tried,
                // so that a retry by an operator can fall back again.
                self.jobs.finish(batch, job_ids);
                let parked = self.new_job(Page {
                    tried: BTreeMap::new(),
                    ..page.clone()
                });
                self.jobs.add_parked(batch, parked, why, MAX_PARKED_PAGES);
                AttemptOutcome::Failed
            }
        }
    }

    /// Whether the job's channel has had its chance, so that the page should fall back if it can.
    fn is_channel_exhausted(&self, job: &Job<Page>, failure: &Failure) -> bool {
        match failure {
            Failure::Transient(_) | Failure::Persistent(_) | Failure::Blocked(_) => {
                let channel = self.channels.get(&job.payload.route.channel);
                let timeout = channel.map_or(Duration::ZERO, |channel| channel.timeout);
                let failing_ms = job.failing_since.map_or(0, |since| now().abs_diff(since));
                job.attempts + 1 >= MAX_ATTEMPTS || Duration::from_millis(failing_ms) >= timeout
            }
            Failure::Throttled(_, wait) => *wait > MAX_RATE_LIMIT_DELAY,
            Failure::Unreachable(_) | Failure::Permanent(_) => true,
        }
    }
}

/// The fault for an error in reading the node's own state.
fn retry_later(error: anyhow::Error) -> Failure {
    Failure::Transient(Cause::of(&error))
}
