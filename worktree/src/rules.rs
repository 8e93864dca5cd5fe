//! Git's ignore rules.

use std::{
    collections::{BTreeMap, HashMap},
    fs, io,
    os::fd::OwnedFd,
    path::Path,
    sync::{Arc, OnceLock},
};

use gix_ignore::glob::{Pattern, pattern::Case, wildmatch};
use guestd_proto::v1::IgnoreRules;
use memchr::memmem::Finder;

use crate::{Result, RuleSource, Tree, item, path};

/// The name of a directory's ignore file.
pub const IGNORE_FILE: &[u8] = b".gitignore";

/// The longest ignore file.
pub const MAX_IGNORE_FILE_BYTES: u64 = 4 << 20;

/// The patterns in force in one directory: its own, then those of the levels above.
pub(crate) struct Level {
    above: Option<Arc<Level>>,
    /// The length of the directory's path, with its slash.
    prefix: usize,
    text: Vec<u8>,
    case: Case,
    /// Parsed on first use: an unchanged directory needs only `key`.
    patterns: OnceLock<Vec<Pattern>>,
    /// Differs whenever these patterns or any above do.
    pub key: [u8; 32],
}

impl Level {
    pub fn outermost(rules: &IgnoreRules) -> Arc<Self> {
        let case = if rules.ignore_case { Case::Fold } else { Case::Sensitive };
        let key = blake3::keyed_hash(&[u8::from(rules.ignore_case); 32], &rules.global).into();
        Arc::new(Self {
            above: None,
            prefix: 0,
            text: rules.global.to_vec(),
            case,
            patterns: OnceLock::new(),
            key,
        })
    }

    /// These rules with `text` added for `directory`.
    pub fn with(self: Arc<Self>, directory: &[u8], text: &[u8]) -> Arc<Self> {
        if text.is_empty() {
            return self;
        }
        let key = blake3::Hasher::new_keyed(&self.key)
            .update(directory)
            .update(&[0])
            .update(text)
            .finalize()
            .into();
        let prefix = directory.len() + usize::from(!directory.is_empty());
        Arc::new(Self {
            case: self.case,
            above: Some(self),
            prefix,
            text: text.to_vec(),
            patterns: OnceLock::new(),
            key,
        })
    }

    /// The verdict of the last pattern that matches `path` itself, if any does.
    fn verdict(&self, path: &[u8], is_directory: bool) -> Option<bool> {
        let relative = &path[self.prefix..];
        let name = relative.iter().rposition(|&byte| byte == b'/').map(|slash| slash + 1);
        let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
        let patterns = self
            .patterns
            .get_or_init(|| gix_ignore::parse(&self.text, false).map(|line| line.0).collect());
        patterns
            .iter()
            .rfind(|pattern| {
                pattern.matches_repo_relative_path(
                    relative.into(),
                    name,
                    Some(is_directory),
                    self.case,
                    mode,
                )
            })
            .map(|pattern| !pattern.is_negative())
    }

    /// Whether `path`, in a directory that is not ignored, is ignored.
    pub fn ignores(&self, path: &[u8], is_directory: bool) -> bool {
        std::iter::successors(Some(self), |level| level.above.as_deref())
            .find_map(|level| level.verdict(path, is_directory))
            .unwrap_or(false)
    }
}

impl RuleSource {
    /// Reads the rules that an open directory brings.
    pub(crate) fn read(
        open: &OwnedFd,
        directory: &[u8],
        tree: &Path,
        has_git: bool,
    ) -> io::Result<Self> {
        let ignore_file = item::read(open, IGNORE_FILE, MAX_IGNORE_FILE_BYTES)?.unwrap_or_default();
        let nested = has_git && !directory.is_empty();
        let excludes =
            nested.then(|| nested_excludes(&tree.join(path::as_os(directory)))).flatten();
        Ok(Self {
            directory: directory.to_vec(),
            ignore_file,
            excludes: excludes.unwrap_or_default(),
        })
    }

    pub(crate) fn add_to(&self, level: Arc<Level>) -> Arc<Level> {
        level.with(&self.directory, &self.excludes).with(&self.directory, &self.ignore_file)
    }
}

/// The `info/exclude` of a submodule or of another repository inside the tree.
fn nested_excludes(directory: &Path) -> Option<Vec<u8>> {
    let read = |path: &Path| {
        fs::metadata(path)
            .ok()
            .filter(|m| m.is_file() && m.len() <= MAX_IGNORE_FILE_BYTES)
            .and_then(|_| fs::read(path).ok())
    };
    let mut git = directory.join(".git");
    if let Some(pointer) = read(&git) {
        git = directory.join(path::as_os(pointer.strip_prefix(b"gitdir:")?.trim_ascii()));
    }
    read(&git.join("info/exclude"))
}

