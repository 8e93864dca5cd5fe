//! Making the guest match the host.

use std::{collections::HashSet, thread};

use bytes::Bytes;
use guestd_proto::v1::{
    DirectoryRules, GitIndexRow, GitIndexRows, IgnoreRules, Mark, PushEnd, PushStart,
    WorkspaceState, sync_request::Step, sync_response::Step as Reply,
};
use guestd_worktree::{
    Entry, IGNORE_FILE, Kind, Manifest, Matcher, Overlay, Packer, Scan, ScanCache, path,
};

use super::{
    Result, SetAside, backups,
    git::{Head, Update},
    join,
    link::{Rows, edits, unexpected},
    originals::{MAX_MERGE_BYTES, Originals},
    refused,
    session::{Agreed, Syncer},
    source::Source,
    unignored::FormerRules,
};

/// Up to this many originals, copying them is quicker than asking git which it holds.
const FEW_ORIGINALS: usize = 256;

/// What to push. The default is everything.
#[derive(Clone, Debug)]
pub struct Push {
    /// Send HEAD's files, without local changes. Has no effect where there is no commit.
    pub head_only: bool,
    /// Send only the files that these globs select, and remove the other synced files from the
    /// guest. Globs start at the root; `*`, `**` and `!` work, and a directory means all in it.
    pub only: Vec<String>,
    /// Send HEAD, its history and the index.
    pub git: bool,
    /// Leave what earlier synced commands changed in the guest, still due to come back, instead of
    /// pulling it first. Where the push has a new version of the same file, theirs is set aside.
    pub keep_changes: bool,
    /// Directories of the guest, from the root, whose content never comes back.
    pub leave_alone: Vec<String>,
}

impl Default for Push {
    fn default() -> Self {
        Self {
            head_only: false,
            only: Vec::new(),
            git: true,
            keep_changes: false,
            leave_alone: Vec::new(),
        }
    }
}

/// The guest's directory before the push.
struct Guest {
    state: WorkspaceState,
    base: Manifest,
    /// We made this base ourselves, so we have the originals of its files.
    base_is_known: bool,
    changes: Rows,
    /// The changes are those of this tree's synced commands.
    changes_are_due: bool,
}

/// What the push does to the guest.
#[derive(Default)]
struct Plan {
    deletions: Vec<Vec<u8>>,
    files: Vec<Vec<u8>>,
    /// Where the next base departs from the local files, with what it has instead.
    exceptions: Rows,
}

impl Syncer {
    pub fn push(&mut self, push: &Push) -> Result<()> {
        if !self.try_push(push, true)? {
            self.pull(true)?;
            self.try_push(push, false)?;
        }
        Ok(())
    }

    /// Gives `false`, having changed nothing, if `may_defer` and changes must be pulled first.
    fn try_push(&mut self, push: &Push, may_defer: bool) -> Result<bool> {
        // The guest's scan, ours and git's queries all run at once.
        self.link.send(Step::Look(Mark {}))?;
        let local = self.local.clone();
        let source =
            &if push.head_only { Source::head(&local) } else { Source::work_tree(&local) }?;
        let repository = source.index.repository.as_ref().filter(|_| push.git);
        thread::scope(|scope| {
            let scan = scope.spawn(|| {
                let _lock = local.store.lock()?;
                Ok::<_, super::Error>((
                    source.scan(&push.only)?,
                    FormerRules::load(&local.store, &source.tree)?,
                ))
            });
            let head = repository.map(Head::read).transpose()?;
            let guest = self.look()?;
            if may_defer && guest.changes_are_due && !guest.changes.is_empty() && !push.keep_changes
            {
                self.agreed = Some(Agreed {
                    ticket: guest.state.ticket,
                    digest: guest.base.digest(),
                    base: guest.base,
                });
                return Ok(false);
            }
            let (git, store) = (guest.state.git.clone().unwrap_or_default(), &local.store);
            let update = repository.zip(head).map(|(repository, head)| {
                scope.spawn(move || head.update(repository, &source.index, &git, store))
            });

            let ((mut scan, mut cache), former) = join(scan)?;
            scan.assume_unchanged(&guest.base);
            self.report.note_unreadable(scan.unreadable.iter().map(Vec::as_slice));
            let keep_changes = push.keep_changes && guest.changes_are_due;
            let plan = self.plan(source, &scan, &guest, &former, keep_changes)?;
            let subdirectory = Bytes::copy_from_slice(path::from_os(&local.subdirectory));
            self.link.send(Step::Push(PushStart {
                rules: Some(rules_for_guest(source, &scan, &push.leave_alone)),
                keep_changes,
                subdirectory,
            }))?;
            let base = self.send_files(source, &scan.manifest, &guest.base, plan)?;

            let digest = base.digest();
            let is_new = store.keep_base(&base, &digest)?;
            let known = if guest.base_is_known { guest.base } else { Manifest::default() };
            keep_originals(source, &cache, &known, &base)?;
            let history = match update.map(join).transpose()?.flatten() {
                Some(update) => Some(self.send_git(
                    source,
                    &cache,
                    &base,
                    keep_changes.then_some(&guest.changes),
                    update,
                )?),
                None => None,
            };
            let ticket = store.issue_ticket(&digest)?;
            self.link.send(Step::PushEnd(PushEnd {
                base_digest: digest.to_vec().into(),
                ticket: ticket.clone(),
                history,
            }))?;
            self.agreed = Some(Agreed { ticket, base, digest });
            self.pushed = scan.manifest;

            if source.is_work_tree() {
                cache.save(&store.file("scan"))?;
            }
            if guest.changes_are_due {
                store.close_ticket(&guest.state.ticket)?;
            }
            if is_new {
                store.tidy()?;
                backups::expire(&local);
            }
            self.await_pushed().map(|()| true)
        })
    }

