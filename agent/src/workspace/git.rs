//! The guest's `.git`. The host's git makes the packs; here they are only put in place, so the
//! guest needs no git of its own and no hook can run.

use bytes::Bytes;
use guestd_proto::v1::{GitHistory, GitIndexRow, GitIndexRows, GitState, Pieces};
use guestd_worktree::{Draft, Kind, MAX_FILES, Over, Tree, git_index_digest, path, stored};
use prost::Message;

use super::{git_index, set_aside::SetAside};
use crate::{
    error::{Error, Result},
    files::UMASK,
};

/// Marks a repository as ours, and says what the host has put in it.
const RECORD: &[u8] = b"guestd-sync";
const PACKS: &[u8] = b"objects/pack";
const MAX_FILE_BYTES: u64 = 1 << 30;

#[derive(Default)]
struct Record {
    history: GitHistory,
    /// Each file in [`PACKS`] with its size.
    packs: Vec<(Vec<u8>, u64)>,
}

impl Record {
    fn load(git: &Tree) -> Option<Self> {
        let fields = stored::read(&git.locate(RECORD)).ok()??;
        let (history, packs) = fields.split_first()?;
        let pack = |field: &Bytes| {
            field.split_first_chunk().map(|(size, name)| (name.to_vec(), u64::from_le_bytes(*size)))
        };
        Some(Self {
            history: GitHistory::decode(history.clone()).ok()?,
            packs: packs.iter().filter_map(pack).collect(),
        })
    }

    fn save(&self, git: &Tree) -> Result<()> {
        let packs = self.packs.iter().map(|(name, size)| [&size.to_le_bytes(), &name[..]].concat());
        Ok(stored::write(
            &git.locate(RECORD),
            [self.history.encode_to_vec()].into_iter().chain(packs),
            false,
        )?)
    }
}

fn open_ours(tree: &Tree) -> Option<(Tree, Record)> {
    let git = Tree::open(tree.locate(b".git")).ok()?.with_umask(UMASK);
    Record::load(&git).map(|record| (git, record))
}

fn read(git: &mut Tree, path: impl AsRef<[u8]>) -> Option<Vec<u8>> {
    git.read(path.as_ref(), MAX_FILE_BYTES).ok().flatten()
}

/// `git gc` replaces packs and may drop objects; a crash can cut one short.
fn is_whole(git: &mut Tree, (name, size): &(Vec<u8>, u64)) -> bool {
    git.stat(&path::join(PACKS, name))
        .is_ok_and(|stat| stat.is_some_and(|stat| stat.st_size as u64 == *size))
}

/// What the repository in `tree` still holds of what the host sent.
pub fn state(tree: &Tree) -> GitState {
    let Some((mut git, Record { history, packs })) = open_ours(tree) else {
        return GitState::default();
    };
    if !packs.iter().all(|pack| is_whole(&mut git, pack)) {
        return GitState::default();
    }
    let mut watched = history.files.iter().filter(|file| {
        file.0 == "HEAD" || file.0.ends_with("_HEAD") || file.0.starts_with("refs/heads/")
    });
    let unmoved =
        watched.all(|(name, content)| read(&mut git, name).unwrap_or_default() == *content);
    let rows =
        read(&mut git, "index").and_then(|index| git_index::decode(index.into(), history.sha256));
    GitState {
        history_digest: if unmoved { history.digest } else { Bytes::new() },
        index_digest: rows.map(|rows| git_index_digest(&rows).to_vec().into()).unwrap_or_default(),
        tips: history.tips,
        shallow_digest: history.shallow_digest,
    }
}

/// The repository during a push.
pub struct Repository {
    git: Tree,
    record: Record,
    new_packs: Vec<(Vec<u8>, u64)>,
    pack: Option<(Draft, Vec<u8>)>,
    index: Option<Vec<GitIndexRow>>,
}

impl Repository {
    /// Starts a repository in `tree` unless ours is there; anyone else's is set aside whole.
    pub fn open(tree: &mut Tree, set_aside: &mut SetAside) -> Result<Self> {
        let (git, record) = match open_ours(tree) {
            Some(ours) => ours,
            None => {
                if tree.stat(b".git")?.is_some() && !tree.remove_hollow(b".git") {
                    set_aside.take(tree, b".git")?;
                }
                tree.make_directories(b".git")?;
                let git = Tree::open(tree.locate(b".git"))?.with_umask(UMASK);
                Record::default().save(&git)?;
                (git, Record::default())
            }
        };
        Ok(Self { git, record, new_packs: Vec::new(), pack: None, index: None })
    }

