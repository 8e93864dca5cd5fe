//! The agent's state. What it does with it is in the modules that are named for the job.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::Context;
use nix::sys::{
    resource::{Resource, getrlimit, setrlimit},
    stat::{Mode, umask},
};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    apps::Apps,
    command::{Launchers, Registry, stdio::Pipes},
    config::Config,
    context::Contexts,
    history::History,
    output::Store,
    process::{CgroupRoot, Trees, sys},
    rest::Rest,
    runtime::{Runtimes, Scratch, Versions},
    state_dir::StateDir,
    token::Token,
    user::{self, User},
};

const DEFAULT_USER: &str = "buddy";
const DEFAULT_WORKDIR: &str = "/buddy";
/// For the agent and, by inheritance, for commands. Far more makes programs that close every
/// descriptor slow.
const OPEN_FILES: u64 = 65_536;
const MOST_OPEN_FILES: u64 = 524_288;
/// Its pipes, pidfd, CPU counter and log files, and its caller's connection.
const FILES_PER_COMMAND: u64 = 10;

pub struct Agent {
    pub config: Config,
    /// Who runs commands, and where, unless a request says otherwise.
    pub user: String,
    pub workdir: PathBuf,
    pub token: Option<Token>,
    pub runtimes: Runtimes,
    pub versions: Versions,
    /// Closes once `versions` knows the interpreters on the default PATH.
    pub surveyed: watch::Receiver<()>,
    pub scratch: Scratch,
    pub trees: Arc<Trees>,
    pub pipes: Pipes,
    /// Why there are no cgroups, if there are none.
    pub cgroup_problem: Option<String>,
    pub state_dir: StateDir,
    pub logs: Arc<Store>,
    pub registry: Mutex<Registry>,
    pub launchers: Arc<Launchers>,
    pub apps: Apps,
    pub contexts: Contexts,
    pub rest: Rest,
    pub is_oom_shielded: bool,
    /// The `request_id` of the latest Resume.
    pub last_resume: Mutex<String>,
}

impl Agent {
    /// Takes over the state directory and brings its history back.
    pub fn open(mut config: Config) -> anyhow::Result<Arc<Self>> {
        umask(Mode::from_bits_truncate(0o022));
        let open_files = raise_file_limit();
        config.limits.commands =
            config.limits.commands.min((open_files / FILES_PER_COMMAND) as usize);
        let (user, workdir) = default_user(&config)?;
        let token = config.token_file.as_deref().map(Token::read).transpose()?;

        let state_dir = StateDir::open(&config.state_dir)?;
        let limits = &config.limits;
        let history =
            History::open(state_dir.history.clone(), limits.records, limits.record_bytes.as_u64())?;
        let logs = Store::new(
            state_dir.logs.clone(),
            limits.log_bytes_per_command.as_u64(),
            limits.log_bytes_total.as_u64(),
        );
        let (cgroups, cgroup_problem) =
            match config.cgroups.then(|| CgroupRoot::open(&state_dir.agent_name)) {
                Some(Ok(root)) => (Some(root), None),
                Some(Err(error)) => (None, Some(error.to_string())),
                None => (None, Some("turned off in the config".into())),
            };
        let (surveying, surveyed) = watch::channel(());
        let agent = Arc::new(Self {
            user: user.name,
            workdir,
            token,
            runtimes: Runtimes::new(&config.runtimes),
            versions: Versions::default(),
            surveyed,
            scratch: Scratch::new(&state_dir.agent_name),
            trees: Arc::new(Trees::new(cgroups)),
            pipes: Pipes::default(),
            cgroup_problem,
            state_dir,
            logs: Arc::new(logs),
            registry: Mutex::new(Registry::new(history)),
            launchers: Launchers::new(),
            apps: Apps::default(),
            contexts: Contexts::new(&config.state_dir),
            rest: Rest::default(),
            is_oom_shielded: shield_from_oom_killer(),
            last_resume: Mutex::default(),
            config,
        });
        let cgroup = agent.trees.cgroups().map(|root| root.path().to_string_lossy());
        let (name, version) = (&agent.state_dir.agent_name, env!("CARGO_PKG_VERSION"));
        tracing::info!(version, name, user = agent.user, cgroup = cgroup.as_deref(), "starting");
        agent.contexts.recover(&agent);
        agent.recover();
        let resting = agent.clone();
        tokio::spawn(async move { resting.rest.seek(&resting.trees).await });

        // This also leaves a thread in the pool, for when a fork bomb lets us make no more.
        let surveyor = agent.clone();
        tokio::task::spawn_blocking(move || {
            if let Err(error) = surveyor.survey_runtimes() {
                tracing::warn!(%error, "cannot look for runtimes");
            }
            surveyor.trees.stock_up(0);
            sys::release_code();
            drop(surveying);
        });
        Ok(agent)
    }
}

/// Who runs commands by default, and where.
pub fn default_user(config: &Config) -> anyhow::Result<(User, PathBuf)> {
    let user = if user::can_switch() {
        User::find(config.user.as_deref().unwrap_or(DEFAULT_USER))
            .context("guestd never falls back to root; check --user")?
    } else {
        let own = User::of_agent();
        tracing::warn!(
            user = own.name,
            "started without root: commands run as the agent's own user"
        );
        own
    };
    let workdir = config.workdir.clone().unwrap_or_else(|| match &*user.name {
        DEFAULT_USER => DEFAULT_WORKDIR.into(),
        _ => user.home.clone(),
    });
    Ok((user, workdir))
}

fn raise_file_limit() -> u64 {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    [hard.max(MOST_OPEN_FILES), hard]
        .into_iter()
        .find(|&hard| setrlimit(Resource::RLIMIT_NOFILE, OPEN_FILES.min(hard), hard).is_ok())
        .map_or(soft, |hard| OPEN_FILES.min(hard))
}

/// Says whether the agent is shielded, by itself or by whoever started it.
fn shield_from_oom_killer() -> bool {
    const SCORE: &str = "/proc/self/oom_score_adj";
    let _ = fs::write(SCORE, "-1000");
    fs::read_to_string(SCORE).is_ok_and(|score| score.starts_with('-'))
}
