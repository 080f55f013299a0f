//! Works through the pages in the job table: merges those that wait, retries, and falls back.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use towpath_config::{Channel, Provider, WEB};
use towpath_node::crash;
use towpath_store::{Batch, Fault, Job, Lane, Scheduler, Verdict, now};
use towpath_wire::{Cause, cause};

use crate::{
    News, Outcome, Page, Pager, Route, attempts,
    letter::{CHARACTERS, Letter},
    providers::{self, Failure, Remedy},
    unknown,
};

/// A page that cannot fall back is tried for this long.
const DEADLINE: Duration = Duration::from_secs(86_400);
/// A page does not wait longer for a rate limit if it can fall back.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// After so many tries a page goes to the fallback, even if the channel's `timeout` is not over.
const TRIES: u32 = 4;
/// Of each kind of channel.
const MOST_PARKED: u32 = 1000;

/// How much of a page's text the record keeps.
const RECORDED_CHARACTERS: usize = 2000;

/// One try at all the pages that waited for one recipient.
struct Tried {
    ids: Vec<i64>,
    page: Page,
    text: String,
    sent: Result<(), Failure>,
    /// The recoveries of alerts that the fallback has told of.
    owed: Vec<News>,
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
                    Ok(tried) => self.settle(&mut batch, &job, tried),
                    Err(fault) => drop(self.0.jobs.fail(&mut batch, &job, &fault, DEADLINE)),
                }
            }
            self.0.store.commit(batch).await?;
        }
    }

    async fn attempt(self, job: Job<Page>) -> Result<Tried, Fault> {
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
        let told = self.attempts().told(&page.route).await.map_err(unread)?;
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
                .shown_as_told(&page.route)
                .await
                .map_err(unread)?;
            shared.retain(|news| !shown.contains(&news.id(voice.language)));
        }
        let diverted = self
            .attempts()
            .diverted(&page.route)
            .await
            .map_err(unread)?;
        let owed = page
            .news
            .iter()
            .filter(|news| !news.is_bad() && diverted.contains(&news.alert.unwrap_or(0)))
            .cloned()
            .collect();
        if page.news.is_empty() {
            return Ok(Tried {
                ids,
                page,
                text: String::new(),
                sent: Ok(()),
                owed,
                shared,
            });
        }

        let (route, letter) = (&page.route, Letter::new(&page, voice));
        let sent = match self.channel(&route.channel) {
            None if route.channel.as_str() == WEB => Ok(()),
            None => Err(Failure::new(Remedy::None, unknown(&route.channel))),
            Some(channel) => match self.wait(&channel, &page).await.map_err(unread)? {
                None => {
                    crash::point("page-due");
                    let sent = self
                        .0
                        .providers
                        .send(&channel, route.to.as_deref(), &letter)
                        .await;
                    crash::point("page-sent");
                    sent
                }
                Some(wait) if wait > LONGEST_WAIT && !self.fallback(&page).is_empty() => {
                    Err(Failure::new(
                        Remedy::Wait(wait),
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
        Ok(Tried {
            ids,
            text: letter.text(RECORDED_CHARACTERS, CHARACTERS),
            page,
            sent,
            owed,
            shared,
        })
    }

    async fn wait(&self, channel: &Channel, page: &Page) -> Result<Option<Duration>> {
        let rest = self.0.providers.rest(channel, page.route.to.as_deref());
        let Some(quota) = providers::quota(channel) else {
            return Ok(rest);
        };
        Ok(rest.max(self.attempts().wait(&page.route, quota).await?))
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

    fn settle(&self, batch: &mut Batch, job: &Job<Page>, tried: Tried) {
        let Tried {
            ids,
            mut page,
            text,
            sent,
            owed,
            shared,
        } = tried;
        let voice = self.voice(page.route.language);
        let language = voice.language;
        if !shared.is_empty() {
            let shared = Page {
                news: shared,
                ..page.clone()
            };
            let text = Letter::new(&shared, voice).text(RECORDED_CHARACTERS, CHARACTERS);
            attempts::record_shared(batch, &shared, language, &text);
        }
        let Err(Failure { remedy, why }) = sent else {
            if !page.news.is_empty() {
                tracing::info!("paged {}", page.label());
                attempts::record(batch, &page, language, &text, Outcome::Sent, None);
            }
            if !owed.is_empty() {
                self.add(batch, self.fallback(&Page { news: owed, ..page }));
            }
            return self.0.jobs.finish(batch, &ids);
        };
        let timeout = self
            .channel(&page.route.channel)
            .map_or(Duration::ZERO, |channel| channel.timeout);
        let failing_for =
            Duration::from_millis(job.failing_since.map_or(0, |since| now().abs_diff(since)));
        let is_hopeless = match remedy {
            Remedy::Retry => job.attempts + 1 >= TRIES || failing_for >= timeout,
            Remedy::Wait(wait) => wait > LONGEST_WAIT,
            Remedy::Elsewhere | Remedy::None => true,
        };
        if is_hopeless {
            batch.push(attempts::note_unreached(&page.route, &why));
        }
        page.tried
            .insert(page.route.channel.clone(), why.to_string());
        let heirs = if is_hopeless {
            self.fallback(&page)
        } else {
            Vec::new()
        };
        let outcome = if heirs.is_empty() {
            let fault = match remedy {
                Remedy::None => Fault::Park(why.clone()),
                _ => Fault::Retry(why.clone()),
            };
            match self.0.jobs.fail(batch, job, &fault, DEADLINE) {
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
                        MOST_PARKED,
                    );
                    Outcome::Failed
                }
            }
        } else {
            self.0.jobs.finish(batch, &ids);
            self.add(batch, heirs);
            Outcome::FellBack
        };
        if outcome != Outcome::Retrying || job.reason.as_ref() != Some(&why) {
            tracing::warn!("a page by {} failed: {why}", page.route.key());
        }
        attempts::record(batch, &page, language, &text, outcome, Some(&why));
    }
}
