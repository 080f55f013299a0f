//! How each route and page is called so that it aims at the owner's things. One that is not known here fails the test.

use super::super::*;
use super::Network;

pub(super) struct Call {
    pub(super) method: String,
    /// As the OpenAPI document or the router has it.
    pub(super) route: String,
    pub(super) url: String,
    pub(super) body: Value,
    /// It names or changes something that is the owner's or the whole network's.
    pub(super) must_be_refused: bool,
    /// False for what only a browser's session can do.
    pub(super) is_for_tokens: bool,
}

/// Those that remove something come last.
pub(super) fn all(network: &Network) -> Vec<Call> {
    let document = network.post.console.get("/openapi.json");
    let mut calls = Vec::new();
    for (route, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            calls.extend(match method.as_str() {
                "get" => reads(network, route, &filters_of(operation)),
                _ => changes(network, &method.to_uppercase(), route, &document),
            });
        }
    }
    for route in pages() {
        // A page takes the filters of the API's route that has its name.
        calls.extend(reads(
            network,
            &route,
            &filters_of(&document["paths"][format!("/api/v1{route}")]["get"]),
        ));
    }
    for page in ["/directory/audit", "/parked", "/verify"] {
        calls.extend(reads(network, page, &["node".into()]));
    }
    calls.extend(reads(network, "/metrics", &[]));
    calls.sort_by_key(|call| (call.body["do"] == "remove", call.method == "DELETE"));
    calls
}

/// The pages have no document, so their routes are read from the router's source.
fn pages() -> Vec<String> {
    let source =
        std::fs::read_to_string(repository().join("monitor/console/src/pages/mod.rs")).unwrap();
    let routes = source
        .split(".route(")
        .skip(1)
        .map(|rest| rest.split('"').nth(1).unwrap().to_owned());
    let routes = Vec::from_iter(routes.filter(|route| route != "/login"));
    assert!(routes.len() > 20, "{routes:?}");
    routes
}

fn filters_of(operation: &Value) -> Vec<String> {
    let parameters = operation["parameters"].as_array().into_iter().flatten();
    let in_query = parameters.filter(|parameter| parameter["in"] == "query");
    in_query
        .map(|parameter| parameter["name"].as_str().unwrap().to_owned())
        .collect()
}

/// The route with the owner's things in place of its parameters.
fn urls(network: &Network, route: &str) -> Vec<String> {
    let (prefix, path) = route
        .strip_prefix("/api/v1")
        .map_or(("", route), |path| ("/api/v1", path));
    let Some((before, rest)) = path.split_once('{') else {
        return vec![route.to_owned()];
    };
    let after = rest.rsplit_once('}').unwrap().1;
    let id = |id: &Value| vec![id.as_str().map_or(id.to_string(), str::to_owned)];
    let values = match before {
        "/nodes/" => vec![
            network.producer.name.clone(),
            network.subscriber.name.clone(),
        ],
        "/alerts/" => id(&network.alert),
        "/silences/" => id(&network.silence),
        "/transfers/" => id(&network.transfer),
        "/letters/" => id(&network.letter),
        "/catalogue/" => vec![network.grid.clone()],
        "/users/" => vec!["zq-user".into()],
        "/tokens/" => vec!["zq-token".into()],
        "/contacts/" => vec!["zq-contact".into()],
        "/channels/" => vec!["aliyun".into()],
        "/routes/versions/" => vec!["zq-routes/1".into()],
        "/settings/" if rest.contains("{id}") => vec!["contact/zq-contact".into()],
        "/settings/" => vec!["contact".into()],
        _ if before.starts_with("/export/") => ["csv", "xlsx", "docx"].map(String::from).into(),
        _ => panic!("say here what {route} is called with"),
    };
    values
        .iter()
        .map(|value| format!("{prefix}{before}{value}{after}"))
        .collect()
}

/// Without a filter, and with each one that can name something of the owner's.
fn reads(network: &Network, route: &str, filters: &[String]) -> Vec<Call> {
    let queries = [
        ("node", network.producer.name.as_str()),
        ("node", &network.subscriber.name),
        ("node", &network.post.monitor.name),
        ("share", &network.grid),
        ("share", "rain"),
        ("share", &format!("{}.grid", network.stranger.name)),
        ("address", &network.subscriber.address),
        ("category", "zq-category"),
        ("text", "zq"),
    ];
    let queries = queries
        .iter()
        .filter(|(field, _)| filters.iter().any(|filter| filter == field));
    let mut queries = Vec::from_iter(queries.map(|(field, value)| format!("?{field}={value}")));
    if route.ends_with("/news") {
        queries.push("?after=0".into());
    }
    let mut all = Vec::new();
    for url in urls(network, route) {
        // All formats have the same rows, and the Office ones are slow to read.
        let filtered = queries
            .iter()
            .filter(|_| !url.ends_with("xlsx") && !url.ends_with("docx"));
        all.extend(filtered.map(|query| format!("{url}{query}")));
        all.push(url);
    }
    let call = |url| Call {
        method: "GET".into(),
        route: route.into(),
        url,
        body: Value::Null,
        must_be_refused: route.contains('{') && !route.contains("/export/"),
        is_for_tokens: true,
    };
    all.into_iter().map(call).collect()
}

