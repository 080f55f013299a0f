//! A service that publishes into a Towpath share, or follows one and misses nothing. It uses none of Towpath's crates.
//!
//! It has the commands and the variables of service.py: `cargo run --example service -- files centre.grid copy`.
//! It ends at any failure. Started again, it goes on where it was. See ../services.md.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use lapin::options::QueueDeclareOptions;
use lapin::types::FieldTable;
use lapin::{Channel, Connection};
use reqwest::{Client, Method, StatusCode, Url};
use serde_json::{Map, Value, json};

const NODE: &str = "rust-service";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let words = Vec::from_iter(env::args().skip(1));
    let (source, share) = words
        .get(1)
        .and_then(|id| id.split_once('.'))
        .unwrap_or_default();
    let api = Api {
        client: Client::new(),
        source: source.into(),
        share: share.into(),
    };
    match Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["put", _, path, file] => {
            println!("{}", api.change(Method::PUT, path, fs::read(file)?).await?)
        }
        ["delete", _, path] => println!("{}", api.change(Method::DELETE, path, Vec::new()).await?),
        [kind @ ("files" | "rows"), _, folder] => {
            Follower::run(api, kind == "rows", folder.into()).await?
        }
        _ => bail!(
            "give put SOURCE.SHARE PATH FILE, delete SOURCE.SHARE PATH, or files|rows SOURCE.SHARE FOLDER"
        ),
    }
    Ok(())
}

struct Api {
    client: Client,
    source: String,
    share: String,
}

impl Api {
    async fn change(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Value> {
        self.call(method, &format!("files/{path}"), &Value::Null, body)
            .await
    }

    async fn get(&self, path: &str, query: &Value) -> Result<Value> {
        self.call(Method::GET, path, query, Vec::new()).await
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        query: &Value,
        body: Vec<u8>,
    ) -> Result<Value> {
        let mut url = Url::parse(&variable("TOWPATH_API")?)?;
        let names = ["api", "v1", "shares", &self.share]
            .into_iter()
            .chain(path.split('/'));
        url.path_segments_mut()
            .ok()
            .context("TOWPATH_API is not an HTTP URL")?
            .pop_if_empty()
            .extend(names);
        for (name, value) in query.as_object().into_iter().flatten() {
            url.query_pairs_mut().append_pair(
                name,
                &value.as_str().map_or(value.to_string(), String::from),
            );
        }
        let request = self
            .client
            .request(method, url)
            .bearer_auth(variable("TOWPATH_TOKEN")?)
            .body(body);
        Ok(serde_json::from_slice(
            &request.send().await?.error_for_status()?.bytes().await?,
        )?)
    }
}

/// Takes a notice if it is the next one, and else asks over HTTP for what it has missed.
struct Follower {
    api: Api,
    has_rows: bool,
    folder: PathBuf,
    /// Its `position`, and the `tables` if there are some.
    state: Value,
    channel: Channel,
}

impl Follower {
    async fn run(api: Api, has_rows: bool, folder: PathBuf) -> Result<()> {
        let connection = Connection::connect(&variable("BROKER_URL")?, Default::default()).await?;
        let (channel, Api { source, share, .. }) = (connection.create_channel().await?, &api);
        // It need not outlive the connection, since the journal has all that it would hold.
        let (queue, mut limit) = (format!("Q.{source}.{share}.{NODE}"), FieldTable::default());
        limit.insert("x-max-length".into(), 1000.into());
        channel
            .queue_declare(
                queue.as_str().into(),
                QueueDeclareOptions::exclusive(),
                limit,
            )
            .await?;
        for (exchange, key) in [
            ("towpath.data", format!("{source}.{share}.#")),
            ("towpath.status", format!("{source}.head.{share}")),
        ] {
            let (options, arguments) = Default::default();
            channel
                .queue_bind(
                    queue.as_str().into(),
                    exchange.into(),
                    key.into(),
                    options,
                    arguments,
                )
                .await?;
        }
        channel.basic_qos(10, Default::default()).await?;
        let (options, arguments) = Default::default();
        let mut deliveries = channel
            .basic_consume(queue.into(), "".into(), options, arguments)
            .await?;

        fs::create_dir_all(&folder)?;
        let state = match fs::read(folder.join(".state.json")) {
            Err(error) if error.kind() == ErrorKind::NotFound => json!({}),
            saved => serde_json::from_slice(&saved?)?,
        };
        let mut follower = Self {
            api,
            has_rows,
            folder,
            state,
            channel,
        };
        follower.catch_up().await?;
        println!("caught up");
        while let Some(delivery) = deliveries.next().await.transpose()? {
            follower
                .take(&serde_json::from_slice(&delivery.data)?)
                .await?;
            delivery.ack(Default::default()).await?;
        }
        bail!("the broker has closed the queue")
    }

