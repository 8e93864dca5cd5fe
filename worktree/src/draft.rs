//! Writing a file so that it appears whole or not at all.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::fchown,
    },
    path::PathBuf,
    sync::Arc,
};

use rustix::{
    fs::{self, Advice, AtFlags, CWD, Mode, OFlags, RenameFlags, Timespec, Timestamps},
    io::Errno,
};

use crate::{
    At, Item, Kind, Result, Stamp, Tree, item, path,
    tree::{is_unchanged, rename_new},
};

/// What a draft may take the place of.
#[derive(Clone, Copy, Debug)]
pub enum Over {
    /// Nothing.
    Nothing,
    /// The file or link with this stamp, and no later edit of it.
    Unchanged(Stamp),
    /// Any file or link.
    Anything,
}

impl From<Option<Item>> for Over {
    fn from(item: Option<Item>) -> Self {
        item.map_or(Self::Nothing, |item| Self::Unchanged(item.stamp))
    }
}

/// A file or link being written. Dropped without [`Draft::commit`], it leaves nothing.
pub struct Draft {
    directory: Arc<OwnedFd>,
    name: Vec<u8>,
    location: PathBuf,
    body: Body,
    modified: Option<Timespec>,
    temporary: Vec<u8>,
    /// Something of ours has the temporary name. Where it can, a file has no name until it is
    /// whole, so that even a killed writer leaves no part of one.
    named: bool,
}

enum Body {
    File(File),
    Link(Vec<u8>),
}

impl Tree {
    /// Begins a synced file. It takes the owner and mode of the file that it is `replacing`, except
    /// for the executable bits.
    pub fn draft(&mut self, path: &[u8], kind: Kind, replacing: Option<Item>) -> Result<Draft> {
        let link = kind == Kind::Link;
        let Some(old) = replacing.filter(|old| old.entry.kind != Kind::Link) else {
            let mode = if kind == Kind::Executable { 0o777 } else { 0o666 };
            return match self.umask {
                Some(umask) => self.exact_draft(path, link, mode & !umask),
                None => self.begin(path, link, mode),
            };
        };
        let mode = match kind {
            _ if kind == old.entry.kind => old.mode,
            Kind::Executable => old.mode | 0o100 | (old.mode & 0o044) >> 2,
            _ => old.mode & !0o111,
        };
        let draft = self.exact_draft(path, link, mode)?;
        if let Body::File(file) = &draft.body {
            // Only root may give a file away; anyone else can at best keep its group.
            let (user, group) = old.owner;
            let _ =
                fchown(file, Some(user), Some(group)).or_else(|_| fchown(file, None, Some(group)));
        }
        Ok(draft)
    }

    /// Puts a small file at `path`, in place of any other.
    pub fn write(&mut self, path: &[u8], content: &[u8]) -> Result<()> {
        let mut draft = self.draft(path, Kind::File, None)?;
        draft.write(content)?;
        draft.commit(Over::Anything).map(drop)
    }

    /// Begins a link, or a file with exactly this mode.
    pub(crate) fn exact_draft(&mut self, path: &[u8], link: bool, mode: u32) -> Result<Draft> {
        let draft = self.begin(path, link, mode & 0o777)?;
        draft.set_mode(mode & 0o777)?;
        Ok(draft)
    }

    fn begin(&mut self, path: &[u8], link: bool, mode: u32) -> Result<Draft> {
        let (directory, name) = path::split(path);
        let directory = self.make_directories(directory)?;
        let (location, temporary) = (self.locate(path), self.temporary_name(name));
        let create = |name: &[u8], flags| {
            let file = fs::openat(
                &directory,
                name,
                flags | OFlags::WRONLY | OFlags::CLOEXEC,
                Mode::from_raw_mode(mode),
            );
            file.map(|file| Body::File(file.into()))
        };
        let (body, named) =
            match if link { Ok(Body::Link(Vec::new())) } else { create(b".", OFlags::TMPFILE) } {
                Err(Errno::OPNOTSUPP) => (create(&temporary, OFlags::CREATE | OFlags::EXCL), true),
                body => (body, false),
            };
        let body = body.at(&location)?;
        Ok(Draft {
            directory,
            name: name.to_vec(),
            location,
            body,
            modified: None,
            temporary,
            named,
        })
    }
}

impl Draft {
    /// Appends to the file's content or the link's target.
    pub fn write(&mut self, data: &[u8]) -> Result<()> {
        match &mut self.body {
            Body::File(file) => file.write_all(data),
            Body::Link(target) if target.len() + data.len() > path::MAX_BYTES => {
                Err(Errno::NAMETOOLONG.into())
            }
            Body::Link(target) => target.write_all(data),
        }
        .at(&self.location)
    }

