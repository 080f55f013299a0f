//! A page put into words, within whatever room its channel has.

use std::{cmp::Reverse, collections::HashSet};

use towpath_config::{Part, Template};
use towpath_words::Voice;

use crate::{Event, News, Page};

/// In characters. One long file name must not crowd out the other alerts.
const MAX_LINE_CHARACTERS: usize = 300;

pub(crate) struct PageText {
    /// The latest about each alert, the worst first. There is at least one.
    pub(crate) news: Vec<News>,
    pub(crate) link: Option<String>,
    pub(crate) voice: Voice,
}

/// How a provider counts.
pub(crate) type TextMeasure = fn(&str) -> usize;
pub(crate) const BYTES: TextMeasure = str::len;
pub(crate) const CHARACTERS: TextMeasure = |text| text.encode_utf16().count();

impl PageText {
    pub(crate) fn new(page: &Page, voice: Voice) -> Self {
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
                News {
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
            voice,
        }
    }

    /// As many alerts as fit, with their count and the link. In a chat, `<…>` could mention everyone or make
    /// a link, so no text has those signs.
    pub(crate) fn text(&self, limit: usize, measure: TextMeasure) -> String {
        let bad = self.news.iter().filter(|news| news.is_bad()).count();
        let counts = [("bad", &bad as _), ("good", &(self.news.len() - bad) as _)];
        let mut text = match self.news.len() {
            1 => String::new(),
            all if all == bad => self.voice.fill("Towpath: {bad} in trouble", &counts) + "\n",
            _ if self.news.iter().any(|news| news.unwatched) => {
                self.voice
                    .fill("Towpath: {bad} in trouble, {good} closed", &counts)
                    + "\n"
            }
            _ if bad == 0 => self.voice.fill("Towpath: {good} recovered", &counts) + "\n",
            _ => {
                self.voice
                    .fill("Towpath: {bad} in trouble, {good} recovered", &counts)
                    + "\n"
            }
        };
        let link = self
            .link
            .iter()
            .filter(|link| measure(link) < limit / 2)
            .map(|link| format!("\n{link}"));
        let link = String::from_iter(link);
        let ending = |left: usize| match left {
            0 => link.clone(),
            _ => format!("\n{}{link}", self.voice.count("… and {n} more", left)),
        };
        let first = limit.saturating_sub(measure(&text) + measure(&ending(self.news.len() - 1)));
        text += &truncate(&self.line(&self.news[0]), first, measure);
        let mut left = self.news.len() - 1;
        for line in self.news[1..]
            .iter()
            .map(|news| format!("\n{}", self.line(news)))
        {
            if measure(&text) + measure(&line) + measure(&ending(left - 1)) > limit {
                break;
            }
            text += &line;
            left -= 1;
        }
        truncate(&(text + &ending(left)), limit, measure)
    }

    fn line(&self, news: &News) -> String {
        let (tag, time) = (self.tag(news), self.voice.time_as(news.at, "%m-%d %T"));
        let detail = if news.detail.is_empty() {
            String::new()
        } else {
            format!(" · {}", news.detail)
        };
        truncate(
            &sanitize(&format!(
                "[{tag}] {}: {} ({time}){detail}",
                news.node, news.text
            )),
            MAX_LINE_CHARACTERS,
            CHARACTERS,
        )
    }

    fn tag(&self, news: &News) -> String {
        let (voice, level) = (&self.voice, self.voice.level(news.level));
        match news.event {
            Event::Opened | Event::Raised => level.into(),
            Event::Reminder => voice.fill("{level}, reminder", &[("level", &level)]),
            Event::Escalated => voice.fill("{level}, unacknowledged", &[("level", &level)]),
            Event::Recovered if news.unwatched => voice.say("No longer watched").into(),
            Event::Recovered => voice.say("Recovered").into(),
            Event::Test => voice.say("Test").into(),
        }
    }

    /// What goes into each of a template's fields. What has no field of its own joins the text.
    pub(crate) fn fields<'a>(
        &self,
        template: &'a Template,
    ) -> impl Iterator<Item = (&'a str, String)> {
        let (first, count) = (&self.news[0], self.news.len());
        let level = match first.is_bad() {
            true => self.voice.level(first.level).to_owned(),
            false => self.tag(first),
        };
        let unless = |part, text: String| {
            if template.fields.values().any(|&has| has == part) {
                String::new()
            } else {
                text
            }
        };
        let text = [
            unless(
                Part::Count,
                if count > 1 {
                    format!("({count}) ")
                } else {
                    String::new()
                },
            ),
            unless(Part::Level, format!("{level} ")),
            unless(Part::Node, format!("{} ", first.node)),
            sanitize(&first.text),
        ];
        template.fields.iter().map(move |(name, part)| {
            let value = match part {
                Part::Level => level.clone(),
                Part::Node => first.node.to_string(),
                Part::Text => text.concat(),
                Part::Count => count.to_string(),
                Part::Time => self.voice.time(first.at),
            };
            (name.as_str(), value)
        })
    }
}

fn sanitize(text: &str) -> String {
    text.replace('<', "‹")
        .replace('>', "›")
        .replace(char::is_control, " ")
}

/// Ends with … if anything is left out.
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
    use towpath_config::{Language, Level};

    use super::*;
    use crate::Route;

    fn page_text(count: i64, text: &str) -> PageText {
        let news = (1..=count).map(|id| News {
            unwatched: false,
            alert: Some(id),
            event: if id == 2 {
                Event::Recovered
            } else {
                Event::Opened
            },
            level: if id == 3 {
                Level::Critical
            } else {
                Level::Major
            },
            metric: None,
            node: "jx".parse().unwrap(),
            text: text.into(),
            detail: String::new(),
            at: DateTime::UNIX_EPOCH,
        });
        let (route, console) = (
            Route::fixed("duty".parse().unwrap()),
            Some("https://m".into()),
        );
        let page = Page {
            route,
            news: news.collect(),
            console,
            tried: Default::default(),
        };
        PageText::new(
            &page,
            Voice {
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