    async fn take(&mut self, message: &Value) -> Result<()> {
        let mut position = self.state["position"].clone();
        let (seq, is_same_epoch) = (
            position["seq"].as_u64().unwrap_or(0),
            message["epoch"] == position["epoch"],
        );
        let items = Vec::from_iter(
            list(&message["items"])
                .iter()
                .filter(|item| item["seq"].as_u64() > Some(seq)),
        );
        match message["kind"].as_str().unwrap_or_default() {
            "files"
                if is_same_epoch
                    && items
                        .iter()
                        .zip(seq + 1..)
                        .all(|(item, seq)| item["seq"] == seq) =>
            {
                position["seq"] = (seq + items.len() as u64).into();
                self.apply_files(items, position).await
            }
            "rows" if message["after"] == position && message["tables"].is_array() => {
                self.apply_rows(
                    list(&message["tables"]),
                    json!({ "epoch": message["epoch"], "seq": message["seq"] }),
                )
                .await
            }
            "head" if is_same_epoch && message["seq"] == seq => {
                self.tell(
                    "progress",
                    json!({ "kind": "progress", "position": position, "backlog": 0, "parked": 0 }),
                )
                .await
            }
            "files" | "rows" | "head" => self.catch_up().await,
            _ => Ok(()),
        }
    }

    async fn catch_up(&mut self) -> Result<()> {
        while if self.has_rows {
            self.next_changes().await?
        } else {
            self.next_page().await?
        } {}
        Ok(())
    }

    /// Returns whether there is more.
    async fn next_page(&mut self) -> Result<bool> {
        let mut query = self.state["position"].clone();
        query["content"] = true.into();
        let page = self.api.get("files", &query).await?;
        self.apply_files(list(&page["items"]).iter().collect(), page["next"].clone())
            .await?;
        Ok(page["more"] == true)
    }

    async fn apply_files(&mut self, items: Vec<&Value>, position: Value) -> Result<()> {
        let mut receipts = Vec::new();
        for item in items {
            let outcome = self.save(item).await?;
            receipts.push(
                json!({ "seq": item["seq"], "path": item["path"], "size": item["size"], "outcome": outcome }),
            );
        }
        self.commit(position, receipts).await
    }

    async fn save(&self, item: &Value) -> Result<&'static str> {
        let path = Path::new(text(&item["path"]));
        ensure!(
            path.components()
                .all(|name| matches!(name, Component::Normal(_))),
            "{path:?} leaves the folder"
        );
        let target = self.folder.join(path);
        if item["op"] == "remove" {
            target
                .exists()
                .then(|| fs::remove_file(target))
                .transpose()?;
            return Ok("saved");
        }
        let content = match item["content"].as_str() {
            Some(content) => BASE64_STANDARD.decode(content)?,
            None => match self.api.client.get(text(&item["url"])).send().await? {
                response if response.status() == StatusCode::GONE => return Ok("superseded"),
                response => response.error_for_status()?.bytes().await?.into(),
            },
        };
        ensure!(
            item["blake3"] == *blake3::hash(&content).to_hex(),
            "{path:?} is not what was announced"
        );
        replace(&target, &content).map(|()| "saved")
    }

