//! HEAD, its history and the staged objects, packed for the guest.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
};

use bytes::Bytes;
use guestd_proto::v1::{GitHistory, GitState};
use guestd_worktree::{At, Tree, path};
use tempfile::TempDir;

use super::{Index, Repository, read_if_any, records};
use crate::sync::{Result, store::Store};

/// How many earlier commits the guest remembers, to spare it their history after a switch back.
const MAX_TIPS: usize = 32;
const MAX_TAGS: usize = 2000;

/// Where the repository stands.
pub struct Head {
    pub commit: Option<String>,
    /// The small files of the guest's `.git`, but for tags.
    files: BTreeMap<String, Bytes>,
    /// Every tag, whether or not HEAD contains it.
    tags: String,
}

/// What brings the guest's repository up to date.
pub struct Update {
    pub history: GitHistory,
    pub needs_index: bool,
    /// Holds packs and their indexes.
    pub packs: Tree,
    _scratch: TempDir,
}

impl Head {
    pub fn read(repository: &Repository) -> Result<Self> {
        let branch = repository.branch()?;
        let refs = repository.git("show-ref").args(["--head", "--tags"]).query()?;
        let (commit, tags) = match refs.split_once(" HEAD\n") {
            Some((commit, tags)) => (Some(commit.to_owned()), tags.to_owned()),
            None => (None, refs),
        };
        let at_commit =
            commit.as_ref().map(|commit| format!("{commit}\n")).unwrap_or_default().into();
        let mut files = BTreeMap::from([
            ("host-config".into(), repository.shared_settings().into()),
            ("info/exclude".into(), repository.ignore_rules()?.global),
            ("shallow".into(), read_if_any(&repository.common_dir.join("shallow"))?.into()),
            ("MERGE_HEAD".into(), read_if_any(&repository.git_dir.join("MERGE_HEAD"))?.into()),
        ]);
        match branch {
            Some(branch) => files
                .extend([("HEAD".into(), format!("ref: {branch}\n").into()), (branch, at_commit)]),
            None => files.extend([("HEAD".into(), at_commit)]),
        }
        Ok(Self { commit, files, tags })
    }

    fn digest(&self) -> Bytes {
        let mut hasher = blake3::Hasher::new();
        for (name, content) in &self.files {
            hasher.update(name.as_bytes()).update(blake3::hash(content).as_bytes());
        }
        Bytes::copy_from_slice(hasher.update(self.tags.as_bytes()).finalize().as_bytes())
    }

    /// What a guest in this `state` lacks; `None` if nothing.
    pub fn update(
        mut self,
        repository: &Repository,
        index: &Index,
        state: &GitState,
        store: &Store,
    ) -> Result<Option<Update>> {
        let (digest, needs_index) = (self.digest(), index.digest != state.index_digest);
        if digest == state.history_digest && !needs_index {
            return Ok(None);
        }
        let shallow_digest =
            Bytes::copy_from_slice(blake3::hash(&self.files["shallow"]).as_bytes());
        let is_id = |id: &&String| {
            matches!(id.len(), 40 | 64) && id.bytes().all(|digit| digit.is_ascii_hexdigit())
        };
        let had = state
            .tips
            .iter()
            .filter(is_id)
            .filter(|_| state.shallow_digest == shallow_digest)
            .take(MAX_TIPS);
        let merging = String::from_utf8_lossy(&self.files["MERGE_HEAD"]).into_owned();
        let mut tips: Vec<_> =
            self.commit.iter().cloned().chain(merging.lines().map(String::from)).collect();

        let mut revisions = [tips.clone(), self.add_tags(repository)?].concat();
        revisions.extend(repository.existing(self.staged_objects(repository, index)?)?);
        let had = repository.existing(had.cloned().collect())?;
        revisions.extend(had.iter().map(|tip| format!("^{tip}")));
        let scratch = store.scratch()?;
        let packs = repository.pack(&revisions, &scratch)?;

        let earlier: Vec<_> = had.into_iter().filter(|tip| !tips.contains(tip)).collect();
        tips.extend(earlier.into_iter().take(MAX_TIPS.saturating_sub(tips.len())));
        let history = GitHistory {
            digest,
            files: self.files,
            tips,
            shallow_digest,
            sha256: repository.sha256,
        };
        Ok(Some(Update { history, needs_index, packs, _scratch: scratch }))
    }

