//! What is stored about a sandbox.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use guestd_worktree::At;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Result, SandboxError, plan::Hardware};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub name: String,
    pub provider: String,
    /// The same for all work trees of one repository.
    pub repository: PathBuf,
    pub root: PathBuf,
    pub branch: Option<String>,
    pub config: PathBuf,
    /// RFC 3339.
    pub created: String,
    #[serde(with = "humantime_serde")]
    pub idle_timeout: Duration,
    pub hardware: Hardware,
    /// The provider's name for the very image that it was made from.
    pub image_id: Option<String>,
    /// Its setup must not come from the cache.
    pub is_reset: bool,
    /// The provider may have made something that it has to destroy.
    pub is_made: bool,
    /// Its first setup has succeeded, so it may hold the user's work.
    pub is_set_up: bool,
    /// Why it is never to be used again.
    pub failure: Option<String>,
    pub tasks: BTreeMap<String, Done>,
    /// The apps that came from the config, each with a hash of its definition.
    pub apps: BTreeMap<String, String>,
}

/// A task that has succeeded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Done {
    pub definition: String,
    /// Hashes of the files in its filter: as it found them, and as it left them. Without the
    /// second, a lockfile that it wrote would make it run again.
    pub inputs: [String; 2],
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

/// `None` if there is no such file.
pub fn load<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(file) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        read => read.at(file)?,
    };
    match serde_json::from_slice(&bytes) {
        Ok(Versioned { format: FORMAT, content }) => Ok(Some(content)),
        _ => Err(SandboxError::Config(format!(
            "{} is damaged, or from a newer guestctl; upgrade, or remove its directory",
            file.display()
        ))),
    }
}

/// Replaces `file` in one step that survives a power cut. Only its owner can read it.
pub fn save(file: &Path, content: &impl Serialize) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
        draft.write_all(&serde_json::to_vec_pretty(&Versioned { format: FORMAT, content })?)?;
        draft.as_file().sync_data()?;
        draft.persist(file)?;
        Ok(())
    };
    Ok(write().at(file)?)
}
