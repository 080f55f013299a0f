//! TLS to databases, on servers that take no plain connection and whose authority nobody knows.

use std::fs;

use super::*;

const UNTRUSTED: &str = "UnknownIssuer";

/// A server with the table `t`.
struct Secured {
    database: Database,
    servers: Servers,
    world: World,
}

impl Secured {
    fn start(engine: Engine) -> Self {
        let (servers, database) = Servers::start_with_tls(engine);
        database.run(&filled(engine, 3));
        Self {
            database,
            servers,
            world: World::apart(),
        }
    }

    fn url(&self, options: &str) -> String {
        format!("{}?{options}", self.database.url)
    }

    /// A node that has the certificates in its folder `tls`.
    fn node(&self, role: &str, config: &str) -> Node {
        let node = self.world.node(role, config);
        for name in ["ca.pem", "server.pem", "server.key"] {
            node.folder("tls")
                .write(name, fs::read(self.servers.tls_file(name)).unwrap());
        }
        node
    }

    /// `spellings` each ask for the server's certificate to be verified.
    fn copy_verifies_the_server(&self, spellings: &[&str]) {
        let mut user = self.node("user", "");
        let copy =
            |user: &Node, url: &str| user.run(&["copy", url, "sqlite://copy.db", "--table", "t"]);
        copy(&user, &self.url("")).expect(0, "3 rows read");
        copy(&user, &self.url("sslmode=require")).expect(0, "3 rows read");
        copy(&user, &self.url("ssl=false")).expect(1, "cannot open the source database");
        copy(&user, &self.url("ssl-mdoe=verify-full")).expect(1, "did you mean");
        for spelling in spellings {
            copy(&user, &self.url(spelling)).expect(1, UNTRUSTED);
            copy(&user, &self.url(&format!("{spelling}&ssl_ca=tls/ca.pem")))
                .expect(0, "3 rows read");
        }

        let by_other_name = |mode| {
            self.url(&format!("sslmode={mode}&ssl-ca=tls/ca.pem"))
                .replace("127.0.0.1", "localhost")
        };
        copy(&user, &by_other_name("verify-ca")).expect(0, "3 rows read");
        copy(&user, &by_other_name("verify-full")).expect(1, "not valid for name");

        self.database.run(match self.database.engine {
            Postgres => "CREATE ROLE certified LOGIN; GRANT SELECT ON t TO certified",
            _ => "CREATE USER certified@localhost REQUIRE X509; GRANT SELECT ON t TO certified@localhost",
        });
        let mut certified = url::Url::parse(&self.url("sslmode=require")).unwrap();
        certified.set_username("certified").unwrap();
        copy(&user, certified.as_str()).expect(1, "cannot open the source database");
        copy(
            &user,
            &format!("{certified}&sslcert=tls/server.pem&sslkey=tls/server.key"),
        )
        .expect(0, "3 rows read");

        // That variable names the system's authorities.
        user.entry.push("SSL_CERT_FILE=tls/ca.pem".into());
        for spelling in spellings.iter().chain(&["sslrootcert=system"]) {
            copy(&user, &self.url(spelling)).expect(0, "3 rows read");
        }
    }

    /// The share trusts `ca_file`, and the subscription a file that its URL names.
    fn rows_flow(&self) {
        let share = format!(
            "[[share]]\nname = 'rain'\ndatabase = '{}'\ntables = ['t']",
            self.url("ssl=true")
        );
        let mut src = self.node("src", &share);
        src.run(&["capture", "install"]).expect(1, UNTRUSTED);
        src.configure(&format!("ca_file = 'tls/ca.pem'\n{share}"));
        src.run(&["capture", "install"]).expect(0, "");
        src.start();

        let url = self.url("sslmode=verify-full&sslrootcert=tls/ca.pem");
        let subscription = format!(
            "[[subscribe]]\nfrom = 'src@.rain'\ndatabase = '{url}'\ntables.t.into = 'mirror'"
        );
        let mut dst = self.node("dst", &subscription);
        // From another folder, the path still starts at the config's.
        towpath(&self.world.path(""), &["check", "-c", "dst/towpath.toml"]).expect(0, "");
        dst.start();
        dst.wait_in_sync();
        self.database.run("UPDATE t SET v = id");
        self.database
            .wait_for("SELECT * FROM mirror ORDER BY id", &["1|1", "2|2", "3|3"]);
        dst.run(&["verify"]).expect(0, "3 rows, no difference");
    }

    /// `section` lacks only its `database`. An offer fails another check, as its node has joined no monitor.
    fn check_needs_ca_file(&self, section: &str) {
        let config = |options| format!("{section}\ndatabase = '{}'", self.url(options));
        let node = self.node("checked", &config("sslMode=VERIFY_IDENTITY"));
        node.run(&["check"]).expect(1, UNTRUSTED);
        node.configure(&format!(
            "ca_file = 'tls/ca.pem'\n{}",
            config("sslMode=VERIFY_IDENTITY")
        ));
        let said = node.run(&["check"]).out;
        assert!(
            said.lines()
                .any(|line| line.starts_with("ok") && line.contains(&self.database.url)),
            "{said}"
        );
        node.configure(&config("sslMod=VERIFY_IDENTITY"));
        node.run(&["check"]).expect(2, "`sslMod` is unknown");
    }
}

const OFFER: &str = "[[offer]]\nname = 'inbox'";
const LEDGER: &str = "[monitor]\nlisten = '127.0.0.1:0'";

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn postgres_is_reached_by_tls() {
    let secured = Secured::start(Postgres);
    secured.copy_verifies_the_server(&["sslmode=verify-full", "sslmode=verify-ca", "ssl=true"]);
    secured.rows_flow();
    secured.check_needs_ca_file(OFFER);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn mariadb_is_reached_by_tls() {
    let secured = Secured::start(MariaDb);
    secured.copy_verifies_the_server(&[
        "sslMode=verify-full",
        "ssl-verify-server-cert",
        "tls=true",
    ]);
    secured.rows_flow();
    secured.check_needs_ca_file(LEDGER);
}

#[test]
#[ignore = "needs RabbitMQ and MySQL: run tests/run"]
fn mysql_is_reached_by_tls() {
    let secured = Secured::start(MySql);
    secured.copy_verifies_the_server(&[
        "ssl-mode=VERIFY_IDENTITY",
        "useSSL=true&verifyServerCertificate=true",
    ]);
    secured.rows_flow();
    secured.check_needs_ca_file(LEDGER);
}
