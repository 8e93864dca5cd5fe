//! Making the directory match the host, destroying only what the host once had.

use std::io::ErrorKind;

use bytes::Bytes;
use guestd_proto::v1::{BaseEntries, Piece, Pieces, PushEnd, PushStart, Pushed};
use guestd_worktree::{
    Draft, Entry, Found, IGNORE_FILE, Item, Kind, MAX_FILES, Manifest, Stamp, Tree, path,
};

use super::{Place, git::Repository, memory::Memory, out_of_order, set_aside::SetAside};
use crate::error::{Error, Result};

pub struct Push<'a> {
    place: &'a Place,
    memory: &'a mut Memory,
    start: &'a PushStart,
    tree: Tree,
    set_aside: SetAside,
    repository: Option<Repository>,
    file: Option<Arriving>,
    /// Changes to the base, with the stamps of the files that were written.
    edits: Vec<(Vec<u8>, Option<Entry>, Option<Stamp>)>,
}

struct Arriving {
    path: Bytes,
    kind: Kind,
    draft: Draft,
    hasher: blake3::Hasher,
    replacing: Option<Item>,
}

impl<'a> Push<'a> {
    pub fn new(
        place: &'a Place,
        memory: &'a mut Memory,
        start: &'a PushStart,
        set_aside: SetAside,
        tag: &str,
    ) -> Result<Self> {
        path::check_inside(&start.subdirectory)?;
        Ok(Self {
            place,
            memory,
            start,
            tree: place.tree()?.with_tag(tag),
            set_aside,
            repository: None,
            file: None,
            edits: Vec::new(),
        })
    }

    pub fn pieces(&mut self, pieces: Pieces) -> Result<()> {
        for piece in pieces.pieces {
            let file = match self.file.take() {
                Some(file) => Some(file),
                None => self.begin(&piece)?,
            };
            let Some(mut file) = file else { continue };
            file.draft.write(&piece.data)?;
            file.hasher.update(&piece.data);
            if piece.more {
                self.file = Some(file);
            } else {
                self.complete(file)?;
            }
        }
        Ok(())
    }

    pub fn entries(&mut self, page: BaseEntries) -> Result<()> {
        page.entries.iter().try_for_each(|row| self.edit(&row.path, Entry::from_wire(row)?, None))
    }

    pub fn repository(&mut self) -> Result<&mut Repository> {
        let repository = match self.repository.take() {
            Some(repository) => repository,
            None => Repository::open(&mut self.tree, &mut self.set_aside)?,
        };
        Ok(self.repository.insert(repository))
    }

    fn edit(&mut self, path: &[u8], entry: Option<Entry>, stamp: Option<Stamp>) -> Result<()> {
        if self.edits.len() >= 2 * MAX_FILES {
            return Err(Error::Invalid(format!(
                "a synced directory holds at most {MAX_FILES} files"
            )));
        }
        self.edits.push((path.to_vec(), entry, stamp));
        Ok(())
    }

    fn examine(&mut self, path: &[u8]) -> Result<Found> {
        match self.tree.examine(path, |stamp| self.memory.cache.known(path, stamp)) {
            Err(error) if error.io_kind() == Some(ErrorKind::PermissionDenied) => {
                Ok(Found::Special)
            }
            found => Ok(found?),
        }
    }

    fn begin(&mut self, piece: &Piece) -> Result<Option<Arriving>> {
        let path = &piece.path;
        let Some(kind) = Kind::of_piece(piece)? else { return self.delete(path).map(|()| None) };
        let found = self.examine(path)?;
        match found {
            Found::Nothing | Found::Item(_) => {}
            Found::Directory if self.tree.remove_hollow(path) => {}
            Found::Directory | Found::Special => self.set_aside.take(&mut self.tree, path)?,
            Found::Blocked(length) => self.set_aside.take(&mut self.tree, &path[..length])?,
        }
        let draft = self.tree.draft(path, kind, found.item())?;
        Ok(Some(Arriving {
            path: path.clone(),
            kind,
            draft,
            hasher: blake3::Hasher::new(),
            replacing: found.item(),
        }))
    }

    fn complete(&mut self, file: Arriving) -> Result<()> {
        let Arriving { path, kind, draft, hasher, mut replacing } = file;
        let entry = Entry { kind, hash: hasher.finalize().into() };
        match replacing.map(|old| old.entry) {
            Some(old) if old == entry => return self.edit(&path, Some(entry), None),
            Some(old) if Some(old) != self.memory.base.get(&path) => {
                self.set_aside.take(&mut self.tree, &path)?;
                replacing = None;
            }
            _ => {}
        }
        let stamp = draft.commit(replacing.into())?.ok_or_else(|| self.disturbed(&path))?;
        self.edit(&path, Some(entry), Some(stamp))
    }

    fn delete(&mut self, path: &[u8]) -> Result<()> {
        match self.examine(path)? {
            Found::Item(old)
                if Some(old.entry) == self.memory.base.get(path)
                    && self.tree.remove(path, old.stamp)? => {}
            Found::Item(_) | Found::Special => self.set_aside.take(&mut self.tree, path)?,
            _ => {}
        }
        self.tree.prune_above(path, &self.start.subdirectory);
        self.edit(path, None, None)
    }

    fn disturbed(&self, path: &[u8]) -> Error {
        let path = path::quote_os(&self.tree.locate(path));
        Error::Unsupported(format!(
            "something in the sandbox changed {path} while it was being synced; run again"
        ))
    }

    /// Gives the new base. `looked` is what the directory held before the push.
    pub fn finish(mut self, end: &PushEnd, looked: Manifest) -> Result<(Manifest, Pushed)> {
        let base =
            self.memory.base.edited(self.edits.iter().map(|(path, entry, _)| (&path[..], *entry)));
        if self.file.is_some() || base.digest() != end.base_digest[..] {
            return Err(out_of_order());
        }
        let written = self
            .edits
            .iter()
            .filter_map(|(path, entry, stamp)| Some((&path[..], (*stamp)?, (*entry)?)));
        self.memory.cache.learn(written);
        if !self.start.keep_changes {
            self.set_strays_aside(&base, looked)?;
        }
        self.tree.make_directories(&self.start.subdirectory)?;
        let mut kept_refs = Vec::new();
        if let Some(history) = &end.history {
            let (mut tree, patterns) = (self.tree.clone(), self.place.own_patterns());
            kept_refs = self.repository()?.finish(history, &mut tree, patterns)?;
        }
        Ok((base, Pushed { kept_refs, ..self.set_aside.report() }))
    }

    /// Clears out the files that the host does not have and that its rules do not ignore.
    fn set_strays_aside(&mut self, base: &Manifest, mut now: Manifest) -> Result<()> {
        let rules = self.start.rules.clone().unwrap_or_default();
        let mut stale = rules != self.memory.rules
            || self.edits.iter().any(|edit| path::split(&edit.0).1 == IGNORE_FILE);
        loop {
            if stale {
                now = self.place.scan(&rules, base, &mut self.memory.cache)?.manifest;
            }
            stale = false;
            for stray in base.changes_to(&now).filter(|change| change.old.is_none()) {
                if !matches!(self.examine(stray.path)?, Found::Item(_)) {
                    continue;
                }
                self.set_aside.take(&mut self.tree, stray.path)?;
                self.tree.prune_above(stray.path, &self.start.subdirectory);
                // Without its ignore file, a directory shows more strays.
                stale |= path::split(stray.path).1 == IGNORE_FILE;
            }
            if !stale {
                return Ok(());
            }
        }
    }
}
