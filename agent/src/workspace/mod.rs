//! The guest's end of a sync: one directory, one turn at a time.

mod git;
mod git_index;
mod memory;
mod push;
mod set_aside;
mod turns;

use std::{
    fs,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use guestd_proto::v1::{
    IgnoreRules, Mark, Opened, PullEnd, PushEnd, PushStart, WorkspaceState, sync_request::Step,
    sync_response::Step as Reply,
};
use guestd_worktree::{At, Entry, Manifest, Packer, Scan, ScanCache, Scanner, Tree, path};

pub use self::turns::Turns;
use self::{memory::Memory, push::Push, set_aside::SetAside};
use crate::{
    error::{Error, Result},
    files::{self, UMASK},
    user::User,
};

/// The label of synced commands. Its value is their directory.
pub const LABEL: &str = "guestd.sync";

/// What tools keep in a home directory, which is no part of a project that is synced into one.
const HOME_FILES: &str = "/.bash*\n/.profile\n/.zsh*\n/.*_history\n/.lesshst\n/.viminfo\n/.wget-hsts\n\
    /.sudo_as_admin_successful\n/.ssh\n/.gnupg\n/.gitconfig\n/.cache\n/.config\n/.local\n/.npm\n/.nvm\n/.bun\n\
    /.deno\n/.pyenv\n/.rustup\n/.cargo\n/.gradle\n/.m2\n/.gem\n";

/// A directory that the user may sync into.
pub struct Place {
    pub user: User,
    /// Without links.
    pub directory: PathBuf,
    state_dir: PathBuf,
}

impl Place {
    /// Makes `directory` if it is missing.
    pub fn find(user: User, directory: &Path, state_dir: &Path) -> Result<Self> {
        let directory = user.act_as(|| {
            files::make_directory(directory)?;
            Ok::<_, Error>(fs::canonicalize(directory).at(directory)?)
        })??;
        let state_dir = fs::canonicalize(state_dir).unwrap_or_else(|_| state_dir.into());
        if state_dir.starts_with(&directory) {
            let directory = path::quote_os(&directory);
            return Err(Error::Invalid(format!(
                "cannot sync into {directory}, which holds the agent's state; name another directory"
            )));
        }
        Ok(Self { user, directory, state_dir })
    }

    /// Opened anew for each step: a command may have replaced the directory.
    fn tree(&self) -> Result<Tree> {
        Ok(Tree::open(&self.directory)?.with_umask(UMASK))
    }

    /// Ignore patterns that this place adds to the host's.
    fn own_patterns(&self) -> &'static [u8] {
        if self.user.home == self.directory { HOME_FILES.as_bytes() } else { b"" }
    }

    fn scan(&self, rules: &IgnoreRules, base: &Manifest, cache: &mut ScanCache) -> Result<Scan> {
        let rules = &IgnoreRules {
            global: [self.own_patterns(), &rules.global].concat().into(),
            ..rules.clone()
        };
        let mut scan =
            Scanner { tree: &self.tree()?, rules, forced: base, never: &[] }.scan(cache)?;
        scan.assume_unchanged(base);
        Ok(scan)
    }
}

/// The host's side of the conversation.
pub trait Host {
    /// The next step; `None` once the host has finished or gone.
    fn next(&mut self) -> Option<Step>;
    fn reply(&mut self, reply: Reply) -> Result<()>;
}

/// Serves one turn. Blocks until the host has finished or gone.
pub fn serve(place: &Place, host: &mut impl Host) -> Result<()> {
    host.reply(Reply::Opened(Opened {
        directory: place.directory.to_string_lossy().into(),
        label: LABEL.into(),
    }))?;
    let mut turn = Turn { place, memory: Memory::load(place)?, looked: None, pulled: None };
    let mut converse = || {
        while let Some(step) = host.next() {
            turn.take(step, host)?;
        }
        Ok(())
    };
    let served = converse();
    // The host has no more to learn from these, and they only spare later work.
    let _ = turn.flush();
    turn.memory.save_cache();
    served
}

struct Turn<'a> {
    place: &'a Place,
    memory: Memory,
    /// What the last `look` found.
    looked: Option<Manifest>,
    /// What the last `pull` sent.
    pulled: Option<Vec<(Vec<u8>, Option<Entry>)>>,
}

fn out_of_order() -> Error {
    Error::Invalid("this step is out of order; see the description of Workspace.Sync".into())
}

