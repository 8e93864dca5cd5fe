//! What can go wrong with a sandbox.

use std::{fmt, path::PathBuf};

use serde::Serialize;

use super::State;
use crate::{image::ImageError, qemu::QemuError, tool::ToolError};

/// A sandbox could not be found, made, started or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SandboxError {
    /// A call to the agent, a sync or a local file failed.
    #[error(transparent)]
    Client(#[from] crate::Error),
    /// The image could not be found or built.
    #[error(transparent)]
    Image(#[from] ImageError),
    /// The VM did not boot or stop.
    #[error(transparent)]
    Qemu(#[from] QemuError),
    /// A host program is missing or has failed.
    #[error(transparent)]
    Tool(#[from] ToolError),
    /// The project's or the user's config is wrong. The text says where.
    #[error("{0}")]
    Config(String),
    /// There is no such sandbox, or no longer.
    #[error("{0}")]
    NotFound(String),
    /// The sandbox takes no commands now.
    #[error("sandbox did not reach RUNNING state: {name} is {state}; {}", state.remedy(name))]
    NotRunning {
        /// Its name.
        name: String,
        /// Its state.
        state: State,
    },
    /// A task of the setup failed.
    #[error("{0}")]
    Task(Box<TaskFailure>),
    /// The provider could not do its part.
    #[error("{0}")]
    Provider(String),
    /// Someone stopped the sandbox while it was being set up.
    #[error("the sandbox stopped during its setup; run the command again to start over")]
    Interrupted,
}

/// All that is needed to repair a failed setup.
#[derive(Clone, Debug, Serialize)]
pub struct TaskFailure {
    /// The task's key.
    pub task: String,
    /// What it ran.
    pub command: String,
    /// Its exit code, if it exited.
    pub exit_code: Option<i32>,
    /// How it ended, in words.
    pub result: String,
    /// The end of its output, without secrets.
    pub output: String,
    /// The config file.
    pub config: PathBuf,
    /// Where the task is defined in it.
    pub line: u64,
    /// The only files that it could see, if it has a filter.
    pub filter: Option<Vec<String>>,
}

impl fmt::Display for TaskFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indented = |text: &str| text.trim_end().replace('\n', "\n    ");
        writeln!(f, "setup failed in task {}", self.task)?;
        writeln!(f, "config: {}:{}", self.config.display(), self.line)?;
        writeln!(f, "command: {}", indented(&self.command))?;
        writeln!(f, "result: {}", self.result)?;
        if let Some(filter) = &self.filter {
            writeln!(f, "it sees only the files in its filter: [{}]", filter.join(", "))?;
        }
        match self.output.trim_end() {
            "" => write!(f, "it printed nothing"),
            output => write!(f, "its output ends:\n    {}", indented(output)),
        }
    }
}

impl From<guestd_worktree::Error> for SandboxError {
    fn from(error: guestd_worktree::Error) -> Self {
        Self::Client(error.into())
    }
}

impl SandboxError {
    /// A stable name for the kind of error, as in `guestctl --output json`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Client(error) => error.kind(),
            Self::Config(_) => "config",
            Self::NotFound(_) => "not_found",
            Self::NotRunning { .. } | Self::Interrupted => "not_running",
            Self::Task(_) => "setup_failed",
            Self::Image(_) | Self::Qemu(_) | Self::Tool(_) | Self::Provider(_) => "provider",
        }
    }

    /// The message with those of its causes.
    pub(super) fn explained(&self) -> String {
        let causes = std::iter::successors(Some(self as &dyn std::error::Error), |e| (*e).source());
        causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
    }
}
