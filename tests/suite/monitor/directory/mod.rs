//! The directory: joining, the catalogue, approvals, and what signing and sealing protect.

mod accounts;
mod approving;
mod browser;
mod downloads;
mod editing;
mod identity;
mod joining;
mod organisations;
mod protection;
mod rabbitmq_4;
mod restoring;

use super::*;

impl Post {
    #[track_caller]
    fn admin(&self, words: &[&str]) -> String {
        self.monitor
            .run(&[&["admin"], words].concat())
            .expect(0, "")
            .out
            .trim()
            .to_owned()
    }

    #[track_caller]
    fn enrol(&self, node: &Node, organisation: &str) {
        let token = self.admin(&["invite", &node.name, "--organisation", organisation]);
        node.run(&["join", &token]).expect(0, "has joined");
    }

    fn operator_of(&self, organisation: &str) -> Console {
        let token = self.admin(&[
            "token",
            organisation,
            "--role",
            "operator",
            "--organisation",
            organisation,
        ]);
        Console {
            token,
            ..self.console.clone()
        }
    }

    /// The running console, with the token of one from before the monitor's restart.
    fn as_seen_with(&self, earlier: &Console) -> Console {
        Console {
            token: earlier.token.clone(),
            ..self.console.clone()
        }
    }

    #[track_caller]
    fn wait_request(&self, share: &str, node: &Node, state: &str) {
        self.console
            .wait_for(&format!("/requests?share={share}"), |all| {
                all.as_array()
                    .unwrap()
                    .iter()
                    .any(|one| one["node"] == node.name && one["state"] == state)
            });
    }

    #[track_caller]
    fn approve(&self, share: &str, node: &Node) {
        self.wait_request(share, node, "awaiting approval");
        self.admin(&["approve", share, &node.name]);
    }
}

#[track_caller]
fn wait_states(node: &Node, states: &[&str]) {
    node.wait_status(&format!("the states {states:?}"), |status| {
        status["subscriptions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| &one["state"])
            .eq(states)
    });
}

const APPROVED: &str = "access = 'approved'";
const ALL: &str = "SELECT v FROM t ORDER BY id";

/// An owner with a folder, a table and a mailbox, and another organisation's node. Neither runs yet.
struct Parties {
    src: Mailbox,
    dst: Mailbox,
    from: Database,
    to: Database,
    grid: String,
    rain: String,
}

impl Parties {
    fn new(world: &World, node_keys: &str, access: &str) -> Self {
        let (from, to) = (
            Database::new(world, Engine::Postgres, "from"),
            Database::new(world, Engine::Sqlite, "to"),
        );
        from.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'first-row-value')");
        let (src, dst) = (world.mailbox("src", ""), world.mailbox("dst", ""));
        let folder =
            format!("{access}\ntitle = '雷达拼图 radar mosaic'\ncategory = 'weather/radar'");
        let table = format!(
            "[[share]]\nname = 'rain'\ndatabase = '{}'\ntables = ['t']\n{access}",
            from.url
        );
        src.configure(&src.config(
            &(sharing(&format!("{node_keys}\n{LIVELY}"), &folder) + &table),
            "",
        ));
        src.run(&["capture", "install"]).expect(0, "");
        src.out().write("first-folder/first-name", "first-content");
        let table = format!("[[subscribe]]\nfrom = 'src@.rain'\ndatabase = '{}'", to.url);
        dst.configure(&dst.config(&format!("{LIVELY}{}{table}", subscribing(MIRROR)), ""));
        let [grid, rain] = ["grid", "rain"].map(|share| format!("{}.{share}", src.name));
        Self {
            src,
            dst,
            from,
            to,
            grid,
            rain,
        }
    }

    fn joined(mut self, post: &Post) -> Self {
        post.enrol(&self.src, "owners");
        post.enrol(&self.dst, "others");
        self.src = self.src.opened();
        post.console
            .wait_for("/catalogue", |found| found["entries"][1].is_object());
        self.dst = self.dst.opened();
        self
    }

    fn approved(self, post: &Post) -> Self {
        [&self.grid, &self.rain]
            .iter()
            .for_each(|share| post.approve(share, &self.dst));
        self.dst.inbox().wait_to_equal(&self.src.out());
        self.to.wait_for(ALL, &["first-row-value"]);
        self
    }

    /// Writes a small file, a large one, a row and a letter.
    fn write(&self, id: u32) {
        self.src
            .out()
            .write(format!("later-folder/later-name-{id}"), "later-content");
        self.src.out().write(
            format!("large-{id}"),
            [&noise(1, 300 * KIB)[..], b"large-content", &noise(2, KIB)].concat(),
        );
        self.from
            .run(&format!("INSERT INTO t VALUES ({id}, 'later-row-value')"));
        self.src
            .write_to(&self.dst, &format!("letter-{id}"), "letter-content");
    }

    #[track_caller]
    fn assert_flowing(&self, id: u32) {
        self.write(id);
        self.dst.inbox().wait_to_equal(&self.src.out());
        self.to.wait_for(ALL, &self.from.run(ALL));
        self.dst
            .tray("IN")
            .wait_for(&format!("letter-{id}"), "letter-content");
    }

    /// Once `dst` knows that it has lost both shares, only a letter still reaches it.
    #[track_caller]
    fn assert_stopped(&self, id: u32) {
        wait_states(&self.dst, &["unapproved"; 2]);
        let before = (self.dst.inbox().names(), self.to.run(ALL));
        self.write(id);
        self.dst
            .tray("IN")
            .wait_for(&format!("letter-{id}"), "letter-content");
        self.src.wait_status("all to be announced", |status| {
            status["shares"]
                .as_array()
                .unwrap()
                .iter()
                .all(|one| one["backlog"] == 0 && one["subscribers"] == json!([]))
        });
        assert_eq!((self.dst.inbox().names(), self.to.run(ALL)), before);
    }
}
