//! Keeping strangers out, the same way in the agent and in a proxy to it.

use std::{
    fs, io,
    os::unix::{
        fs::FileTypeExt,
        net::{UnixListener, UnixStream},
    },
    path::Path,
};

use http::{HeaderMap, header::AUTHORIZATION};
use nix::sys::stat::{Mode, umask};

/// A token without the byte-order mark and the line ending that an editor may have added.
pub fn bare_token(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

/// The token in a call's `authorization: Bearer` header.
pub fn offered_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Makes a non-blocking Unix socket of mode 0600, in the place of one that nobody listens on.
/// It changes the process's umask for a moment.
pub fn bind_private(path: &Path) -> io::Result<UnixListener> {
    if let Ok(found) = fs::symlink_metadata(path) {
        if !found.file_type().is_socket() {
            return Err(io::Error::other(
                "something other than a socket is there; choose another path",
            ));
        } else if UnixStream::connect(path).is_ok() {
            return Err(io::Error::other(
                "another process listens there; stop it, or choose another path",
            ));
        }
        fs::remove_file(path)?;
    }
    let bind = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let before = umask(Mode::from_bits_truncate(0o177));
        let listener = UnixListener::bind(path);
        umask(before);
        listener
    };
    let listener = bind().map_err(|error: io::Error| {
        let fix = "give --listen a path of under 108 bytes that this user may create";
        io::Error::new(error.kind(), format!("{fix}: {error}"))
    })?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
