//! Who runs a process, where, and with which variables and restrictions.

use std::{
    cell::Cell,
    ffi::{CString, OsStr},
    fs, io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use guestd_proto::v1::RuntimeInfo;
use nix::errno::Errno;

use super::{Request, environment::Environment};
use crate::{
    agent::Agent,
    error::{Error, Result, excerpt},
    process::{self, Child, Plan, SpawnError, Tree},
    runtime::{Launcher, Runtime, find_program},
    user::{self, User},
};

pub struct Setting<'a> {
    pub agent: &'a Agent,
    pub user: User,
    pub cwd: PathBuf,
    pub env: Environment,
    pub no_new_privileges: bool,
    /// See [`Plan::is_alone`].
    pub is_alone: bool,
}

impl<'a> Setting<'a> {
    /// An empty `user` or `cwd` is the agent's default.
    pub fn new(agent: &'a Agent, user: &str, cwd: &str) -> Result<Self> {
        let user = User::find(if user.is_empty() { &agent.user } else { user })?;
        let cwd = agent.workdir.join(cwd).components().collect();
        let mut env = Environment::of(&user);
        env.extend(&agent.config.defaults.env);
        Ok(Self { agent, user, cwd, env, no_new_privileges: false, is_alone: false })
    }

    /// Applies the rest of `request`. Blocks. The directory is checked when the program is found.
    pub fn complete(
        &mut self,
        tree: &Tree,
        request: &Request,
        runtime: Option<&Runtime>,
    ) -> Result<()> {
        let (agent, run) = (self.agent, &request.run);
        self.no_new_privileges = run.no_new_privileges;
        if run.terminal.is_some() {
            self.env.extend([("TERM", "xterm-256color")]);
        }
        if request.login {
            self.check_directory()?;
            self.log_in(tree, runtime.is_some_and(|runtime| runtime.name == "SHELL"))?;
            self.env.extend(&agent.config.defaults.env);
        }
        self.env.extend(&run.env);
        Ok(())
    }

    pub fn check_directory(&self) -> Result<()> {
        self.inside(|| ())
    }

    /// Runs `work` with the user's rights to files, if those let the user into the directory.
    fn inside<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        // The dot makes the kernel check that it is a directory which the user may enter.
        let done = self.user.act_as(|| fs::metadata(self.cwd.join(".")).map(|_| work()))?;
        done.map_err(|error| Error::Invalid(format!(
            "{} cannot enter the working directory {:?}: {}; create it, or name another as `cwd`",
            self.user.name,
            excerpt(&self.cwd.to_string_lossy()),
            errno_of(&error).desc()
        )))
    }

    /// Looks on this setting's PATH, seeing what its user can see.
    pub fn find(&self, program: &str) -> Result<Option<PathBuf>> {
        self.inside(|| find_program(program, self.env.path(), &self.cwd))
    }

    pub fn choose_launcher<'r>(
        &self,
        runtime: &'r Runtime,
        tree: &Tree,
    ) -> Result<(&'r Launcher, PathBuf)> {
        let ask = |program: &Path| {
            let answer = self.capture(tree, program, &["--version"]).ok()?;
            String::from_utf8(answer).ok()
        };
        let refusal = Cell::new(None);
        let find =
            |program: &str| self.find(program).map_err(|error| refusal.set(Some(error))).ok()?;
        let chosen = self.agent.versions.choose(runtime, find, ask);
        chosen.ok_or_else(|| refusal.take().unwrap_or_else(|| runtime.missing()))
    }

    pub fn spawn(
        &self,
        tree: &Tree,
        program: &Path,
        argv: &[impl AsRef<OsStr>],
        stdio: [BorrowedFd<'_>; 3],
        terminal: bool,
    ) -> Result<Child, SpawnError> {
        let c_string = |text: &OsStr| {
            CString::new(text.as_bytes())
                .map_err(|_| SpawnError { step: "pass a NUL", errno: Errno::EINVAL })
        };
        let cgroup = tree
            .open_cgroup()
            .map_err(|error| SpawnError { step: "open the cgroup", errno: errno_of(&error) })?;
        let mut own = Environment::default();
        own.extend(tree.marker());
        own.extend([("PWD", &self.cwd)]);
        process::spawn(&Plan {
            program: &c_string(program.as_os_str())?,
            argv: &argv
                .iter()
                .map(|word| c_string(word.as_ref()))
                .collect::<Result<Vec<_>, _>>()?,
            env: &self.env.entries(&own),
            cwd: &c_string(self.cwd.as_os_str())?,
            stdio,
            terminal,
            user: user::can_switch().then_some(&self.user),
            cgroup: cgroup.as_ref().map(AsFd::as_fd),
            no_new_privileges: self.no_new_privileges,
            drop_oom_shield: self.agent.is_oom_shielded,
            is_alone: self.is_alone,
        })
    }
}

impl Agent {
    /// The runtimes that a request with no settings of its own could use. Starts no process.
    pub fn usable_runtimes(&self) -> Vec<RuntimeInfo> {
        let mut env = Environment::default();
        env.extend(&self.config.defaults.env);
        let find = |program: &str| find_program(program, env.path(), Path::new("/"));
        let describe = |runtime: &Runtime| {
            let (_, program) = self.versions.choose(runtime, find, |_| None)?;
            let program = program.to_string_lossy().into();
            Some(RuntimeInfo {
                name: runtime.name.clone(),
                aliases: runtime.aliases.clone(),
                program,
            })
        };
        self.runtimes.all().iter().filter_map(describe).collect()
    }

    /// Asks interpreters for their version where that decides if they are usable. Blocks.
    pub fn survey_runtimes(&self) -> Result<()> {
        let setting = Setting::new(self, "", "/")?;
        let tree = self.trees.create(&Default::default())?;
        for runtime in self.runtimes.all() {
            let _ = setting.choose_launcher(runtime, &tree);
        }
        self.trees.discard(tree);
        Ok(())
    }
}

fn errno_of(error: &io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EINVAL, Errno::from_raw)
}
