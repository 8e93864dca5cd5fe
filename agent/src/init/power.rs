//! `Shutdown`: asks whichever init there is to power off.

use std::{
    env,
    path::Path,
    process::{Command, Stdio},
};

use nix::{sys::signal::kill, unistd::Pid};

use super::{SYSTEM_PATH, pid1};
use crate::{
    config::Config,
    error::{Doing, Error, Result},
};

/// Returns once the shutdown has begun. The init then stops the agent as it would at any time.
pub fn shut_down(config: &Config, reboot: bool) -> Result<()> {
    if env::var_os(pid1::SUPERVISED).is_some() {
        let signal = if reboot { pid1::REBOOT } else { pid1::POWER_OFF };
        return kill(Pid::from_raw(1), signal).doing("signal PID 1");
    }
    if !config.allow_shutdown {
        return Err(Error::Unsupported(
            "this agent may not shut its machine down; set `allow_shutdown = true` in its config"
                .into(),
        ));
    } else if !crate::user::can_switch() {
        return Err(Error::Denied("only an agent that runs as root can shut down".into()));
    }
    let action = if reboot { "reboot" } else { "poweroff" };
    // OpenRC's own init listens to nothing else.
    let (program, arguments) = if Path::new("/run/openrc/init.ctl").exists() {
        ("openrc-shutdown", vec![format!("--{action}"), "now".into()])
    } else {
        (action, Vec::new())
    };
    let mut command = Command::new(program);
    command.args(arguments).env_clear().env("PATH", SYSTEM_PATH).stdin(Stdio::null());
    let mut child = command.spawn().doing(format!("run `{program}`"))?;
    tokio::task::spawn_blocking(move || match child.wait() {
        Ok(status) if status.success() => {}
        ended => tracing::warn!("`{program}` ended with {ended:?}"),
    });
    Ok(())
}
