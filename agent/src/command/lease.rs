//! Who holds a command back. A caller's hold outlasts its connection by a lease, so that it can
//! come back and miss nothing.

use std::{sync::Arc, time::Duration};

use guestd_proto::v1::Outcome;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::Command;
use crate::output::HoldId;

pub struct Leases {
    duration: Duration,
    /// Kill the command, with this grace, when its last lease runs out.
    kill_grace: Option<Duration>,
    held: Mutex<Vec<Lease>>,
}

struct Lease {
    name: String,
    hold: HoldId,
    is_connected: bool,
}

/// A caller that wants every byte.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub name: &'a str,
    /// It is the earlier caller of that name, whose connection may be dead without our knowing.
    pub is_returning: bool,
}

impl Leases {
    pub fn new(duration: Duration, kill_grace: Option<Duration>) -> Self {
        Self { duration, kill_grace, held: Mutex::default() }
    }

    pub fn duration(&self) -> Duration {
        self.duration
    }
}

impl Command {
    /// Records a new hold, which takes the place of the same caller's earlier one.
    pub(super) fn grant_lease(&self, claim: Claim<'_>, hold: HoldId) {
        let mut held = self.leases.held.lock();
        let is_replaced = |lease: &mut Lease| {
            lease.name == claim.name && (claim.is_returning || !lease.is_connected)
        };
        for replaced in held.extract_if(.., is_replaced) {
            self.log.let_go(replaced.hold);
        }
        held.push(Lease { name: claim.name.to_owned(), hold, is_connected: true });
    }

    /// Ends a lease, and says whether it was the last.
    pub(super) fn end_lease(&self, hold: HoldId) -> bool {
        let mut held = self.leases.held.lock();
        let ended = held.extract_if(.., |lease| lease.hold == hold).count();
        self.log.let_go(hold);
        ended > 0 && held.is_empty()
    }

    /// The caller has gone before the result: its lease begins to run.
    pub(super) fn lease_disconnected(self: Arc<Self>, hold: HoldId) {
        match self.leases.held.lock().iter_mut().find(|lease| lease.hold == hold) {
            Some(lease) => lease.is_connected = false,
            None => return,
        }
        tokio::spawn(async move {
            sleep(self.leases.duration).await;
            if self.end_lease(hold)
                && let Some(grace) = self.leases.kill_grace.filter(|_| !self.is_finished())
            {
                self.terminate(
                    Outcome::Killed,
                    "its caller did not come back within the lease",
                    grace,
                );
            }
        });
    }
}
