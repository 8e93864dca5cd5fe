//! Deciding, path by path, what a change from the guest may do to the local tree.

use std::{collections::HashSet, io::ErrorKind};

use guestd_worktree::{
    Entry, Found, IGNORE_FILE, Item, Kind, MAX_IGNORE_FILE_BYTES, Manifest, Matcher, Over, Overlay,
    Tree, only_ignores_more, path,
};

use super::{
    BackupMade, Conflict, Error, LocalTree, Reason, Report, Result,
    backups::Keeper,
    guard::Guard,
    merge::merge,
    originals::{Finder, MAX_MERGE_BYTES},
    pull::{Arrival, Arrivals},
    source::Source,
    unignored::{FormerRules, Matchers},
};

/// What became of one change.
enum Outcome {
    Applied,
    /// The local tree has it already.
    Needless,
    /// A new file that is ignored here.
    Declined,
    Refused(Reason),
}

/// What to put in a local file's place.
enum Version<'a> {
    Theirs(&'a Arrival),
    Merged(Kind, Vec<u8>),
}

struct Applier<'a> {
    source: &'a Source<'a>,
    tree: Tree,
    base: &'a Manifest,
    arrivals: &'a Arrivals,
    keeper: Keeper,
    finder: Finder<'a>,
    former: FormerRules,
    report: &'a mut Report,
    staged: Option<Option<HashSet<Vec<u8>>>>,
}

/// Applies `arrivals`, which differ from `base`, and says of each whether it joins the base.
pub(super) fn apply(
    local: &LocalTree,
    label: &str,
    ticket: &str,
    base: &Manifest,
    arrivals: &Arrivals,
    report: &mut Report,
) -> Result<Vec<bool>> {
    let _lock = local.store.lock()?;
    let source = &Source::work_tree(local)?;
    let (tree, former) =
        (source.tree.clone().with_tag(ticket), FormerRules::load(&local.store, &source.tree)?);
    let verdicts = screen(source, arrivals, former.matchers(&tree, &source.rules))?;
    let (keeper, finder) =
        (Keeper::new(local, label), Finder::new(&local.store, local.repository.as_ref()));
    let mut applier =
        Applier { source, tree, base, arrivals, keeper, finder, former, report, staged: None };

    // Deletions come first: they make room for a directory in a file's place, and the reverse.
    let mut order: Vec<_> = (0..verdicts.len()).collect();
    order.sort_by_key(|&index| arrivals.items[index].entry.is_some());
    let mut taken = vec![true; verdicts.len()];
    let sealed = local.store.sealed(ticket)?;
    for index in order {
        let item = &arrivals.items[index];
        // Something other than a synced command did this. The next push sets it aside.
        if sealed.as_ref().is_some_and(|files| files.get(&item.path) != item.entry) {
            taken[index] = false;
            continue;
        }
        let outcome = match applier.change(item, verdicts[index]) {
            Err(Error::Tree(error)) if error.io_kind().is_some_and(concerns_one_path) => {
                Outcome::Refused(Reason::NotWritable)
            }
            outcome => outcome?,
        };
        match outcome {
            Outcome::Applied => applier.report.received.push(item.path[..].into()),
            Outcome::Needless => {}
            Outcome::Declined => taken[index] = false,
            Outcome::Refused(reason) => applier.refuse(item, reason)?,
        }
    }
    Ok(taken)
}

fn concerns_one_path(kind: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(
        kind,
        PermissionDenied
            | InvalidFilename
            | InvalidInput
            | NotADirectory
            | IsADirectory
            | NotFound
            | ResourceBusy
    )
}

fn is_ignore_file(path: &[u8]) -> bool {
    path::split(path).1.eq_ignore_ascii_case(IGNORE_FILE)
}

/// A path's standing, judged before anything changes.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Synced,
    /// Ignored until now, but not by the ignore files that are arriving.
    Unignored,
    Ignored,
    Dangerous,
}