/// Whether the ignore file `new` surely ignores all that `old` does: it only adds plain patterns.
pub fn only_ignores_more(old: &[u8], new: &[u8]) -> bool {
    let patterns = |text| gix_ignore::parse(text, false).map(|line| line.0);
    let mut old = patterns(old).peekable();
    patterns(new).all(|pattern| old.next_if_eq(&pattern).is_some() || !pattern.is_negative())
        && old.next().is_none()
}

/// Stand-ins for the content of some directories' ignore files; empty for "no file".
pub type Overlay = BTreeMap<Vec<u8>, Vec<u8>>;

/// Tells whether single paths are ignored, whether they exist or not.
pub struct Matcher {
    tree: Tree,
    overlay: Overlay,
    outermost: Arc<Level>,
    /// `None` for an ignored directory.
    levels: HashMap<Vec<u8>, Option<Arc<Level>>>,
}

impl Matcher {
    /// Judges by `rules.global` and the ignore files of `tree`, as amended by `overlay`.
    pub fn new(tree: &Tree, rules: &IgnoreRules, overlay: Overlay) -> Self {
        Self {
            tree: tree.clone(),
            overlay,
            outermost: Level::outermost(rules),
            levels: HashMap::new(),
        }
    }

    /// Whether a file at `path` is ignored.
    pub fn ignores(&mut self, path: &[u8]) -> Result<bool> {
        let mut level = self.outermost.clone();
        for directory in [&b""[..]].into_iter().chain(path::ancestors(path)) {
            if !self.levels.contains_key(directory) {
                let ignored = !directory.is_empty() && level.ignores(directory, true);
                let inner =
                    if ignored { None } else { Some(self.source(directory)?.add_to(level)) };
                self.levels.insert(directory.to_vec(), inner);
            }
            let Some(inner) = &self.levels[directory] else { return Ok(true) };
            level = inner.clone();
        }
        Ok(level.ignores(path, false))
    }

    /// The rules that `directory` brings.
    pub fn source(&mut self, directory: &[u8]) -> Result<RuleSource> {
        let mut source = match self.tree.directory(directory)? {
            Some(open) => RuleSource::read(&open, directory, self.tree.location(), true)
                .map_err(|cause| self.tree.error(&path::join(directory, IGNORE_FILE), cause))?,
            None => RuleSource { directory: directory.to_vec(), ..RuleSource::default() },
        };
        if let Some(text) = self.overlay.get(directory) {
            source.ignore_file = text.clone();
        }
        Ok(source)
    }
}

/// Patterns that select files from the root of a tree: `*`, `**`, and `!` to take some back. A
/// pattern that matches a directory selects all that it holds.
pub struct Globs {
    level: Arc<Level>,
    /// For each pattern that selects, text that its paths must hold: a quick way to rule most out.
    clues: Vec<Finder<'static>>,
}

impl Globs {
    /// Parses `patterns`.
    pub fn new(patterns: &[String]) -> Self {
        let anchored = |pattern: &String| {
            let (sign, glob) =
                pattern.strip_prefix('!').map_or(("", &pattern[..]), |glob| ("!", glob));
            format!("{sign}/{}\n", glob.trim_start_matches("./").trim_start_matches('/'))
        };
        let text: String = patterns.iter().map(anchored).collect();
        let clue = |line: &str| {
            let plain = line.split(['[', '\\']).next().unwrap_or_default();
            let words = plain.split(['*', '?', '/']).map(str::trim_end);
            Finder::new(words.max_by_key(|word| word.len()).unwrap_or_default()).into_owned()
        };
        let clues = text.lines().filter(|line| !line.starts_with('!')).map(clue).collect();
        let rules = IgnoreRules { global: text.into(), ..IgnoreRules::default() };
        Self { level: Level::outermost(&rules), clues }
    }

    /// Whether the file at `path` is selected.
    pub fn selects(&self, path: &[u8]) -> bool {
        let by_directory = || {
            path::ancestors(path).rev().find_map(|directory| self.level.verdict(directory, true))
        };
        self.clues.iter().any(|clue| clue.find(path).is_some())
            && self.level.verdict(path, false).or_else(by_directory).unwrap_or(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_added_patterns_are_harmless() {
        assert!(only_ignores_more(b".env\n!a", b"# new\r\n.env\r\n*.o\n!a\ndist/\n"));
        for new in ["", "a\n.env", ".env\n!a\n!.env", "!a\n.env", ".envy\n!a", "\n\u{feff}.env\n!a"]
        {
            assert!(!only_ignores_more("\u{feff}.env\n!a".as_bytes(), new.as_bytes()), "{new:?}");
        }
    }

    #[test]
    fn globs_start_at_the_root() {
        let globs =
            Globs::new(&["package.json", "./src", "!src/*.md", "**/*.lock"].map(String::from));
        for path in ["package.json", "src/a/b.rs", "src/a/b.md", "x.lock", "a/b/x.lock"] {
            assert!(globs.selects(path.as_bytes()), "{path}");
        }
        for path in ["web/package.json", "src/a.md", "srcs/a", "web/src/a"] {
            assert!(!globs.selects(path.as_bytes()), "{path}");
        }
    }
}
