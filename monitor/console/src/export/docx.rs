//! Writes a Word document with one table, whose headings are repeated on every page.

use anyhow::Result;
use quick_xml::escape::escape;

use super::encoder::TableEncoder;
use super::package::{OfficePackage, SCHEMAS};
use super::table::{ExportLayout, ExportRow, display_width};

// Lengths are in twentieths of a point. The paper is A4 on its side.
const PAGE_WIDTH: usize = 16_838;
const PAGE_HEIGHT: usize = 11_906;
const MARGIN: usize = 720;
const TABLE_WIDTH: usize = PAGE_WIDTH - 2 * MARGIN;
const CELL_MARGIN: usize = 60;
/// The width of a digit in Arial at 8 points, with a little to spare for bold type.
const DIGIT_WIDTH: usize = 94;
/// No column is narrower than this many digits, because later rows may have longer words than the
/// first ones.
const MIN_COLUMN_DIGITS: usize = 10;

pub(super) struct DocxEncoder {
    widths: Vec<usize>,
    package: OfficePackage,
}

impl DocxEncoder {
    /// Writes all up to the table's headings. The widths of the columns are chosen from
    /// `first_rows`.
    pub(super) fn begin(layout: &ExportLayout, first_rows: &[ExportRow]) -> Result<Self> {
        let types = [
            ("word/document.xml", "wordprocessingml.document.main"),
            ("word/styles.xml", "wordprocessingml.styles"),
        ];
        let mut package = OfficePackage::begin(&types, "application/xml")?;
        package.relationships(
            "word/_rels/document.xml.rels",
            [("styles", "styles.xml".into())],
        )?;
        package.begin_part("word/styles.xml")?;
        package.write(&format!(
            r#"<w:styles xmlns:w="{SCHEMAS}/wordprocessingml/2006/main"><w:docDefaults><w:rPrDefault><w:rPr>
<w:rFonts w:ascii="Arial" w:hAnsi="Arial" w:cs="Arial"/><w:sz w:val="16"/></w:rPr></w:rPrDefault></w:docDefaults></w:styles>"#
        ))?;

        let widths = column_widths(layout, first_rows);
        let grid = String::from_iter(
            widths
                .iter()
                .map(|width| format!(r#"<w:gridCol w:w="{width}"/>"#)),
        );
        let borders = String::from_iter(
            ["top", "left", "bottom", "right", "insideH", "insideV"]
                .map(|side| format!(r#"<w:{side} w:val="single" w:sz="2" w:color="999999"/>"#)),
        );
        package.begin_part("word/document.xml")?;
        package.write(&format!(
            r#"<w:document xmlns:w="{SCHEMAS}/wordprocessingml/2006/main"><w:body>
<w:p><w:r><w:rPr><w:b/><w:sz w:val="28"/></w:rPr><w:t>{title}</w:t></w:r></w:p>
<w:tbl><w:tblPr><w:tblW w:w="{TABLE_WIDTH}" w:type="dxa"/><w:tblBorders>{borders}</w:tblBorders><w:tblLayout w:type="fixed"/>
<w:tblCellMar><w:left w:w="{CELL_MARGIN}" w:type="dxa"/><w:right w:w="{CELL_MARGIN}" w:type="dxa"/></w:tblCellMar>
</w:tblPr><w:tblGrid>{grid}</w:tblGrid>"#,
            title = escape(&layout.title)
        ))?;
        let mut docx = Self { package, widths };
        docx.write_row(&layout.headings, "<w:tblHeader/>", "<w:rPr><w:b/></w:rPr>")?;
        Ok(docx)
    }

    fn write_row(
        &mut self,
        row: &ExportRow,
        row_properties: &str,
        run_properties: &str,
    ) -> Result<()> {
        let cells = String::from_iter(row.iter().zip(&self.widths).map(|(cell, width)| {
            format!(
                r#"<w:tc><w:tcPr><w:tcW w:w="{width}" w:type="dxa"/></w:tcPr><w:p><w:r>{run_properties}<w:t xml:space="preserve">{}</w:t></w:r></w:p></w:tc>"#,
                escape(cell.text().replace('\n', " "))
            )
        }));
        self.package.write(&format!(
            "<w:tr><w:trPr><w:cantSplit/>{row_properties}</w:trPr>{cells}</w:tr>"
        ))
    }
}

/// Divides the table's width among the columns. Each first gets room for its longest word, then for
/// its longest text, and then a share of what is left. The narrowest column always grows first, so
/// where the page is too small, the widest columns give way.
fn column_widths(layout: &ExportLayout, rows: &[ExportRow]) -> Vec<usize> {
    let room_for = |digits: usize| digits.max(MIN_COLUMN_DIGITS) * DIGIT_WIDTH + 2 * CELL_MARGIN;
    // Chinese may be broken between any two characters.
    let is_break = |c: char| c.is_whitespace() || c >= '\u{2e80}';
    let words = layout.widest(rows, |text| {
        room_for(text.split(is_break).map(display_width).max().unwrap_or(0))
    });
    let texts = layout.widest(rows, |text| room_for(display_width(text)));
    let mut widths = vec![0; words.len()];
    for wanted in [words, texts, vec![TABLE_WIDTH; widths.len()]] {
        loop {
            let used: usize = widths.iter().sum();
            let wanting = widths
                .iter_mut()
                .zip(&wanted)
                .filter(|(width, wanted)| **width < **wanted);
            match wanting.map(|(width, _)| width).min() {
                Some(narrowest) if used < TABLE_WIDTH => *narrowest += (TABLE_WIDTH - used).min(10),
                _ => break,
            }
        }
    }
    widths
}

impl TableEncoder for DocxEncoder {
    fn write(&mut self, rows: &[ExportRow]) -> Result<Vec<u8>> {
        rows.iter()
            .try_for_each(|row| self.write_row(row, "", ""))?;
        Ok(self.package.take_ready())
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<u8>> {
        self.package.write(&format!(
            r#"</w:tbl><w:p/><w:sectPr><w:pgSz w:w="{PAGE_WIDTH}" w:h="{PAGE_HEIGHT}" w:orient="landscape"/>
<w:pgMar w:top="{MARGIN}" w:right="{MARGIN}" w:bottom="{MARGIN}" w:left="{MARGIN}" w:header="0" w:footer="0" w:gutter="0"/>
</w:sectPr></w:body></w:document>"#
        ))?;
        self.package.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_does_not_take_the_room_of_another_column_s_words() {
        let layout = ExportLayout {
            title: String::new(),
            headings: vec!["Share".into(), "File".into(), "Cause".into()],
            notes: Vec::new(),
        };
        let path = "grids/Z_NAFP_C_BABJ_20261231083000_P_NWPC-GRAPES-GFS-GLB-02400.grib2";
        let row = vec![
            "centre.observations".into(),
            path.into(),
            "the disk is full ".repeat(200).into(),
        ];
        let widths = column_widths(&layout, &[row]);
        assert!(
            widths[0] > 19 * DIGIT_WIDTH && widths[1] > path.len() * DIGIT_WIDTH,
            "{widths:?}"
        );
        assert_eq!(widths.iter().sum::<usize>(), TABLE_WIDTH);
    }
}
