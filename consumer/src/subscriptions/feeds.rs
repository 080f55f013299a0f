//! Starts the feed of one share: picks its kind from the config, and gives it to a driver.

use std::sync::Arc;

use anyhow::Result;
use towpath_config::DestinationConfig;
use towpath_wire::ShareId;

use crate::driver::{DriverSettings, FeedDriver};
use crate::feed::context::SubscriptionContext;
use crate::feed::session::ProducerSession;
use crate::{files, tables};

/// The feed runs until the subscription's scope stops.
pub(crate) async fn start(
    context: &SubscriptionContext,
    share: &ShareId,
) -> Result<Arc<FeedDriver>> {
    let subscription = &context.settings;
    let session = ProducerSession::new(context, share);
    let feed = match subscription.destination.clone() {
        DestinationConfig::Folder(into) => files::open(context, into, session.clone()).await?,
        DestinationConfig::Tables(into) => tables::open(context, into, session.clone()).await?,
    };
    let settings = DriverSettings {
        name: session.feed_name.clone(),
        subscription: subscription.id(),
        share: share.clone(),
        kind: subscription.kind(),
        verify_every: subscription.verify_every,
        send_progress: Box::new(move |progress| session.send_progress(progress)),
    };
    Ok(FeedDriver::start(&context.scope, settings, feed))
}
