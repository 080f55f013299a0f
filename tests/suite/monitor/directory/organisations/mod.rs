//! Calls every route and page with the tokens of one organisation, and looks for another organisation's data.

mod calls;
mod moves;
mod network;
mod receivers;
mod walk;

use std::collections::BTreeSet;

use calls::Call;
use network::Network;

use super::*;

/// Reads that have none of the markers even for their owner: they hold only numbers, or nothing in this network.
const WITHOUT_MARKERS: [&str; 4] = [
    "/api/v1/gaps",
    "/api/v1/nodes/{node}/history",
    "/api/v1/routes/versions",
    "/api/v1/routes/versions/{name}/{id}",
];

impl Network {
    /// The status, and the answer as text. An Office file is read as its cells.
    fn send(&self, console: &Console, call: &Call) -> (u16, String) {
        let token = format!("Bearer {}", console.token);
        let headers = [
            ("authorization", token.as_str()),
            ("content-type", "application/json"),
        ];
        let response = console.send(&call.method, &call.url, &headers, &call.body.to_string());
        let format = ["xlsx", "docx"]
            .into_iter()
            .find(|format| call.url.ends_with(format));
        let Some(format) = format.filter(|_| response.status == 200) else {
            return (response.status, response.text());
        };
        let file = self.post.world.path(&format!("export.{format}"));
        std::fs::write(&file, response.body).unwrap();
        (response.status, cells(&file).concat().join(" "))
    }

    /// The markers in an answer, but for those that the call itself has named.
    fn markers_in(&self, answer: &str, call: &Call) -> Vec<String> {
        let answer = answer.to_lowercase();
        let asked = format!("{} {}", call.url, call.body).to_lowercase();
        let found = self
            .markers
            .iter()
            .filter(|marker| answer.contains(*marker) && !asked.contains(*marker));
        found.cloned().collect()
    }

    /// All that a call could change, as an admin of the whole network sees it.
    fn snapshot(&self) -> Value {
        let console = &self.post.console;
        let lists = [
            "users",
            "tokens",
            "members",
            "requests",
            "rights",
            "routes",
            "categories",
            "silences",
            "audit",
        ];
        let alert = console.get(&format!("/alerts/{}", self.alert));
        let column = |path: &str, field: &str| {
            Vec::from_iter(
                console
                    .get(path)
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|one| one[field].clone()),
            )
        };
        let mut askers = column("/verifications", "asked_by");
        askers.retain(Value::is_string);
        json!({
            "lists": lists.map(|list| console.get(&format!("/{list}"))),
            "share": console.get(&format!("/catalogue/{}", self.grid)),
            "settings": console.get("/settings")["entries"],
            "alert": [alert["state"], alert["acknowledged"]],
            "nodes": column("/nodes", "name"),
            "verified by": askers,
        })
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn no_route_shows_or_changes_what_is_another_organisation_s() {
    let network = Network::new();
    let calls = calls::all(&network);
    let (reads, changes): (Vec<_>, Vec<_>) = calls.iter().partition(|call| call.method == "GET");
    let owner = network.token("zq-office", "admin");
    let strangers =
        ["viewer", "operator", "admin"].map(|role| (role, network.token("strangers", role)));

    // The owner finds a marker on each route, and every marker somewhere. So the strangers' calls could find them.
    let mut seen = BTreeSet::new();
    let mut unproven = BTreeSet::from_iter(reads.iter().map(|call| call.route.as_str()));
    for call in &reads {
        let (_, answer) = network.send(&owner, call);
        let found = network.markers_in(&answer, call);
        if !found.is_empty() {
            unproven.remove(call.route.as_str());
        }
        seen.extend(found);
    }
    unproven.retain(|route| !WITHOUT_MARKERS.contains(route));
    assert_eq!(unproven, BTreeSet::new(), "the owner finds no marker there");
    assert_eq!(
        Vec::from_iter(network.markers.difference(&seen)),
        [""; 0],
        "the owner finds these nowhere"
    );

    let before = network.snapshot();
    let mut faults = Vec::new();
    for (role, stranger) in &strangers {
        for call in &calls {
            let (status, answer) = network.send(stranger, call);
            let leaked = network.markers_in(&answer, call);
            if !leaked.is_empty() || status >= 500 || (call.must_be_refused && status < 400) {
                faults.push(format!(
                    "{} {} {} as {role}: {status} {leaked:?}",
                    call.method, call.url, call.body
                ));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert_eq!(network.snapshot(), before);

    // A producer's organisation does see who got its files.
    let (_, operator) = &strangers[1];
    assert!(
        operator
            .get("/transfers")
            .to_string()
            .contains(&network.subscriber.name)
    );
    operator.post("/silences", json!({ "for": "1h" }));
    assert_eq!(
        network.snapshot()["alert"],
        before["alert"],
        "a silence of everything covers only one's own"
    );

    // The strangers were refused for who they are: an admin of the whole network is understood.
    for call in changes.iter().filter(|call| call.is_for_tokens) {
        let (status, answer) = network.send(&network.post.console, call);
        let is_understood = status < 300 || [409, 428].contains(&status);
        assert!(
            is_understood,
            "{} {} {}: {status} {answer}",
            call.method, call.url, call.body
        );
    }
}
