//! The login form.

use std::net::SocketAddr;

use askama::Template;
use axum::{
    Form,
    extract::{ConnectInfo, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
};
use serde::Deserialize;
use towpath_node::api::{Query, Refusal};

use super::{context::PageAppearance, render::render};
use crate::{Monitor, console::access};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct LoginFields {
    name: String,
    password: String,
    next: String,
}

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage {
    ctx: PageAppearance,
    fields: LoginFields,
    problem: Option<String>,
}

pub(super) async fn form(
    State(monitor): State<Monitor>,
    headers: HeaderMap,
    Query(fields): Query<LoginFields>,
) -> Response {
    render(
        StatusCode::OK,
        &LoginPage {
            ctx: PageAppearance::of(&monitor, &headers),
            fields,
            problem: None,
        },
    )
}

pub(super) async fn log_in(
    State(monitor): State<Monitor>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    Form(fields): Form<LoginFields>,
) -> Response {
    let (accounts, ctx) = (&monitor.accounts, PageAppearance::of(&monitor, &headers));
    let session = async {
        if is_from_another_site(&headers) {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                ctx.t("Log in on this page, not from another site."),
            ));
        }
        Ok(accounts
            .begin_session(
                accounts
                    .check_password(fields.name.trim(), &fields.password, peer.ip(), ctx.voice)
                    .await?,
            )
            .await?)
    };
    match session.await {
        Ok(secret) => {
            // Browsers read //host and /\host as another site.
            let is_ours = |next: &&str| {
                next.starts_with('/')
                    && !next.starts_with("//")
                    && next.chars().all(|c| c.is_ascii_graphic() && c != '\\')
            };
            let next = Some(fields.next.as_str()).filter(is_ours).unwrap_or("/");
            (
                access::set_cookie(&monitor, Some(&secret)),
                Redirect::to(next),
            )
                .into_response()
        }
        Err(Refusal { status, why, .. }) => render(
            status,
            &LoginPage {
                problem: Some(ctx.cause(&why)),
                ctx,
                fields,
            },
        ),
    }
}

/// Browsers say where a request comes from only to https and loopback; to others they give its origin.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    match (
        access::header(headers, "sec-fetch-site"),
        access::header(headers, "origin"),
    ) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (_, Some(origin)) => {
            origin.split_once("://").map(|(_, host)| host) != access::header(headers, "host")
        }
        _ => false,
    }
}
