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
use towpath_wire::{Attendance, Body, List, Page, Refusal};

use super::{Feed, Input, SEQ, standing::Standing};

const AHEAD: usize = 4;
const PATIENCE: Duration = Duration::from_secs(15);
/// On a thin link a page can take this long.
const MOST_PATIENCE: Duration = Duration::from_secs(240);

/// Dropping it forgets the pages that were not taken.
pub(super) struct CatchUp {
    pages: mpsc::Receiver<(Instant, Page)>,
    wants_content: Arc<AtomicBool>,
    _asking: AbortOnDropHandle<()>,
}

impl CatchUp {
    pub(super) fn start(feed: &Arc<Feed>, standing: &Standing, upto: Option<u64>) -> Self {
        let settings = &feed.common.settings;
        let list = List {
            after: standing.position.clone(),
            heard: standing.heard,
            upto,
            collector: feed.is_collector().then(|| settings.id()),
            member: feed.into.group.as_ref().map(|group| Attendance {
                group: group.name.clone(),
                lease_ms: group.lease.as_millis() as u32,
                since: feed.common.since,
                working: Vec::new(),
            }),
            ..List::new(feed.share.share.clone(), standing.terms.filter.clone())
        };
        let (sender, pages) = mpsc::channel(AHEAD);
        let wants_content =
            Arc::new(AtomicBool::new(!standing.started && !standing.doubts && feed.common.since.is_none()));
        let asking = tokio::spawn(ask_on(feed.clone(), list, wants_content.clone(), sender));
        Self { pages, wants_content, _asking: AbortOnDropHandle::new(asking) }
    }

    /// The pages that have come, and when the first was asked for.
    pub(super) async fn next(&mut self) -> (Instant, Vec<Page>) {
        let Some((asked_at, first)) = self.pages.recv().await else { return std::future::pending().await };
        let rest = std::iter::from_fn(|| self.pages.try_recv().ok()).take(AHEAD).map(|(_, page)| page);
        (asked_at, [first].into_iter().chain(rest).collect())
    }

    /// Small files ride in pages while most of those listed turn out to be missing here.
    pub(super) fn want_content(&self, wanted: bool) {
        self.wants_content.store(wanted, Relaxed);
    }
}

async fn ask_on(
    feed: Arc<Feed>,
    mut list: List,
    wants_content: Arc<AtomicBool>,
    pages: mpsc::Sender<(Instant, Page)>,
) {
    let mut patience = PATIENCE;
    loop {
        list.content = wants_content.load(Relaxed);
        if let Some(attendance) = &mut list.member {
            attendance.working = feed.working().await.unwrap_or_default();
        }
        let asked_at = Instant::now();
        match feed.list(&list, patience).await {
            Ok(page) => {
                feed.line.set_unanswered(None);
                feed.line.pay_for(page.items.content_bytes()).await;
                let more = page.more;
                (list.after, list.heard) = (Some(page.next.clone()), 0);
                if pages.send((asked_at, page)).await.is_err() || !more {
                    return;
                }
            }
            Err(error) => {
                feed.line.note_unanswered(error.to_string());
                match error.downcast() {
                    Ok(AskError::Refused(_, Refusal { gone: true, .. }))
                        if feed.common.settings.from.exact().is_none() =>
                    {
                        return feed.send(Input::Retire).await;
                    }
                    Ok(AskError::Silence(_)) => patience = MOST_PATIENCE.min(patience * 2),
                    Ok(AskError::Unsent(_)) => sleep(Duration::from_secs(1)).await,
                    _ => sleep(PATIENCE).await,
                }
            }
        }
    }
}

impl Feed {
    /// Whether a share's `hold` waits for it by name. A group is waited for as a whole.
    pub(super) fn is_collector(&self) -> bool {
        self.common.settings.mode == Mode::Collect && self.into.group.is_none()
    }

    /// The `seq` of each file that is being fetched, or handed to `on_saved`, and has not failed.
    pub(super) async fn working(&self) -> Result<Vec<u64>> {
        // In this order, a file that passes from one to the other is seen at least once.
        let fetching = self.jobs.lowest(SEQ, true, 10_000).await?;
        Ok([fetching, self.hooks.lowest(SEQ, true, 10_000).await?].concat())
    }

    pub(super) async fn list(&self, list: &List, patience: Duration) -> Result<Page> {
        let Body::Page(page) =
            self.common.node.post.ask(&self.share.source, Body::List(list.clone()), patience).await?
        else {
            bail!("{} answers with something other than a page", self.share.source)
        };
        let stalled =
            page.more && !page.reset && list.after.as_ref().is_some_and(|after| after.seq >= page.next.seq);
        if stalled || page.next.seq.max(page.next.began) > i64::MAX as u64 {
            bail!("{} answers with a position that cannot be", self.share.source);
        }
        Ok(page)
    }
}
