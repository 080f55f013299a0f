//! Any text as a route table. A refusal names lines that exist, and a choice names nobody twice.

#![no_main]

use std::collections::BTreeSet;
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use towpath_cargo::{CargoMessage, RouteTable};

static MANIFEST: LazyLock<CargoMessage> = LazyLock::new(|| {
    CargoMessage::read(b"FFM/8\n1/FM9374/18JUL/PEK\nWUH/NIL\nTNA/NIL\nLAST").unwrap()
});

fuzz_target!(|file: &[u8]| {
    let text = String::from_utf8_lossy(file);
    match RouteTable::parse(&text) {
        Ok(routes) => {
            let choice = routes.choose(&MANIFEST, &["P-PEKXH-ILINK0000000".parse().unwrap()], &[]);
            assert!(
                choice
                    .is_none_or(|choice| BTreeSet::from_iter(&choice.to).len() == choice.to.len())
            );
        }
        Err(rows) => {
            let lines = 1..=text.split(['\r', '\n']).count();
            assert!(
                !rows.0.is_empty() && rows.0.iter().all(|row| lines.contains(&row.line)),
                "{rows}"
            );
        }
    }
});
