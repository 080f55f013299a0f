//! `receive_as`, and then `convert_with`. If either fails, the letter is delivered as it was sent.

use bytes::Bytes;
use chrono::Utc;
use reqwest::StatusCode;
use towpath_cargo::{Format, LARGEST, convert_file};
use towpath_config::Converter;
use towpath_node::{Program, blocking};
use towpath_wire::{
    Address, Cause, cause,
    mail::{FileName, Heading},
};

use crate::mailbox::Mailbox;

const MAX_OUTPUT_SIZE: usize = 4 * LARGEST;
/// A receipt lists no more of what was not carried.
const MAX_LISTED_LOSSES: usize = 100;

#[derive(Clone)]
pub(super) struct ConvertedLetter {
    pub(super) files: Vec<(FileName, Bytes)>,
    /// These three go into the receipt.
    pub(super) format: Option<String>,
    pub(super) lost: Vec<String>,
    pub(super) failure: Option<Cause>,
}

pub(super) async fn convert(
    mailbox: &Mailbox,
    from: &Address,
    heading: &Heading,
    bytes: Bytes,
) -> ConvertedLetter {
    let original = ConvertedLetter {
        files: vec![(heading.name.clone(), bytes)],
        format: None,
        lost: Vec::new(),
        failure: None,
    };
    let converted = async {
        let mut documents = original.clone();
        if let Some(format) = mailbox.config.receive_as {
            documents = blocking(move || to_format(documents, format)).await?;
        }
        let Some(converter) = &mailbox.config.converter else {
            return Ok(documents);
        };
        for (_, bytes) in &mut documents.files {
            let about = [
                ("from", from.as_str()),
                ("to", mailbox.address().as_str()),
                ("id", heading.id.as_str()),
            ];
            let output = plug_in(mailbox, converter, about, bytes.clone()).await?;
            if !output.is_empty() {
                (*bytes, documents.format) = (output.into(), Some("custom".into()));
            }
        }
        Ok::<_, Cause>(documents)
    };
    converted.await.unwrap_or_else(|why| {
        tracing::warn!(
            "mailbox {}: {} was not converted: {why}",
            mailbox.address(),
            heading.name
        );
        ConvertedLetter {
            failure: Some(cause!(
                "conversion-failed",
                "the conversion failed, so the original was delivered: {why}",
                why = why.shortened(500)
            )),
            ..original
        }
    })
}

/// A message of an unknown type, or in that format already, stays as it is.
fn to_format(original: ConvertedLetter, format: Format) -> Result<ConvertedLetter, Cause> {
    let (name, bytes) = &original.files[0];
    let converted =
        convert_file(bytes, format, Utc::now()).map_err(|problem| Cause::shown(&problem))?;
    let Some(converted) = converted else {
        return Ok(original);
    };
    let name = name.with_extension(if format == Format::Xml {
        ".xml"
    } else {
        ".txt"
    });
    let files = converted
        .documents
        .into_iter()
        .enumerate()
        .map(|(earlier, text)| match earlier {
            0 => (name.clone(), text.into()),
            _ => (name.tagged(&(earlier + 1).to_string()), text.into()),
        });
    let mut lost = Vec::from_iter(
        converted
            .lost
            .iter()
            .take(MAX_LISTED_LOSSES)
            .map(|loss| format!("{loss:.300}")),
    );
    lost.extend(
        converted
            .lost
            .len()
            .checked_sub(MAX_LISTED_LOSSES)
            .filter(|more| *more > 0)
            .map(|more| format!("and {more} more")),
    );
    Ok(ConvertedLetter {
        files: files.collect(),
        format: Some(format.to_string()),
        lost,
        failure: None,
    })
}

async fn plug_in(
    mailbox: &Mailbox,
    converter: &Converter,
    about: [(&str, &str); 3],
    letter: Bytes,
) -> Result<Vec<u8>, Cause> {
    match converter {
        Converter::Program(hook) => {
            let mut program = Program::new(hook, "convert_timeout");
            let variables =
                about.map(|(name, value)| (format!("TOWPATH_{}", name.to_uppercase()), value));
            program.command.args(hook.words()).envs(variables);
            program
                .filter(&letter, MAX_OUTPUT_SIZE)
                .await
                .map_err(|why| cause!("converter-failed", "the converter {why}", why))
        }
        Converter::Service { url, timeout } => {
            let client = mailbox
                .node()
                .clients
                .for_url(url.reveal(), None)
                .map_err(|error| Cause::shown(&error))?;
            let request = client
                .post(url.reveal())
                .timeout(*timeout)
                .header("content-type", "application/octet-stream");
            let request = about.iter().fold(request, |request, (name, value)| {
                request.header(format!("towpath-{name}"), *value)
            });
            // The URL may hold a secret, and the reason goes to the sender.
            let failed = |error: reqwest::Error| {
                cause!(
                    "converter-silent",
                    "the converter does not answer: {why}",
                    why = towpath_node::http_failure(error)
                )
            };
            let (mut answer, mut output) = (
                request.body(letter).send().await.map_err(failed)?,
                Vec::new(),
            );
            if ![StatusCode::OK, StatusCode::NO_CONTENT].contains(&answer.status()) {
                return Err(cause!(
                    "converter-answers",
                    "the converter answers {status}",
                    status = answer.status()
                ));
            }
            while let Some(chunk) = answer.chunk().await.map_err(failed)? {
                output.extend_from_slice(&chunk);
                if output.len() > MAX_OUTPUT_SIZE {
                    return Err(cause!(
                        "converter-output-too-large",
                        "the converter answers with more than {limit} bytes",
                        limit = MAX_OUTPUT_SIZE
                    ));
                }
            }
            Ok(output)
        }
    }
}
