//! Decides which pages are due: first pages, rises, escalations, reminders and recoveries.
//!
//! A recipient gets at most one page in each round. When one update for a recipient is due, all the
//! other updates that are pending for that recipient go on the same page.

use std::collections::{BTreeMap, HashMap};

use chrono::{DateTime, TimeDelta, Utc};
use towpath_pager::{AlertEvent, AlertUpdate, Page};
use towpath_words::Locale;

use crate::alert::{Alert, AlertEventKind, LastPage};
use crate::key::qualified_name;
use crate::recipients::{AlertRecipient, recipients_of};
use crate::settings::EffectiveSettings;
use crate::state::AlertState;
use crate::{inhibition, wording};

/// How long a first page, a rise or a recovery waits, so that faults that come together are paged
/// together.
const PAGE_DELAY: TimeDelta = TimeDelta::seconds(2);
/// How long pages wait for the first barrier, at most.
const FIRST_BARRIER_TIMEOUT: TimeDelta = TimeDelta::minutes(5);

/// Makes the pages that are due, and marks their alerts as paged. The pages become jobs when the
/// state is saved.
pub(crate) fn make_due_pages(
    state: &mut AlertState,
    settings: &EffectiveSettings,
    console_url: &str,
    now: DateTime<Utc>,
) {
    inhibition::update_inhibitions(
        &mut state.alerts.open,
        state.broker.is_down(),
        settings,
        now,
    );
    if is_reading_backlog(state, now) {
        return;
    }
    state
        .grouping
        .expire(settings.monitor_config.group_for, now);
    let mut updates_by_route = BTreeMap::<String, Vec<PendingAlertUpdate>>::new();
    for update in pending_updates(state, settings, now) {
        updates_by_route
            .entry(update.recipient.route.id())
            .or_default()
            .push(update);
    }
    updates_by_route.retain(|_, updates| updates.iter().any(|update| update.triggers_page(now)));
    if updates_by_route.is_empty() {
        return;
    }

    let mut alerts: HashMap<_, _> = state
        .alerts
        .iter_mut()
        .map(|alert| (alert.id, alert))
        .collect();
    for (route_id, updates) in updates_by_route {
        let mut page = Page {
            route: updates[0].recipient.route.clone(),
            news: Vec::new(),
            console: Some(console_url.into()),
            tried: BTreeMap::new(),
        };
        let locale = Locale {
            language: page.route.language.unwrap_or(settings.locale.language),
            ..settings.locale
        };
        for update in updates {
            let Some(alert) = alerts.get_mut(&update.alert_id) else {
                continue;
            };
            if is_state_change(update.event) {
                state.grouping.record(&route_id, alert, now);
            }
            page.news.push(describe(alert, update.event, locale, now));
            mark_as_paged(alert, update, now);
        }
        state.unsaved_pages.push(page);
    }
}

/// Whether the monitor is still reading the messages that were queued while it was not listening.
/// No page is sent then, because the next message may say that the fault is over.
fn is_reading_backlog(state: &AlertState, now: DateTime<Utc>) -> bool {
    state.read_up_to.is_none()
        && !state.broker.is_down()
        && now - state.listening_since < FIRST_BARRIER_TIMEOUT
}

/// Something about one alert that one recipient has not been sent yet.
struct PendingAlertUpdate {
    alert_id: i64,
    event: AlertEvent,
    recipient: AlertRecipient,
    /// When this update causes a page. It also joins any earlier page to the same recipient.
    due_at: DateTime<Utc>,
    /// Whether grouping holds it back. It then causes no page, but still joins one.
    is_held_back: bool,
}

impl PendingAlertUpdate {
    fn triggers_page(&self, now: DateTime<Utc>) -> bool {
        // Only a reminder can be due later than the delay. Otherwise the clock was set back.
        let was_clock_set_back =
            self.event != AlertEvent::Reminder && self.due_at > now + PAGE_DELAY;
        !self.is_held_back && (self.due_at <= now || was_clock_set_back)
    }
}

/// Whether the event is a change of the alert itself. Grouping applies only to such events, and not
/// to reminders or escalations.
fn is_state_change(event: AlertEvent) -> bool {
    matches!(
        event,
        AlertEvent::Opened | AlertEvent::Raised | AlertEvent::Recovered
    )
}

