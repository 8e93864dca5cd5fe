//! The local terminal, while a remote one stands in for it.

use std::io::{self, IsTerminal, Write};

use bytes::Bytes;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

/// Ctrl-]
const ESCAPE: u8 = 0x1d;
const DETACH: u8 = b'd';
/// Undoes what a full-screen program leaves when it cannot tidy up: the alternate screen, a hidden
/// cursor, colours, mouse reports, bracketed paste and application keys.
const PLAIN_SCREEN: &[u8] =
    b"\x1b7\x1b[?1047l\x1b[r\x1b8\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l\x1b[?1l\x1b>\r\n";

/// Rows and columns; zeroes, which the agent takes for 24 by 80, if there is no terminal.
pub fn size() -> (u16, u16) {
    terminal_size::terminal_size().map_or((0, 0), |(columns, rows)| (rows.0, columns.0))
}

/// Passes every key through, until dropped.
pub struct RawMode {
    before: Termios,
    /// The remote program did not get to restore the screen itself.
    pub is_screen_dirty: bool,
}

impl RawMode {
    /// `None` if stdin is no terminal.
    pub fn enter() -> Option<Self> {
        let before = tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw).ok()?;
        Some(Self { before, is_screen_dirty: true })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let mut stdout = io::stdout();
        if self.is_screen_dirty && stdout.is_terminal() {
            let _ = stdout.write_all(PLAIN_SCREEN).and_then(|()| stdout.flush());
        }
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &self.before);
    }
}

/// Watches keys for Ctrl-] then d. Ctrl-] twice sends one; before any other key it is sent as typed.
#[derive(Default)]
pub struct DetachKeys {
    is_escaped: bool,
}

impl DetachKeys {
    /// The keys to send, or `None` to detach.
    pub fn filter(&mut self, keys: &[u8]) -> Option<Bytes> {
        let mut sent = Vec::with_capacity(keys.len());
        for &key in keys {
            match (std::mem::take(&mut self.is_escaped), key) {
                (false, ESCAPE) => self.is_escaped = true,
                (true, DETACH) => return None,
                (true, ESCAPE) | (false, _) => sent.push(key),
                (true, _) => sent.extend([ESCAPE, key]),
            }
        }
        Some(sent.into())
    }
}
