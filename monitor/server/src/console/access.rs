//! Who is calling. A handler names the least role that it needs by the type of its first argument.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    extract::{ConnectInfo, FromRequestParts},
    http::{HeaderMap, StatusCode, header, request::Parts},
};
use towpath_node::api::{Answer, Refusal};
use towpath_words::Voice;

use crate::{
    Monitor,
    access_scope::AccessScope,
    accounts::{Account, Role, SESSION, fingerprint},
    alerts::BoardView,
    directory::{Actor, Fields, Register},
    ledger::LedgerView,
    settings::SettingsView,
};

pub(super) type ViewerCaller = ConsoleCaller<{ Role::Viewer as u8 }>;
pub(super) type OperatorCaller = ConsoleCaller<{ Role::Operator as u8 }>;
pub(super) type AdminCaller = ConsoleCaller<{ Role::Admin as u8 }>;

#[derive(Clone)]
pub(super) struct ConsoleCaller<const MIN_ROLE: u8> {
    pub(super) monitor: Monitor,
    pub(super) voice: Voice,
    pub(super) account: Account,
    pub(super) scope: AccessScope,
    /// The secret in a browser's cookie. A program has a token instead.
    pub(super) session: Option<String>,
    pub(super) address: IpAddr,
}

impl<const MIN_ROLE: u8> ConsoleCaller<MIN_ROLE> {
    pub(super) fn actor(&self) -> Actor {
        Actor::of(&self.account, self.voice)
    }

    /// Returns the ledger as the caller's scope sees it.
    pub(super) fn ledger(&self) -> LedgerView<'_> {
        self.monitor.ledger.view(&self.scope)
    }

    /// Returns the nodes and alerts in the caller's scope. The view holds the lock of the alert
    /// state, so drop it before anything slow.
    pub(super) async fn board(&self) -> BoardView<'_> {
        self.monitor.board_view(&self.scope).await
    }

    /// Returns the settings of alerts that the caller's scope sees.
    pub(super) fn settings(&self) -> SettingsView<'_> {
        self.monitor.settings_view(&self.scope)
    }

    /// Returns a snapshot of the registry. Its views take the caller's [`Self::actor`].
    pub(super) fn register(&self) -> Arc<Register> {
        self.monitor.directory.register()
    }

    /// An admin with an organisation administers only that.
    pub(super) fn is_network_admin(&self) -> bool {
        self.account.is_network_admin()
    }

    /// A node that the caller may ask what it has parked, or give an order to.
    pub(super) fn commandable_node(&self, name: &str) -> Answer<towpath_wire::Name> {
        let node = Fields(self.voice).name("node", name)?;
        if !self.scope.has_node(&node) {
            let why = self.voice.count("your organisation has no node {n}", node);
            return Err(Refusal::new(StatusCode::NOT_FOUND, why));
        }
        if !self.register().may_command(&self.actor(), &node) {
            let why = self.voice.count("{n} is another organisation's node", node);
            return Err(Refusal::new(StatusCode::FORBIDDEN, why));
        }
        Ok(node)
    }

    /// How many requests for shares await a decision by the caller's organisation.
    pub(super) fn waiting_requests(&self) -> usize {
        self.register().waiting_requests(&self.actor())
    }

    /// Replaces the names of those accounts that are not of the caller's organisation.
    pub(super) async fn anonymise_outsiders(&self, names: Vec<&mut String>) -> Answer<()> {
        let Some(organisation) = self.scope.organisation().filter(|_| !names.is_empty()) else {
            return Ok(());
        };
        let admin = Actor::admin_of(&organisation.name);
        let mut colleagues = self.monitor.accounts.users(&admin).await?;
        colleagues.extend(self.monitor.accounts.tokens(&admin).await?);
        for name in names {
            if !colleagues.iter().any(|account| account.name == *name) {
                *name = self
                    .voice
                    .say("somebody outside your organisation")
                    .to_owned();
            }
        }
        Ok(())
    }

    /// Adds a line to the audit log, for the admins of the network and of the caller's organisation.
    pub(super) async fn record_audit(&self, action: &str, detail: String) -> Answer<()> {
        Ok(self
            .monitor
            .directory
            .note(&self.actor(), &self.account.organisation, action, detail)
            .await?)
    }
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(super) fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    header(headers, "cookie")?
        .split(';')
        .find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
}

/// In the language that was chosen in the console, or else the browser's.
pub(super) fn voice(monitor: &Monitor, headers: &HeaderMap) -> Voice {
    let accepted = header(headers, "accept-language")
        .unwrap_or_default()
        .split(',');
    monitor.pager.voice(
        cookie(headers, "towpath-language")
            .into_iter()
            .chain(accepted)
            .find_map(|tag| tag.parse().ok()),
    )
}

/// Cookies know nothing of ports, so each monitor's has a name of its own.
fn cookie_name(monitor: &Monitor) -> String {
    format!("towpath-session-{}", monitor.node.name)
}

/// Without a secret, it ends the session.
pub(super) fn set_cookie(
    monitor: &Monitor,
    secret: Option<&str>,
) -> [(header::HeaderName, String); 1] {
    let (name, age) = (
        cookie_name(monitor),
        secret.map_or(0, |_| SESSION.as_secs()),
    );
    let secure = if monitor.url().starts_with("https:") {
        "; Secure"
    } else {
        ""
    };
    let secret = secret.unwrap_or_default();
    [(
        header::SET_COOKIE,
        format!("{name}={secret}; Path=/; Max-Age={age}; HttpOnly; SameSite=Lax{secure}"),
    )]
}

/// Only the console's own pages know it, so a request that has it was not made by another site.
pub(super) fn csrf_token(session: &str) -> String {
    fingerprint(&format!("csrf {session}"))
}

impl<const MIN_ROLE: u8> FromRequestParts<Monitor> for ConsoleCaller<MIN_ROLE> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, monitor: &Monitor) -> Answer<Self> {
        let headers = &parts.headers;
        let voice = voice(monitor, headers);
        let token = towpath_node::api::bearer(headers);
        let session = cookie(headers, &cookie_name(monitor)).filter(|_| token.is_none());
        let account = match (token, session) {
            (Some(token), _) => monitor.accounts.by_token(token).await?,
            (_, Some(session)) => monitor.accounts.by_session(session).await?,
            _ => None,
        };
        let unknown = || {
            Refusal::new(
                StatusCode::UNAUTHORIZED,
                voice.say("log in, or send a token as Authorization: Bearer"),
            )
        };
        let account = account.ok_or_else(unknown)?;
        if let Some(session) = session.filter(|_| !parts.method.is_safe())
            && header(headers, "x-csrf-token").map(fingerprint)
                != Some(fingerprint(&csrf_token(session)))
        {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                voice.say("the request did not come from the console; reload the page"),
            ));
        }
        if (account.role as u8) < MIN_ROLE {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                voice.count(
                    "that needs the role {n}",
                    voice.say(Role::ALL[MIN_ROLE as usize].name()),
                ),
            ));
        }
        let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>();
        let address = peer.map_or(IpAddr::from([0; 4]), |peer| peer.ip());
        Ok(Self {
            monitor: monitor.clone(),
            voice,
            scope: monitor
                .directory
                .register()
                .access_scope(&Actor::of(&account, voice)),
            account,
            session: session.map(str::to_owned),
            address,
        })
    }
}
