//! CSV that Excel reads as UTF-8, and takes no formula from.

use anyhow::Result;

use super::{Cell, Encoder, Head, Row};

const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(super) struct Csv {
    columns: usize,
    ready: Vec<u8>,
}

impl Csv {
    pub(super) fn begin(head: &Head) -> Result<Self> {
        let mut csv = Self {
            columns: head.headings.len(),
            ready: BYTE_ORDER_MARK.into(),
        };
        csv.ready = csv.write(std::slice::from_ref(&head.headings))?;
        Ok(csv)
    }
}

fn harmless(cell: &Cell) -> String {
    let text = cell.text();
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}")
    } else {
        text
    }
}

impl Encoder for Csv {
    fn write(&mut self, rows: &[Row]) -> Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(std::mem::take(&mut self.ready));
        for row in rows {
            writer.write_record(row.iter().map(harmless))?;
        }
        Ok(writer.into_inner()?)
    }

    fn finish(self: Box<Self>) -> Result<Vec<u8>> {
        Ok(self.ready)
    }

    fn break_off(&mut self, why: &str) -> Vec<u8> {
        let mut row = vec![Cell::from(why)];
        row.resize(self.columns, Cell::from(""));
        self.write(&[row]).unwrap_or_default()
    }
}
