//! Converts a received letter before it enters IN.
//!
//! The built-in conversion of `receive_as` runs first, and then the user's `convert_with` program
//! or service. If either fails, the letter is delivered as it was sent, and its receipt says why.

use std::time::Duration;

use bytes::Bytes;
use chrono::Utc;
use reqwest::StatusCode;
use towpath_cargo::{CargoFormat, MAX_CARGO_BYTES, convert_file};
use towpath_config::{ConverterConfig, HookConfig, SecretText};
use towpath_node::Node;
use towpath_runtime::{UserProgram, blocking};
use towpath_wire::mail::{FileName, LetterHeader};
use towpath_wire::{Address, Cause, cause};

use crate::context::MailboxContext;

/// The most that a user's converter may return for one file.
const MAX_OUTPUT_SIZE: usize = 4 * MAX_CARGO_BYTES;
/// A receipt lists no more than this many items that the new format could not carry.
const MAX_LISTED_LOSSES: usize = 100;

/// The files to put into IN for one letter, and what its receipt says about the conversion.
#[derive(Clone)]
pub(super) struct ConvertedLetter {
    pub(super) files: Vec<(FileName, Bytes)>,
    /// The new format, if the letter was changed.
    pub(super) format: Option<String>,
    /// What the new format could not carry.
    pub(super) losses: Vec<String>,
    /// Why the letter is delivered unchanged, if a conversion failed.
    pub(super) failure: Option<Cause>,
}

/// The names and values of what a user's converter is told about a letter.
type ConverterVariables<'a> = [(&'a str, &'a str); 3];

pub(super) async fn convert(
    mailbox: &MailboxContext,
    from: &Address,
    header: &LetterHeader,
    bytes: Bytes,
) -> ConvertedLetter {
    let original = ConvertedLetter {
        files: vec![(header.name.clone(), bytes)],
        format: None,
        losses: Vec::new(),
        failure: None,
    };
    match try_convert(mailbox, from, header, original.clone()).await {
        Ok(converted) => converted,
        Err(why) => {
            tracing::warn!(
                "mailbox {}: {} was not converted: {why}",
                mailbox.address(),
                header.name
            );
            let failure = cause!(
                "conversion-failed",
                "the conversion failed, so the original was delivered: {why}",
                why = why.truncated(500)
            );
            ConvertedLetter {
                failure: Some(failure),
                ..original
            }
        }
    }
}

async fn try_convert(
    mailbox: &MailboxContext,
    from: &Address,
    header: &LetterHeader,
    mut letter: ConvertedLetter,
) -> Result<ConvertedLetter, Cause> {
    if let Some(format) = mailbox.config.receive_as {
        letter = blocking(move || convert_to_format(letter, format)).await?;
    }
    let Some(converter) = &mailbox.config.converter else {
        return Ok(letter);
    };
    let variables = [
        ("from", from.as_str()),
        ("to", mailbox.address().as_str()),
        ("id", header.id.as_str()),
    ];
    for (_, bytes) in &mut letter.files {
        let output = match converter {
            ConverterConfig::Program(hook) => run_program(hook, variables, bytes).await?,
            ConverterConfig::Service { url, timeout } => {
                call_service(mailbox.node(), url, *timeout, variables, bytes.clone()).await?
            }
        };
        // With empty output, a converter leaves the file as it is.
        if !output.is_empty() {
            *bytes = output.into();
            letter.format = Some("custom".into());
        }
    }
    Ok(letter)
}

/// Applies `receive_as`. A message of an unknown type, or already in that format, is not changed.
/// If one message becomes several documents, those after the first are numbered from 2.
fn convert_to_format(
    original: ConvertedLetter,
    format: CargoFormat,
) -> Result<ConvertedLetter, Cause> {
    let (name, bytes) = &original.files[0];
    let converted =
        convert_file(bytes, format, Utc::now()).map_err(|problem| Cause::from_display(&problem))?;
    let Some(converted) = converted else {
        return Ok(original);
    };
    let extension = if format == CargoFormat::Xml {
        ".xml"
    } else {
        ".txt"
    };
    let name = name.with_extension(extension);
    let files = (1..)
        .zip(converted.documents)
        .map(|(number, text): (usize, _)| match number {
            1 => (name.clone(), text.into()),
            _ => (name.with_tag(&number.to_string()), text.into()),
        });

    let listed = converted.lost.iter().take(MAX_LISTED_LOSSES);
    let mut losses = Vec::from_iter(listed.map(|loss| format!("{loss:.300}")));
    let unlisted = converted.lost.len() - losses.len();
    if unlisted > 0 {
        losses.push(format!("and {unlisted} more"));
    }
    Ok(ConvertedLetter {
        files: files.collect(),
        format: Some(format.to_string()),
        losses,
        failure: None,
    })
}

/// Pipes a file through the user's program, with the variables in its environment.
async fn run_program(
    hook: &HookConfig,
    variables: ConverterVariables<'_>,
    input: &Bytes,
) -> Result<Vec<u8>, Cause> {
    let environment =
        variables.map(|(name, value)| (format!("TOWPATH_{}", name.to_uppercase()), value));
    let mut program = UserProgram::new(hook, "convert_timeout");
    program.command.args(hook.raw_arguments()).envs(environment);
    let output = program.filter(input, MAX_OUTPUT_SIZE).await;
    output.map_err(|why| cause!("converter-failed", "the converter {why}", why))
}

/// Sends a file to the user's HTTP service, with the variables as headers.
async fn call_service(
    node: &Node,
    url: &SecretText,
    timeout: Duration,
    variables: ConverterVariables<'_>,
    input: Bytes,
) -> Result<Vec<u8>, Cause> {
    let client = node
        .clients
        .for_url(url.reveal(), None)
        .map_err(|error| Cause::from_display(&error))?;
    let mut request = client
        .post(url.reveal())
        .timeout(timeout)
        .header("content-type", "application/octet-stream");
    for (name, value) in variables {
        request = request.header(format!("towpath-{name}"), value);
    }
    let mut response = request.body(input).send().await.map_err(no_response)?;
    if ![StatusCode::OK, StatusCode::NO_CONTENT].contains(&response.status()) {
        return Err(cause!(
            "converter-answers",
            "the converter answers {status}",
            status = response.status()
        ));
    }
    let mut output = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(no_response)? {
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

/// Describes a failed request without its URL. The URL may hold a secret, and this cause goes to
/// the letter's sender.
fn no_response(error: reqwest::Error) -> Cause {
    cause!(
        "converter-silent",
        "the converter does not answer: {why}",
        why = towpath_http::http_failure(error)
    )
}
