//! The writing end of a copy.

use std::{fs, path::PathBuf};

use guestd_proto::v1::{FileKind, IfExists, Piece, Pieces, Totals};
use rustix::{
    fs::{FileType, Mode, RenameFlags, Timespec},
    io::Errno,
};

use crate::{At, Draft, Error, Over, Result, Tree, draft::times, item, path, tree::rename_new};

/// Where a copy goes.
#[derive(Clone, Debug)]
pub struct Destination {
    /// The copy's path. Missing parents are made.
    pub location: PathBuf,
    /// The source's own name. With it, the copy goes inside `location` when that ends like a
    /// directory's path, or is a directory while the source is not.
    pub name: Option<Vec<u8>>,
    /// What to do about something that is there already.
    pub if_exists: IfExists,
    /// The sender may set the set-user-ID and set-group-ID bits, and write into a git directory
    /// that is there already.
    pub trusted: bool,
}

/// Writes a stream of pieces to disk. Until [`Receiver::finish`] nothing shows at the destination,
/// except the whole files of a merge.
pub struct Receiver {
    destination: Destination,
    top: Option<Top>,
    /// The directories being filled, outermost first, with the mode and time that new ones get last.
    open: Vec<(Vec<u8>, Option<Metadata>)>,
    /// The file being written.
    file: Option<(Draft, Metadata)>,
    /// A copy of a single file, whole but not yet in place.
    single: Option<Draft>,
    totals: Totals,
}

type Metadata = (u32, Option<Timespec>);

struct Top {
    parent: Tree,
    name: Vec<u8>,
    /// The name under which a directory is built, unless it is merged into an existing one.
    staging: Option<Vec<u8>>,
    exists: bool,
}

impl Receiver {
    /// Touches nothing yet.
    pub fn new(destination: Destination) -> Self {
        Self {
            destination,
            top: None,
            open: Vec::new(),
            file: None,
            single: None,
            totals: Totals::default(),
        }
    }

    /// What has arrived so far.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Writes the next pieces.
    pub fn receive(&mut self, pieces: Pieces) -> Result<()> {
        for piece in pieces.pieces {
            let file = match self.file.take() {
                Some(file) => Some(file),
                None => self.begin(&piece)?,
            };
            let Some((mut draft, (mode, modified))) = file else { continue };
            draft.write(&piece.data)?;
            self.totals.bytes += piece.data.len() as u64;
            if piece.more {
                self.file = Some((draft, (mode, modified)));
                continue;
            }
            if mode > 0o777 {
                draft.set_mode(mode)?;
            }
            draft.set_modified(modified);
            self.totals.files += 1;
            match self.open.last() {
                None => self.single = Some(draft),
                Some((_, Some(_))) => {
                    _ = draft
                        .commit(Over::Nothing)?
                        .ok_or_else(|| Error::Refused("a name twice".into()))?
                }
                Some((_, None)) => _ = draft.commit(Over::Anything)?,
            }
        }
        Ok(())
    }

    fn begin(&mut self, piece: &Piece) -> Result<Option<(Draft, Metadata)>> {
        path::check_inside(&piece.path)?;
        let out_of_order =
            || Error::Refused(format!("{} outside its directory", path::quote(&piece.path)));
        if piece.path.is_empty() != self.top.is_none() {
            return Err(out_of_order());
        }
        let is_directory = piece.kind() == FileKind::Directory;
        if self.top.is_none() {
            self.top = Some(Top::choose(&self.destination, is_directory)?);
        } else {
            let directory = path::split(&piece.path).0;
            while self.open.last().ok_or_else(out_of_order)?.0 != directory {
                self.close_directory()?;
            }
        }
        let top = self.top.as_mut().expect("chosen above");
        let path = top.path_of(&piece.path);
        let merging =
            self.open.last().map_or(top.exists && top.staging.is_none(), |open| open.1.is_none());
        let existed = merging && top.parent.stat(&path)?.is_some();
        if existed && !self.destination.trusted && !path::is_syncable(path::split(&path).1) {
            return Err(Error::Refused(format!(
                "a write into {}",
                path::quote_os(&top.parent.locate(&path))
            )));
        }
        let mode = piece.mode & if self.destination.trusted { 0o7777 } else { 0o1777 };
        let modified = piece.modified.map(|time| Timespec {
            tv_sec: time.seconds,
            tv_nsec: time.nanos.clamp(0, 999_999_999).into(),
        });
        match piece.kind() {
            FileKind::Directory => {
                let directory = top.parent.make_directories(&path)?;
                if !existed {
                    rustix::fs::fchmod(directory, Mode::RWXU).at(top.parent.locate(&path))?;
                }
                self.open.push((piece.path.to_vec(), (!existed).then_some((mode, modified))));
                Ok(None)
            }
            kind @ (FileKind::File | FileKind::Symlink) => Ok(Some((
                top.parent.exact_draft(&path, kind == FileKind::Symlink, mode)?,
                (mode, modified),
            ))),
            _ => Err(Error::Refused(format!(
                "{}, which is no file, link or directory",
                path::quote(&piece.path)
            ))),
        }
    }

