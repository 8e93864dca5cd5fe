//! Finding programs on a command's PATH.

use std::{
    collections::HashMap,
    env,
    ffi::OsStr,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

use super::{Launcher, Runtime};
use crate::file_state::FileState;

const MOST_VERSIONS: usize = 256;

/// Looks for `name` as a shell would. A file that is there but not executable is the last resort,
/// so that running it fails with the true reason.
pub fn find_program(name: &str, path: &OsStr, cwd: &Path) -> Option<PathBuf> {
    if name.contains('/') {
        return Some(cwd.join(name)).filter(|file| file.try_exists().unwrap_or(true));
    }
    let mut not_executable = None;
    for file in env::split_paths(path).map(|directory| cwd.join(directory).join(name)) {
        match fs::metadata(&file) {
            Ok(found) if found.is_file() && found.mode() & 0o111 != 0 => return Some(file),
            Ok(found) if found.is_file() => not_executable = not_executable.or(Some(file)),
            _ => {}
        }
    }
    not_executable
}

/// What programs have answered to `--version`, for as long as their file stays the same.
#[derive(Default)]
pub struct Versions(Mutex<HashMap<FileState, (u32, u32)>>);

impl Versions {
    /// The first launcher of `runtime` that is installed, and its program. `ask` runs a program
    /// whose version matters and is not known yet.
    pub fn choose<'a>(
        &self,
        runtime: &'a Runtime,
        find: impl Fn(&str) -> Option<PathBuf>,
        ask: impl Fn(&Path) -> Option<String>,
    ) -> Option<(&'a Launcher, PathBuf)> {
        runtime.launchers.iter().find_map(|launcher| {
            let program = find(&launcher.program)?;
            if let Some((accepts, _)) = launcher.version {
                let (major, minor) = self.of(&program, &ask)?;
                accepts(major, minor).then_some(())?;
            }
            Some((launcher, program))
        })
    }

    fn of(&self, program: &Path, ask: impl Fn(&Path) -> Option<String>) -> Option<(u32, u32)> {
        let state = FileState::of(program)?;
        if let Some(&known) = self.0.lock().get(&state) {
            return Some(known);
        }
        let answer = ask(program)?;
        let mut numbers = answer.trim_start_matches('v').split('.').map(|part| part.parse().ok());
        let version = (numbers.next()??, numbers.next()??);
        let mut known = self.0.lock();
        if known.len() == MOST_VERSIONS {
            known.clear();
        }
        known.insert(state, version);
        Some(version)
    }
}
