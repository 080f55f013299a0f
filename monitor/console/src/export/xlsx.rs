//! Writes an Excel workbook. Each cell holds its own text, so no table of all texts has to be kept
//! in memory.

use anyhow::Result;
use quick_xml::escape::escape;

use super::encoder::TableEncoder;
use super::package::{OfficePackage, SCHEMAS};
use super::table::{ExportCell, ExportLayout, ExportRow, display_width};

/// Excel's limit for one sheet. Further rows go to further sheets.
pub(super) const MAX_ROWS: usize = 1_048_576;
/// A sheet also ends at this size. A much larger one would need an extension of the zip format that
/// not every program reads.
const MAX_SHEET_BYTES: usize = 1 << 30;

/// The index of the format of ordinary cells in [`STYLES`].
const PLAIN: u8 = 1;
/// The index of the format of headings in [`STYLES`].
const BOLD: u8 = 2;
const STYLES: &str = r#"<fonts count="2"><font><sz val="11"/><name val="Calibri"/></font>
<font><b/><sz val="11"/><name val="Calibri"/></font></fonts>
<fills count="2"><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>
<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>
<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>
<cellXfs count="3"><xf numFmtId="0" fontId="0" fillId="0" borderId="0" xfId="0"/>
<xf numFmtId="0" fontId="0" fillId="0" borderId="0" xfId="0" applyAlignment="1"><alignment vertical="top" wrapText="1"/></xf>
<xf numFmtId="0" fontId="1" fillId="0" borderId="0" xfId="0" applyFont="1"/></cellXfs>
<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>"#;

pub(super) struct XlsxEncoder {
    package: OfficePackage,
    layout: ExportLayout,
    widths: Vec<usize>,
    max_rows: usize,
    sheets: usize,
    /// The number of rows in the sheet that is being written.
    rows: usize,
    /// The size of the sheet that is being written.
    bytes: usize,
}

impl XlsxEncoder {
    /// Begins the first sheet. The widths of the columns are chosen from `first_rows`.
    pub(super) fn begin(
        layout: &ExportLayout,
        first_rows: &[ExportRow],
        max_rows: usize,
    ) -> Result<Self> {
        let types = [
            ("xl/workbook.xml", "spreadsheetml.sheet.main"),
            ("xl/styles.xml", "spreadsheetml.styles"),
        ];
        // The number of sheets is not known yet, so their media type is made the default.
        let worksheet = "application/vnd.openxmlformats-officedocument.spreadsheetml.worksheet+xml";
        let mut xlsx = Self {
            package: OfficePackage::begin(&types, worksheet)?,
            layout: layout.clone(),
            widths: layout.widest(first_rows, |text| display_width(text).clamp(10, 60) + 2),
            max_rows,
            sheets: 0,
            rows: 0,
            bytes: 0,
        };
        xlsx.begin_sheet()?;
        Ok(xlsx)
    }