fn pending_updates(
    state: &AlertState,
    settings: &EffectiveSettings,
    now: DateTime<Utc>,
) -> Vec<PendingAlertUpdate> {
    let mut updates = Vec::new();
    let mut add = |alert: &Alert, recipient: AlertRecipient, event, due_at| {
        let is_held_back =
            is_state_change(event) && state.grouping.holds_back(&recipient.route.id(), alert);
        updates.push(PendingAlertUpdate {
            alert_id: alert.id,
            event,
            recipient,
            due_at,
            is_held_back,
        });
    };
    for alert in state.alerts.open.values() {
        if state.is_silenced(alert, settings, now)
            || inhibition::is_waiting_for_producer(alert, &state.nodes, now)
        {
            continue;
        }
        for (route_id, recipient) in recipients_of(alert, settings, now) {
            if alert.is_inhibited_for(&recipient.route, now) {
                continue;
            }
            let last_page = alert.last_pages.get(&route_id);
            if let Some((event, due_at)) =
                next_event(alert, last_page, recipient.escalations, settings, now)
            {
                add(alert, recipient, event, due_at);
            }
        }
    }
    // A recovery goes to exactly those who were paged about the alert.
    for alert in &state.alerts.closed {
        let due_at = alert.closed_at.unwrap_or(now) + PAGE_DELAY;
        for last_page in alert.last_pages.values() {
            let recipient = AlertRecipient {
                route: last_page.route.clone(),
                escalations: 0,
            };
            add(alert, recipient, AlertEvent::Recovered, due_at);
        }
    }
    updates
}

/// What a recipient should be sent next about an open alert, and when it is due.
fn next_event(
    alert: &Alert,
    last_page: Option<&LastPage>,
    escalations: usize,
    settings: &EffectiveSettings,
    now: DateTime<Utc>,
) -> Option<(AlertEvent, DateTime<Utc>)> {
    if alert.acknowledged_by.is_some() {
        return None;
    }
    if escalations > last_page.map_or(0, |page| page.escalations) {
        return Some((AlertEvent::Escalated, now));
    }
    let Some(last_page) = last_page else {
        return Some((AlertEvent::Opened, alert.raised_at + PAGE_DELAY));
    };
    if last_page.level < alert.level {
        return Some((AlertEvent::Raised, alert.raised_at + PAGE_DELAY));
    }
    // A reminder is pending from half of its interval on, so that it can join another page.
    let interval = settings.monitor_config.remind_every?;
    let is_pending = now >= last_page.at + interval / 2;
    is_pending.then_some((AlertEvent::Reminder, last_page.at + interval))
}

/// Puts an update into words for a page.
fn describe(alert: &Alert, event: AlertEvent, locale: Locale, now: DateTime<Utc>) -> AlertUpdate {
    let (at, detail) = match event {
        AlertEvent::Recovered => (alert.closed_at.unwrap_or(now), String::new()),
        AlertEvent::Opened | AlertEvent::Raised => (alert.raised_at, locale.cause(&alert.detail)),
        _ => (now, locale.cause(&alert.detail)),
    };
    let text = if event == AlertEvent::Recovered {
        wording::recovery(alert, locale)
    } else {
        wording::headline(alert, locale)
    };
    AlertUpdate {
        alert: Some(alert.id),
        event,
        level: alert.level,
        metric: Some(alert.key.metric),
        node: alert.key.node.clone(),
        text,
        detail,
        at,
        unwatched: alert.has_ended_unwatched(),
    }
}

/// Records in the alert that the recipient has been sent this update.
fn mark_as_paged(alert: &mut Alert, update: PendingAlertUpdate, now: DateTime<Utc>) {
    let AlertRecipient { route, escalations } = update.recipient;
    if update.event == AlertEvent::Escalated {
        let name = route.contact.as_deref().unwrap_or(route.channel.as_str());
        let name = qualified_name(name, route.organisation.as_deref());
        alert.record(AlertEventKind::Escalated, None, &name, now);
    }
    let route_id = route.id();
    if update.event == AlertEvent::Recovered {
        alert.last_pages.remove(&route_id);
    } else {
        let page = LastPage {
            route,
            level: alert.level,
            at: now,
            escalations,
        };
        alert.last_pages.insert(route_id, page);
    }
    alert.is_unsaved = true;
}