    /// Appends all of `source`.
    pub fn fill(&mut self, mut source: impl Read) -> Result<()> {
        match &mut self.body {
            Body::File(file) => io::copy(&mut source, file),
            Body::Link(target) => io::copy(&mut source.take(path::MAX_BYTES as u64 + 1), target),
        }
        .map(drop)
        .at(&self.location)
    }

    /// Writing clears the set-user-ID bit, so that one is set last.
    pub(crate) fn set_mode(&self, mode: u32) -> Result<()> {
        match &self.body {
            Body::File(file) => fs::fchmod(file, Mode::from_raw_mode(mode)).at(&self.location),
            Body::Link(_) => Ok(()),
        }
    }

    pub(crate) fn set_modified(&mut self, modified: Option<Timespec>) {
        self.modified = modified;
    }

    /// Puts the draft in place and gives its stamp, or `None` if it met something other than `over`.
    pub fn commit(mut self, over: Over) -> Result<Option<Stamp>> {
        self.place(over).at(&self.location)
    }

    fn place(&mut self, over: Over) -> Result<Option<Stamp>, Errno> {
        if let (Body::File(file), Some(modified)) = (&self.body, self.modified) {
            fs::futimens(file, &times(modified))?;
        }
        let placed = match over {
            Over::Nothing if self.named => {
                rename_new(&self.directory, &self.temporary, &self.name).map(|()| true)
            }
            Over::Nothing => self.name_as(&self.name).map(|()| true),
            Over::Anything => self.name_for_now().and_then(|()| self.rename()),
            Over::Unchanged(stamp) => self.name_for_now().and_then(|()| self.swap(stamp)),
        };
        match (placed, &self.body) {
            (Ok(false) | Err(Errno::EXIST), _) if !matches!(over, Over::Anything) => Ok(None),
            (Err(errno), _) => Err(errno),
            (_, Body::File(file)) => Ok(Some(Stamp::of(&fs::fstat(file)?))),
            (_, Body::Link(_)) => Ok(Some(Stamp::default())),
        }
    }

    fn name_as(&self, name: &[u8]) -> Result<(), Errno> {
        match &self.body {
            Body::File(file) => {
                match fs::linkat(file, "", &self.directory, name, AtFlags::EMPTY_PATH) {
                    // Before Linux 6.10 the short way is for root alone.
                    Err(Errno::NOENT) => {
                        let alias = format!("/proc/self/fd/{}", file.as_raw_fd());
                        fs::linkat(CWD, alias, &self.directory, name, AtFlags::SYMLINK_FOLLOW)
                    }
                    linked => linked,
                }
            }
            Body::Link(target) => {
                fs::symlinkat(target, &self.directory, name)?;
                let set = |modified| {
                    fs::utimensat(
                        &self.directory,
                        name,
                        &times(modified),
                        AtFlags::SYMLINK_NOFOLLOW,
                    )
                };
                self.modified.map_or(Ok(()), set)
            }
        }
    }

    fn name_for_now(&mut self) -> Result<(), Errno> {
        if !self.named {
            self.name_as(&self.temporary)?;
            self.named = true;
        }
        Ok(())
    }

    fn rename(&mut self) -> Result<bool, Errno> {
        fs::renameat(&self.directory, &self.temporary, &self.directory, &self.name)?;
        self.named = false;
        Ok(true)
    }

    /// Checking and then renaming would lose an edit saved in between, so swap first, look at what
    /// came out, and swap back if it is not what was expected.
    fn swap(&mut self, expected: Stamp) -> Result<bool, Errno> {
        let directory = self.directory.clone();
        if item::stat(&directory, &self.name)?
            .is_none_or(|stat| !Stamp::of(&stat).is_same_content(&expected))
        {
            return Ok(false);
        }
        if let Body::File(file) = &self.body {
            // Starts writing the content out, as a plain rename over a file does, so that a power
            // cut does not leave an empty one.
            let _ = fs::fadvise(file, 0, None, Advice::DontNeed);
        }
        let (name, temporary) = (self.name.clone(), self.temporary.clone());
        let exchange =
            || fs::renameat_with(&directory, &temporary, &directory, &name, RenameFlags::EXCHANGE);
        match exchange() {
            Err(Errno::NOENT) => return Ok(false),
            Err(Errno::INVAL) => return self.rename(),
            exchanged => exchanged?,
        }
        // On an error from here on, the temporary name may hold someone's only copy.
        self.named = false;
        let unchanged = is_unchanged(&directory, &temporary, expected)?;
        if !unchanged {
            exchange()?;
        }
        self.named = true;
        Ok(unchanged)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.named {
            let _ = fs::unlinkat(&self.directory, &self.temporary, AtFlags::empty());
        }
    }
}

pub(crate) fn times(modified: Timespec) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        last_modification: modified,
    }
}