fn screen(source: &Source, arrivals: &Arrivals, mut former: Matchers) -> Result<Vec<Verdict>> {
    let mut arriving = Overlay::new();
    for item in arrivals.items.iter().filter(|item| is_ignore_file(&item.path)) {
        arriving
            .insert(path::split(&item.path).0.to_vec(), arrivals.read(item)?.unwrap_or_default());
    }
    let mut before = Matcher::new(&source.tree, &source.rules, Overlay::new());
    let mut after = Matcher::new(&source.tree, &source.rules, arriving);
    let present =
        arrivals.items.iter().filter(|item| item.entry.is_some()).map(|item| &item.path[..]);
    let mut guard = Guard::new(source.local, source.tree.clone(), present);
    let mut judge = |path: &[u8]| {
        Ok(if guard.holds(path)? {
            Verdict::Dangerous
        } else if source.index.tracked.get(path).is_some()
            || !(before.ignores(path)? || former.ignores(path)?)
        {
            Verdict::Synced
        } else if after.ignores(path)? {
            Verdict::Ignored
        } else {
            Verdict::Unignored
        })
    };
    let verdict = |item: &Arrival| match judge(&item.path) {
        Err(Error::Tree(error)) if error.io_kind().is_some_and(concerns_one_path) => {
            Ok(Verdict::Unignored)
        }
        verdict => verdict,
    };
    arrivals.items.iter().map(verdict).collect()
}

