//! A channel's `rate`, such as `20/m`.

use std::time::Duration;

use toml::de::DeValue;
use towpath_wire::cause;

use crate::reader::{ConfigSource, FromToml, ValueError, parse_text};
use crate::value::duration::parse_duration;

/// At most `pages` pages in any period of `per`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PageQuota {
    pub pages: u32,
    pub per: Duration,
}

impl FromToml for PageQuota {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        let parse = |text: &str| {
            let (pages, per) = text.split_once('/')?;
            let per = parse_duration(per)
                .or_else(|_| parse_duration(&format!("1{}", per.trim())))
                .ok()?;
            let pages = pages.trim().parse().ok().filter(|&pages| pages > 0)?;
            (1..=86_400)
                .contains(&per.as_secs())
                .then_some(Self { pages, per })
        };
        parse_text(value, |text| {
            parse(text).ok_or_else(|| {
                cause!(
                    "config-quota",
                    "write pages per time, up to a day, such as '20/m' or '50/d'"
                )
            })
        })
    }
}