    /// Adds the tags in HEAD's history, which `git describe` needs, and gives their objects.
    fn add_tags(&mut self, repository: &Repository) -> Result<Vec<String>> {
        let Some(commit) = self.commit.as_ref().filter(|_| !self.tags.is_empty()) else {
            return Ok(Vec::new());
        };
        let (merged, count) = (format!("--merged={commit}"), format!("--count={MAX_TAGS}"));
        let options = [
            &merged,
            &count,
            "--sort=-creatordate",
            "--format=%(objectname) %(refname)",
            "refs/tags",
        ];
        let tags = repository.git("for-each-ref").args(options).query()?;
        let tags = tags
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(|tag| path::check_syncable(tag.1.as_bytes()).is_ok());
        let add = |(id, name): (&str, &str)| {
            self.files.insert(name.into(), format!("{id}\n").into());
            id.to_owned()
        };
        Ok(tags.map(add).collect())
    }

    /// The objects of the index that HEAD does not have.
    fn staged_objects(&self, repository: &Repository, index: &Index) -> Result<Vec<String>> {
        let listing = self
            .commit
            .as_ref()
            .map(|commit| repository.git("ls-tree").args(["-r", "-z", commit]).run());
        let listing = listing.transpose()?.unwrap_or_default();
        let committed: HashSet<_> = records(&listing)
            .filter_map(|record| record.split(|byte| b" \t".contains(byte)).nth(2))
            .collect();
        let blobs = index.rows()?.iter().filter(|row| row.mode != super::index::SUBMODULE);
        Ok(blobs
            .map(|row| hex::encode(&row.object_id))
            .filter(|id| !committed.contains(id.as_bytes()))
            .collect())
    }
}

impl Repository {
    /// Those of `ids` that the repository has.
    fn existing(&self, ids: Vec<String>) -> Result<Vec<String>> {
        if ids.is_empty() {
            return Ok(ids);
        }
        let found = self
            .git("cat-file")
            .args(["--batch-check=%(objectname)", "--buffer"])
            .feed((ids.join("\n") + "\n").as_bytes())?;
        Ok(String::from_utf8_lossy(&found)
            .lines()
            .filter(|line| !line.contains(' '))
            .map(String::from)
            .collect())
    }

    /// Git writes even its temporary packs in the object directory, so it gets one of ours that
    /// borrows from the user's.
    fn pack(&self, revisions: &[String], scratch: &TempDir) -> Result<Tree> {
        let (packs, info) =
            (Tree::create(scratch.path().join("pack"))?, scratch.path().join("info"));
        let borrowed = self.common_dir.join("objects");
        fs::create_dir(&info)
            .and_then(|()| fs::write(info.join("alternates"), path::from_os(&borrowed)))
            .at(&info)?;
        let settings =
            ["pack.writeReverseIndex=false", "pack.packSizeLimit=0", "pack.indexVersion=2"];
        // Existing deltas are reused; looking for new ones takes longer than sending the bytes.
        let options = [
            "--revs",
            "--quiet",
            "--non-empty",
            "--delta-base-offset",
            "--window=0",
            "--compression=1",
            "--missing=allow-promisor",
        ];
        let mut git =
            self.git_with(&settings, "pack-objects").args(options).args([packs.locate(b"pack")]);
        git.command.env("GIT_OBJECT_DIRECTORY", scratch.path());
        git.feed(
            revisions.iter().flat_map(|revision| [revision, "\n"]).collect::<String>().as_bytes(),
        )?;
        Ok(packs)
    }
}