    fn begin_sheet(&mut self) -> Result<()> {
        self.sheets += 1;
        self.rows = 0;
        self.bytes = 0;
        let columns = String::from_iter((1..).zip(&self.widths).map(|(n, width)| {
            format!(r#"<col min="{n}" max="{n}" width="{width}" customWidth="1"/>"#)
        }));
        self.package
            .begin_part(&format!("xl/worksheets/sheet{}.xml", self.sheets))?;
        self.package.write(&format!(
            r#"<worksheet xmlns="{SCHEMAS}/spreadsheetml/2006/main"><sheetPr><pageSetUpPr fitToPage="1"/></sheetPr>
<sheetViews><sheetView workbookViewId="0"><pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>
</sheetView></sheetViews><sheetFormatPr defaultRowHeight="15"/><cols>{columns}</cols><sheetData>"#
        ))?;
        self.write_row(&self.layout.headings.clone(), BOLD)
    }

    fn write_row(&mut self, row: &ExportRow, style: u8) -> Result<()> {
        self.rows += 1;
        let number = self.rows;
        let cells = ('A'..='Z').zip(row).map(|(column, cell)| match cell {
            ExportCell::Number(value) => format!(r#"<c r="{column}{number}" s="{style}"><v>{value}</v></c>"#),
            ExportCell::Text(text) => format!(
                r#"<c r="{column}{number}" s="{style}" t="inlineStr"><is><t xml:space="preserve">{}</t></is></c>"#,
                escape(escape_excel_codes(text))
            ),
        });
        let xml = format!(r#"<row r="{number}">{}</row>"#, String::from_iter(cells));
        self.bytes += xml.len();
        self.package.write(&xml)
    }

    fn end_sheet(&mut self) -> Result<()> {
        let header = format!("&L{}&R&P / &N", self.layout.title.replace('&', "&&"));
        self.package.write(&format!(
            r#"</sheetData><pageSetup paperSize="9" orientation="landscape" fitToHeight="0"/>
<headerFooter><oddHeader>{}</oddHeader></headerFooter></worksheet>"#,
            escape(header)
        ))
    }
}

/// Escapes what Excel would read as the code of a character. It reads `_x0041_` as `A`, unless the
/// first underscore is itself written as a code.
fn escape_excel_codes(text: &str) -> String {
    let is_code = |rest: &str| {
        let rest = rest.as_bytes();
        rest.len() > 6
            && rest[1] == b'x'
            && rest[2..6].iter().all(u8::is_ascii_hexdigit)
            && rest[6] == b'_'
    };
    let mut written = String::with_capacity(text.len());
    for (place, character) in text.char_indices() {
        written.push(character);
        if character == '_' && is_code(&text[place..]) {
            written.push_str("x005F_");
        }
    }
    written
}

impl TableEncoder for XlsxEncoder {
    fn write(&mut self, rows: &[ExportRow]) -> Result<Vec<u8>> {
        for row in rows {
            if self.rows == self.max_rows || self.bytes > MAX_SHEET_BYTES {
                self.end_sheet()?;
                self.begin_sheet()?;
            }
            self.write_row(row, PLAIN)?;
        }
        Ok(self.package.take_ready())
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<u8>> {
        self.end_sheet()?;
        let Self {
            mut package,
            sheets,
            ..
        } = *self;
        let listed = String::from_iter(
            (1..=sheets).map(|n| format!(r#"<sheet name="Sheet{n}" sheetId="{n}" r:id="r{n}"/>"#)),
        );
        // The headings are printed on every page.
        let titles = String::from_iter((1..=sheets).map(|n| {
            format!(
                r#"<definedName name="_xlnm.Print_Titles" localSheetId="{}">Sheet{n}!$1:$1</definedName>"#,
                n - 1
            )
        }));
        package.begin_part("xl/workbook.xml")?;
        package.write(&format!(
            r#"<workbook xmlns="{SCHEMAS}/spreadsheetml/2006/main" xmlns:r="{SCHEMAS}/officeDocument/2006/relationships">
<bookViews><workbookView/></bookViews><sheets>{listed}</sheets><definedNames>{titles}</definedNames></workbook>"#
        ))?;
        let parts = (1..=sheets).map(|n| ("worksheet", format!("worksheets/sheet{n}.xml")));
        package.relationships(
            "xl/_rels/workbook.xml.rels",
            parts.chain([("styles", "styles.xml".into())]),
        )?;
        package.begin_part("xl/styles.xml")?;
        package.write(&format!(
            r#"<styleSheet xmlns="{SCHEMAS}/spreadsheetml/2006/main">{STYLES}</styleSheet>"#
        ))?;
        package.finish()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Read};

    use super::*;

    #[test]
    fn rows_past_a_sheet_s_limit_go_to_further_sheets_under_the_headings() {
        let layout = ExportLayout {
            title: "Files".into(),
            headings: vec!["Name".into()],
            notes: Vec::new(),
        };
        let rows = Vec::from_iter(
            ["a", "b", "c", "d", "_x0041_"].map(|name| vec![ExportCell::from(name)]),
        );
        let mut xlsx = Box::new(XlsxEncoder::begin(&layout, &rows, 3).unwrap());
        let file = [xlsx.write(&rows).unwrap(), xlsx.finish().unwrap()].concat();
        let mut archive = zip::ZipArchive::new(Cursor::new(file)).unwrap();
        let mut part = |name: &str| {
            let mut xml = String::new();
            archive
                .by_name(name)
                .unwrap()
                .read_to_string(&mut xml)
                .unwrap();
            xml
        };
        for (number, texts) in (1..).zip(["Name a b", "Name c d", "Name _x005F_x0041_"]) {
            let sheet = part(&format!("xl/worksheets/sheet{number}.xml"));
            let cells = sheet
                .split("preserve\">")
                .skip(1)
                .flat_map(|rest| rest.split('<').next());
            assert_eq!(Vec::from_iter(cells).join(" "), texts);
        }
        assert_eq!(part("xl/workbook.xml").matches("<sheet ").count(), 3);
    }
}
