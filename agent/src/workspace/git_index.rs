//! Git's index file in versions 2 and 3, as gitformat-index(5) describes it.

use bytes::{Buf, BufMut, Bytes};
use guestd_proto::v1::GitIndexRow;
use guestd_worktree::{GIT_INDEX_FLAGS, Tree};
use sha1::{Digest, Sha1};
use sha2::Sha256;

const EXTENDED: u16 = 0x4000;
const MAX_NAME_LENGTH: usize = 0xfff;

/// An index of `rows`. Clean ones get the file times from `tree`, so that git need not read them.
pub fn encode(rows: &[GitIndexRow], sha256: bool, tree: &mut Tree) -> Vec<u8> {
    let mut index = b"DIRC".to_vec();
    index.put_u32(if rows.iter().any(|row| row.flags > 0xffff) { 3 } else { 2 });
    index.put_u32(rows.len() as u32);
    for row in rows {
        let start = index.len();
        let fields = match row.clean.then(|| tree.stat(&row.path).ok().flatten()).flatten() {
            Some(stat) => [
                stat.st_ctime as u32,
                stat.st_ctime_nsec as u32,
                stat.st_mtime as u32,
                stat.st_mtime_nsec as u32,
                stat.st_dev as u32,
                stat.st_ino as u32,
                row.mode,
                stat.st_uid,
                stat.st_gid,
                stat.st_size as u32,
            ],
            None => [0, 0, 0, 0, 0, 0, row.mode, 0, 0, 0],
        };
        fields.into_iter().for_each(|field| index.put_u32(field));
        index.extend_from_slice(&row.object_id);
        let flags =
            (row.flags & GIT_INDEX_FLAGS) as u16 | row.path.len().min(MAX_NAME_LENGTH) as u16;
        match (row.flags >> 16) as u16 {
            0 => index.put_u16(flags),
            extended => {
                [flags | EXTENDED, extended].into_iter().for_each(|flags| index.put_u16(flags))
            }
        }
        index.extend_from_slice(&row.path);
        index.put_bytes(0, 8 - (index.len() - start) % 8);
    }
    let checksum =
        if sha256 { Sha256::digest(&index).to_vec() } else { Sha1::digest(&index).to_vec() };
    index.extend(checksum);
    index
}

/// The rows of an index; `None` if it is damaged or of another version.
pub fn decode(mut index: Bytes, sha256: bool) -> Option<Vec<GitIndexRow>> {
    let take = |index: &mut Bytes, length| (length <= index.len()).then(|| index.split_to(length));
    if take(&mut index, 4)? != "DIRC" || !matches!(index.try_get_u32().ok()?, 2 | 3) {
        return None;
    }
    let mut rows = Vec::new();
    for _ in 0..index.try_get_u32().ok()? {
        let start = index.len();
        let mode = take(&mut index, 40)?.slice(24..).get_u32();
        let object_id = take(&mut index, if sha256 { 32 } else { 20 })?;
        let flags = index.try_get_u16().ok()?;
        let extended = if flags & EXTENDED == 0 { 0 } else { index.try_get_u16().ok()? };
        let length = index.iter().position(|&byte| byte == 0)?;
        let path = index.split_to(length);
        let padding = 8 - (start - index.len()) % 8;
        take(&mut index, padding)?;
        let flags = (u32::from(extended) << 16 | u32::from(flags)) & GIT_INDEX_FLAGS;
        rows.push(GitIndexRow { path, mode, object_id, flags, clean: false });
    }
    Some(rows)
}