impl Turn<'_> {
    fn take(&mut self, step: Step, host: &mut impl Host) -> Result<()> {
        match step {
            Step::Look(_) => self.look(host),
            Step::ListBase(_) => {
                let rows = self.memory.base.iter().map(|(path, entry)| (path, Some(entry)));
                Entry::pages(rows).try_for_each(|page| host.reply(Reply::Entries(page)))?;
                host.reply(Reply::Done(Mark {}))
            }
            Step::Push(start) => self.push(start, host),
            Step::Pull(start) => self.pull(&start.ticket, host),
            Step::Pulled(end) => self.pulled(end).and_then(|()| host.reply(Reply::Done(Mark {}))),
            Step::Leave(_) => self.flush().and_then(|()| host.reply(Reply::Done(Mark {}))),
            _ => Err(out_of_order()),
        }
    }

    fn scan(&mut self) -> Result<(Manifest, WorkspaceState)> {
        (self.looked, self.pulled) = (None, None);
        self.memory.check_directory(self.place)?;
        let Memory { rules, base, cache, .. } = &mut self.memory;
        let scan = self.place.user.act_as(|| self.place.scan(rules, base, cache))??;
        let state = WorkspaceState {
            base_digest: Bytes::copy_from_slice(&self.memory.digest),
            ticket: self.memory.ticket.clone(),
            unreadable: scan.unreadable.into_iter().take(100).map(Bytes::from).collect(),
            git: None,
        };
        Ok((scan.manifest, state))
    }

    fn look(&mut self, host: &mut impl Host) -> Result<()> {
        let (now, state) = self.scan()?;
        let changes = self.memory.base.changes_to(&now).map(|change| (change.path, change.new));
        Entry::pages(changes).try_for_each(|page| host.reply(Reply::Entries(page)))?;
        self.looked = Some(now);
        let git = self.place.user.act_as(|| self.place.tree().map(|tree| git::state(&tree)))??;
        host.reply(Reply::State(WorkspaceState { git: Some(git), ..state }))
    }

    fn push(&mut self, start: PushStart, host: &mut impl Host) -> Result<()> {
        let looked = self.looked.take().ok_or_else(out_of_order)?;
        // Half a push must never pass for the work of a command.
        self.memory.set_ticket("")?;
        self.sweep()?;
        let (set_aside, tag) = (SetAside::new(self.place), guestd_proto::random_id());
        // On a full disk, a push that deletes files must still go ahead.
        let _ = self.memory.set_unfinished_push(Some(&tag));
        let received = self.place.user.act_as(|| {
            let mut push = Push::new(self.place, &mut self.memory, &start, set_aside, &tag)?;
            loop {
                match host.next().ok_or_else(out_of_order)? {
                    Step::Pieces(pieces) => push.pieces(pieces)?,
                    Step::Entries(page) => push.entries(page)?,
                    Step::GitPacks(pieces) => push.repository()?.packs(pieces)?,
                    Step::GitIndex(page) => push.repository()?.index_rows(page)?,
                    Step::PushEnd(end) => {
                        return push.finish(&end, looked).map(|(base, pushed)| (base, end, pushed));
                    }
                    _ => return Err(out_of_order()),
                }
            }
        });
        self.memory.set_unfinished_push(None)?;
        let (base, end, pushed) = received??;
        let PushEnd { ticket, history, .. } = end;
        self.memory.set_base(base, start.rules.unwrap_or_default(), history.is_some())?;
        self.memory.set_ticket(&ticket)?;
        host.reply(Reply::Pushed(pushed))
    }

    /// Removes the temporary files of a push during which the agent died. No scan sees them.
    fn sweep(&self) -> Result<()> {
        let Some(tag) = self.memory.unfinished_push()? else { return Ok(()) };
        self.place.user.act_as(|| {
            let mut tree = self.place.tree()?.with_tag(&tag);
            self.memory.base.iter().for_each(|(path, _)| drop(tree.sweep(path)));
            Ok(())
        })?
    }

    fn pull(&mut self, ticket: &str, host: &mut impl Host) -> Result<()> {
        let (now, state) = self.scan()?;
        if !ticket.is_empty() && ticket == state.ticket {
            let sent = self.place.user.act_as(|| {
                let (mut tree, mut sent) = (self.place.tree()?, Vec::new());
                let mut packer = Packer::new(|pieces| host.reply(Reply::Pieces(pieces)));
                for change in self.memory.base.changes_to(&now) {
                    let entry = match change.new {
                        Some(_) => packer.synced(&mut tree, change.path)?,
                        None => packer.deletion(change.path).map(|()| None)?,
                    };
                    sent.push((change.path.to_vec(), entry));
                }
                packer.flush().map(|()| sent)
            })??;
            self.pulled = Some(sent);
        }
        host.reply(Reply::State(state))
    }

    fn pulled(&mut self, end: PullEnd) -> Result<()> {
        let sent = self.pulled.take().ok_or_else(out_of_order)?;
        let declined = |index: usize| {
            end.declined.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
        };
        self.memory.set_ticket("")?;
        if !sent.is_empty() {
            let taken = sent.iter().enumerate().filter(|item| !declined(item.0));
            let base = self.memory.base.edited(taken.map(|(_, (path, entry))| (&path[..], *entry)));
            self.memory.set_base(base, self.memory.rules.clone(), false)?;
        }
        self.memory.set_ticket(&end.ticket)
    }

    /// Lets changes that nobody has pulled come back even after the guest restarts.
    fn flush(&mut self) -> Result<()> {
        if self.memory.is_ticket_volatile() {
            self.place.user.act_as(|| Ok::<_, Error>(self.place.tree()?.flush()?))??;
            self.memory.make_ticket_durable()?;
        }
        Ok(())
    }
}
