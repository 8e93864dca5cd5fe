//! `guestctl sync`

use std::path::PathBuf;

use clap::Subcommand;
use guestd_client::sync::LocalTree;
use serde_json::json;

use crate::{global::Global, table};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Sync {
    /// List the copies of local files that syncs replaced or deleted, newest first
    Backups,
    /// Put back the files of a backup; what they replace is backed up in turn
    Restore {
        /// The backup [default: the newest]
        id: Option<String>,
        /// Only these files and directories
        paths: Vec<PathBuf>,
    },
    /// Accept the sandbox's changes to .gitignore files, so that what they un-ignore is sent
    Accept,
}

impl Sync {
    pub async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        let tree = LocalTree::find(".", guestd_client::home()?).await?;
        match self {
            Self::Backups => {
                let backups = tree.backups().await?;
                let header = ["ID", "DATE", "FILES", "FIRST FILE", "COMMAND"].map(String::from);
                let rows = backups.iter().map(|backup| {
                    let first = backup.files.first().map(ToString::to_string).unwrap_or_default();
                    [
                        backup.id.clone(),
                        backup.date.clone(),
                        backup.files.len().to_string(),
                        first,
                        backup.label.clone(),
                    ]
                });
                global.print(
                    || json!(backups),
                    || table::aligned([header].into_iter().chain(rows)),
                )?;
            }
            Self::Restore { id, paths } => {
                let (restored, backup) = tree.restore(id, paths).await?;
                let text = || {
                    let lines = restored.iter().map(|path| format!("restored {path}"));
                    let undo =
                        backup.iter().map(|id| format!("to undo: guestctl sync restore {id}"));
                    let nothing =
                        restored.is_empty().then(|| "the files already match the backup".into());
                    lines.chain(undo).chain(nothing).collect::<Vec<_>>().join("\n")
                };
                global.print(|| json!({"restored": restored, "backup": backup}), text)?;
            }
            Self::Accept => {
                let accepted = tree.accept_ignore_changes().await?;
                let text = if accepted {
                    "the .gitignore files now decide what is sent"
                } else {
                    "there is nothing to accept"
                };
                global.print(|| json!({"accepted": accepted}), || text)?;
            }
        }
        Ok(0)
    }
}
