//! The files that carry one command's source to its interpreter.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use super::{Launcher, Runtime, Scratch, table::Saved};
use crate::{
    error::{Doing, Result},
    user::User,
};

/// Well within what the kernel allows one variable.
const SHORT_BYTES: usize = 16 << 10;

/// Removes its files when dropped.
pub struct Script {
    directory: Option<PathBuf>,
    saved: Option<PathBuf>,
}

/// A launcher with its placeholders filled in.
pub struct Invocation {
    pub arguments: Vec<String>,
    pub env: Vec<(String, String)>,
}

impl Invocation {
    fn of(
        arguments: &[impl AsRef<str>],
        env: &[(String, String)],
        paths: &[(&str, PathBuf)],
    ) -> Self {
        Self {
            arguments: arguments.iter().map(|word| fill_in(word.as_ref(), paths)).collect(),
            env: env.iter().map(|(name, value)| (name.clone(), fill_in(value, paths))).collect(),
        }
    }
}

impl Script {
    pub fn write(
        scratch: &Scratch,
        (runtime, launcher): (&Runtime, &Launcher),
        source: &str,
        key: u64,
        user: &User,
        cwd: &Path,
    ) -> Result<(Self, Invocation)> {
        let name = |stem: &str| Path::new(stem).with_added_extension(&runtime.extension);
        let mut script_path = cwd.join(name(&format!("guestd_{key:016x}")));
        if let Some(arguments) = launcher.short_arguments.filter(|_| source.len() <= SHORT_BYTES) {
            let mut invocation =
                Invocation::of(arguments, &launcher.env, &[("script}", script_path)]);
            invocation.env.retain(|(_, value)| value != "{source}");
            invocation.env.push(("GUESTD_TEXT".into(), source.into()));
            return Ok((Self { directory: None, saved: None }, invocation));
        }
        let source_name = name("source");
        let source_name = source_name.to_string_lossy();
        let files: Vec<_> = [(&*source_name, source)].into_iter().chain(launcher.loader).collect();
        let directory =
            scratch.write(key, user, &files).doing("store the source for its interpreter")?;
        let source_path = directory.join(&*source_name);
        let loader_path = directory.join(launcher.loader.unwrap_or_default().0);
        let mut script = Self { directory: Some(directory), saved: None };

        let is_wanted = match launcher.saved {
            Saved::Always => true,
            Saved::Never => false,
            Saved::IfSourceHas(word) => source.contains(word),
        };
        if is_wanted && user.act_as(|| save(&script_path, source))? {
            script.saved = Some(script_path.clone());
        } else if launcher.saved == Saved::Always {
            script_path = source_path.clone();
        }

        let paths = [("script}", script_path), ("source}", source_path), ("loader}", loader_path)];
        Ok((script, Invocation::of(&launcher.arguments, &launcher.env, &paths)))
    }

    pub fn has_files(&self) -> bool {
        self.directory.is_some()
    }

    /// The copy in the working directory, if there is one.
    pub fn saved(&self) -> Option<&Path> {
        self.saved.as_deref()
    }

    /// Takes the copy out of the working directory. The private one stays for surviving workers.
    pub fn unsave(&mut self) {
        if let Some(path) = self.saved.take() {
            remove_saved(&path);
        }
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        self.unsave();
        let _ = self.directory.as_ref().map(fs::remove_dir_all);
    }
}

/// Safe as root wherever the workload has made the path lead: only we make a file of that name.
pub fn remove_saved(path: &Path) {
    let _ = fs::remove_file(path);
}

fn save(path: &Path, source: &str) -> bool {
    let created = File::options().write(true).create_new(true).mode(0o600).open(path);
    created.is_ok_and(|mut file| {
        file.write_all(source.as_bytes()).inspect_err(|_| remove_saved(path)).is_ok()
    })
}

/// In one pass, since a path may itself hold what looks like a placeholder.
fn fill_in(template: &str, paths: &[(&str, PathBuf)]) -> String {
    let mut pieces = template.split('{');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match paths.iter().find_map(|(name, path)| Some((path, piece.strip_prefix(name)?))) {
            Some((path, rest)) => filled.extend([&*path.to_string_lossy(), rest]),
            None => filled.extend(["{", piece]),
        }
    }
    filled
}