fn changes(network: &Network, method: &str, route: &str, document: &Value) -> Vec<Call> {
    let path = route.strip_prefix("/api/v1").unwrap();
    let account = |name: &str, organisation: &str| json!({ "name": name, "role": "admin", "organisation": organisation });
    let mut query = "";
    let bodies = match (method, path) {
        ("POST", "/directory") => directory_changes(network, document),
        ("POST", "/users" | "/tokens") => {
            vec![account("spy", "zq-office"), account("spy-of-all", "")]
        }
        ("PUT", "/users/{name}") => vec![json!({ "role": "viewer" })],
        ("POST", "/password") => vec![json!({ "old": "a password", "new": "a longer password" })],
        ("POST", "/silences") => vec![json!({ "node": network.subscriber.name, "for": "1h" })],
        ("POST", "/settings/{kind}") => {
            vec![
                json!({ "replaces": "zq-contact", "organisation": "zq-office", "name": "zq-contact", "major": ["aliyun"] }),
            ]
        }
        ("POST", "/routes/try") => {
            vec![
                json!({ "csv": "type,to", "from": network.subscriber.address, "message": "FSU/15" }),
            ]
        }
        ("POST", "/contacts/{name}/test") | ("DELETE", "/settings/{kind}/{id}") => {
            query = "?organisation=zq-office";
            vec![json!({})]
        }
        ("POST", "/nodes/{node}/retry" | "/nodes/{node}/verify" | "/alerts/{id}/acknowledge")
        | ("POST", "/channels/{name}/test" | "/users/{name}/password")
        | (
            "DELETE",
            "/nodes/{node}" | "/silences/{id}" | "/users/{name}" | "/tokens/{name}" | "/session",
        ) => {
            vec![json!({})]
        }
        _ => panic!("say here how {method} {route} is called"),
    };
    let mut calls = Vec::new();
    // Of the owner's nodes, only the subscriber has something to retry and to verify.
    for url in urls(network, route)
        .iter()
        .filter(|url| !url.contains(&network.producer.name))
    {
        calls.extend(bodies.iter().map(|body| Call {
            method: method.into(),
            route: route.into(),
            url: format!("{url}{query}"),
            body: body.clone(),
            must_be_refused: !["/routes/try", "/session"].contains(&path),
            is_for_tokens: path != "/password",
        }));
    }
    calls
}

/// One of each kind that the document has.
fn directory_changes(network: &Network, document: &Value) -> Vec<Value> {
    let (node, share) = (&network.subscriber.name, &network.grid);
    let kinds = document["components"]["schemas"]["Change"]["oneOf"]
        .as_array()
        .unwrap();
    let change = |kind: &Value| {
        let mut parts = kind["allOf"].as_array().into_iter().flatten().chain([kind]);
        let action = parts
            .find_map(|part| part["properties"]["do"]["enum"][0].as_str())
            .unwrap();
        let mut body = match action {
            "invite" => json!({ "node": "zq-invited", "organisation": "strangers" }),
            "node" => json!({ "node": node, "contact": "somebody else" }),
            "rekey" | "disable" | "enable" | "remove" => json!({ "node": node }),
            "approve" | "return" | "revoke" | "request" | "withdraw" => {
                json!({ "share": share, "node": node, "reason": "none" })
            }
            "allow" | "disallow" => json!({ "nodes": [network.stranger.name], "shares": [share] }),
            "describe" => json!({ "share": share, "title": "another" }),
            "add-category" | "remove-category" => json!({ "category": "another" }),
            "move-category" => json!({ "category": "zq-category", "to": "elsewhere" }),
            "set-routes" | "restore-routes" | "remove-routes" => {
                json!({ "name": "zq-routes", "csv": "type,to", "version": 1 })
            }
            _ => panic!("say here how the change {action} is made"),
        };
        body["do"] = action.into();
        body["confirm"] = true.into();
        body
    };
    kinds.iter().map(change).collect()
}
