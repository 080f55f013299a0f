//! Where the notices of files come from.
//!
//! Start at the [`NoticeSource`] trait. [`native`] follows a Towpath producer, and [`sr3`] follows
//! Sarracenia. The rest of the consumer knows a source only by that trait and by its
//! [`SourceCapabilities`].
//!
//! This file is the one place that picks a source from the config. A new source is one more module,
//! one more arm in each function here, and one more test in `conformance`.

pub(crate) mod capabilities;
#[cfg(test)]
mod conformance;
pub(crate) mod native;
pub(crate) mod source;
mod sr3;

use std::sync::Arc;

use towpath_config::SubscriptionConfig;

use self::capabilities::SourceCapabilities;
use self::source::NoticeSource;
use crate::files::parts::FileFeedParts;

/// What the source of a subscription's notices can do. Rows always come from a Towpath producer.
pub(crate) fn capabilities_of(subscription: &SubscriptionConfig) -> SourceCapabilities {
    match &subscription.sr3 {
        Some(settings) => sr3::capabilities(settings),
        None => native::capabilities(),
    }
}

/// Makes the source for one run of a feed. It reads nothing before [`NoticeSource::resume`].
pub(crate) fn source_for(feed: &Arc<FileFeedParts>) -> Box<dyn NoticeSource> {
    match &feed.settings.subscription.sr3 {
        Some(settings) => Box::new(sr3::Sr3Source::on_broker(feed.clone(), settings.clone())),
        None => Box::new(native::NativeSource::new(feed.clone())),
    }
}
