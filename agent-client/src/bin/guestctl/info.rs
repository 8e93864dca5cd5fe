//! `guestctl info`

use bytesize::ByteSize;
use clap::Args;
use serde_json::{Value, json};

use crate::{global::Global, table};

#[derive(Args)]
pub struct Info {
    target: String,
}

impl Info {
    pub async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        let info = global.connect(&self.target).await?.info().await?;
        global.print(|| as_json(&info), || as_text(&info))?;
        Ok(0)
    }
}

fn as_json(info: &guestd_client::Info) -> Value {
    let (limits, health) =
        (info.limits.unwrap_or_default(), info.health.clone().unwrap_or_default());
    let runtimes = info.runtimes.iter();
    let runtimes = runtimes.map(
        |found| json!({"name": found.name, "aliases": found.aliases, "program": found.program}),
    );
    json!({
        "version": info.version,
        "instance_id": info.instance_id,
        "user": info.user,
        "workdir": info.workdir,
        "runtimes": runtimes.collect::<Value>(),
        "features": info.features,
        "warnings": info.warnings,
        "running_commands": info.running_commands,
        "idle_ms": info.idle_ms,
        "limits": {
            "source_bytes": limits.source_bytes,
            "records": limits.records,
            "log_bytes_per_command": limits.log_bytes_per_command,
            "log_bytes_total": limits.log_bytes_total,
            "commands": limits.commands,
            "streams": limits.streams,
            "connections": limits.connections,
            "contexts": limits.contexts,
        },
        "health": {
            "memory_total_bytes": health.memory_total_bytes,
            "memory_available_bytes": health.memory_available_bytes,
            "disk_total_bytes": health.disk_total_bytes,
            "disk_available_bytes": health.disk_available_bytes,
            "load_average": health.load_average,
            "cpus": health.cpus,
            "kernel": health.kernel,
        },
    })
}

fn as_text(info: &guestd_client::Info) -> String {
    let (limits, health) =
        (info.limits.unwrap_or_default(), info.health.clone().unwrap_or_default());
    let free =
        |available, total| format!("{} free of {}", table::size(available), table::size(total));
    let load: Vec<_> = health.load_average.iter().map(|load| format!("{load:.2}")).collect();
    let mut rows = vec![
        ("version", info.version.clone()),
        ("instance", info.instance_id.clone()),
        ("user", format!("{} in {}", info.user, info.workdir)),
        ("running", info.running_commands.to_string()),
        ("idle", table::duration(Some(info.idle_ms))),
        ("memory", free(health.memory_available_bytes, health.memory_total_bytes)),
        ("disk", free(health.disk_available_bytes, health.disk_total_bytes)),
        ("load", format!("{} on {} CPUs", load.join(" "), health.cpus)),
        ("kernel", health.kernel),
        ("features", info.features.join(", ")),
        (
            "limits",
            format!(
                "{} commands, {} streams, {} connections, {} contexts",
                limits.commands, limits.streams, limits.connections, limits.contexts
            ),
        ),
        (
            "history",
            format!(
                "{} records; logs of {} each, {} in all",
                limits.records,
                ByteSize(limits.log_bytes_per_command),
                ByteSize(limits.log_bytes_total)
            ),
        ),
    ];
    rows.extend(
        info.runtimes
            .iter()
            .map(|found| ("runtime", format!("{} ({})", found.name, found.program))),
    );
    rows.extend(info.warnings.iter().map(|warning| ("warning", warning.clone())));
    table::pairs(rows)
}
