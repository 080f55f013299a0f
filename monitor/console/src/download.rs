//! Sends a list as a file. It reads the list page by page, only as fast as the caller takes the
//! bytes.

use std::io;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use chrono::Utc;
use futures_util::{Stream, StreamExt, stream};
use towpath_http::api::{ApiError, ApiResult};
use towpath_runtime::blocking;
use towpath_words::Locale;

use crate::export::{ExportFormat, ExportLayout, ExportRow, TableExport};

/// The rows of one page of a list, and the cursor for the next page if there may be one.
pub(crate) type ExportPage<Cursor> = (Vec<ExportRow>, Option<Cursor>);

/// A file that is about to be sent.
pub(crate) struct ExportDownload {
    /// The list's name, which becomes a part of the file's name.
    pub(crate) name: &'static str,
    /// The format, as the caller wrote it.
    pub(crate) extension: String,
    pub(crate) layout: ExportLayout,
    pub(crate) locale: Locale,
}

impl ExportDownload {
    /// Returns a response that streams all pages, starting at `cursor`. The first page is read
    /// before the response begins, so a mistake in the query is refused in the usual way.
    pub(crate) async fn stream_pages<Cursor, PageFuture>(
        self,
        cursor: Cursor,
        read_page: impl Fn(Cursor) -> PageFuture + Send + 'static,
    ) -> ApiResult<Response>
    where
        Cursor: Send + 'static,
        PageFuture: Future<Output = ApiResult<ExportPage<Cursor>>> + Send + 'static,
    {
        let Self {
            name,
            extension,
            layout,
            locale,
        } = self;
        let format: ExportFormat = extension
            .parse()
            .map_err(|_| ApiError::bad_request(locale.say("An export is xlsx, docx or csv.")))?;
        let pending_page = read_page(cursor);
        let (first, next) = pending_page.await?;
        let others = stream::try_unfold(next, move |cursor| {
            let pending_page = cursor.map(&read_page);
            async move {
                match pending_page {
                    Some(pending_page) => pending_page.await.map(Some),
                    None => Ok(None),
                }
            }
        });
        let pages = stream::iter([Ok(first)]).chain(others);
        let file = format!(
            "attachment; filename=\"towpath-{name}-{}.{extension}\"",
            locale.day(Utc::now())
        );
        let headers = [
            (header::CONTENT_TYPE, format.content_type().to_owned()),
            (header::CONTENT_DISPOSITION, file),
        ];
        Ok((
            headers,
            Body::from_stream(encode(pages, TableExport::new(format, layout), locale)),
        )
            .into_response())
    }
}

/// Encodes the pages, on a thread that may block. After a failure the stream ends with an error.
/// The server then breaks the connection, so the download fails visibly.
fn encode(
    pages: impl Stream<Item = ApiResult<Vec<ExportRow>>> + Send + 'static,
    export: TableExport,
    locale: Locale,
) -> impl Stream<Item = io::Result<Vec<u8>>> {
    let chunks = stream::unfold(Some((pages.boxed(), export)), move |state| async move {
        let (mut pages, mut export) = state?;
        let page = pages.next().await;
        let is_last = page.is_none();
        let (written, mut export) = blocking(move || {
            let written = match page {
                Some(rows) => rows.and_then(|rows| Ok(export.write(&rows)?)),
                None => export.finish().map_err(ApiError::from),
            };
            (written, export)
        })
        .await;
        match written {
            Ok(bytes) => Some((vec![Ok(bytes)], (!is_last).then_some((pages, export)))),
            Err(ApiError { cause: why, .. }) => {
                tracing::warn!("an export broke off: {why}");
                let last = export
                    .abort(&locale.count("This export is incomplete: {n}", locale.cause(&why)));
                Some((vec![Ok(last), Err(io::Error::other(why))], None))
            }
        }
    });
    chunks.flat_map(stream::iter).then(|chunk| async {
        if chunk.is_err() {
            // The server sends the bytes that it has before it sees the error only if it has to
            // wait in between.
            tokio::task::yield_now().await;
        }
        chunk
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_export_that_fails_midway_cannot_be_taken_for_a_whole_one() {
        let locale = Locale {
            language: Default::default(),
            zone: chrono_tz::UTC,
        };
        for format in [ExportFormat::Csv, ExportFormat::Xlsx, ExportFormat::Docx] {
            let pages = [
                Ok(vec![vec!["a".into()]]),
                Err(anyhow::anyhow!("the ledger is away").into()),
            ];
            let export = TableExport::new(format, ExportLayout::new("Files", &["Name"], locale));
            let mut chunks: Vec<_> = encode(stream::iter(pages), export, locale).collect().await;
            assert!(chunks.pop().unwrap().is_err());
            let file = Vec::from_iter(chunks.into_iter().flat_map(Result::unwrap));
            match format {
                ExportFormat::Csv => {
                    assert!(file.ends_with(b"a\nThis export is incomplete: the ledger is away\n"))
                }
                _ => assert!(zip::ZipArchive::new(io::Cursor::new(file)).is_err()),
            }
        }
    }
}
