//! Authenticates a request, and checks the caller's role.
//!
//! A handler names the least role that it needs by the type of its first argument:
//! [`ViewerCaller`], [`OperatorCaller`] or [`AdminCaller`]. A browser is known by its session
//! cookie, and a program by its bearer token.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use towpath_access::AccessScope;
use towpath_alerts::AlertsView;
use towpath_alerts::settings::SettingsView;
use towpath_http::api::{ApiError, ApiResult};
use towpath_ledger::LedgerView;
use towpath_registry::{Account, AccountRole, Actor, FieldParser, SESSION_LIFETIME, fingerprint};
use towpath_words::Locale;

use crate::services::SharedServices;

pub(crate) type ViewerCaller = ConsoleCaller<{ AccountRole::Viewer as u8 }>;
pub(crate) type OperatorCaller = ConsoleCaller<{ AccountRole::Operator as u8 }>;
pub(crate) type AdminCaller = ConsoleCaller<{ AccountRole::Admin as u8 }>;

/// An authenticated caller whose role is at least `MIN_ROLE`. As an argument of a handler, it
/// refuses any other request.
#[derive(Clone)]
pub(crate) struct ConsoleCaller<const MIN_ROLE: u8> {
    pub(crate) services: SharedServices,
    /// The caller's language, and the monitor's time zone.
    pub(crate) locale: Locale,
    pub(crate) account: Account,
    /// What the caller may see and change, as it was when the request began.
    pub(crate) scope: AccessScope,
    /// The secret in a browser's cookie. It is `None` for a program, which has a token instead.
    pub(crate) session: Option<String>,
    pub(crate) address: IpAddr,
}

impl<const MIN_ROLE: u8> ConsoleCaller<MIN_ROLE> {
    /// Returns the caller as the registry and the accounts know it.
    pub(crate) fn actor(&self) -> Actor {
        Actor::of(&self.account, self.locale)
    }

    /// Returns the ledger as the caller's scope sees it.
    pub(crate) fn ledger(&self) -> LedgerView<'_> {
        self.services.ledger.view(&self.scope)
    }

    /// Returns the nodes and alerts in the caller's scope. The view holds the lock of the alert
    /// state, so drop it before anything slow.
    pub(crate) async fn alerts_view(&self) -> AlertsView<'_> {
        self.services.alerts.view(&self.scope).await
    }

    /// Returns the settings of alerts that the caller's scope sees.
    pub(crate) fn settings(&self) -> SettingsView<'_> {
        self.services.alerts.settings_view(&self.scope)
    }

    /// Returns a snapshot of the registry. Its views take the caller's [`Self::actor`].
    pub(crate) fn registry(&self) -> towpath_registry::RegistrySnapshot {
        self.services.registry.snapshot()
    }

    /// Returns whether the caller is an admin without an organisation. An admin with one
    /// administers only that organisation.
    pub(crate) fn is_network_admin(&self) -> bool {
        self.account.is_network_admin()
    }

    /// Parses a node's name, and checks that the caller may send it orders or ask what it has
    /// parked.
    pub(crate) fn commandable_node(&self, name: &str) -> ApiResult<towpath_wire::Name> {
        let node = FieldParser(self.locale).name("node", name)?;
        if !self.scope.has_node(&node) {
            let why = self.locale.count("your organisation has no node {n}", node);
            return Err(ApiError::new(StatusCode::NOT_FOUND, why));
        }
        if !self.registry().may_command(&self.actor(), &node) {
            let why = self
                .locale
                .count("{n} is another organisation's node", node);
            return Err(ApiError::new(StatusCode::FORBIDDEN, why));
        }
        Ok(node)
    }

    /// Returns how many requests for shares await a decision by the caller's organisation.
    pub(crate) fn waiting_requests(&self) -> usize {
        self.registry().requests_awaiting_decision(&self.actor())
    }

    /// Replaces the names of accounts that are not of the caller's organisation by a general
    /// phrase. A caller without an organisation sees all names.
    pub(crate) async fn anonymise_outsiders(&self, names: Vec<&mut String>) -> ApiResult<()> {
        let Some(organisation) = self.scope.organisation() else {
            return Ok(());
        };
        if names.is_empty() {
            return Ok(());
        }
        let admin = Actor::admin_of(&organisation.name);
        let mut colleagues = self.services.accounts.users(&admin).await?;
        colleagues.extend(self.services.accounts.tokens(&admin).await?);
        for name in names {
            if !colleagues.iter().any(|account| account.name == *name) {
                *name = self
                    .locale
                    .say("somebody outside your organisation")
                    .to_owned();
            }
        }
        Ok(())
    }

    /// Adds a line to the audit log, which the admins of the network and of the caller's
    /// organisation can read.
    pub(crate) async fn record_audit(&self, action: &str, detail: String) -> ApiResult<()> {
        let organisation = &self.account.organisation;
        let registry = &self.services.registry;
        registry
            .append_audit_line(&self.actor(), organisation, action, detail)
            .await?;
        Ok(())
    }
}

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(crate) fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    header(headers, "cookie")?
        .split(';')
        .find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
}

