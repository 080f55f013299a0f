//! Requests from the producer what follows the feed's offset, page by page and a little ahead.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use towpath_messaging::RequestError;
use towpath_runtime::time::{Instant, sleep};
use towpath_runtime::{Backoff, jitter};
use towpath_wire::{Body, Cause, JournalPage, LeaseRenewal, ListRequest, RequestRefusal, cause};

use crate::feed::session::ProducerSession;
use crate::files::settings::FileFeedSettings;
use crate::state::checkpoint::FileCheckpoint;
use crate::state::file_state::FileState;

const PAGES_AHEAD: usize = 4;
/// Pages are joined into one round until they have this many items.
const ITEMS_PER_ROUND: usize = 1000;
/// The timeout grows with each request that gets no answer. On a slow connection, a page can take
/// minutes.
const PAGE_TIMEOUTS: Backoff = Backoff::new(Duration::from_secs(15), Duration::from_secs(240));
const RESEND_DELAY: Duration = Duration::from_secs(1);
/// The wait after a refusal or a bad answer.
const RETRY_DELAY: Duration = Duration::from_secs(15);

/// Starts a catch-up, and becomes its task.
pub(crate) struct FileLister {
    pub(crate) settings: Arc<FileFeedSettings>,
    pub(crate) state: Arc<FileState>,
    pub(crate) session: Arc<ProducerSession>,
}

/// A running catch-up. Dropping it stops the requests, and forgets the pages that were not taken.
pub(crate) struct CatchUpRequest {
    /// The last `seq` that is wanted. `None` means up to the journal's end.
    pub(crate) upto: Option<u64>,
    pages: mpsc::Receiver<ListingPages>,
    wants_content: Arc<AtomicBool>,
    is_share_gone: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

/// Consecutive pages, to be accepted in one round.
pub(crate) struct ListingPages {
    /// When the first page was requested.
    pub(crate) requested_at: Instant,
    /// Whether the first page was requested with the content of its small files.
    pub(crate) has_content: bool,
    pub(crate) pages: Vec<JournalPage>,
}

impl FileLister {
    pub(crate) fn start(
        self,
        checkpoint: &FileCheckpoint,
        upto: Option<u64>,
        with_content: bool,
    ) -> CatchUpRequest {
        let settings = &self.settings;
        let member = settings.into.group.as_ref().map(|group| LeaseRenewal {
            group: group.name.clone(),
            lease_ms: group.lease.as_millis() as u32,
            since: settings.since,
            in_progress: Vec::new(),
        });
        let list = ListRequest {
            after: checkpoint.offset.clone(),
            highest_seen_seq: checkpoint.highest_seq,
            max_seq: upto,
            growing: Some(settings.into.growing),
            collector: settings.is_collector().then(|| settings.subscription.id()),
            member,
            ..ListRequest::new(
                settings.share.share.clone(),
                checkpoint.terms.filter.clone(),
            )
        };
        let needs_every_file = !checkpoint.first_listing_done
            && !checkpoint.has_unconfirmed
            && settings.since.is_none();
        let wants_content = Arc::new(AtomicBool::new(with_content || needs_every_file));
        let (sender, pages) = mpsc::channel(PAGES_AHEAD);
        let is_share_gone = Arc::new(AtomicBool::new(false));
        let requests =
            self.request_pages(list, wants_content.clone(), is_share_gone.clone(), sender);
        let task = tokio::spawn(requests);
        CatchUpRequest {
            upto,
            pages,
            wants_content,
            is_share_gone,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Requests pages until the last one. Failed requests are repeated without end, unless the
    /// share is gone and the feed can be retired.
    async fn request_pages(
        self,
        mut list: ListRequest,
        wants_content: Arc<AtomicBool>,
        is_share_gone: Arc<AtomicBool>,
        sender: mpsc::Sender<ListingPages>,
    ) {
        let session = &self.session;
        let mut unanswered = 0;
        loop {
            list.inline_content = wants_content.load(Relaxed);
            if let Some(member) = &mut list.member {
                member.in_progress = self.state.seqs_in_progress().await.unwrap_or_default();
            }
            let requested_at = Instant::now();
            let timeout = jitter(PAGE_TIMEOUTS.delay_after(unanswered));
            match request_page(session, &list, timeout).await {
                Ok(page) => {
                    session.set_unanswered(None);
                    session.meter.throttle(page.items.content_bytes()).await;
                    let is_last = !page.has_more;
                    list.after = Some(page.next.clone());
                    list.highest_seen_seq = 0;
                    let pages = ListingPages {
                        requested_at,
                        has_content: list.inline_content,
                        pages: vec![page],
                    };
                    if sender.send(pages).await.is_err() || is_last {
                        return;
                    }
                }
                Err(error) => {
                    session.note_unanswered(Cause::from_display(&error));
                    match error.downcast() {
                        Ok(RequestError::Refused(_, RequestRefusal { gone: true, .. }))
                            if session.is_wildcard_match() =>
                        {
                            return is_share_gone.store(true, Relaxed);
                        }
                        Ok(RequestError::NoAnswer(_)) => unanswered += 1,
                        Ok(RequestError::NotSent(_)) => sleep(jitter(RESEND_DELAY)).await,
                        _ => sleep(jitter(RETRY_DELAY)).await,
                    }
                }
            }
        }
    }
}

impl CatchUpRequest {
    /// Waits for a page, and returns it with some that have come behind it. After the last page it
    /// waits for ever. `None` if the share is gone. It is safe to cancel.
    pub(crate) async fn next(&mut self) -> Option<ListingPages> {
        let Some(mut joined) = self.pages.recv().await else {
            if self.is_share_gone.load(Relaxed) {
                return None;
            }
            return std::future::pending().await;
        };
        while joined.has_room()
            && let Ok(more) = self.pages.try_recv()
        {
            joined.pages.extend(more.pages);
        }
        Some(joined)
    }

    /// Says whether further pages should bring the content of their small files.
    pub(crate) fn want_content(&self, wanted: bool) {
        self.wants_content.store(wanted, Relaxed);
    }
}

impl ListingPages {
    fn has_room(&self) -> bool {
        let items: usize = self.pages.iter().map(|page| page.items.valid.len()).sum();
        self.pages.len() <= PAGES_AHEAD && items < ITEMS_PER_ROUND
    }
}

/// Requests one page, and checks that its offset is possible.
pub(crate) async fn request_page(
    session: &ProducerSession,
    list: &ListRequest,
    timeout: Duration,
) -> Result<JournalPage> {
    let Body::JournalPage(page) = session
        .request(Body::ListRequest(list.clone()), timeout)
        .await?
    else {
        bail!(cause!(
            "answer-not-page",
            "{node} answers with something other than a page",
            node = session.share.source
        ))
    };
    let has_advanced = list
        .after
        .as_ref()
        .is_none_or(|after| page.next.seq > after.seq);
    let would_never_end = page.has_more && !page.reset && !has_advanced;
    let fits_in_sqlite = page.next.seq.max(page.next.listing_start_seq) <= i64::MAX as u64;
    if would_never_end || !fits_in_sqlite {
        bail!(session.impossible_offset());
    }
    Ok(page)
}
