//! Makes the image start the agent at boot.

use std::fmt;

use super::{Result, files, plan::Plan, tree::Access};

/// Where the agent lies in an image.
pub const AGENT_PATH: &str = "/usr/bin/guestd";

/// What starts the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Init {
    /// A systemd unit.
    Systemd,
    /// An OpenRC service.
    Openrc,
    /// The kernel: the agent is the init.
    Pid1,
}

impl fmt::Display for Init {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Systemd => "systemd",
            Self::Openrc => "OpenRC",
            Self::Pid1 => "the kernel, as PID 1",
        })
    }
}

const SYSTEMD: [&str; 2] = ["/usr/lib/systemd/systemd", "/lib/systemd/systemd"];

/// Goes by /sbin/init, as an image may hold parts of an init that it does not boot.
pub fn detect(plan: &mut Plan) -> Result<Init> {
    let init = plan.resolve("/sbin/init")?;
    Ok(if init.ends_with("/systemd") {
        Init::Systemd
    } else if init != plan.resolve(AGENT_PATH)?
        && plan.first(&["/sbin/openrc-run", "/usr/sbin/openrc-run"])?.is_some()
    {
        Init::Openrc
    } else {
        Init::Pid1
    })
}

pub fn enable(plan: &mut Plan, init: Init) -> Result<()> {
    match init {
        Init::Systemd => {
            let systemd = plan.first(&SYSTEMD)?.unwrap_or(SYSTEMD[0]);
            let unit = format!("{}system/guestd.service", systemd.trim_end_matches("systemd"));
            plan.file(&unit, files::SYSTEMD_UNIT, 0o644)?;
            plan.default_link("/etc/systemd/system/multi-user.target.wants/guestd.service", &unit)
        }
        Init::Openrc => {
            let script = "/etc/init.d/guestd";
            plan.file(script, files::OPENRC_SCRIPT, 0o755)?;
            plan.directory("/var/log", Access::root(0o755))?;
            plan.default_link("/etc/runlevels/default/guestd", script)
        }
        Init::Pid1 => {
            // The agent cannot make its mount points on a read-only root.
            for point in ["/dev", "/proc", "/run", "/sys"] {
                plan.directory(point, Access::root(0o755))?;
            }
            plan.directory("/tmp", Access::root(0o1777))?;
            plan.default_link("/sbin/init", AGENT_PATH)?;
            if plan.resolve("/sbin/init")? != plan.resolve(AGENT_PATH)? {
                plan.notes.push(format!(
                    "the image keeps its own /sbin/init, which does not start the agent; boot it \
                     with init={AGENT_PATH}"
                ));
            }
            Ok(())
        }
    }
}
