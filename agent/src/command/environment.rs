//! A command's variables. None comes from the agent's own environment.

use std::{
    collections::BTreeMap,
    ffi::{CString, OsStr, OsString},
    os::unix::ffi::OsStrExt,
};

use super::request::{check_no_nul, check_size};
use crate::{
    error::{Error, Result, excerpt},
    user::User,
};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The kernel's limit on one argument or variable, less its NUL.
pub const MOST_STRING_BYTES: usize = (128 << 10) - 1;

#[derive(Clone, Default)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    pub fn of(user: &User) -> Self {
        let mut env = Self::default();
        env.extend([("PATH", PATH), ("LANG", "C.UTF-8"), ("PYTHONUNBUFFERED", "1")]);
        env.extend([("USER", &user.name), ("LOGNAME", &user.name)]);
        env.extend([("HOME", &user.home), ("SHELL", &user.shell)]);
        env
    }

    pub fn extend(
        &mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) {
        self.0.extend(variables.into_iter().map(|(name, value)| ((&name).into(), (&value).into())));
    }

    pub fn path(&self) -> &OsStr {
        self.0.get(OsStr::new("PATH")).map_or(OsStr::new(PATH), OsString::as_os_str)
    }

    pub fn entries(&self) -> Vec<CString> {
        let entry = |(name, value): (&OsString, &OsString)| {
            [name.as_bytes(), b"=", value.as_bytes()].concat()
        };
        self.0.iter().filter_map(|variable| CString::new(entry(variable)).ok()).collect()
    }
}

/// The message never shows the value, which may be a secret.
pub fn check_variable(name: &str, value: &str) -> Result<()> {
    if name.is_empty() || name.contains(['=', '\0']) {
        let shown = excerpt(name.split_inclusive('=').next().unwrap_or_default());
        return Err(Error::Invalid(format!(
            "{shown:?} cannot name a variable; a name is not empty and holds no '=' or NUL"
        )));
    }
    let field = format!("the variable {:?}", excerpt(name));
    check_size(&field, name.len() + 1 + value.len(), MOST_STRING_BYTES, "send it as stdin")?;
    check_no_nul(&field, value)
}
