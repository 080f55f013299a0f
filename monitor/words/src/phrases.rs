//! The Chinese translation of each phrase, from the files in `zh/`.

use std::collections::HashMap;
use std::sync::LazyLock;

static CHINESE: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let files = concat!(
        include_str!("../zh/common.toml"),
        include_str!("../zh/directory.toml"),
        include_str!("../zh/health.toml"),
        include_str!("../zh/ledger.toml"),
        include_str!("../zh/search.toml"),
    );
    toml::from_str(files).expect("the files are tables of texts, and no phrase is in two of them")
});

pub(crate) fn in_chinese(phrase: &str) -> Option<&'static str> {
    CHINESE.get(phrase).map(String::as_str)
}
