//! Waiting for one child. Each is reaped by its own pid, so no exit code goes astray.

use std::{
    io,
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    process::ExitStatus,
    time::Duration,
};

use tokio::io::Interest;

use super::sys;

pub struct Child {
    pid: i32,
    pidfd: OwnedFd,
}

pub struct Exit {
    pub status: ExitStatus,
    /// Of the child and the descendants that it waited for.
    pub cpu: Duration,
    /// Here so that closing it can wait until the exit has been reported.
    _watch: Option<sys::Watched>,
}

impl Child {
    pub(super) fn new(pid: i32, pidfd: OwnedFd) -> Self {
        Self { pid, pidfd }
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    pub async fn wait(self) -> io::Result<Exit> {
        let (pid, watch) = (self.pid, sys::watch(self.pidfd, Interest::READABLE));
        let (status, cpu) = match &watch {
            Ok(pidfd) => {
                let _exited = pidfd.readable().await?;
                sys::reap(pid)?
            }
            // The kernel had no memory for one more watch.
            Err(_) => tokio::task::spawn_blocking(move || sys::reap(pid)).await??,
        };
        Ok(Exit { status: ExitStatus::from_raw(status), cpu, _watch: watch.ok() })
    }
}
