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

use super::{render, view::Look};
use crate::{Monitor, console::access};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fields {
    name: String,
    password: String,
    next: String,
}

#[derive(Template)]
#[template(path = "login.html")]
struct Page {
    v: Look,
    fields: Fields,
    problem: Option<String>,
}

pub(super) async fn form(
    State(monitor): State<Monitor>,
    headers: HeaderMap,
    Query(fields): Query<Fields>,
) -> Response {
    render(
        StatusCode::OK,
        &Page {
            v: Look::of(&monitor, &headers),
            fields,
            problem: None,
        },
    )
}

pub(super) async fn log_in(
    State(monitor): State<Monitor>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    Form(fields): Form<Fields>,
) -> Response {
    let (accounts, v) = (&monitor.accounts, Look::of(&monitor, &headers));
    let session = async {
        if is_from_another_site(&headers) {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                v.t("Log in on this page, not from another site."),
            ));
        }
        Ok(accounts
            .begin_session(
                accounts
                    .check_password(fields.name.trim(), &fields.password, peer.ip(), v.voice)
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
            &Page {
                problem: Some(v.cause(&why)),
                v,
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
