//! What an app runs, and its file in the state directory.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use guestd_proto::{
    APP_LABEL,
    v1::{AddAppRequest, RunRequest},
};
use guestd_worktree::stored;
use prost::Message;

use crate::{
    command::{Request, check_size, display},
    config::Defaults,
    error::{Doing, Error, Result, excerpt},
};

const MOST_NAME_BYTES: usize = 64;
const MOST_COMMAND_BYTES: usize = 256 << 10;
const PREVIEW_BYTES: usize = 512;

#[derive(Clone, PartialEq)]
pub struct Definition {
    pub name: String,
    pub command: RunRequest,
    pub is_enabled: bool,
}

fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("apps")
}

impl Definition {
    pub fn check(
        AddAppRequest { name, command, .. }: AddAppRequest,
        defaults: &Defaults,
    ) -> Result<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..=MOST_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err(Error::Invalid(format!(
                "{:?} cannot name an app; use up to {MOST_NAME_BYTES} letters, digits, '.', '_' and '-'",
                excerpt(&name)
            )));
        }
        let mut command = command.unwrap_or_default();
        if !command.id.is_empty() || command.retry.is_some() || command.kill_on_lease_expiry {
            return Err(Error::Invalid(
                "an app has many runs and no caller; drop `id`, `retry` and `kill_on_lease_expiry`"
                    .into(),
            ));
        }
        check_size("an app's command", command.encoded_len(), MOST_COMMAND_BYTES, "run a file")?;
        command.labels.insert(APP_LABEL.into(), name.clone());
        // The agent's default timeout is for commands that are meant to end.
        command.timeout.get_or_insert_default();
        Request::check(command.clone(), defaults)?;
        Ok(Self { name, command, is_enabled: true })
    }

    pub fn preview(&self) -> String {
        let text = display(&self.command);
        text[..text.floor_char_boundary(PREVIEW_BYTES)].to_owned()
    }

    pub fn load_all(state_dir: &Path) -> Vec<Self> {
        let files = fs::read_dir(folder(state_dir)).into_iter().flatten().flatten();
        let load = |file: PathBuf| {
            let name = file.file_name()?.to_str()?.strip_suffix(".app")?.to_owned();
            let fields = stored::read_array(&file).ok().flatten();
            let definition = fields.and_then(|[is_enabled, command]| {
                let command = RunRequest::decode(command).ok()?;
                Some(Self { name, command, is_enabled: is_enabled == [1][..] })
            });
            if definition.is_none() {
                tracing::warn!(file = %file.display(), "cannot read an app; add it again");
            }
            definition
        };
        files.filter_map(|entry| load(entry.path())).collect()
    }

    pub fn save(&self, state_dir: &Path) -> Result<()> {
        let folder = folder(state_dir);
        DirBuilder::new().recursive(true).mode(0o700).create(folder).doing("store the app")?;
        let fields = [vec![self.is_enabled.into()], self.command.encode_to_vec()];
        Ok(stored::write(&self.file(state_dir), fields, true)?)
    }

    pub fn delete(&self, state_dir: &Path) -> Result<()> {
        Ok(stored::remove(&self.file(state_dir))?)
    }

    fn file(&self, state_dir: &Path) -> PathBuf {
        folder(state_dir).join(format!("{}.app", self.name))
    }
}
