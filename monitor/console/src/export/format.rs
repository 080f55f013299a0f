//! The file formats of an export.

use std::str::FromStr;

use anyhow::Result;

/// The file format of an export. It is parsed from a file name's extension.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExportFormat {
    Xlsx,
    Docx,
    Csv,
}

impl FromStr for ExportFormat {
    type Err = &'static str;

    fn from_str(extension: &str) -> Result<Self, Self::Err> {
        match extension.to_lowercase().as_str() {
            "xlsx" => Ok(Self::Xlsx),
            "docx" => Ok(Self::Docx),
            "csv" => Ok(Self::Csv),
            _ => Err("an export's name ends in .xlsx, .docx or .csv"),
        }
    }
}

impl ExportFormat {
    /// Returns the media type for an HTTP response.
    pub(crate) fn content_type(self) -> &'static str {
        match self {
            Self::Xlsx => "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
            Self::Docx => "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
            Self::Csv => "text/csv; charset=utf-8",
        }
    }
}
