//! `towpath convert`: prints cargo messages in the other format, and lists on standard error what
//! is lost. It needs no config and no node.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use chrono::Utc;
use towpath_cargo::{CargoFormat, CargoMessage, ConvertedDocuments, convert_file, decode};

use crate::cargo_file::read_limited;
use crate::output::{self, Output};

pub(crate) fn convert(file: &Path, to: CargoFormat, out: Output) -> Result<bool> {
    let bytes = read_limited(file)?;
    let name = || file.display().to_string();
    let converted = match convert_file(&bytes, to, Utc::now()).with_context(name)? {
        Some(converted) => converted,
        None => {
            let message = CargoMessage::read(&bytes).with_context(name)?;
            if message.format() != Some(to) {
                // The message is of a type that cannot be converted. This call fails, and says what
                // the file is.
                message.convert(to, Utc::now()).with_context(name)?;
            }
            // The file is in the wanted format already, so it is printed as it is.
            if !out.json {
                return output::print_bytes(&bytes).map(|()| true);
            }
            let decoded = decode(&bytes);
            if let Some(fault) = decoded.fault {
                bail!("{}: {fault}", name());
            }
            ConvertedDocuments {
                documents: vec![decoded.text.into()],
                lost: Vec::new(),
            }
        }
    };
    if out.json {
        return out.report(&converted, || []).map(|()| true);
    }
    for loss in &converted.lost {
        output::print_error(&anyhow!("not carried: {loss}"));
    }
    output::print_bytes(converted.documents.concat()).map(|()| true)
}
