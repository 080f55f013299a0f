//! Works through the pages in the job table: merges those that wait, retries, and falls back.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use towpath_config::{Channel, Provider, WEB};
use towpath_node::crash;
use towpath_store::{Batch, Fault, Job, Lane, Scheduler, Verdict, now};
use towpath_wire::{Cause, cause};

use crate::{
    News, Outcome, Page, Pager, Route, attempts,
    providers::{self, RetryHint, SendFailure},
    text::{CHARACTERS, PageText},
    unknown_channel,
};

/// A page that cannot fall back is tried for this long.
const RETRY_TIMEOUT: Duration = Duration::from_secs(86_400);
/// A page does not wait longer for a rate limit if it can fall back.
const MAX_RATE_LIMIT_DELAY: Duration = Duration::from_secs(300);
/// After so many tries a page goes to the fallback, even if the channel's `timeout` is not over.
const MAX_ATTEMPTS: u32 = 4;
/// Of each kind of channel.
const MAX_PARKED_PAGES: u32 = 1000;

/// How much of a page's text the record keeps.
const RECORDED_CHARACTERS: usize = 2000;

/// One try at all the pages that waited for one recipient.
struct SendAttempt {
    ids: Vec<i64>,
    page: Page,
    text: String,
    sent: Result<(), SendFailure>,
    /// The recoveries of alerts that the fallback has told of.
    fallback_recoveries: Vec<News>,
    /// The news for an organisation's contact that has already gone this way for somebody else.
    shared: Vec<News>,
}

impl Pager {
    pub(crate) async fn send_pages(self) -> Result<()> {
        // A modem that hangs must not hold up the chat.
        let lanes = Provider::KINDS
            .into_iter()
            .chain([WEB])
            .map(|kind| Lane::new(kind, 8))
            .collect();
        let pager = self.clone();
        let work = move |job: &Job<Page>| pager.clone().attempt(job.clone());
        let mut scheduler = Scheduler::new(self.0.jobs.clone(), lanes, work);
        loop {
            scheduler.start_due().await?;
            let mut batch = Batch::default();
            for (job, result) in scheduler.finished().await {
                match result {
                    Ok(tried) => self.record_attempt(&mut batch, &job, tried),
                    Err(fault) => drop(self.0.jobs.fail(&mut batch, &job, &fault, RETRY_TIMEOUT)),
                }
            }
            self.0.store.commit(batch).await?;
        }
    }

    async fn attempt(self, job: Job<Page>) -> Result<SendAttempt, Fault> {
        let unread = |error| Fault::Retry(Cause::of(&error));
        let (mut ids, mut page) = (vec![job.id], job.payload);
        let (id, waiting) = (
            page.route.id(),
            self.0.jobs.with_keys([job.key]).await.map_err(unread)?,
        );
        for later in waiting
            .into_iter()
            .filter(|later| later.id > job.id && !later.parked && later.payload.route.id() == id)
        {
            ids.push(later.id);
            page.news.extend(later.payload.news);
            page.tried.extend(later.payload.tried);
        }
        // Several failed pages may have fallen back to one chat.
        let told = self
            .attempts()
            .recently_sent(&page.route)
            .await
            .map_err(unread)?;
        let voice = self.voice(page.route.language);
        let mut shared = Vec::from_iter(
            page.news
                .extract_if(.., |news| told.contains(&news.id(voice.language))),
        );
        if page.route.organisation.is_none() {
            shared.clear();
        }
        if !shared.is_empty() {
            let shown = self
                .attempts()
                .recently_sent_to_contact(&page.route)
                .await
                .map_err(unread)?;
            shared.retain(|news| !shown.contains(&news.id(voice.language)));
        }
        let diverted = self
            .attempts()
            .alerts_sent_by_fallback(&page.route)
            .await
            .map_err(unread)?;
        let fallback_recoveries = page
            .news
            .iter()
            .filter(|news| !news.is_bad() && diverted.contains(&news.alert.unwrap_or(0)))
            .cloned()
            .collect();
        if page.news.is_empty() {
            return Ok(SendAttempt {
                ids,
                page,
                text: String::new(),
                sent: Ok(()),
                fallback_recoveries,
                shared,
            });
        }

        let (route, page_text) = (&page.route, PageText::new(&page, voice));
        let sent = match self.channel(&route.channel) {
            None if route.channel.as_str() == WEB => Ok(()),
            None => Err(SendFailure::new(
                RetryHint::Never,
                unknown_channel(&route.channel),
            )),
            Some(channel) => match self.quota_delay(&channel, &page).await.map_err(unread)? {
                None => {
                    crash::point("page-due");
                    let sent = self
                        .0
                        .providers
                        .send(&channel, route.to.as_deref(), &page_text)
                        .await;
                    crash::point("page-sent");
                    sent
                }
                Some(wait) if wait > MAX_RATE_LIMIT_DELAY && !self.fallback(&page).is_empty() => {
                    Err(SendFailure::new(
                        RetryHint::Wait(wait),
                        cause!("rate-limit-reached", "its rate limit is reached"),
                    ))
                }
                Some(_) => {
                    return Err(Fault::Blocked(cause!(
                        "channel-rate-limit-reached",
                        "the channel's rate limit is reached"
                    )));
                }
            },
        };
        Ok(SendAttempt {
            ids,
            text: page_text.text(RECORDED_CHARACTERS, CHARACTERS),
            page,
            sent,
            fallback_recoveries,
            shared,
        })
    }

