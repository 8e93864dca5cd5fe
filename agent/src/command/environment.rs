//! A command's variables. None comes from the agent's own environment.

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString, OsStr},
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

/// `NAME=value` by name.
#[derive(Default)]
pub struct Environment(BTreeMap<Vec<u8>, CString>);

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
        self.0.extend(variables.into_iter().filter_map(|(name, value)| {
            let (name, value) = (name.as_ref().as_bytes(), value.as_ref().as_bytes());
            let entry = CString::from_vec_with_nul([name, b"=", value, b"\0"].concat());
            Some((name.to_vec(), entry.ok()?))
        }));
    }

    pub fn path(&self) -> &OsStr {
        let value = self.0.get(&b"PATH"[..]).and_then(|it| it.as_bytes().strip_prefix(b"PATH="));
        value.map_or(OsStr::new(PATH), OsStr::from_bytes)
    }

    /// Its entries by name, with those of `above` added or put in their place.
    pub fn entries<'a>(&'a self, above: &'a Self) -> Vec<&'a CStr> {
        let kept = self.0.iter().filter(|(name, _)| !above.0.contains_key(*name));
        let mut all: Vec<_> = kept.chain(&above.0).collect();
        all.sort_unstable_by_key(|&(name, _)| name);
        all.into_iter().map(|(_, entry)| entry.as_c_str()).collect()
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