    fn close_directory(&mut self) -> Result<()> {
        let (Some(top), Some((path, Some((mode, modified))))) = (&mut self.top, self.open.pop())
        else {
            return Ok(());
        };
        let path = top.path_of(&path);
        let directory = top.parent.make_directories(&path)?;
        let timed =
            modified.map_or(Ok(()), |modified| rustix::fs::futimens(&directory, &times(modified)));
        timed
            .and_then(|()| rustix::fs::fchmod(&directory, Mode::from_raw_mode(mode)))
            .at(top.parent.locate(&path))
    }

    /// Puts the copy in place.
    pub fn finish(mut self) -> Result<Totals> {
        while !self.open.is_empty() {
            self.close_directory()?;
        }
        let Some(top) = self.top.as_mut().filter(|_| self.file.is_none()) else {
            return Err(Error::Refused("no whole file, link or directory".into()));
        };
        let (directory, location) = (&top.parent.root, top.parent.locate(&top.name));
        let placed = match (self.single.take(), &top.staging) {
            (Some(draft), _) => {
                draft.commit(if top.exists { Over::Anything } else { Over::Nothing })?.is_some()
            }
            (None, None) => true,
            (None, Some(staging)) if top.exists => {
                rustix::fs::renameat_with(
                    directory,
                    staging,
                    directory,
                    &top.name,
                    RenameFlags::EXCHANGE,
                )
                .at(&location)?;
                top.parent.remove_all(staging).map(|()| true)?
            }
            (None, Some(staging)) => match rename_new(directory, staging, &top.name) {
                Err(Errno::EXIST) => false,
                renamed => renamed.map(|()| true).at(&location)?,
            },
        };
        if placed { Ok(self.totals) } else { Err(Error::Exists(location)) }
    }
}

impl Top {
    fn choose(destination: &Destination, is_directory: bool) -> Result<Self> {
        let mut location = destination.location.clone();
        if let Some(name) = &destination.name
            && (super::means_directory(&location) || (!is_directory && location.is_dir()))
        {
            path::check_inside(name)?;
            location.push(path::as_os(name));
        }
        if let Some(parent) = location.parent() {
            fs::create_dir_all(parent).at(parent)?;
        }
        let (mut parent, name) = super::locate(&location)?;
        let existing =
            parent.stat(&name)?.map(|stat| item::file_type(&stat) == FileType::Directory);
        let staged = match (existing, destination.if_exists) {
            (Some(true), _) if !is_directory => return Err(Errno::ISDIR).at(location),
            (Some(_), IfExists::Refuse) => return Err(Error::Exists(location)),
            (Some(false), IfExists::Merge) if is_directory => {
                return Err(Errno::NOTDIR).at(location);
            }
            (Some(_), IfExists::Merge) => false,
            _ => is_directory,
        };
        Ok(Self {
            staging: staged.then(|| parent.temporary_name(&name)),
            parent,
            name,
            exists: existing.is_some(),
        })
    }

    fn path_of(&self, path: &[u8]) -> Vec<u8> {
        path::join(self.staging.as_ref().unwrap_or(&self.name), path)
    }
}

impl Drop for Top {
    fn drop(&mut self) {
        if let Some(staging) = &self.staging {
            let _ = self.parent.remove_all(staging);
        }
    }
}
