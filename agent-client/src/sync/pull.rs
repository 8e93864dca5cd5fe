//! Fetching the guest's changes. All of them arrive and are checked before any is applied.

use std::{
    collections::HashSet,
    fs::File,
    io::{BufWriter, Read, Seek, SeekFrom, Write},
    path::PathBuf,
};

use guestd_proto::v1::{
    Pieces, PullEnd, PullStart, WorkspaceState, sync_request::Step, sync_response::Step as Reply,
};
use guestd_worktree::{At, Entry, Kind, MAX_FILES, path};

use super::{
    Error, Result,
    apply::apply,
    backups,
    link::{Link, unexpected},
    originals::{MAX_MERGE_BYTES, Originals},
    refused,
    session::{Agreed, Syncer},
};

const MAX_PULL_BYTES: u64 = 32 << 30;
pub(super) const MAX_PATH_BYTES: usize = 1 << 30;

/// One change made in the guest.
pub(super) struct Arrival {
    pub path: Vec<u8>,
    /// `None` for a deletion.
    pub entry: Option<Entry>,
    start: u64,
    pub length: u64,
}

/// A pull's changes, in path order, with their content in a file that has no name.
pub(super) struct Arrivals {
    pub items: Vec<Arrival>,
    spool: File,
    folder: PathBuf,
}

impl Arrivals {
    pub fn open(&self, item: &Arrival) -> Result<impl Read> {
        (&self.spool).seek(SeekFrom::Start(item.start)).at(&self.folder)?;
        Ok((&self.spool).take(item.length))
    }

    /// The content of a file that is small enough to merge.
    pub fn read(&self, item: &Arrival) -> Result<Option<Vec<u8>>> {
        if item.length > MAX_MERGE_BYTES || item.entry.is_none_or(|entry| entry.kind == Kind::Link)
        {
            return Ok(None);
        }
        let mut content = Vec::with_capacity(item.length as usize);
        self.open(item)?.read_to_end(&mut content).at(&self.folder)?;
        Ok(Some(content))
    }
}

struct Spooler {
    items: Vec<Arrival>,
    spool: BufWriter<File>,
    folder: PathBuf,
    file: Option<(Kind, blake3::Hasher)>,
    bytes: u64,
    path_bytes: usize,
}

impl Spooler {
    fn new(folder: PathBuf) -> Result<Self> {
        let spool =
            BufWriter::with_capacity(256 << 10, tempfile::tempfile_in(&folder).at(&folder)?);
        Ok(Self { items: Vec::new(), spool, folder, file: None, bytes: 0, path_bytes: 0 })
    }

