//! Messages of every kind, with the least and the greatest value in place of each number and time.

use towpath_wire::{Message, encode};

use super::*;

/// The JSON pointers of all numbers, or else of all times.
fn places(value: &Value, of_numbers: bool) -> Vec<String> {
    let below = |name: String, value| {
        places(value, of_numbers)
            .into_iter()
            .map(move |rest| format!("/{name}{rest}"))
    };
    match value {
        Value::Object(fields) => {
            let fields = fields.iter().filter(|(name, _)| *name != "v");
            fields
                .flat_map(|(name, value)| below(name.clone(), value))
                .collect()
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(n, item)| below(n.to_string(), item))
            .collect(),
        Value::Number(_) if of_numbers => vec![String::new()],
        Value::String(text) if !of_numbers && text.parse::<DateTime<Utc>>().is_ok() => {
            vec![String::new()]
        }
        _ => Vec::new(),
    }
}

/// With the extreme in one place at a time, and last in all places that can hold it.
fn variants(example: &Value, extreme: &Value) -> Vec<Value> {
    let (mut variants, mut everywhere) = (Vec::new(), example.clone());
    for place in places(example, extreme.is_number()) {
        let mut variant = example.clone();
        *variant.pointer_mut(&place).unwrap() = extreme.clone();
        if serde_json::from_value::<Message>(variant.clone()).is_ok() {
            *everywhere.pointer_mut(&place).unwrap() = extreme.clone();
            variants.push(variant);
        }
    }
    variants.into_iter().chain([everywhere]).collect()
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn no_number_or_time_in_a_message_stops_a_node_or_breaks_the_console() {
    let post = Post::new(|_| String::new());
    let (world, spy) = (&post.world, post.world.spy());
    let [from, to] = ["from", "to"].map(|role| Database::new(world, Engine::Sqlite, role));
    from.run("CREATE TABLE t (id int PRIMARY KEY)");
    let (name, address) = (world.name("src"), "P-TNAXH-TERMINAL0000");
    let config = format!(
        "{}[[share]]\nname = 'rain'\ndatabase = '{}'\npoll_every = '50ms'\ntables = ['t']\n\
         [[subscribe]]\nfrom = '{name}.grid'\npath = 'in'\n[[subscribe]]\nfrom = '{name}.rain'\ndatabase = '{}'\n\
         [[mailbox]]\naddress = '{address}'\npath = 'mail'\n",
        sharing("", "hold = '1h'\n"),
        from.url,
        to.url
    );
    let node = world.node("src", &config);
    node.out().write("first", "hi");
    node.run(&["capture", "install"]).expect(0, "");
    let node = node.started();
    node.wait_in_sync();
    let deliver = |number: usize| {
        node.out().write(number.to_string(), "file");
        node.folder("mail")
            .write(format!("OUT/{address}/{number}"), "letter");
        from.run(&format!("INSERT INTO t VALUES ({number})"));
        node.inbox().wait_for(&number.to_string(), "file");
        node.folder("mail")
            .wait_for(&format!("IN/{number}"), "letter");
        to.wait_for("SELECT max(id) FROM t", &[number.to_string()]);
    };
    deliver(0);

    let epoch = |kind: &str| spy.wait_for(1, json!({ "kind": kind }))[0]["epoch"].to_string();
    let own = [
        ("\"centre", format!("\"{name}")),
        ("\"9f41c2d07be35a18\"", epoch("files")),
        ("\"5be35a189f41c2d0\"", epoch("rows")),
        ("\"2026-01-01T06:00:00Z\"", json!(Utc::now()).to_string()),
    ];
    let examples = Vec::from_iter(repository().join("docs/messages").read_dir().unwrap().map(
        |entry| {
            let text = std::fs::read_to_string(entry.unwrap().path()).unwrap();
            own.iter()
                .fold(text, |text, (example, own)| text.replace(example, own))
                .parse::<Value>()
                .unwrap()
        },
    ));
    let numbers = [
        json!(0),
        json!(i64::MIN),
        json!(u32::MAX),
        json!(i64::MAX),
        json!(u64::MAX),
    ];
    let times = [
        json!("0000-01-01T00:00:00Z"),
        json!("+10000-12-31T23:59:59Z"),
    ];
    for (round, extreme) in numbers.iter().chain(&times).enumerate() {
        for example in &examples {
            let route = encode(&serde_json::from_value(example.clone()).unwrap()).unwrap();
            for variant in variants(example, extreme) {
                spy.send(
                    route.exchange.name(),
                    &route.routing_key,
                    1,
                    &variant.to_string(),
                );
            }
        }
        // It follows them through both of the monitor's queues.
        let last = format!("last-{round}");
        spy.report(
            &format!("{last}.health"),
            json!({ "kind": "health", "host": { "at": Utc::now() } }),
        );
        post.console
            .wait_for("/nodes", |nodes| nodes.to_string().contains(&last));
        post.console
            .wait_for(&format!("/nodes/{last}/history"), |history| {
                history["hosts"][0].is_object()
            });
        for page in [
            "/",
            "/nodes",
            "/nodes/harbour",
            "/transfers",
            "/letters",
            "/exceptions",
            "/totals",
            "/alerts",
            "/verify",
        ] {
            post.console.page(page, "en");
        }
        node.status();
    }
    deliver(1);
}
