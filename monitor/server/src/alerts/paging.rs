//! What each recipient has yet to hear, gathered into as few pages as will do.

use std::collections::{BTreeMap, HashMap};

use chrono::TimeDelta;
use towpath_config::Level;
use towpath_pager::{Event, News, Page, Route};
use towpath_words::Voice;

use super::{Alert, AlertEventKind, AlertState, Time, alert::LastPage, audience, wording};
use crate::settings::{self, EffectiveSettings};

/// Faults that come together are paged together.
const PAGE_DELAY: TimeDelta = TimeDelta::seconds(2);

/// One alert's news for one recipient.
struct Due {
    alert: i64,
    event: Event,
    level: Level,
    route: Route,
    escalations: usize,
    /// When it makes a page leave. If one leaves sooner, it rides along.
    leaves_at: Time,
    /// It is being gathered, and can only ride along.
    is_held: bool,
}

fn is_first_word(event: Event) -> bool {
    matches!(event, Event::Opened | Event::Raised | Event::Recovered)
}

/// The news about an open alert, and when it is due.
fn news(
    alert: &Alert,
    told: Option<&LastPage>,
    escalations: usize,
    setup: &EffectiveSettings,
    now: Time,
) -> Option<(Event, Time)> {
    match told {
        _ if alert.acknowledged_by.is_some() => None,
        _ if escalations > told.map_or(0, |told| told.escalations) => Some((Event::Escalated, now)),
        None => Some((Event::Opened, alert.raised_at + PAGE_DELAY)),
        Some(told) if told.level < alert.level => {
            Some((Event::Raised, alert.raised_at + PAGE_DELAY))
        }
        Some(told) => {
            let every = setup.settings.remind_every?;
            (now >= told.at + every / 2).then_some((Event::Reminder, told.at + every))
        }
    }
}

impl AlertState {
    /// Makes the pages that are due. They are queued when the board is saved.
    pub(super) fn page(&mut self, setup: &EffectiveSettings, console: &str, now: Time) {
        self.update_inhibitions(setup, now);
        // While it reads what has waited for it, the monitor may be about to learn that a fault is over.
        if self.heard_upto.is_none()
            && !self.is_broker_down
            && now - self.listening_since < TimeDelta::minutes(5)
        {
            return;
        }
        self.grouping.forget(setup.settings.group_for, now);
        let mut by_route = BTreeMap::<String, Vec<Due>>::new();
        self.due(setup, now)
            .into_iter()
            .for_each(|due| by_route.entry(due.route.id()).or_default().push(due));
        // A pause that would last longer than it should means that the clock was set back.
        let is_time = |due: &Due| {
            due.leaves_at <= now
                || (due.event != Event::Reminder && due.leaves_at > now + PAGE_DELAY)
        };
        by_route.retain(|_, all| all.iter().any(|due| is_time(due) && !due.is_held));
        if by_route.is_empty() {
            return;
        }

        let mut alerts = HashMap::<_, _>::from_iter(
            self.open
                .values_mut()
                .chain(&mut self.closed)
                .map(|alert| (alert.id, alert)),
        );
        for (key, all) in by_route {
            let mut page = Page {
                route: all[0].route.clone(),
                news: Vec::new(),
                console: Some(console.into()),
                tried: BTreeMap::new(),
            };
            let voice = Voice {
                language: page.route.language.unwrap_or(setup.voice.language),
                ..setup.voice
            };
            for due in all {
                let Some(alert) = alerts.get_mut(&due.alert) else {
                    continue;
                };
                if is_first_word(due.event) {
                    self.grouping.note(&key, alert, now);
                }
                page.news.push(tell(alert, due, voice, now));
            }
            self.pages_to_queue.push(page);
        }
    }

    fn due(&self, setup: &EffectiveSettings, now: Time) -> Vec<Due> {
        let mut all = Vec::new();
        let due = |alert: &Alert, route, escalations, (event, leaves_at)| Due {
            alert: alert.id,
            is_held: is_first_word(event) && self.grouping.holds(&Route::id(&route), alert),
            level: alert.level,
            event,
            route,
            escalations,
            leaves_at,
        };
        for alert in self.open.values() {
            if self
                .silences
                .iter()
                .any(|silence| silence.covers(alert, setup, now))
                || self.awaits_source(alert, now)
            {
                continue;
            }
            for (key, (route, escalations)) in audience::of(alert, setup, now) {
                if !alert
                    .inhibition
                    .as_ref()
                    .is_some_and(|inhibition| inhibition.spares(&route.key(), now))
                {
                    let news = news(alert, alert.told.get(&key), escalations, setup, now);
                    all.extend(news.map(|news| due(alert, route, escalations, news)));
                }
            }
        }
        for alert in &self.closed {
            let news = (
                Event::Recovered,
                alert.closed_at.unwrap_or(now) + PAGE_DELAY,
            );
            all.extend(
                alert
                    .told
                    .values()
                    .map(|told| due(alert, told.route.clone(), 0, news)),
            );
        }
        all
    }
}

/// Words the news, and notes in the alert that it was told.
fn tell(alert: &mut Alert, due: Due, voice: Voice, now: Time) -> News {
    let Due {
        event,
        route,
        escalations,
        level,
        ..
    } = due;
    let (at, detail) = match event {
        Event::Recovered => (alert.closed_at.unwrap_or(now), String::new()),
        Event::Opened | Event::Raised => (alert.raised_at, voice.cause(&alert.detail)),
        _ => (now, voice.cause(&alert.detail)),
    };
    if event == Event::Escalated {
        let recipient = route.contact.as_deref().unwrap_or(route.channel.as_str());
        alert.note(
            AlertEventKind::Escalated,
            None,
            &settings::qualified(recipient, route.organisation.as_deref()),
            now,
        );
    }
    match event {
        Event::Recovered => alert.told.remove(&route.id()),
        _ => alert.told.insert(
            route.id(),
            LastPage {
                route,
                level,
                at: now,
                escalations,
            },
        ),
    };
    alert.is_unsaved = true;
    let text = if event == Event::Recovered {
        wording::recovery(alert, voice)
    } else {
        wording::headline(alert, voice)
    };
    News {
        alert: Some(alert.id),
        event,
        level,
        metric: Some(alert.key.metric),
        node: alert.key.node.clone(),
        text,
        detail,
        at,
        unwatched: alert.last(AlertEventKind::Ended).is_some(),
    }
}
