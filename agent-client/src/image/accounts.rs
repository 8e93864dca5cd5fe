//! Adds the user, its directory and its right to sudo.

use super::{Result, error::refuse, files, plan::Plan, tree::Access};

const USER: &str = "buddy";
/// Apart from the working directory, or caches such as ~/.npm would land in the project.
const HOME: &str = "/home/buddy";
const WORKDIR: &str = "/buddy";
const SUDO_RULE: &str = "/etc/sudoers.d/guestd";

/// The rows of /etc/passwd or a file like it.
struct Table(String);

impl Table {
    fn rows(&self) -> impl Iterator<Item = Vec<&str>> {
        self.0.lines().map(|line| line.split(':').collect())
    }

    fn has_user(&self) -> bool {
        self.rows().any(|row| row[0] == USER)
    }

    /// The number in `column` of the user's row.
    fn user_id(&self, column: usize) -> Option<u32> {
        self.rows().find(|row| row[0] == USER)?.get(column)?.parse().ok()
    }

    fn ids(&self) -> impl Iterator<Item = u32> {
        self.rows().filter_map(|row| row.get(2)?.parse().ok())
    }
}

/// Adds the user unless the image has it, and returns its uid.
pub fn add_user(plan: &mut Plan) -> Result<u32> {
    let passwd = Table(plan.read_text("/etc/passwd")?);
    let (uid, gid) = match passwd.user_id(2).zip(passwd.user_id(3)) {
        Some((0, _)) => refuse!("{USER} has uid 0 in the image; give it a uid of its own"),
        Some(ids) => ids,
        None if passwd.has_user() => refuse!("{USER}'s line in the image's /etc/passwd is damaged"),
        None => create_user(plan, &passwd)?,
    };
    plan.directory(WORKDIR, Access { mode: 0o755, uid, gid })?;
    if plan.node(WORKDIR)?.is_some_and(|directory| directory.access.uid != uid) {
        plan.notes.push(format!("the image's {WORKDIR} does not belong to {USER}"));
    }
    Ok(uid)
}

fn create_user(plan: &mut Plan, passwd: &Table) -> Result<(u32, u32)> {
    let group = Table(plan.read_text("/etc/group")?);
    // useradd counts on from the highest uid above 999, so any such uid would move the first user.
    let taken: Vec<_> = passwd.ids().chain(group.ids()).collect();
    let Some(uid) = (100..1000).rev().find(|id| !taken.contains(id)) else {
        refuse!("the image has no free uid below 1000; add the user {USER} to it yourself");
    };
    let gid = group.user_id(2).unwrap_or(uid);
    let root_if_empty = |table: &Table, row| if table.0.is_empty() { row } else { "" };
    if !group.has_user() {
        let root = root_if_empty(&group, "root:x:0:\n");
        plan.append("/etc/group", &format!("{root}{USER}:x:{gid}:\n"))?;
    }
    for (path, fields) in [("/etc/gshadow", "!::"), ("/etc/shadow", "!:::::::")] {
        if plan.node(path)?.is_some() && !Table(plan.read_text(path)?).has_user() {
            plan.append(path, &format!("{USER}:{fields}\n"))?;
        }
    }
    plan.directory(HOME, Access { mode: 0o755, uid, gid })?;
    let shell = plan.first(&["/bin/bash"])?.unwrap_or("/bin/sh");
    let root = root_if_empty(passwd, "root:*:0:0:root:/root:/bin/sh\n");
    // To PAM, an `x` with no line in /etc/shadow is a broken account, which sudo refuses.
    let password = if plan.node("/etc/shadow")?.is_some() { "x" } else { "*" };
    plan.append("/etc/passwd", &format!("{root}{USER}:{password}:{uid}:{gid}::{HOME}:{shell}\n"))?;
    Ok((uid, gid))
}

/// Lets the user sudo without a password, and returns whether the image has sudo.
pub fn grant_sudo(plan: &mut Plan) -> Result<bool> {
    plan.default_file(SUDO_RULE, files::SUDOERS, 0o440)?;
    if plan.first(&["/usr/bin/sudo", "/bin/sudo", "/usr/local/bin/sudo"])?.is_none() {
        plan.notes.push(format!("the image has no sudo; {USER} can use it once it is installed"));
        return Ok(false);
    }
    let reads_rule = plan.read_text("/etc/sudoers")?.lines().any(|line| {
        let words: Vec<_> = line.trim_end().trim_end_matches('/').split_whitespace().collect();
        matches!(words[..], ["@includedir" | "#includedir", "/etc/sudoers.d"])
    });
    if !reads_rule && plan.node("/etc/sudoers")?.is_some() {
        plan.append("/etc/sudoers", "#includedir /etc/sudoers.d\n")?;
    }
    Ok(true)
}

/// Takes back what [`grant_sudo`] gave.
pub fn revoke_sudo(plan: &mut Plan) -> Result<()> {
    plan.remove(SUDO_RULE)
}