    /// What the last push covered, with the changes that the guest has made since.
    pub fn changed(&mut self) -> Result<Manifest> {
        self.link.send(Step::Look(Mark {}))?;
        let changes = self.look()?.changes;
        Ok(self.pushed.edited(edits(&changes)))
    }

    /// Has the guest flush its disk, and keeps later changes from passing for those made so far.
    pub fn leave(&mut self) -> Result<()> {
        self.link.send(Step::Look(Mark {}))?;
        let Guest { state, base, changes, .. } = self.look()?;
        self.local.store.seal_ticket(&state.ticket, &base.edited(edits(&changes)))?;
        self.link.send(Step::Leave(Mark {})).and_then(|()| self.link.receive_done())
    }

    fn look(&mut self) -> Result<Guest> {
        let (changes, Reply::State(state)) = self.link.receive_rows()? else {
            return Err(unexpected());
        };
        self.report.note_unreadable(state.unreadable.iter().take(100).map(|path| &path[..]));
        let store = &self.local.store;
        let changes_are_due = !state.ticket.is_empty()
            && (self.adopt || store.is_ticket_open(&state.ticket, &state.base_digest)?);
        let known = if state.base_digest == Manifest::default().digest()[..] {
            Some(Manifest::default())
        } else {
            store.base(&state.base_digest)?
        };
        let base_is_known = known.is_some();
        let base = match known {
            Some(base) => base,
            None => {
                self.link.send(Step::ListBase(Mark {}))?;
                let base = Manifest::default().edited(edits(&self.link.receive_rows()?.0));
                Some(base)
                    .filter(|base| state.base_digest == base.digest()[..])
                    .ok_or_else(|| refused("a list of files that its digest belies"))?
            }
        };
        Ok(Guest { state, base, base_is_known, changes, changes_are_due })
    }

    fn plan(
        &mut self,
        source: &Source,
        scan: &Scan,
        guest: &Guest,
        former: &FormerRules,
        keep_changes: bool,
    ) -> Result<Plan> {
        if source.is_work_tree() {
            let _lock = source.local.store.lock()?;
            FormerRules::load(&source.local.store, &source.tree)?
                .drop_if_undone(&source.local.store)?;
        }
        let (mut plan, mut tree) = (Plan::default(), source.tree.clone());
        let mut current = Matcher::new(&tree, &source.rules, Overlay::new());
        let mut former = former.matchers(&tree, &source.rules);
        let changed: HashSet<&[u8]> = guest.changes.iter().map(|row| &row.0[..]).collect();
        let unreadable: HashSet<&[u8]> = scan.unreadable.iter().map(Vec::as_slice).collect();
        let now = guest.base.edited(edits(&guest.changes));
        for change in now.changes_to(&scan.manifest) {
            let (path, agreed) = (change.path, guest.base.get(change.path));
            let is_kept = keep_changes
                && changed.contains(path)
                && change.new.is_none_or(|new| Some(new) == agreed);
            if is_kept || path::ancestors(path).chain([path]).any(|step| unreadable.contains(step))
            {
                plan.exceptions.push((path.to_vec(), agreed));
            } else if change.new.is_none() {
                // The guest sets its own files aside. One that is ignored now stays on both sides.
                let is_ignored_now = || {
                    Ok::<_, super::Error>(
                        tree.stat(path)?.is_some()
                            && source.index.tracked.get(path).is_none()
                            && current.ignores(path)?,
                    )
                };
                if agreed.is_some() && !{ is_ignored_now }()? {
                    plan.deletions.push(path.to_vec());
                }
            } else if source.index.tracked.get(path).is_none() && former.ignores(path)? {
                plan.exceptions.push((path.to_vec(), agreed));
                self.report.withheld.push(path.into());
            } else {
                plan.files.push(path.to_vec());
            }
        }
        self.report.withheld.sort();
        self.report.withheld.dedup();
        Ok(plan)
    }

