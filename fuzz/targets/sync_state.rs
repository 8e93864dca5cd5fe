//! Stored sync state reads as something or as nothing, and never panics.
#![no_main]

use guestd_worktree::{Manifest, ScanCache, stored};

libfuzzer_sys::fuzz_target!(|fields: Vec<&[u8]>| {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("state");
    stored::write(&file, &fields, false).unwrap();
    ScanCache::load(&file).scanned(b"a/b");
    for field in &fields {
        if let Some(manifest) = Manifest::from_bytes(field.to_vec().into()) {
            manifest.edited([(&b"a"[..], manifest.get(b"b"))]).changes_to(&manifest).count();
        }
    }
    std::fs::write(
        &file,
        [
            b"guestd sync 1\n",
            &fields.concat()[..],
            &crc32fast::hash(&fields.concat()).to_le_bytes(),
        ]
        .concat(),
    )
    .unwrap();
    stored::read(&file).unwrap();
});
