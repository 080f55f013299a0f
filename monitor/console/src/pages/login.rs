//! The login form, and the check of a password that begins a session.

use std::net::SocketAddr;

use askama::Template;
use axum::Form;
use axum::extract::{ConnectInfo, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;
use towpath_http::api::{ApiError, QueryParameters};

use super::context::PageAppearance;
use super::render::render;
use crate::access;
use crate::services::SharedServices;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct LoginFields {
    name: String,
    password: String,
    /// The page to go to after logging in.
    next: String,
}

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage {
    ctx: PageAppearance,
    fields: LoginFields,
    problem: Option<String>,
}

/// Shows the empty form.
pub(super) async fn form(
    State(services): State<SharedServices>,
    headers: HeaderMap,
    QueryParameters(fields): QueryParameters<LoginFields>,
) -> Response {
    let page = LoginPage {
        ctx: PageAppearance::of(&services, &headers),
        fields,
        problem: None,
    };
    render(StatusCode::OK, &page)
}

/// Begins a session and redirects, or shows the form again with the reason for the refusal.
pub(super) async fn log_in(
    State(services): State<SharedServices>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    Form(fields): Form<LoginFields>,
) -> Response {
    let ctx = PageAppearance::of(&services, &headers);
    let session = async {
        if is_from_another_site(&headers) {
            let why = ctx.t("Log in on this page, not from another site.");
            return Err(ApiError::new(StatusCode::FORBIDDEN, why));
        }
        let accounts = &services.accounts;
        let user = accounts
            .check_password(fields.name.trim(), &fields.password, peer.ip(), ctx.locale)
            .await?;
        Ok(accounts.begin_session(user).await?)
    };
    match session.await {
        Ok(secret) => {
            let cookie = access::set_cookie(&services, Some(&secret));
            let next = if is_local_path(&fields.next) {
                &fields.next
            } else {
                "/"
            };
            (cookie, Redirect::to(next)).into_response()
        }
        Err(ApiError {
            status, cause: why, ..
        }) => {
            let page = LoginPage {
                problem: Some(ctx.cause(&why)),
                ctx,
                fields,
            };
            render(status, &page)
        }
    }
}

/// Returns whether a redirect to this address stays on the console. Browsers read `//host` and
/// `/\host` as another site.
fn is_local_path(next: &str) -> bool {
    next.starts_with('/')
        && !next.starts_with("//")
        && next.chars().all(|c| c.is_ascii_graphic() && c != '\\')
}

/// Returns whether another site made the browser send this request. Browsers send `Sec-Fetch-Site`
/// only to https and loopback addresses. To others they send only `Origin`.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    if let Some(site) = access::header(headers, "sec-fetch-site") {
        return !matches!(site, "same-origin" | "none");
    }
    let Some(origin) = access::header(headers, "origin") else {
        return false;
    };
    let origin_host = origin.split_once("://").map(|(_, host)| host);
    origin_host != access::header(headers, "host")
}
