//! Puts a page into words, within the size that its channel allows.

use std::cmp::Reverse;
use std::collections::HashSet;

use towpath_config::{PagePart, PageTemplate};
use towpath_words::Locale;

use crate::page::{AlertEvent, AlertUpdate, Page};

/// The limit for one alert's line, so that a long file name cannot crowd out the other alerts.
const MAX_LINE_CHARACTERS: usize = 300;

/// A page that is ready to be worded, as free text or as the fields of a template.
pub(crate) struct PageText {
    /// The latest news about each alert, the worst first. There is at least one.
    pub(crate) news: Vec<AlertUpdate>,
    /// The address of the alert in the console, or of the list if there are several.
    pub(crate) link: Option<String>,
    pub(crate) locale: Locale,
}

/// How a provider measures the length of a text.
pub(crate) type TextMeasure = fn(&str) -> usize;
pub(crate) const BYTES: TextMeasure = str::len;
/// Counts UTF-16 units, as SMS does.
pub(crate) const CHARACTERS: TextMeasure = |text| text.encode_utf16().count();

impl PageText {
    pub(crate) fn new(page: &Page, locale: Locale) -> Self {
        let mut topics = HashSet::new();
        let mut news = Vec::from_iter(
            page.news
                .iter()
                .rev()
                .filter(|news| topics.insert(news.topic()))
                .cloned(),
        );
        news.reverse();
        news.sort_by_key(|news| (Reverse((news.is_bad(), news.level)), news.at));
        let path = match news[..] {
            [
                AlertUpdate {
                    alert: Some(id), ..
                },
            ] => format!("/alerts/{id}"),
            _ => "/alerts".to_owned(),
        };
        Self {
            news,
            link: page
                .console
                .as_ref()
                .map(|console| format!("{console}{path}")),
            locale,
        }
    }

    /// Returns a heading, as many alerts as fit into `limit`, the number of those left out, and the
    /// link. The worst alert is always included, if need be cut short.
    pub(crate) fn text(&self, limit: usize, measure: TextMeasure) -> String {
        let mut text = self.heading();
        // A link that would take half of the room is left out.
        let link = match &self.link {
            Some(link) if measure(link) < limit / 2 => format!("\n{link}"),
            _ => String::new(),
        };
        let ending = |left: usize| match left {
            0 => link.clone(),
            _ => format!("\n{}{link}", self.locale.count("… and {n} more", left)),
        };
        let first_limit =
            limit.saturating_sub(measure(&text) + measure(&ending(self.news.len() - 1)));
        text += &truncate(&self.line(&self.news[0]), first_limit, measure);
        let mut left = self.news.len() - 1;
        for news in &self.news[1..] {
            let line = format!("\n{}", self.line(news));
            if measure(&text) + measure(&line) + measure(&ending(left - 1)) > limit {
                break;
            }
            text += &line;
            left -= 1;
        }
        truncate(&(text + &ending(left)), limit, measure)
    }

    /// A line that counts the alerts, with its line end. A single alert has no heading.
    fn heading(&self) -> String {
        if self.news.len() == 1 {
            return String::new();
        }
        let bad = self.news.iter().filter(|news| news.is_bad()).count();
        let good = self.news.len() - bad;
        let counts = [("bad", &bad as _), ("good", &good as _)];
        let locale = &self.locale;
        let heading = if good == 0 {
            locale.fill("Towpath: {bad} in trouble", &counts)
        } else if self.news.iter().any(|news| news.unwatched) {
            locale.fill("Towpath: {bad} in trouble, {good} closed", &counts)
        } else if bad == 0 {
            locale.fill("Towpath: {good} recovered", &counts)
        } else {
            locale.fill("Towpath: {bad} in trouble, {good} recovered", &counts)
        };
        heading + "\n"
    }

    fn line(&self, news: &AlertUpdate) -> String {
        let tag = self.tag(news);
        let time = self.locale.time_as(news.at, "%m-%d %T");
        let detail = if news.detail.is_empty() {
            String::new()
        } else {
            format!(" · {}", news.detail)
        };
        let line = format!("[{tag}] {}: {} ({time}){detail}", news.node, news.text);
        truncate(&sanitize(&line), MAX_LINE_CHARACTERS, CHARACTERS)
    }