    async fn quota_delay(&self, channel: &Channel, page: &Page) -> Result<Option<Duration>> {
        let rest = self.0.providers.cooldown(channel, page.route.to.as_deref());
        let Some(quota) = providers::quota(channel) else {
            return Ok(rest);
        };
        Ok(rest.max(self.attempts().quota_delay(&page.route, quota).await?))
    }

    /// The pages that would take this one's place.
    fn fallback(&self, page: &Page) -> Vec<Page> {
        let routes = self.channel(&page.route.channel).and_then(|failed| {
            let name = failed
                .fallback
                .as_ref()
                .filter(|name| !page.tried.contains_key(name))?;
            match self.channel(name) {
                Some(fallback) => Some(page.route.by_fallback(&failed, &fallback)),
                None => (name.as_str() == WEB).then(|| vec![Route::fixed(name.clone())]),
            }
        });
        routes
            .into_iter()
            .flatten()
            .map(|route| Page {
                route,
                ..page.clone()
            })
            .collect()
    }

    fn record_attempt(&self, batch: &mut Batch, job: &Job<Page>, tried: SendAttempt) {
        let SendAttempt {
            ids,
            mut page,
            text,
            sent,
            fallback_recoveries,
            shared,
        } = tried;
        let voice = self.voice(page.route.language);
        let language = voice.language;
        if !shared.is_empty() {
            let shared = Page {
                news: shared,
                ..page.clone()
            };
            let text = PageText::new(&shared, voice).text(RECORDED_CHARACTERS, CHARACTERS);
            attempts::record_shared(batch, &shared, language, &text);
        }
        let Err(SendFailure { retry_hint, why }) = sent else {
            if !page.news.is_empty() {
                tracing::info!("paged {}", page.label());
                attempts::record(batch, &page, language, &text, Outcome::Sent, None);
            }
            if !fallback_recoveries.is_empty() {
                self.add(
                    batch,
                    self.fallback(&Page {
                        news: fallback_recoveries,
                        ..page
                    }),
                );
            }
            return self.0.jobs.finish(batch, &ids);
        };
        let timeout = self
            .channel(&page.route.channel)
            .map_or(Duration::ZERO, |channel| channel.timeout);
        let failing_for =
            Duration::from_millis(job.failing_since.map_or(0, |since| now().abs_diff(since)));
        let is_exhausted = match retry_hint {
            RetryHint::Retry => job.attempts + 1 >= MAX_ATTEMPTS || failing_for >= timeout,
            RetryHint::Wait(wait) => wait > MAX_RATE_LIMIT_DELAY,
            RetryHint::FallBack | RetryHint::Never => true,
        };
        if is_exhausted {
            batch.push(attempts::note_unreached(&page.route, &why));
        }
        page.tried
            .insert(page.route.channel.clone(), why.to_string());
        let fallback_pages = if is_exhausted {
            self.fallback(&page)
        } else {
            Vec::new()
        };
        let outcome = if fallback_pages.is_empty() {
            let fault = match retry_hint {
                RetryHint::Never => Fault::Park(why.clone()),
                _ => Fault::Retry(why.clone()),
            };
            match self.0.jobs.fail(batch, job, &fault, RETRY_TIMEOUT) {
                Verdict::RetryIn(_) => Outcome::Retrying,
                Verdict::Park => {
                    self.0.jobs.finish(batch, &ids);
                    self.0.jobs.add_parked(
                        batch,
                        self.job(Page {
                            tried: BTreeMap::new(),
                            ..page.clone()
                        }),
                        &why,
                        MAX_PARKED_PAGES,
                    );
                    Outcome::Failed
                }
            }
        } else {
            self.0.jobs.finish(batch, &ids);
            self.add(batch, fallback_pages);
            Outcome::FellBack
        };
        if outcome != Outcome::Retrying || job.reason.as_ref() != Some(&why) {
            tracing::warn!("a page by {} failed: {why}", page.route.key());
        }
        attempts::record(batch, &page, language, &text, outcome, Some(&why));
    }
}
