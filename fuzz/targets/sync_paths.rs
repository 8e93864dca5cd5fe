//! No path or link that the other side sends leads out of the tree or into a git directory.
#![no_main]

use std::{fs, path::Component};

use guestd_proto::v1::{IfExists, Piece, Pieces};
use guestd_worktree::{
    Globs,
    copy::{Destination, Receiver},
    path,
};

/// A path, a kind, content or a link's target, and whether more follows.
type Item<'a> = (&'a [u8], u8, &'a [u8], bool);

libfuzzer_sys::fuzz_target!(|items: Vec<Item<'_>>| {
    for &(name, _, content, _) in &items {
        assert!(!path::quote(name).contains(char::is_control));
        if path::check_syncable(name).is_ok() {
            let is_harmless = |part| matches!(part, Component::Normal(part) if !part.eq_ignore_ascii_case(".git"));
            assert!(path::as_os(name).components().all(is_harmless));
            Globs::new(&[String::from_utf8_lossy(content).into()]).selects(name);
        }
    }

    let directory = tempfile::tempdir().unwrap();
    let top = directory.path().join("a/b/top");
    fs::create_dir_all(top.join(".git")).unwrap();
    let destination = Destination {
        location: top.clone(),
        name: None,
        if_exists: IfExists::Merge,
        trusted: false,
    };
    let mut receiver = Receiver::new(destination);
    let root = (&b""[..], 2, &b""[..], false);
    // Were a link ever followed, it must not lead out of the scratch directory.
    let is_tame = |text: &[u8]| {
        !text.starts_with(b"/") && text.windows(2).filter(|it| it == b"..").count() < 2
    };
    let items =
        [root].into_iter().chain(items).filter(|item| is_tame(item.0) && is_tame(item.2)).take(8);
    let pieces = items.map(|(name, kind, content, more)| Piece {
        path: name.to_vec().into(),
        kind: (kind % 5).into(),
        mode: 0o755,
        modified: None,
        data: content.to_vec().into(),
        more,
    });
    let _ = receiver.receive(Pieces { pieces: pieces.collect() }).and_then(|()| receiver.finish());
    let count = |directory: &std::path::Path| fs::read_dir(directory).unwrap().count();
    assert!(top.ancestors().skip(1).take(3).all(|above| count(above) == 1));
    assert_eq!(count(&top.join(".git")), 0);
});
