//! Asks the producer for what follows a position, page by page and a little ahead of their use.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, bail};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;
use towpath_config::Mode;
use towpath_node::AskError;
use towpath_wire::{Attendance, Body, Cause, List, Page, Refusal, cause, jitter};

use super::{FileFeed, FileFeedInput, SEQ_JSON_PATH, standing::FileCheckpoint};

const PAGES_AHEAD: usize = 4;
/// No further page joins those that are taken on together, once they have so many items.
const ITEMS_PER_ROUND: usize = 1000;
const PAGE_TIMEOUT: Duration = Duration::from_secs(15);
/// On a thin link a page can take this long.
const MAX_PAGE_TIMEOUT: Duration = Duration::from_secs(240);

pub(super) struct ListingPages {
    /// When the first was asked for.
    pub(super) asked_at: Instant,
    /// The first was asked for without the content of its small files.
    pub(super) is_bare: bool,
    pub(super) pages: Vec<Page>,
}

/// Dropping it forgets the pages that were not taken.
pub(super) struct CatchUpRequest {
    pub(super) upto: Option<u64>,
    pages: mpsc::Receiver<ListingPages>,
    wants_content: Arc<AtomicBool>,
    _asking: AbortOnDropHandle<()>,
}

impl CatchUpRequest {
    pub(super) fn start(
        feed: &Arc<FileFeed>,
        standing: &FileCheckpoint,
        upto: Option<u64>,
        with_content: bool,
    ) -> Self {
        let settings = &feed.common.settings;
        let list = List {
            after: standing.position.clone(),
            heard: standing.heard,
            upto,
            growing: Some(feed.into.growing),
            collector: feed.is_collector().then(|| settings.id()),
            member: feed.into.group.as_ref().map(|group| Attendance {
                group: group.name.clone(),
                lease_ms: group.lease.as_millis() as u32,
                since: feed.common.since,
                working: Vec::new(),
            }),
            ..List::new(feed.share.share.clone(), standing.terms.filter.clone())
        };
        let (sender, pages) = mpsc::channel(PAGES_AHEAD);
        let lacks_all = !standing.started && !standing.doubts && feed.common.since.is_none();
        let wants_content = Arc::new(AtomicBool::new(with_content || lacks_all));
        let asking = tokio::spawn(request_pages(
            feed.clone(),
            list,
            wants_content.clone(),
            sender,
        ));
        Self {
            upto,
            pages,
            wants_content,
            _asking: AbortOnDropHandle::new(asking),
        }
    }

    /// Some of the pages that have come.
    pub(super) async fn next(&mut self) -> ListingPages {
        let Some(mut some) = self.pages.recv().await else {
            return std::future::pending().await;
        };
        while some.pages.len() <= PAGES_AHEAD
            && some
                .pages
                .iter()
                .map(|page| page.items.good.len())
                .sum::<usize>()
                < ITEMS_PER_ROUND
            && let Ok(more) = self.pages.try_recv()
        {
            some.pages.extend(more.pages);
        }
        some
    }

    /// Small files ride in pages while most of those listed turn out to be missing here.
    pub(super) fn want_content(&self, wanted: bool) {
        self.wants_content.store(wanted, Relaxed);
    }
}

async fn request_pages(
    feed: Arc<FileFeed>,
    mut list: List,
    wants_content: Arc<AtomicBool>,
    pages: mpsc::Sender<ListingPages>,
) {
    let mut patience = PAGE_TIMEOUT;
    loop {
        list.content = wants_content.load(Relaxed);
        if let Some(attendance) = &mut list.member {
            attendance.working = feed.working().await.unwrap_or_default();
        }
        let asked_at = Instant::now();
        match feed.list(&list, jitter(patience)).await {
            Ok(page) => {
                feed.session.set_unanswered(None);
                feed.session.throttle(page.items.content_bytes()).await;
                let more = page.more;
                (list.after, list.heard) = (Some(page.next.clone()), 0);
                if pages
                    .send(ListingPages {
                        asked_at,
                        is_bare: !list.content,
                        pages: vec![page],
                    })
                    .await
                    .is_err()
                    || !more
                {
                    return;
                }
            }
            Err(error) => {
                feed.session.note_unanswered(Cause::shown(&error));
                match error.downcast() {
                    Ok(AskError::Refused(_, Refusal { gone: true, .. }))
                        if feed.common.settings.from.exact().is_none() =>
                    {
                        return feed.send(FileFeedInput::Retire).await;
                    }
                    Ok(AskError::Silence(_)) => patience = MAX_PAGE_TIMEOUT.min(patience * 2),
                    Ok(AskError::Unsent(_)) => sleep(jitter(Duration::from_secs(1))).await,
                    _ => sleep(jitter(PAGE_TIMEOUT)).await,
                }
            }
        }
    }
}

impl FileFeed {
    /// Whether a share's `hold` waits for it by name. A group is waited for as a whole.
    pub(super) fn is_collector(&self) -> bool {
        self.common.settings.mode == Mode::Collect && self.into.group.is_none()
    }

    /// The `seq` of each file that is being fetched, or handed to `on_saved`, and has not failed.
    pub(super) async fn working(&self) -> Result<Vec<u64>> {
        // In this order, a file that passes from one to the other is seen at least once.
        let fetching = self.downloads.lowest(SEQ_JSON_PATH, true, 10_000).await?;
        Ok([
            fetching,
            self.hook_calls.lowest(SEQ_JSON_PATH, true, 10_000).await?,
        ]
        .concat())
    }

    pub(super) async fn list(&self, list: &List, patience: Duration) -> Result<Page> {
        let Body::Page(page) = self
            .common
            .node
            .post
            .ask(&self.share.source, Body::List(list.clone()), patience)
            .await?
        else {
            bail!(cause!(
                "answer-not-page",
                "{node} answers with something other than a page",
                node = self.share.source
            ))
        };
        let stalled = page.more
            && !page.reset
            && list
                .after
                .as_ref()
                .is_some_and(|after| after.seq >= page.next.seq);
        if stalled || page.next.seq.max(page.next.began) > i64::MAX as u64 {
            bail!(cause!(
                "impossible-position",
                "{node} answers with a position that cannot be",
                node = self.share.source
            ));
        }
        Ok(page)
    }
}
