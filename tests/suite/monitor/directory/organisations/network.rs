//! Two organisations. All that is private to the first has a marker, which begins with `zq`.

use std::collections::BTreeSet;

use super::super::*;

const OWNER: &str = "zq-office";

const MARKERS: [&str; 20] = [
    OWNER,
    "zq-file",
    "zq-row",
    "zq_table",
    "zq-letter",
    "zq-title",
    "zq-category",
    "zq-purpose",
    "zq-reason",
    "zq-desk",
    "zq-group",
    "zq-process",
    "zq-silence",
    "zq-contact",
    "8613800009999",
    "zq-user",
    "zq-token",
    "zq-routes",
    "zq-subscription",
    "zq-invited",
];

/// `producer` and `subscriber` are the owner's. `subscriber` also gets an open share of the strangers' node, so its
/// name is no secret.
pub(super) struct Network {
    pub(super) producer: Mailbox,
    pub(super) subscriber: Mailbox,
    pub(super) stranger: Node,
    /// In lower case.
    pub(super) markers: BTreeSet<String>,
    pub(super) grid: String,
    pub(super) alert: Value,
    pub(super) silence: Value,
    pub(super) transfer: Value,
    pub(super) letter: Value,
    _databases: [Database; 2],
    pub(super) post: Post,
}

fn token(post: &Post, name: &str, organisation: &str, role: &str) -> Console {
    let token = post.admin(&[
        "token",
        name,
        "--role",
        role,
        "--organisation",
        organisation,
    ]);
    Console {
        token,
        ..post.console.clone()
    }
}

impl Network {
    pub(super) fn new() -> Self {
        let post = Post::new(|providers| {
            format!(
                "open_metrics = false\n{}",
                providers.channel("aliyun", "to = ['+8613800000000']")
            )
        });
        let world = &post.world;
        let from = Database::new(world, Engine::Sqlite, "from");
        let to = Database::new(world, Engine::Sqlite, "to");
        from.run("CREATE TABLE zq_table (id text PRIMARY KEY, v text)");
        to.run("CREATE TABLE zq_table (id text PRIMARY KEY, v int)");

        let producer = world.mailbox("zqsrc", "");
        let about = format!("{APPROVED}\ntitle = 'zq-title'\ncategory = 'zq-category'");
        let rain = format!(
            "[[share]]\nname = 'rain'\ndatabase = '{}'\ntables = ['zq_table']\n{APPROVED}",
            from.url
        );
        producer.configure(&producer.config(&(sharing(LIVELY, &about) + &rain), ""));
        producer.run(&["capture", "install"]).expect(0, "");
        producer.out().write("zq-file", "x");

        let subscriber = world.mailbox("dst", "");
        let subscriptions = format!(
            "{LIVELY}processes = ['zq-process']
            [[subscribe]]\nfrom = 'zqsrc@.grid'\npath = 'in'\npurpose = 'zq-purpose'
            [[subscribe]]\nfrom = 'zqsrc@.rain'\ndatabase = '{}'
            [[subscribe]]\nname = 'zq-subscription'\nfrom = 'src@.grid'\npath = 'open'",
            to.url
        );
        subscriber.configure(&subscriber.config(&subscriptions, "central_routes = 'zq-routes'"));
        let stranger = world.producer(LIVELY, "");
        stranger.out().write("public-file", "x");

        post.enrol(&producer, OWNER);
        post.enrol(&subscriber, OWNER);
        post.enrol(&stranger, "strangers");
        // The monitor deals with every organisation, whichever its own node belongs to.
        post.admin(&["node", &post.monitor.name, "--organisation", "strangers"]);
        post.admin(&[
            "node",
            &subscriber.name,
            "--contact",
            "zq-desk",
            "--groups",
            "zq-group",
        ]);
        post.admin(&["invite", "zq-invited", "--organisation", OWNER]);
        for csv in [
            "type,to,note\nFSU,PEKFMCA,zq-routes",
            "type,to,note\nFWB,PEKFMCA,zq-routes",
        ] {
            post.console.post(
                "/directory",
                json!({ "do": "set-routes", "name": "zq-routes", "csv": csv }),
            );
        }
        let owner = token(&post, "zq-token", OWNER, "admin");
        owner.post("/users", json!({ "name": "zq-user", "role": "operator" }));
        let contact = json!({ "name": "zq-contact", "phone": "+8613800009999", "major": ["aliyun"], "critical": ["aliyun"] });
        owner.post("/settings/contact", contact);

        let stranger = stranger.started();
        let producer = producer.opened();
        let shares = ["grid", "rain"].map(|share| format!("{}.{share}", producer.name));
        owner.wait_for(&format!("/catalogue/{}", shares[1]), |share| {
            share["entry"].is_object()
        });
        owner.post(
            "/directory",
            json!({ "do": "allow", "nodes": ["@zq-group", "zq-invited"], "shares": shares }),
        );
        owner.post(
            "/directory",
            json!({ "do": "disallow", "nodes": ["@all"], "shares": shares }),
        );
        let [grid, rain] = shares;
        for action in ["approve", "revoke"] {
            owner.post(
                "/directory",
                json!({ "do": action, "share": grid, "node": "zq-invited", "reason": "zq-reason" }),
            );
        }

        let subscriber = subscriber.opened();
        post.approve(&grid, &subscriber);
        post.approve(&rain, &subscriber);
        subscriber.wait_in_sync();
        from.run("INSERT INTO zq_table VALUES ('zq-row', 'not a number')");
        producer.write_to(&subscriber, "zq-letter", "x");
        subscriber.wait_parked(1);
        owner.post(&format!("/nodes/{}/verify", subscriber.name), json!({}));

        let wait_for_text =
            |path: &str, text: &str| owner.wait_for(path, |found| found.to_string().contains(text));
        wait_for_text("/exceptions", "zq-row");
        wait_for_text("/logs", "zq-row");
        wait_for_text("/verifications", "different");
        wait_for_text("/totals", &grid);
        wait_for_text("/pages", "zq-process");
        wait_for_text("/transfers?text=public-file", &subscriber.name);
        let silence = json!({ "node": producer.name, "for": "1h", "note": "zq-silence" });
        let identities = [&producer.name, &producer.address, &subscriber.address]
            .map(|name| name.to_lowercase());
        Self {
            markers: MARKERS
                .map(String::from)
                .into_iter()
                .chain(identities)
                .collect(),
            alert: owner.wait_alert("process_missing")["id"].clone(),
            silence: owner.post("/silences", silence)["id"].clone(),
            transfer: wait_for_text("/transfers?text=zq-file", &subscriber.name)["items"][0]["id"]
                .clone(),
            letter: wait_for_text("/letters", "delivered")["letters"][0]["id"].clone(),
            grid,
            producer,
            subscriber,
            stranger,
            _databases: [from, to],
            post,
        }
    }

    pub(super) fn token(&self, organisation: &str, role: &str) -> Console {
        token(
            &self.post,
            &format!("{organisation}-{role}"),
            organisation,
            role,
        )
    }
}