    /// Gives the base that the guest has once it has taken all this in.
    fn send_files(
        &mut self,
        source: &Source,
        local: &Manifest,
        old: &Manifest,
        plan: Plan,
    ) -> Result<Manifest> {
        let (mut tree, mut sent) = (source.tree.clone(), Rows::new());
        let mut packer = Packer::new(|pieces| self.link.send(Step::Pieces(pieces)));
        for path in plan.deletions {
            packer.deletion(&path)?;
            sent.push((path, None));
        }
        for path in plan.files {
            let entry = packer.synced(&mut tree, &path)?;
            sent.push((path, entry));
        }
        packer.flush()?;
        self.report.sent.extend(sent.iter().map(|row| row.0[..].into()));
        let surprises = edits(&sent).filter(|row| local.get(row.0) != row.1);
        let new = local.edited(edits(&plan.exceptions).chain(surprises));
        let told = old.edited(edits(&sent));
        Entry::pages(told.changes_to(&new).map(|change| (change.path, change.new)))
            .try_for_each(|page| self.link.send(Step::Entries(page)))?;
        Ok(new)
    }

    /// `kept` are the files in which the guest still differs from `base`.
    fn send_git(
        &mut self,
        source: &Source,
        cache: &ScanCache,
        base: &Manifest,
        kept: Option<&Rows>,
        mut update: Update,
    ) -> Result<guestd_proto::v1::GitHistory> {
        let mut packer = Packer::new(|pieces| self.link.send(Step::GitPacks(pieces)));
        let mut names = update.packs.names(b"")?;
        // Git takes a pack to be there once its index is.
        names.sort_by_key(|name| name.ends_with(b".idx"));
        names.iter().try_for_each(|name| packer.synced(&mut update.packs, name).map(drop))?;
        packer.flush()?;
        if update.needs_index {
            let kept: HashSet<&[u8]> = kept.into_iter().flatten().map(|row| &row.0[..]).collect();
            let mark = |row: &GitIndexRow| {
                let clean = !kept.contains(&row.path[..])
                    && base
                        .get(&row.path)
                        .is_some_and(|entry| is_held_by_git(source, cache, &row.path, entry));
                GitIndexRow { clean, ..row.clone() }
            };
            let rows = source.index.rows()?;
            for page in rows.chunks(2048).chain(rows.is_empty().then_some(rows)) {
                self.link
                    .send(Step::GitIndex(GitIndexRows { rows: page.iter().map(mark).collect() }))?;
            }
        }
        Ok(update.history)
    }

    fn await_pushed(&mut self) -> Result<()> {
        let Reply::Pushed(pushed) = self.link.receive()? else { return Err(unexpected()) };
        let as_text =
            |text: &String| path::quote(&text.as_bytes()[..text.len().min(path::MAX_BYTES)]);
        if pushed.set_aside_count > 0 {
            self.report.set_aside.push(SetAside {
                count: pushed.set_aside_count,
                directory: as_text(&pushed.set_aside_in),
            });
        }
        self.report.kept_refs.extend(pushed.kept_refs.iter().take(100).map(as_text));
        Ok(())
    }
}

/// The guest gets the rules that do not reach it as synced files.
fn rules_for_guest(source: &Source, scan: &Scan, leave_alone: &[String]) -> IgnoreRules {
    let directories = scan.rule_sources.iter().filter_map(|rules| {
        let is_synced = scan.manifest.get(&path::join(&rules.directory, IGNORE_FILE)).is_some();
        let patterns =
            [&rules.excludes[..], b"\n", if is_synced { b"" } else { &rules.ignore_file }].concat();
        (patterns.len() > 1).then(|| DirectoryRules {
            directory: rules.directory.clone().into(),
            patterns: patterns.into(),
        })
    });
    let mut global = source.rules.global.to_vec();
    for directory in leave_alone {
        global.extend(b"\n/".iter().copied().chain(directory.bytes().flat_map(
            |byte| match byte {
                b'/' => vec![byte],
                _ => vec![b'\\', byte],
            },
        )));
    }
    IgnoreRules {
        global: global.into(),
        directories: directories.collect(),
        ..source.rules.clone()
    }
}

/// Whether git's index has `entry` as the content of `path`.
fn is_held_by_git(source: &Source, cache: &ScanCache, path: &[u8], entry: Entry) -> bool {
    cache
        .scanned(path)
        .is_some_and(|(stamp, scanned)| scanned == entry && source.index.is_clean(path, stamp))
}

fn keep_originals(
    source: &Source,
    cache: &ScanCache,
    known: &Manifest,
    base: &Manifest,
) -> Result<()> {
    let new = known
        .changes_to(base)
        .filter_map(|change| Some((change.path, change.new.filter(|new| new.kind != Kind::Link)?)));
    let new: Vec<_> = new.collect();
    let rows = if new.len() > FEW_ORIGINALS { source.index.rows()? } else { &[] };
    let (mut originals, mut tree) = (Originals::new(&source.local.store), source.tree.clone());
    for (path, entry) in new {
        let row = rows
            .binary_search_by(|row| row.path[..].cmp(path))
            .ok()
            .filter(|_| is_held_by_git(source, cache, path, entry));
        if let Some(row) = row {
            originals.add_object(&entry.hash, &rows[row].object_id)?;
        } else if let Ok(Some(content)) = tree.read(path, MAX_MERGE_BYTES) {
            // Under its true hash: it may have been edited since it was sent.
            originals.add_text(blake3::hash(&content).as_bytes(), &content)?;
        }
    }
    originals.finish()
}
