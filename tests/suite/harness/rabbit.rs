//! A RabbitMQ of a test's own, for tests that stop it or change its settings.

use std::process::Command;

pub(crate) struct Rabbit {
    folder: tempfile::TempDir,
    settings: &'static [&'static str],
    pub(crate) url: String,
}

impl Rabbit {
    pub(crate) fn start(settings: &'static [&'static str]) -> Self {
        Self::start_by("start", settings)
    }

    /// RabbitMQ 4, which refuses what 4.2.6 and 4.3.0 refuse. The test must have `rabbitmq_4` in its name.
    pub(crate) fn start_strict_4() -> Self {
        const DENIED_IN_4_3: &[&str] = &[
            "deprecated_features.permit.transient_nonexcl_queues = false",
            "deprecated_features.permit.global_qos = false",
        ];
        let rabbit = Self::start_by("start-4", DENIED_IN_4_3);
        let source = super::repository().join("tests/strict_passive.erl");
        let install = format!(
            r#"{{ok, Module, Code}} = compile:file("{}", [binary, report]),
            {{module, Module}} = code:load_binary(Module, "", Code),
            ok = rabbit_registry:register(channel_interceptor, <<"strict passive">>, Module)."#,
            source.display()
        );
        rabbit.control(&["eval", &install]);
        rabbit
    }

    fn start_by(action: &str, settings: &'static [&'static str]) -> Self {
        let mut rabbit = Self {
            folder: tempfile::tempdir().unwrap(),
            settings,
            url: String::new(),
        };
        rabbit.url = rabbit.script(action, settings).trim().to_owned();
        rabbit
    }

    /// Whether [`Self::start`] gives RabbitMQ 4 too.
    pub(crate) fn is_always_version_4() -> bool {
        std::env::var_os("TOWPATH_TEST_RABBITMQ_4").is_some_and(|value| !value.is_empty())
    }

    /// One of its files, such as `ca.pem`.
    pub(crate) fn file(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// The host and port of its amqps listener.
    pub(crate) fn secure_address(&self) -> String {
        let ports = std::fs::read_to_string(self.file("ports")).unwrap();
        format!("localhost:{}", ports.split(' ').nth(1).unwrap())
    }

    /// Another node of this one's cluster.
    pub(crate) fn add_node(&self) -> Self {
        let mut rabbit = Self {
            folder: tempfile::tempdir().unwrap(),
            settings: &[],
            url: String::new(),
        };
        rabbit.url = rabbit
            .script("join", &[self.folder.path().to_str().unwrap()])
            .trim()
            .to_owned();
        rabbit
    }

    pub(crate) fn address(&self) -> &str {
        self.url.split(['@', '/']).nth(3).unwrap()
    }

    /// As its cluster knows it.
    pub(crate) fn name(&self) -> String {
        format!(
            "rabbit-{}@localhost",
            self.address().split_once(':').unwrap().1
        )
    }

    pub(crate) fn kill(&self) {
        self.script("kill", &[]);
    }

    /// It must not be running.
    pub(crate) fn lose_data(&self) {
        std::fs::remove_dir_all(self.folder.path().join("data")).unwrap();
    }

    pub(crate) fn stop(&self) {
        self.script("stop", &[]);
    }

    pub(crate) fn start_again(&self) {
        self.script("start", self.settings);
    }

    pub(crate) fn control(&self, arguments: &[&str]) -> String {
        self.script("ctl", arguments)
    }

    /// Runs a shell script in which `rabbitmqctl` controls this broker.
    pub(crate) fn shell(&self, script: &str) {
        let script = format!("rabbitmqctl() {{ \"$SCRIPT\" ctl \"$DIR\" \"$@\"; }}\n{script}");
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", &script])
            .env("SCRIPT", super::repository().join("tests/rabbitmq"))
            .env("DIR", self.folder.path());
        let output = shell.output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    fn script(&self, action: &str, arguments: &[&str]) -> String {
        super::script("rabbitmq", action, self.folder.path(), arguments).unwrap()
    }
}

impl Drop for Rabbit {
    fn drop(&mut self) {
        self.stop();
    }
}

/// On the RabbitMQ that all tests share.
pub(super) fn add_virtual_host(name: &str) {
    let code = format!(
        r#"rabbit_vhost:add(<<"{name}">>, <<>>), A = <<".*">>,
        rabbit_auth_backend_internal:set_permissions(<<"guest">>, <<"{name}">>, A, A, A, <<>>)."#
    );
    super::script(
        "rabbitmq",
        "eval",
        super::setting("TOWPATH_TEST_RABBITMQ").as_ref(),
        &[&code],
    )
    .unwrap();
}
