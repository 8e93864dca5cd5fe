//! Turning files into messages of a bounded size.

use std::{io::Read, mem};

use bytes::Bytes;
use guestd_proto::v1::{FileKind, Piece, Pieces};

use crate::{Entry, Error, Kind, Stamp, Tree, item::Content};

const MESSAGE_BYTES: usize = 256 << 10;

/// Gathers small files into one message and cuts long ones into many, and hands each to `send`.
pub struct Packer<F> {
    send: F,
    pieces: Vec<Piece>,
    bytes: usize,
}

impl<F: FnMut(Pieces) -> Result<(), E>, E: From<Error>> Packer<F> {
    /// A packer with nothing in it.
    pub fn new(send: F) -> Self {
        Self { send, pieces: Vec::new(), bytes: 0 }
    }

    /// Packs the deletion of `path`.
    pub fn deletion(&mut self, path: &[u8]) -> Result<(), E> {
        self.piece(Piece { path: Bytes::copy_from_slice(path), ..Piece::default() })
    }

    /// Packs what is at `path` now, for a sync, and describes exactly that: a file may have changed
    /// or gone since it was scanned.
    pub fn synced(&mut self, tree: &mut Tree, path: &[u8]) -> Result<Option<Entry>, E> {
        let Some((content, stat)) = tree.open_item(path)? else {
            return self.deletion(path).map(|()| None);
        };
        let kind = if matches!(content, Content::Link(_)) {
            Kind::Link
        } else {
            Kind::of_mode(stat.st_mode)
        };
        let mode = if kind == Kind::Executable { 0o755 } else { 0o644 };
        let first = Piece { path: Bytes::copy_from_slice(path), mode, ..Piece::default() };
        let mut hasher = blake3::Hasher::new();
        self.content(
            first,
            content,
            Stamp::of(&stat).size,
            |data| _ = hasher.update(data),
            |cause| tree.error(path, cause),
        )?;
        Ok(Some(Entry { kind, hash: hasher.finalize().into() }))
    }

    /// Packs `content` under the path and mode of `piece`, showing each part to `inspect`.
    pub(crate) fn content(
        &mut self,
        mut piece: Piece,
        content: Content,
        size: u64,
        mut inspect: impl FnMut(&[u8]),
        blame: impl Fn(std::io::Error) -> Error,
    ) -> Result<(), E> {
        let file = match content {
            Content::Link(target) => {
                inspect(&target);
                return self.piece(Piece {
                    kind: FileKind::Symlink.into(),
                    data: target.into(),
                    ..piece
                });
            }
            Content::File(file) => file,
        };
        piece.set_kind(FileKind::File);
        // Stopping at the size seen on opening ends the transfer of a log that keeps growing.
        // Files in /proc claim to be empty.
        let mut left = if size == 0 { u64::MAX } else { size };
        loop {
            let wanted = left.min(MESSAGE_BYTES as u64);
            let mut data = Vec::with_capacity(wanted.min(size) as usize);
            let length = (&file).take(wanted).read_to_end(&mut data).map_err(&blame)? as u64;
            inspect(&data);
            left -= length;
            let more = left > 0 && length == wanted;
            self.piece(Piece { data: data.into(), more, ..mem::take(&mut piece) })?;
            if !more {
                return Ok(());
            }
        }
    }

    pub(crate) fn piece(&mut self, piece: Piece) -> Result<(), E> {
        self.bytes += piece.path.len() + piece.data.len() + 64;
        self.pieces.push(piece);
        if self.bytes >= MESSAGE_BYTES { self.flush() } else { Ok(()) }
    }

    /// Sends what has been gathered. Call it last.
    pub fn flush(&mut self) -> Result<(), E> {
        self.bytes = 0;
        if self.pieces.is_empty() {
            Ok(())
        } else {
            (self.send)(Pieces { pieces: mem::take(&mut self.pieces) })
        }
    }
}
