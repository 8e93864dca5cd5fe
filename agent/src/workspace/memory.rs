//! What the guest remembers about a synced directory, out of the workload's reach.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf};

use bytes::Bytes;
use guestd_proto::v1::IgnoreRules;
use guestd_worktree::{At, Manifest, ScanCache, Tree, path, stored};
use prost::Message;

use super::Place;
use crate::error::{Error, Result};

pub struct Memory {
    folder: PathBuf,
    /// The files on which host and guest last agreed.
    pub base: Manifest,
    pub digest: [u8; 32],
    pub rules: IgnoreRules,
    pub cache: ScanCache,
    /// Not empty while differences from the base are the work of synced commands.
    pub ticket: String,
    durable: bool,
    /// Tells the directory from another at the same path.
    identity: Bytes,
    has_git: bool,
    stored: bool,
}

/// A ticket holds for one boot unless the disk was flushed: after a crash, pushed files that never
/// reached the disk would look like a command's edits.
fn boot_id() -> Vec<u8> {
    fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

impl Memory {
    pub fn load(place: &Place) -> Result<Self> {
        let key = blake3::hash(path::from_os(&place.directory)).to_hex();
        let folder = place.state_dir.join("workspaces").join(&key[..24]);
        fs::create_dir_all(&folder).at(&folder)?;
        let mut memory = Self::blank(folder, Bytes::new());
        if let Some([identity, has_git, rules, base]) =
            stored::read_array(&memory.folder.join("base"))?
            && let (Ok(rules), Some(base)) =
                (IgnoreRules::decode(rules), Manifest::from_bytes(base))
        {
            let (has_git, digest) = (has_git == [1][..], base.digest());
            memory = Self { identity, has_git, rules, base, digest, stored: true, ..memory };
        }
        if let Some([ticket, digest, boot]) = stored::read_array(&memory.folder.join("ticket"))?
            && digest == memory.digest[..]
            && (boot.is_empty() || boot == boot_id())
        {
            (memory.ticket, memory.durable) =
                (String::from_utf8_lossy(&ticket).into(), boot.is_empty());
        }
        memory.cache = ScanCache::load(&memory.folder.join("scan"));
        Ok(memory)
    }

    fn blank(folder: PathBuf, identity: Bytes) -> Self {
        let (base, rules, cache, ticket): (Manifest, _, _, _) = Default::default();
        Self {
            folder,
            digest: base.digest(),
            base,
            rules,
            cache,
            ticket,
            durable: false,
            identity,
            has_git: false,
            stored: false,
        }
    }

    /// Forgets everything if the directory was swapped or wiped, so that no deletions come of it.
    pub fn check_directory(&mut self, place: &Place) -> Result<()> {
        let (identity, wiped) = place.user.act_as(|| {
            let metadata = fs::metadata(&place.directory).at(&place.directory)?;
            let wiped = self.has_git
                && fs::read_dir(&place.directory).at(&place.directory)?.next().is_none();
            let born = metadata
                .created()
                .ok()
                .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
            Ok::<_, Error>((
                format!("{} {}", metadata.ino(), born.unwrap_or_default().as_nanos()),
                wiped,
            ))
        })??;
        if wiped || identity != self.identity {
            self.set_ticket("")?;
            stored::remove(&self.folder.join("base"))?;
            *self = Self::blank(self.folder.clone(), identity.into());
        }
        Ok(())
    }

    pub fn set_base(&mut self, base: Manifest, rules: IgnoreRules, got_git: bool) -> Result<()> {
        let has_git = self.has_git || got_git;
        if !self.stored
            || base.as_bytes() != self.base.as_bytes()
            || rules != self.rules
            || has_git != self.has_git
        {
            let fields =
                [&self.identity[..], &[has_git.into()], &rules.encode_to_vec(), base.as_bytes()];
            stored::write(&self.folder.join("base"), fields, false)?;
            (self.digest, self.base, self.rules, self.has_git, self.stored) =
                (base.digest(), base, rules, has_git, true);
        }
        Ok(())
    }

    pub fn set_ticket(&mut self, ticket: &str) -> Result<()> {
        if ticket.len() > 64 {
            return Err(Error::Invalid("a ticket has at most 64 letters and digits".into()));
        }
        (self.ticket, self.durable) = (ticket.into(), false);
        self.store_ticket(&boot_id())
    }

    pub fn is_ticket_volatile(&self) -> bool {
        !self.ticket.is_empty() && !self.durable
    }

    /// Call once the synced directory is on the disk.
    pub fn make_ticket_durable(&mut self) -> Result<()> {
        self.store_ticket(b"")?;
        Tree::open(&self.folder)?.flush()?;
        self.durable = true;
        Ok(())
    }

    fn store_ticket(&self, boot: &[u8]) -> Result<()> {
        let file = self.folder.join("ticket");
        Ok(match &self.ticket[..] {
            "" => stored::remove(&file),
            ticket => stored::write(&file, [ticket.as_bytes(), &self.digest, boot], false),
        }?)
    }

    /// The tag on the temporary files of a push that never ended, because the agent died.
    pub fn unfinished_push(&self) -> Result<Option<String>> {
        let stored = stored::read_array(&self.folder.join("pushing"))?;
        Ok(stored.map(|[tag]| String::from_utf8_lossy(&tag).into()))
    }

    pub fn set_unfinished_push(&self, tag: Option<&str>) -> Result<()> {
        let file = self.folder.join("pushing");
        Ok(match tag {
            None => stored::remove(&file),
            Some(tag) => stored::write(&file, [tag.as_bytes()], false),
        }?)
    }

    pub fn save_cache(&mut self) {
        if let Err(error) = self.cache.save(&self.folder.join("scan")) {
            tracing::warn!(%error, "the next sync will read every file again");
        }
    }
}
