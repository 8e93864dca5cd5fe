//! `guestctl context`

use clap::Subcommand;
use guestd_client::{present::date, proto};
use serde_json::{Value, json};

use crate::{global::Global, table};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Context {
    /// List the interpreters that --context has started
    #[command(visible_alias = "ls")]
    List { target: String },
    /// End an interpreter and all that it has started
    #[command(visible_alias = "rm")]
    Remove { target: String, name: String },
}

impl Context {
    pub async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        match self {
            Self::List { target } => {
                let contexts = global.connect(&target).await?.contexts().await?;
                global.print(|| contexts.iter().map(as_json).collect(), || as_table(&contexts))?;
            }
            Self::Remove { target, name } => {
                global.connect(&target).await?.remove_context(&name).await?;
                global.print(|| json!({"removed": name}), || &name)?;
            }
        }
        Ok(0)
    }
}

fn state(context: &proto::Context) -> &'static str {
    match context.busy {
        _ if !context.lost.is_empty() => "lost",
        true => "busy",
        false => "idle",
    }
}

fn as_json(context: &proto::Context) -> Value {
    json!({
        "name": context.name,
        "runtime": context.runtime,
        "user": Some(&context.user).filter(|user| !user.is_empty()),
        "state": state(context),
        "lost": Some(&context.lost).filter(|cause| !cause.is_empty()),
        "start_date": date(context.start_date),
        "snippets": context.snippets,
        "pid": context.pid,
        "peak_memory_bytes": context.peak_memory_bytes,
    })
}

fn as_table(contexts: &[proto::Context]) -> String {
    let header = ["NAME", "RUNTIME", "USER", "SNIPPETS", "PEAK MEMORY", "STATE"].map(String::from);
    let rows = contexts.iter().map(|context| {
        let separator = if context.lost.is_empty() { "" } else { ": " };
        [
            context.name.clone(),
            context.runtime.clone(),
            context.user.clone(),
            context.snippets.to_string(),
            table::size(context.peak_memory_bytes),
            format!("{}{separator}{}", state(context), context.lost),
        ]
    });
    table::aligned([header].into_iter().chain(rows))
}
