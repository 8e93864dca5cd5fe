//! What the agent says about itself.

use std::time::Duration;

use guestd_proto::{
    MAX_SOURCE_BYTES,
    v1::{AgentLimits, InfoResponse},
};
use tokio::time::timeout;

use crate::{agent::Agent, machine, user};

/// Only a call in the agent's first moments waits at all.
const SURVEY_WAIT: Duration = Duration::from_secs(2);

impl Agent {
    pub async fn info(&self, is_brief: bool) -> InfoResponse {
        let details = if is_brief { InfoResponse::default() } else { self.details().await };
        let registry = self.registry.lock();
        InfoResponse {
            version: env!("CARGO_PKG_VERSION").into(),
            instance_id: registry.instance_id.clone(),
            running_commands: registry.running_count() as u32,
            idle_ms: registry.idle_time().as_millis() as u64,
            user: self.user.clone(),
            workdir: self.workdir.to_string_lossy().into(),
            checkpoint: Some(registry.checkpoint()),
            ..details
        }
    }

    async fn details(&self) -> InfoResponse {
        let _ = timeout(SURVEY_WAIT, self.surveyed.clone().changed()).await;
        let limits = &self.config.limits;
        let (log_bytes_per_command, log_bytes_total) = self.logs.limits();
        InfoResponse {
            runtimes: self.usable_runtimes(),
            limits: Some(AgentLimits {
                source_bytes: MAX_SOURCE_BYTES as u64,
                records: limits.records as u64,
                log_bytes_per_command,
                log_bytes_total,
                commands: limits.commands as u64,
                streams: limits.streams as u64,
                connections: limits.connections as u64,
                contexts: limits.contexts as u64,
            }),
            features: self.features(),
            warnings: self.warnings(),
            health: Some(machine::health(&self.workdir)),
            ..InfoResponse::default()
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let cgroups = self.cgroup_problem.as_ref().map(|problem| {
            format!(
                "no cgroups ({problem}): Kill reaches only the process group and the descendants \
                 that can be found, and limits are refused"
            )
        });
        let storage = self.storage_problem().map(|problem| {
            let path = self.config.state_dir.display();
            format!("cannot write to {path} ({problem}): history and logs are kept in memory only")
        });
        cgroups.into_iter().chain(storage).collect()
    }

    fn features(&self) -> Vec<String> {
        let cgroups = self.trees.cgroups();
        let has = |controller| cgroups.is_some_and(|root| root.has(controller));
        let features = [
            ("cgroup", cgroups.is_some()),
            ("memory_limit", has("memory")),
            ("cpu_limit", has("cpu")),
            ("pids_limit", has("pids")),
            (
                "peak_memory",
                has("memory") && cgroups.is_some_and(|root| root.reports_peak_memory()),
            ),
            ("switch_user", user::can_switch()),
            ("stored_history", self.storage_problem().is_none()),
        ];
        features.into_iter().filter(|&(_, works)| works).map(|(name, _)| name.into()).collect()
    }

    fn storage_problem(&self) -> Option<String> {
        let registry = self.registry.lock();
        self.state_dir
            .problem
            .as_ref()
            .or(registry.history.write_failure())
            .map(ToString::to_string)
    }
}