impl Applier<'_> {
    fn change(&mut self, item: &Arrival, verdict: Verdict) -> Result<Outcome> {
        let path = &item.path[..];
        self.tree.sweep(path)?;
        let found = self.tree.examine(path, |_| None)?;
        let (ours, base) = (found.item().map(|ours| ours.entry), self.base.get(path));
        if ours == item.entry {
            self.prune_after(item);
            return Ok(Outcome::Needless);
        }
        Ok(match (verdict, found) {
            (Verdict::Dangerous, _) => Outcome::Refused(Reason::GitCouldRunIt),
            (Verdict::Ignored | Verdict::Unignored, Found::Item(_)) => {
                Outcome::Refused(Reason::NotSynced)
            }
            (Verdict::Ignored, _) => Outcome::Declined,
            (_, Found::Item(ours)) if Some(ours.entry) != base => self.combine(item, ours, base)?,
            _ if ours != base => Outcome::Refused(Reason::BothChanged),
            (_, Found::Nothing | Found::Item(_)) => {
                self.replace(path, found.item(), Version::Theirs(item))?
            }
            (_, Found::Directory) if self.tree.remove_hollow(path) => {
                self.replace(path, None, Version::Theirs(item))?
            }
            _ => Outcome::Refused(Reason::InTheWay),
        })
    }

    fn prune_after(&mut self, item: &Arrival) {
        if item.entry.is_none() && self.base.get(&item.path).is_some() {
            self.tree.prune_above(&item.path, path::from_os(&self.source.local.subdirectory));
        }
    }

    /// Both sides changed the file, each in its own way.
    fn combine(&mut self, item: &Arrival, ours: Item, base: Option<Entry>) -> Result<Outcome> {
        let conflict = Ok(Outcome::Refused(Reason::BothChanged));
        let (Some(base), Some(theirs)) = (base, item.entry) else { return conflict };
        if [base, theirs, ours.entry].iter().any(|entry| entry.kind == Kind::Link)
            || ours.stamp.size > MAX_MERGE_BYTES
        {
            return conflict;
        }
        let (Some(our_text), Some(their_text)) =
            (self.tree.read(&item.path, u64::MAX)?, self.arrivals.read(item)?)
        else {
            return conflict;
        };
        let text = if ours.entry.hash == base.hash {
            Some(their_text)
        } else if theirs.hash == base.hash || theirs.hash == ours.entry.hash {
            Some(our_text)
        } else {
            let merged = self
                .finder
                .find(&base.hash)
                .map(|original| merge(&self.source.local.store, &original, &our_text, &their_text));
            merged.transpose()?.flatten()
        };
        let Some(text) = text else { return conflict };
        let kind = if ours.entry.kind == base.kind { theirs.kind } else { ours.entry.kind };
        if Entry::of(kind, &text) == ours.entry {
            return Ok(Outcome::Needless);
        }
        let outcome = self.replace(&item.path, Some(ours), Version::Merged(kind, text))?;
        if matches!(outcome, Outcome::Applied) {
            self.report.merged.push(item.path[..].into());
        }
        Ok(outcome)
    }

    fn replace(&mut self, path: &[u8], ours: Option<Item>, version: Version) -> Result<Outcome> {
        if is_ignore_file(path) && !self.prepare_for_rules(path, &version)? {
            return Ok(Outcome::Refused(Reason::NotWritable));
        }
        if ours.is_some() {
            self.tree.keep_in(path, self.keeper.yours()?)?;
            if self.report.backups.last().is_none_or(|backup| backup.id != self.keeper.id) {
                self.report
                    .backups
                    .push(BackupMade { id: self.keeper.id.clone(), uncommitted: Vec::new() });
            }
        }
        let draft = match &version {
            Version::Merged(kind, text) => {
                let mut draft = self.tree.draft(path, *kind, ours)?;
                draft.write(text).map(|()| Some(draft))?
            }
            Version::Theirs(item @ Arrival { entry: Some(entry), .. }) => {
                let mut draft = self.tree.draft(path, entry.kind, ours)?;
                draft.fill(self.arrivals.open(item)?).map(|()| Some(draft))?
            }
            Version::Theirs(_) => None,
        };
        let deleted = draft.is_none();
        let done = match (draft, ours) {
            (Some(draft), _) => draft.commit(ours.into())?.is_some(),
            (None, Some(ours)) => self.tree.remove(path, ours.stamp)?,
            (None, None) => true,
        };
        if !done {
            return Ok(Outcome::Refused(Reason::BothChanged));
        }
        if let Version::Theirs(item) = version {
            self.prune_after(item);
            if ours.is_some_and(|ours| self.is_uncommitted_work(path, ours, deleted)) {
                self.report.backups.last_mut().expect("made above").uncommitted.push(path.into());
            }
        }
        Ok(Outcome::Applied)
    }

    /// Sees to it that the new `version` of an ignore file cannot get an ignored file sent.
    fn prepare_for_rules(&mut self, path: &[u8], version: &Version) -> Result<bool> {
        let old = self.tree.read(path, MAX_IGNORE_FILE_BYTES)?.unwrap_or_default();
        let new = match version {
            Version::Theirs(item) if item.length > MAX_IGNORE_FILE_BYTES => return Ok(false),
            Version::Theirs(item) => self.arrivals.read(item)?.unwrap_or_default(),
            Version::Merged(_, text) => text.clone(),
        };
        // On a file system that tells case apart, `.GITIGNORE` is just a file.
        let directory = path::split(path).0;
        let in_force = self
            .tree
            .read(&path::join(directory, IGNORE_FILE), MAX_IGNORE_FILE_BYTES)?
            .unwrap_or_default();
        Ok(only_ignores_more(&old, &new)
            || self.former.remember(&self.source.local.store, directory, &in_force)?)
    }

    /// Whether losing this file deserves a word. An untracked file that is merely rewritten, as a
    /// test report is on every run, does not; it is in the backup all the same.
    fn is_uncommitted_work(&mut self, path: &[u8], ours: Item, deleted: bool) -> bool {
        let index = &self.source.index;
        if index.tracked.get(path).is_none() {
            return deleted;
        }
        let staged = || index.repository.as_ref()?.staged();
        !index.is_clean(path, ours.stamp)
            || self
                .staged
                .get_or_insert_with(staged)
                .as_ref()
                .is_none_or(|staged| staged.contains(path))
    }

    /// Saves the sandbox's version of a change that was not applied.
    fn refuse(&mut self, item: &Arrival, reason: Reason) -> Result<()> {
        let held = reason == Reason::GitCouldRunIt;
        let mut saved = None;
        if let Some(entry) = item.entry {
            // Under another name, what was a repository in the sandbox is none here either.
            let name = if held { [&item.path[..], b".held"].concat() } else { item.path.clone() };
            let theirs = self.keeper.theirs()?;
            let mut save = |name: &[u8], kind| {
                let mut draft = theirs.draft(name, kind, None)?;
                draft.fill(self.arrivals.open(item)?)?;
                draft.commit(Over::Anything)?;
                Ok::<_, Error>(theirs.locate(name))
            };
            // A name or a link that this file system cannot hold must not stop every later sync.
            let plain_name = blake3::hash(&item.path).to_hex();
            saved =
                Some(save(&name, entry.kind).or_else(|_| save(plain_name.as_bytes(), Kind::File))?);
        }
        let list = if held { &mut self.report.held_back } else { &mut self.report.conflicts };
        list.push(Conflict { path: item.path[..].into(), reason, saved });
        Ok(())
    }
}