    /// The word in brackets at the start of an alert's line.
    fn tag(&self, news: &AlertUpdate) -> String {
        let locale = &self.locale;
        let level = locale.level(news.level);
        match news.event {
            AlertEvent::Opened | AlertEvent::Raised => level.into(),
            AlertEvent::Reminder => locale.fill("{level}, reminder", &[("level", &level)]),
            AlertEvent::Escalated => locale.fill("{level}, unacknowledged", &[("level", &level)]),
            AlertEvent::Recovered if news.unwatched => locale.say("No longer watched").into(),
            AlertEvent::Recovered => locale.say("Recovered").into(),
            AlertEvent::Test => locale.say("Test").into(),
        }
    }

    /// Returns the name and the value of each of a template's fields, for the worst alert. A count,
    /// level or node that has no field of its own is put in front of the text.
    pub(crate) fn fields<'a>(
        &self,
        template: &'a PageTemplate,
    ) -> impl Iterator<Item = (&'a str, String)> {
        let first = &self.news[0];
        let count = self.news.len();
        let level = if first.is_bad() {
            self.locale.level(first.level).to_owned()
        } else {
            self.tag(first)
        };
        let has_field = |part| template.fields.values().any(|&field| field == part);
        let mut text = String::new();
        if count > 1 && !has_field(PagePart::Count) {
            text += &format!("({count}) ");
        }
        if !has_field(PagePart::Level) {
            text += &format!("{level} ");
        }
        if !has_field(PagePart::Node) {
            text += &format!("{} ", first.node);
        }
        text += &sanitize(&first.text);
        template.fields.iter().map(move |(name, part)| {
            let value = match part {
                PagePart::Level => level.clone(),
                PagePart::Node => first.node.to_string(),
                PagePart::Text => text.clone(),
                PagePart::Count => count.to_string(),
                PagePart::Time => self.locale.time(first.at),
            };
            (name.as_str(), value)
        })
    }
}

/// Replaces angle brackets and control characters. In a chat, `<…>` could mention everyone or make
/// a link.
fn sanitize(text: &str) -> String {
    text.replace('<', "‹")
        .replace('>', "›")
        .replace(char::is_control, " ")
}

/// Cuts a text to `limit`, and ends it with … if anything is left out.
pub(crate) fn truncate(text: &str, limit: usize, measure: TextMeasure) -> String {
    if measure(text) <= limit {
        return text.to_owned();
    }
    let mut used = measure("…");
    let fits = |c: &char| {
        used += measure(c.encode_utf8(&mut [0; 4]));
        used <= limit
    };
    text.chars()
        .take_while(fits)
        .chain(Some('…').filter(|_| measure("…") <= limit))
        .collect()
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;
    use towpath_config::{AlertLevel, Language};

    use super::*;
    use crate::page::PageRoute;

    fn page_text(count: i64, text: &str) -> PageText {
        let news = (1..=count).map(|id| AlertUpdate {
            unwatched: false,
            alert: Some(id),
            event: if id == 2 {
                AlertEvent::Recovered
            } else {
                AlertEvent::Opened
            },
            level: if id == 3 {
                AlertLevel::Critical
            } else {
                AlertLevel::Major
            },
            metric: None,
            node: "jx".parse().unwrap(),
            text: text.into(),
            detail: String::new(),
            at: DateTime::UNIX_EPOCH,
        });
        let route = PageRoute::fixed("duty".parse().unwrap());
        let page = Page {
            console: Some("https://m".into()),
            ..Page::new(route, news.collect())
        };
        PageText::new(
            &page,
            Locale {
                language: Language::English,
                zone: chrono_tz::UTC,
            },
        )
    }

    #[test]
    fn the_worst_comes_first_and_nothing_can_mention_or_link() {
        assert_eq!(
            page_text(1, "<@all>\nx").text(999, BYTES),
            "[Major] jx: ‹@all› x (01-01 00:00:00)\nhttps://m/alerts/1"
        );
        assert_eq!(
            page_text(3, "x").text(150, BYTES),
            "Towpath: 2 in trouble, 1 recovered\n[Critical] jx: x (01-01 00:00:00)\n[Major] jx: x (01-01 00:00:00)\n… and 1 more\nhttps://m/alerts"
        );
    }

    #[test]
    fn every_size_is_kept_to_with_the_count_and_the_link() {
        let page_text = page_text(500, &"江西省气象台😀".repeat(60));
        for (limit, measure) in (6..2100)
            .step_by(7)
            .flat_map(|limit| [(limit, BYTES), (limit, CHARACTERS)])
        {
            let text = page_text.text(limit, measure);
            assert!(measure(&text) <= limit, "{limit}: {text}");
            assert!(
                limit < 100
                    || (text.contains("499 in trouble") && text.ends_with("https://m/alerts")),
                "{limit}: {text}"
            );
        }
    }
}
