//! Files that were ignored until a sandbox changed a `.gitignore`.
//!
//! Editing that file would otherwise let a guest have any secret in the tree sent to it. So the
//! rules from before each such pull stay in force for every sandbox, until the user accepts.

use guestd_proto::v1::IgnoreRules;
use guestd_worktree::{Matcher, Overlay, Tree, stored};

use super::{Result, store::Store};

const FILE: &str = "former-rules";
const MAX_GENERATIONS: usize = 64;

/// For each pull that loosened the rules, the ignore files as they were before it.
pub(super) struct FormerRules {
    generations: Vec<Overlay>,
    /// The last generation is that of the pull in progress.
    begun: bool,
}

/// Tells whether a path is ignored under any of several sets of rules.
pub(super) struct Matchers(Vec<Matcher>);

impl Matchers {
    pub fn ignores(&mut self, path: &[u8]) -> Result<bool> {
        for matcher in &mut self.0 {
            if matcher.ignores(path)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl FormerRules {
    /// Leaves out the generations that the ignore files of `tree` are back to.
    pub fn load(store: &Store, tree: &Tree) -> Result<Self> {
        let (mut generations, fields) =
            (Vec::<Overlay>::new(), stored::read(&store.file(FILE))?.unwrap_or_default());
        for [generation, directory, text] in fields.as_chunks().0 {
            if *generation != [generations.len() as u8][..] {
                generations.push(Overlay::new());
            }
            generations.last_mut().map(|overlay| overlay.insert(directory.to_vec(), text.to_vec()));
        }
        let mut current = Matcher::new(tree, &IgnoreRules::default(), Overlay::new());
        generations.retain(|overlay| {
            !overlay.iter().all(|(directory, text)| {
                current.source(directory).is_ok_and(|now| now.ignore_file == *text)
            })
        });
        Ok(Self { generations, begun: false })
    }

    /// Forgets the former rules once the user has put them back, so that later edits are the user's.
    pub fn drop_if_undone(&self, store: &Store) -> Result<()> {
        Ok(if self.generations.is_empty() { stored::remove(&store.file(FILE)) } else { Ok(()) }?)
    }

    pub fn accept(store: &Store) -> Result<bool> {
        let (_lock, file) = (store.lock()?, store.file(FILE));
        let any = file.exists();
        Ok(stored::remove(&file).map(|()| any)?)
    }

    pub fn matchers(&self, tree: &Tree, rules: &IgnoreRules) -> Matchers {
        Matchers(
            self.generations
                .iter()
                .map(|overlay| Matcher::new(tree, rules, overlay.clone()))
                .collect(),
        )
    }

    /// Call before loosening the ignore file of `directory`, which holds `text`. Gives `false` if
    /// too many such changes await the user.
    pub fn remember(&mut self, store: &Store, directory: &[u8], text: &[u8]) -> Result<bool> {
        if !self.begun {
            self.generations.dedup();
            if self.generations.len() >= MAX_GENERATIONS {
                return Ok(false);
            }
            self.generations.push(Overlay::new());
            self.begun = true;
        }
        for overlay in &mut self.generations {
            overlay.entry(directory.to_vec()).or_insert_with(|| text.to_vec());
        }
        let numbered = self.generations.iter().zip(1u8..);
        let rows = numbered.flat_map(|(overlay, number)| {
            overlay.iter().flat_map(move |row| [vec![number], row.0.clone(), row.1.clone()])
        });
        stored::write(&store.file(FILE), rows, true)?;
        Ok(true)
    }
}
