//! How both ends tell whether their git indexes say the same.

use guestd_proto::v1::GitIndexRow;

/// The bits of an index entry that travel: skip-worktree, intent-to-add, assume-unchanged, stage.
pub const GIT_INDEX_FLAGS: u32 = 0x6000_b000;

/// A hash of what an index means, which a mere refresh of its file times leaves alone.
pub fn git_index_digest<'a>(rows: impl IntoIterator<Item = &'a GitIndexRow>) -> [u8; 32] {
    let mut all = Vec::new();
    for row in rows {
        for part in
            [&row.mode.to_le_bytes()[..], &row.flags.to_le_bytes(), &row.object_id, &row.path, &[0]]
        {
            all.extend_from_slice(part);
        }
    }
    blake3::hash(&all).into()
}
