//! Low descriptor numbers, through which a child gets its stdio when the agent has many open.
//!
//! A new process copies every descriptor and then closes each, so a launch would cost more with
//! every running command. One that shares our table can instead copy only its beginning.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    sync::OnceLock,
};

use nix::{fcntl::OFlag, unistd::dup3};
use parking_lot::{Mutex, MutexGuard};

use super::sys;

/// Below this many descriptors, copying them all is as cheap.
const MANY: i32 = 64;
/// Launches beyond this many at once copy all.
const SETS: usize = 4;

static STOCK: OnceLock<Stock> = OnceLock::new();

struct Stock {
    /// Keeps the numbers taken between launches.
    filler: OwnedFd,
    sets: Vec<Mutex<[OwnedFd; 3]>>,
}

/// Copies of a child's stdio, until dropped.
pub struct Slots {
    set: MutexGuard<'static, [OwnedFd; 3]>,
    filler: &'static OwnedFd,
}

impl Slots {
    /// Call it while few descriptors are open. Without it, every launch copies all.
    pub fn reserve() -> io::Result<()> {
        sys::check_close_range()?;
        let filler = OwnedFd::from(File::open("/")?);
        let set = |_| Ok([filler.try_clone()?, filler.try_clone()?, filler.try_clone()?].into());
        let sets = (0..SETS).map(set).collect::<io::Result<_>>()?;
        STOCK.get_or_init(|| Stock { filler, sets });
        Ok(())
    }

    /// `None` if they would gain nothing, or none is free.
    pub(super) fn holding(stdio: [BorrowedFd<'_>; 3]) -> Option<Self> {
        let stock = STOCK.get().filter(|_| stdio.iter().any(|fd| fd.as_raw_fd() >= MANY))?;
        let set = stock.sets.iter().find_map(Mutex::try_lock)?;
        let mut slots = Self { set, filler: &stock.filler };
        slots.fill(stdio).ok()?;
        Some(slots)
    }

    /// In ascending order.
    pub(super) fn stdio(&self) -> [BorrowedFd<'_>; 3] {
        self.set.each_ref().map(AsFd::as_fd)
    }

    fn fill(&mut self, sources: [BorrowedFd<'_>; 3]) -> nix::Result<()> {
        let mut pairs = sources.into_iter().zip(self.set.iter_mut());
        pairs.try_for_each(|(source, slot)| dup3(source, slot, OFlag::O_CLOEXEC))
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        // Replacing an open number needs no memory, so it cannot fail.
        let _ = self.fill([self.filler.as_fd(); 3]);
    }
}