    fn take(&mut self, pieces: Pieces) -> Result<()> {
        for piece in pieces.pieces {
            if self.file.is_none() {
                self.file = Kind::of_piece(&piece)?.map(|kind| (kind, blake3::Hasher::new()));
                self.path_bytes += piece.path.len();
                self.items.push(Arrival {
                    path: piece.path.to_vec(),
                    entry: None,
                    start: self.bytes,
                    length: 0,
                });
            }
            if self.items.len() > MAX_FILES
                || self.path_bytes > MAX_PATH_BYTES
                || self.bytes > MAX_PULL_BYTES
            {
                Err(guestd_worktree::Error::Limit(format!(
                    "the command changed more than {MAX_FILES} files or {} GiB; remove or ignore some \
                     in the sandbox, with a command that is not synced",
                    MAX_PULL_BYTES >> 30
                )))?;
            }
            let (Some((kind, hasher)), Some(item)) = (&mut self.file, self.items.last_mut()) else {
                continue;
            };
            self.spool.write_all(&piece.data).at(&self.folder)?;
            hasher.update(&piece.data);
            self.bytes += piece.data.len() as u64;
            if !piece.more {
                (item.entry, item.length) =
                    (Some(Entry { kind: *kind, hash: hasher.finalize().into() }), hasher.count());
                self.file = None;
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Arrivals> {
        if self.file.is_some() || !self.items.is_sorted_by(|left, right| left.path < right.path) {
            return Err(refused("half a file, or paths out of order"));
        }
        let present =
            || self.items.iter().filter(|item| item.entry.is_some()).map(|item| &item.path[..]);
        let leaves: HashSet<_> = present().collect();
        if let Some(path) =
            present().find(|path| path::ancestors(path).any(|above| leaves.contains(above)))
        {
            return Err(refused(format!(
                "the path {}, which leads through a link or a file",
                path::quote(path)
            )));
        }
        self.spool.flush().at(&self.folder)?;
        Ok(Arrivals { items: self.items, spool: self.spool.into_parts().0, folder: self.folder })
    }
}

fn receive(link: &mut Link, folder: PathBuf) -> Result<(Option<Arrivals>, WorkspaceState)> {
    let mut spooler = None;
    loop {
        match link.receive()? {
            Reply::Pieces(pieces) => {
                let mut open = spooler.map_or_else(|| Spooler::new(folder.clone()), Ok)?;
                open.take(pieces)?;
                spooler = Some(open);
            }
            Reply::State(state) => return Ok((spooler.map(Spooler::finish).transpose()?, state)),
            _ => return Err(unexpected()),
        }
    }
}

impl Syncer {
    /// Brings back what changed since the last push or pull. Unless it is the `last`, more
    /// commands and pulls may follow.
    pub fn pull(&mut self, last: bool) -> Result<()> {
        let Some(Agreed { ticket, base, digest }) = self.agreed.clone() else { return Ok(()) };
        let store = self.local.store.clone();
        self.link.send(Step::Pull(PullStart { ticket: ticket.clone() }))?;
        let (arrivals, state) = receive(&mut self.link, store.file("scratch"))?;
        if state.ticket != ticket || state.base_digest != digest[..] {
            // While the connection was down, another sync of this tree may have brought them back.
            let collected = last && !store.is_ticket_open(&ticket, &digest)?;
            return if collected { Ok(()) } else { Err(Error::SandboxReplaced) };
        }
        self.report.note_unreadable(state.unreadable.iter().take(100).map(|path| &path[..]));

        let (mut next, mut declined) = (Agreed { ticket: String::new(), base, digest }, Vec::new());
        if let Some(arrivals) = &arrivals {
            let taken =
                apply(&self.local, &self.label, &ticket, &next.base, arrivals, &mut self.report)?;
            declined = taken
                .chunks(8)
                .map(|bits| bits.iter().rfold(0, |byte, taken| byte << 1 | u8::from(!taken)))
                .collect();
            let taken =
                || arrivals.items.iter().zip(&taken).filter(|item| *item.1).map(|item| item.0);
            next.base = next.base.edited(taken().map(|item| (&item.path[..], item.entry)));
            next.digest = next.base.digest();
            store.keep_base(&next.base, &next.digest)?;
            let mut originals = Originals::new(&store);
            for item in taken() {
                if let (Some(entry), Some(content)) = (item.entry, arrivals.read(item)?) {
                    originals.add_text(&entry.hash, &content)?;
                }
            }
            originals.finish()?;
        }
        if !last {
            next.ticket = store.issue_ticket(&next.digest)?;
        }
        // From here on the local tree has it all. A guest that never hears so has differences
        // from its base that match the local files, and the next push finds nothing to do.
        store.close_ticket(&ticket)?;
        let end = PullEnd { ticket: next.ticket.clone(), declined: declined.into() };
        self.agreed = (!last).then_some(next);
        let sent = self.link.send(Step::Pulled(end));
        if arrivals.is_some() {
            store.tidy()?;
            backups::expire(&self.local);
        }
        match sent.and_then(|()| self.link.receive_done()) {
            Err(_) if last => Ok(()),
            told => told,
        }
    }
}