    /// Returns whether there is more.
    async fn next_changes(&mut self) -> Result<bool> {
        let changes = match &self.state["position"] {
            Value::Null => json!({ "reset": true }),
            mark => self.api.get("changes", mark).await?,
        };
        if changes["reset"] == true {
            return self.load().await.map(|()| true);
        }
        self.apply_rows(list(&changes["tables"]), changes["mark"].clone())
            .await?;
        Ok(changes["mark"]["seq"].as_u64() < changes["head"].as_u64())
    }

    /// What changes while the pages are read comes again afterwards, among the changes.
    async fn load(&mut self) -> Result<()> {
        let (listed, mut sections) = (self.api.get("tables", &Value::Null).await?, Vec::new());
        for table in list(&listed["tables"]) {
            let mut query = Some(Value::Null);
            while let Some(asked) = query {
                let page = self
                    .api
                    .get(&format!("tables/{}", text(&table["table"])), &asked)
                    .await?;
                sections.extend_from_slice(list(&page["tables"]));
                query = page.get("next").map(|next| json!({ "from": next }));
            }
        }
        self.state["tables"] = json!({});
        self.apply_rows(&sections, listed["mark"].clone()).await
    }

    async fn apply_rows(&mut self, sections: &[Value], mark: Value) -> Result<()> {
        let mut rows = 0;
        for section in sections {
            let table = &mut self.state["tables"][text(&section["table"])];
            for key in list(&section["gone"]) {
                table
                    .as_object_mut()
                    .map(|rows| rows.remove(&key.to_string()));
            }
            for cells in list(&section["rows"]) {
                let names = list(&section["columns"])
                    .iter()
                    .map(|column| text(&column["name"]).to_owned());
                let row = Value::from(Map::from_iter(names.zip(list(cells).iter().cloned())));
                let key = Value::from_iter(
                    list(&section["key"])
                        .iter()
                        .map(|name| row[text(name)].clone()),
                );
                table[key.to_string()] = row;
            }
            rows += list(&section["gone"]).len() + list(&section["rows"]).len();
        }
        let receipt =
            (rows > 0).then(|| json!({ "seq": mark["seq"], "outcome": "saved", "rows": rows }));
        self.commit(mark, receipt.into_iter().collect()).await
    }

    /// A receipt says that something is saved, so it goes last.
    async fn commit(&mut self, position: Value, receipts: Vec<Value>) -> Result<()> {
        self.state["position"] = position;
        replace(
            &self.folder.join(".state.json"),
            self.state.to_string().as_bytes(),
        )?;
        if receipts.is_empty() {
            return Ok(());
        }
        self.tell(
            "receipt",
            json!({ "kind": "receipts", "epoch": self.state["position"]["epoch"], "items": receipts }),
        )
        .await
    }

    async fn tell(&self, word: &str, mut message: Value) -> Result<()> {
        let Api { source, share, .. } = &self.api;
        let id = format!("{source}.{share}");
        for (field, value) in [
            ("source", NODE),
            ("to", source),
            ("share", share),
            ("subscription", &id),
        ] {
            message[field] = value.into();
        }
        message["v"] = 1.into();
        let (key, body, (options, properties)) = (
            format!("{NODE}.{word}.{id}"),
            message.to_string(),
            Default::default(),
        );
        self.channel
            .basic_publish(
                "towpath.status".into(),
                key.into(),
                options,
                body.as_bytes(),
                properties,
            )
            .await?;
        Ok(())
    }
}

/// Whole or not at all, and flushed.
fn replace(file: &Path, content: &[u8]) -> Result<()> {
    let (folder, draft) = (
        file.parent().context("it has no folder")?,
        file.with_file_name(".towpath-draft"),
    );
    fs::create_dir_all(folder)?;
    fs::write(&draft, content)?;
    fs::File::open(&draft)?.sync_all()?;
    fs::rename(draft, file)?;
    Ok(fs::File::open(folder)?.sync_all()?)
}

fn variable(name: &str) -> Result<String> {
    env::var(name).with_context(|| format!("set {name}"))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
