//! Downloads the rest of a part from the producer's file server.

use std::sync::Arc;

use futures_util::stream;
use reqwest::{Response, StatusCode, Url, header};
use towpath_node::lock;
use towpath_store::Fault;
use towpath_wire::Put;

use super::part::Part;
use crate::files::{Feed, Task, report::Server};

pub(super) async fn download(feed: &Arc<Feed>, task: &Task, put: &Put, part: Part) -> Result<Part, Fault> {
    let (url, pin) = address(feed, task, put)?;
    // The rest of a URL is its token, which stays out of logs and receipts.
    let server = url.origin().ascii_serialization();
    let client = feed.common.node.clients.for_url(url.as_str(), pin.as_deref());
    let mut request = client.map_err(|error| Fault::Retry(format!("cannot set up TLS: {error:#}")))?.get(url);
    if part.held() > 0 {
        request = request.header(header::RANGE, format!("bytes={}-", part.held()));
    }
    let response = request.send().await.map_err(|error| broken("cannot reach", &server, error))?;
    let anew = match response.status() {
        StatusCode::OK => part.held() > 0,
        StatusCode::PARTIAL_CONTENT => false,
        _ => return Err(refusal(&server, response).await),
    };
    let pieces = stream::unfold(response, async |mut response| {
        let piece = response.chunk().await.map_err(|error| broken("lost the connection to", &server, error));
        Some((piece.transpose()?, response))
    });
    part.fill(anew, pieces).await
}

/// A producer that has restarted may have moved its server, or made a new certificate.
fn address(feed: &Feed, task: &Task, put: &Put) -> Result<(Url, Option<String>), Fault> {
    let url =
        put.url.as_deref().ok_or_else(|| Fault::Park("the notice has neither `url` nor `content`".into()))?;
    let ticket = url.rsplit_once(&format!("/files/{}/", feed.share.share)).map(|(_, ticket)| ticket);
    let (url, pin) = match (lock(&feed.view).server.clone(), ticket) {
        (Some(Server { epoch, url: Some(server), pin }), Some(ticket)) if epoch != task.epoch => {
            (server + ticket, pin)
        }
        _ => (url.to_owned(), task.pin.clone()),
    };
    let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    Ok((url.ok_or_else(|| Fault::Park("the notice's `url` is not an http or https URL".into()))?, pin))
}

fn broken(what: &str, server: &str, error: reqwest::Error) -> Fault {
    let cause = anyhow::Error::from(error.without_url());
    Fault::Retry(format!("{what} {server}: {}", cause.root_cause()))
}

async fn refusal(server: &str, mut response: Response) -> Fault {
    let said = response.chunk().await.ok().flatten().unwrap_or_default();
    let said = format!("{:.200}", String::from_utf8_lossy(&said).trim().escape_debug().to_string());
    match response.status() {
        StatusCode::GONE => {
            Fault::Unlikely("gone: it was deleted or replaced at the source before it was fetched".into())
        }
        status => Fault::Retry(format!("{server} answers {status}: {said}")),
    }
}
