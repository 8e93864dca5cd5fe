//! Interpreters that stay alive between commands.

mod languages;
mod life;
mod stopping;

use guestd_client::{Client, Command, Output, Record};
use guestd_tests::{Agent, eventually};

/// An agent with the context `c` in one version of one interpreter.
struct Kernel {
    client: Client,
    runtime: &'static str,
    agent: Agent,
}

impl Kernel {
    /// `version` is one of the conda environments that scripts/test installs, or empty for the
    /// system's own interpreter.
    async fn start(runtime: &'static str, version: &str, config: &str) -> Self {
        let mut path = "/usr/local/bin:/usr/bin:/bin".to_owned();
        if !version.is_empty() {
            path = format!("{}:{path}", guestd_tests::conda_programs(version));
        }
        let agent = Agent::with_config(&format!("{config}\n[defaults.env]\nPATH = {path:?}"));
        println!("{runtime} {version}");
        Self { client: agent.client().await, runtime, agent }
    }

    async fn python() -> Self {
        Self::start("PYTHON", "", "").await
    }

    fn snippet(&self, source: &str) -> Command {
        Command::source(source).runtime(self.runtime).context("c")
    }

    /// The first of two sources for Python, the second for Node.
    fn pick<'a>(&self, python: &'a str, node: &'a str) -> &'a str {
        if self.runtime == "PYTHON" { python } else { node }
    }

    async fn output(&self, command: Command) -> (String, String, Record) {
        let Output { stdout, stderr, record, .. } = self.client.output(command).await.unwrap();
        (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap(), record)
    }

    async fn run(&self, source: &str) -> (String, String, Record) {
        self.output(self.snippet(source)).await
    }

    /// The stdout of a snippet that must succeed and write no stderr.
    async fn ok(&self, source: &str) -> String {
        let (stdout, stderr, record) = self.run(source).await;
        assert_eq!((&*stderr, record.exit_code), ("", Some(0)), "{source}: {record:?}");
        stdout
    }

    /// Starts a snippet and returns its id once it has written to stdout.
    async fn begin(&self, source: &str) -> String {
        let id = self.client.start(self.snippet(source)).await.unwrap().id;
        let has_written = async || self.client.get(&id).await.unwrap().stdout_bytes > 0;
        eventually("the snippet runs", has_written).await;
        id
    }

    /// The next snippet must be refused for `cause`, and the one after it must start afresh.
    async fn assert_told(&self, cause: &str) {
        let told = self.snippet("'ran'").id(guestd_proto::random_id());
        for _ in ["asked", "asked again"] {
            let (stdout, _, record) = self.output(told.clone()).await;
            assert_eq!((&*stdout, record.errno, record.exit_code), ("", Some(131), None));
            assert!(record.error.contains("state of context c is gone"), "{record:?}");
            assert!(record.error.contains(cause), "{record:?}");
        }
        let is_empty = self.pick("int('x' not in globals())", "+(typeof x === 'undefined')");
        assert_eq!(self.ok(is_empty).await, "1\n");
    }
}

async fn pythons() -> [Kernel; 2] {
    [Kernel::python().await, Kernel::start("PYTHON", "python-3.8", "").await]
}

async fn nodes() -> [Kernel; 3] {
    let node = |version| Kernel::start("NODE", version, "");
    [node("node-26").await, node("node-18.19").await, node("node-22").await]
}

async fn all() -> impl Iterator<Item = Kernel> {
    pythons().await.into_iter().chain(nodes().await)
}
