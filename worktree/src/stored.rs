//! State files: a format version, a list of byte strings and a checksum.

use std::{
    fs::{self, File},
    io::{BufWriter, ErrorKind, Write},
    path::Path,
};

use bytes::{Buf, Bytes};

use crate::{At, Result};

const HEADER: &[u8] = b"guestd sync 1\n";

/// Replaces the file at `path` in one step. With `durable`, its content reaches the disk first.
pub fn write(
    path: &Path,
    fields: impl IntoIterator<Item = impl AsRef<[u8]>>,
    durable: bool,
) -> Result<()> {
    let draft = path.with_extension(format!("{}.new", guestd_proto::random_id()));
    let written = (|| {
        let mut file = BufWriter::with_capacity(256 << 10, File::create(&draft)?);
        let mut checksum = crc32fast::Hasher::new();
        file.write_all(HEADER)?;
        for field in fields {
            for part in [&(field.as_ref().len() as u64).to_le_bytes(), field.as_ref()] {
                checksum.update(part);
                file.write_all(part)?;
            }
        }
        file.write_all(&checksum.finalize().to_le_bytes())?;
        let file = file.into_inner()?;
        if durable {
            file.sync_data()?;
        }
        fs::rename(&draft, path)
    })();
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written.at(path)
}

/// The fields of the file at `path`; `None` if it is missing, torn or of another version.
pub fn read(path: &Path) -> Result<Option<Vec<Bytes>>> {
    match fs::read(path) {
        Ok(bytes) => Ok(decode(bytes.into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).at(path),
    }
}

/// [`read`] for a file of exactly `N` fields.
pub fn read_array<const N: usize>(path: &Path) -> Result<Option<[Bytes; N]>> {
    Ok(read(path)?.and_then(|fields| fields.try_into().ok()))
}

/// Removes the file at `path`, if there is one.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error).at(path),
        _ => Ok(()),
    }
}

fn decode(file: Bytes) -> Option<Vec<Bytes>> {
    let (body, checksum) = file.strip_prefix(HEADER)?.split_last_chunk()?;
    if crc32fast::hash(body) != u32::from_le_bytes(*checksum) {
        return None;
    }
    let (mut body, mut fields) = (file.slice_ref(body), Vec::new());
    while !body.is_empty() {
        let length = usize::try_from(body.try_get_u64_le().ok()?)
            .ok()
            .filter(|&length| length <= body.len())?;
        fields.push(body.split_to(length));
    }
    Some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_file_reads_as_missing() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state");
        write(&path, ["one", "", "three"], false).unwrap();
        assert_eq!(read(&path).unwrap().unwrap(), ["one", "", "three"]);
        let whole = fs::read(&path).unwrap();
        assert!(
            (0..whole.len())
                .all(|length| decode(whole[..length].to_vec().into()).is_none_or(|f| f.is_empty()))
        );
    }
}