    pub fn packs(&mut self, pieces: Pieces) -> Result<()> {
        for piece in pieces.pieces {
            let (mut draft, name) = match self.pack.take() {
                Some(pack) => pack,
                None => {
                    path::check_syncable(&piece.path)?;
                    (
                        self.git.draft(&path::join(PACKS, &piece.path), Kind::File, None)?,
                        piece.path.to_vec(),
                    )
                }
            };
            draft.write(&piece.data)?;
            if piece.more {
                self.pack = Some((draft, name));
            } else {
                self.new_packs.push((name, draft.commit(Over::Anything)?.unwrap_or_default().size));
            }
        }
        Ok(())
    }

    pub fn index_rows(&mut self, page: GitIndexRows) -> Result<()> {
        let rows = self.index.get_or_insert_default();
        if rows.len() > MAX_FILES {
            return Err(Error::Invalid(format!("an index holds at most {MAX_FILES} files")));
        }
        page.rows.iter().try_for_each(|row| path::check_inside(&row.path))?;
        rows.extend(page.rows);
        Ok(())
    }

    /// Moves HEAD and writes the index. Gives the refs that keep commits made in the guest.
    pub fn finish(
        &mut self,
        history: &GitHistory,
        tree: &mut Tree,
        own_patterns: &[u8],
    ) -> Result<Vec<String>> {
        let same_format = history.sha256 == self.record.history.sha256;
        for pack in std::mem::take(&mut self.record.packs) {
            if self.new_packs.iter().any(|new| new.0 == pack.0) {
                continue;
            } else if same_format && is_whole(&mut self.git, &pack) {
                self.record.packs.push(pack);
            } else {
                self.git.remove_all(&path::join(PACKS, &pack.0))?;
            }
        }
        self.record.packs.append(&mut self.new_packs);
        for directory in [PACKS, b"refs/heads", b"refs/tags", b"hooks"] {
            self.git.make_directories(directory)?;
        }
        if !same_format || self.git.stat(b"config")?.is_none() {
            let format =
                if history.sha256 { "1\n[extensions]\n\tobjectformat = sha256" } else { "0" };
            let config = format!(
                "[core]\n\trepositoryformatversion = {format}\n[include]\n\tpath = host-config\n"
            );
            self.git.write(b"config", config.as_bytes())?;
        }
        let kept = self.write_files(history, own_patterns)?;
        if let Some(rows) = self.index.take() {
            self.git.write(b"index", &git_index::encode(&rows, history.sha256, tree))?;
        }
        self.record.history = history.clone();
        self.record.save(&self.git).map(|()| kept)
    }

    /// An empty file stands for one that must not exist.
    fn write_files(&mut self, history: &GitHistory, own_patterns: &[u8]) -> Result<Vec<String>> {
        let (nothing, mut kept) = (Bytes::new(), Vec::new());
        let old = std::mem::take(&mut self.record.history);
        let dropped = old
            .files
            .keys()
            .filter(|name| !history.files.contains_key(*name))
            .map(|name| (name, &nothing));
        for (name, content) in dropped.chain(&history.files) {
            path::check_syncable(name.as_bytes())?;
            let content =
                [if name == "info/exclude" { own_patterns } else { b"" }, content].concat();
            let current = read(&mut self.git, name);
            if current.as_ref() == Some(&content) {
                continue;
            }
            if let Some(commit) = self.commit_at(name, current)
                && !old.tips.contains(&commit)
                && !history.tips.contains(&commit)
            {
                let keeper = format!("refs/guestd/set-aside/{}", &commit[..12]);
                self.git.write(keeper.as_bytes(), format!("{commit}\n").as_bytes())?;
                kept.push(keeper);
            }
            self.git.remove_hollow(name.as_bytes());
            if !content.is_empty() {
                self.git.write(name.as_bytes(), &content)?;
            } else if let Some(old) = self.git.examine(name.as_bytes(), |_| None)?.item() {
                self.git.remove(name.as_bytes(), old.stamp)?;
            }
        }
        Ok(kept)
    }

    /// The commit of a branch or a detached HEAD, given the content of its file.
    fn commit_at(&mut self, name: &str, loose: Option<Vec<u8>>) -> Option<String> {
        if name != "HEAD" && !name.starts_with("refs/heads/") {
            return None;
        }
        let commit = match loose {
            Some(loose) => String::from_utf8(loose).ok()?.trim().to_owned(),
            None => {
                let packed = read(&mut self.git, "packed-refs")?;
                String::from_utf8_lossy(&packed)
                    .lines()
                    .find_map(|line| line.strip_suffix(name)?.strip_suffix(' '))?
                    .to_owned()
            }
        };
        (commit.len() >= 40 && commit.bytes().all(|digit| digit.is_ascii_hexdigit()))
            .then_some(commit)
    }
}