/// Returns the locale for a request: the language that was chosen in the console, or else the
/// browser's.
pub(crate) fn locale(services: &SharedServices, headers: &HeaderMap) -> Locale {
    let accepted = header(headers, "accept-language")
        .unwrap_or_default()
        .split(',');
    let chosen = cookie(headers, "towpath-language");
    let mut tags = chosen.into_iter().chain(accepted);
    services.pager.locale(tags.find_map(|tag| tag.parse().ok()))
}

/// Returns the name of the session cookie. Browsers share cookies among all ports of a host, so
/// each monitor has its own name.
fn cookie_name(services: &SharedServices) -> String {
    format!("towpath-session-{}", services.node.name)
}

/// Returns the header that stores the session's secret in the browser. Without a secret, it deletes
/// the cookie.
pub(crate) fn set_cookie(
    services: &SharedServices,
    secret: Option<&str>,
) -> [(header::HeaderName, String); 1] {
    let name = cookie_name(services);
    let age = secret.map_or(0, |_| SESSION_LIFETIME.as_secs());
    let secure = if services.is_served_by_https() {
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

/// Returns the token that a session must send with every change. Only the console's own pages know
/// it, so a request that has it was not made by another site.
pub(crate) fn csrf_token(session: &str) -> String {
    fingerprint(&format!("csrf {session}"))
}

/// Returns whether the request has the session's token. Hashes are compared, so that the time of
/// the comparison reveals nothing of the token.
fn has_csrf_token(headers: &HeaderMap, session: &str) -> bool {
    header(headers, "x-csrf-token").map(fingerprint) == Some(fingerprint(&csrf_token(session)))
}

impl<const MIN_ROLE: u8> FromRequestParts<SharedServices> for ConsoleCaller<MIN_ROLE> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, services: &SharedServices) -> ApiResult<Self> {
        let headers = &parts.headers;
        let locale = locale(services, headers);
        let token = towpath_http::api::bearer_token(headers);
        let session = cookie(headers, &cookie_name(services)).filter(|_| token.is_none());
        let account = match (token, session) {
            (Some(token), _) => services.accounts.find_by_token(token).await?,
            (_, Some(session)) => services.accounts.find_by_session(session).await?,
            _ => None,
        };
        let unknown = || {
            ApiError::new(
                StatusCode::UNAUTHORIZED,
                locale.say("log in, or send a token as Authorization: Bearer"),
            )
        };
        let account = account.ok_or_else(unknown)?;
        if let Some(session) = session
            && !parts.method.is_safe()
            && !has_csrf_token(headers, session)
        {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                locale.say("the request did not come from the console; reload the page"),
            ));
        }
        if (account.role as u8) < MIN_ROLE {
            let role = locale.say(AccountRole::ALL[MIN_ROLE as usize].name());
            let why = locale.count("that needs the role {n}", role);
            return Err(ApiError::new(StatusCode::FORBIDDEN, why));
        }
        let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>();
        let address = peer.map_or(IpAddr::from([0; 4]), |peer| peer.ip());
        let actor = Actor::of(&account, locale);
        Ok(Self {
            services: services.clone(),
            locale,
            scope: services.registry.snapshot().access_scope(&actor),
            account,
            session: session.map(str::to_owned),
            address,
        })
    }
}
