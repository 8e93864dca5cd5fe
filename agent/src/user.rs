//! Accounts, read straight from `/etc/passwd` and `/etc/group`.
//!
//! A static glibc would load the guest's NSS modules for this, which can crash.

use std::{env, fs, path::PathBuf, sync::LazyLock};

use nix::unistd::{getegid, geteuid};
use parking_lot::Mutex;

use crate::{
    error::{Doing, Error, Result, excerpt},
    file_state::FileState,
    process::sys,
};

const FILES: [&str; 2] = ["/etc/passwd", "/etc/group"];

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    /// All groups, the primary one first.
    pub groups: Vec<u32>,
    pub home: PathBuf,
    pub shell: PathBuf,
}

/// A uid and a gid.
pub type Ids = (u32, u32);

/// Whether the agent can run commands as other users.
pub fn can_switch() -> bool {
    static IS_ROOT: LazyLock<bool> = LazyLock::new(|| geteuid().is_root());
    *IS_ROOT
}

impl User {
    /// The user to run as, by name or uid. A change to the files, as by `usermod`, counts at once.
    pub fn find(name: &str) -> Result<Self> {
        if !can_switch() {
            let own = Self::of_agent();
            if name == own.name || name.parse() == Ok(own.uid) {
                return Ok(own);
            }
            return Err(Error::Denied(format!(
                "the agent runs as {}, so it cannot run commands as {:?}; start it as root",
                own.name,
                excerpt(name)
            )));
        }
        Self::read(name).ok_or_else(|| {
            let name = excerpt(name);
            Error::Invalid(format!(
                "there is no user {name:?} in /etc/passwd; name another, or create it with \
                 `useradd --create-home {name}`"
            ))
        })
    }

    /// The account that the agent itself runs under, which need not be in `/etc/passwd`.
    pub fn of_agent() -> Self {
        let uid = geteuid().as_raw();
        Self::read(&uid.to_string()).unwrap_or_else(|| Self {
            name: uid.to_string(),
            uid,
            gid: getegid().as_raw(),
            groups: Vec::new(),
            home: env::var_os("HOME").map_or("/".into(), PathBuf::from),
            shell: "/bin/sh".into(),
        })
    }

    pub fn ids(&self) -> Ids {
        (self.uid, self.gid)
    }

    /// Runs `work` on this thread with this user's rights to files; what it creates is the user's.
    pub fn act_as<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let _identity = can_switch()
            .then(|| sys::FileIdentity::assume(self.uid, self.gid, &self.groups))
            .transpose()
            .doing("take on the user's file rights")?;
        Ok(work())
    }

    fn read(name: &str) -> Option<Self> {
        static LAST: Mutex<Option<(String, [FileState; 2], User)>> = Mutex::new(None);
        let states = FILES.map(|path| FileState::of(path).filter(FileState::is_settled));
        let states = states[0].zip(states[1]).map(Into::into);
        if let Some((asked, then, user)) = &*LAST.lock()
            && (&**asked, Some(*then)) == (name, states)
        {
            return Some(user.clone());
        }
        let [passwd, group] = FILES.map(|path| fs::read(path).unwrap_or_default());
        let user =
            Self::parse(name, &String::from_utf8_lossy(&passwd), &String::from_utf8_lossy(&group))?;
        *LAST.lock() = states.map(|states| (name.into(), states, user.clone()));
        Some(user)
    }

    fn parse(wanted: &str, passwd: &str, group: &str) -> Option<Self> {
        let by_field = |index| passwd.lines().find(|line| field(line, index) == wanted);
        let line = by_field(0).or_else(|| by_field(2)).filter(|_| !wanted.is_empty())?;
        let name = field(line, 0);
        let gid = field(line, 3).parse().ok()?;
        let mut groups = vec![gid];
        for line in group.lines().filter(|line| field(line, 3).split(',').any(|m| m.trim() == name))
        {
            groups.extend(field(line, 2).parse().ok().filter(|gid| !groups.contains(gid)));
        }
        let path_or = |index, default| match field(line, index) {
            "" => PathBuf::from(default),
            path => PathBuf::from(path),
        };
        Some(Self {
            name: name.to_owned(),
            // To the kernel, -1 means "leave unchanged", which here would mean root.
            uid: field(line, 2).parse().ok().filter(|&uid| uid != u32::MAX && gid != u32::MAX)?,
            gid,
            groups,
            home: path_or(5, "/"),
            shell: path_or(6, "/bin/sh"),
        })
    }
}

fn field(line: &str, index: usize) -> &str {
    line.split(':').nth(index).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str =
        "root:x:0:0::/root:/bin/bash\r\n\nbuddy:x:900:901:B:/buddy:\nodd:x:4294967295:1::/:\n";
    const GROUP: &str = "buddy:x:901:buddy\nsudo:x:27:other,buddy\r\nnear:x:5:buddy2\n";

    #[test]
    fn a_user_is_found_by_name_or_uid_with_all_groups() {
        let buddy = User::parse("buddy", PASSWD, GROUP).unwrap();
        assert_eq!((buddy.uid, &buddy.groups[..]), (900, &[901, 27][..]));
        assert_eq!((buddy.home.to_str(), buddy.shell.to_str()), (Some("/buddy"), Some("/bin/sh")));
        assert_eq!(User::parse("900", PASSWD, GROUP), Some(buddy));
        assert_eq!(User::parse("root", PASSWD, GROUP).unwrap().shell.to_str(), Some("/bin/bash"));
    }

    #[test]
    fn no_other_name_finds_a_user() {
        for name in ["", "bud", "901", "odd"] {
            assert_eq!(User::parse(name, PASSWD, GROUP), None, "{name}");
        }
    }
}
