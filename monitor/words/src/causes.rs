//! Translates causes into Chinese. `zh/causes.toml` has a template for each cause's code.

use std::collections::HashMap;
use std::sync::LazyLock;

use towpath_wire::cause::{CauseCode, CauseParam, JOINED_CODE};

static CHINESE: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    toml::from_str(include_str!("../zh/causes.toml")).expect("the file is a table of texts")
});

/// Returns `None` if the code is not known, or if a parameter of its template is missing.
pub(crate) fn in_chinese(coded: &CauseCode) -> Option<String> {
    if coded.code != JOINED_CODE {
        return coded.fill(CHINESE.get(&coded.code)?, param_in_chinese);
    }
    // A joined cause has no template. Its parts are translated, and so is the punctuation between.
    let CauseParam::List(parts) = coded.params.get("parts")? else {
        return None;
    };
    let separator = match coded.params.get("separator")?.text().as_str() {
        ": " => "：",
        "; " => "；",
        ", " => "，",
        ". " => "。",
        "\n" => "\n",
        " " => " ",
        _ => return None,
    };
    Some(Vec::from_iter(parts.iter().map(param_in_chinese)).join(separator))
}

fn param_in_chinese(param: &CauseParam) -> String {
    match param {
        CauseParam::Cause { text, coded } => in_chinese(coded).unwrap_or_else(|| text.clone()),
        CauseParam::Text(_) | CauseParam::List(_) => param.text(),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Error, ErrorKind};

    use towpath_config::Language;
    use towpath_wire::{Cause, cause};

    use crate::Locale;

    #[test]
    fn what_is_known_of_a_cause_is_translated_and_the_rest_stays() {
        let locale = Locale {
            language: Language::Chinese,
            zone: chrono_tz::UTC,
        };
        let why = Error::from(ErrorKind::StorageFull);
        let full = cause!(
            "cannot-write-because",
            "cannot write {path}: {why}",
            path = "/{why}",
            why
        );
        assert_eq!(locale.cause(&full), "无法写入 /{why}：磁盘空间不足");
        assert_eq!(
            Locale {
                language: Language::English,
                ..locale
            }
            .cause(&full),
            full.as_str()
        );

        let restored = |json: &str| Cause::from_stored("its text".into(), Some(json.into()));
        let unknown = restored(r#"{"code": "of-a-later-release"}"#);
        assert_eq!(
            locale.cause(&full.with_subject(&unknown)),
            "its text：无法写入 /{why}：磁盘空间不足"
        );
        assert_eq!(
            locale.cause(&restored(r#"{"code": "cannot-write-because"}"#)),
            "its text"
        );
    }
}
