//! The environment of a user's login shell.
//!
//! The shell runs by itself and prints its variables. That way a profile's chatter stays out of the
//! command's output, and the request's variables are applied after `/etc/profile` has set `PATH`.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf};

use super::{environment::Environment, setting::Setting};
use crate::{
    error::{Error, Result},
    process::Tree,
};

const MARK: &[u8] = b"GUESTD_ENVIRONMENT\0";
const PRINT: &str = r"printf 'GUESTD_%s\000' ENVIRONMENT; /bin/cat /proc/self/environ && printf 'GUESTD_%s\000' ENVIRONMENT";
/// `nvm use` and `pyenv shell` are functions, which bash can hand on as variables.
const EXPORT_FUNCTIONS: &str = r#"for name in $(compgen -A function); do case $name in nvm*|pyenv|rbenv) export -f "$name";; esac; done"#;
/// These describe the login shell itself.
const LEFT_OUT: [&[u8]; 4] = [b"_", b"SHLVL", b"OLDPWD", b"PS1"];

impl Setting<'_> {
    /// Replaces the variables with those that a login shell ends up with. Blocks.
    pub fn log_in(&mut self, tree: &Tree, with_functions: bool) -> Result<()> {
        let shell = self.login_shell();
        let failed = |cause: String| {
            Error::Unsupported(format!(
                "cannot get the login environment from {}: {cause}; fix the user's profile, or drop `login`",
                shell.display()
            ))
        };
        let script = match with_functions && shell.ends_with("bash") {
            true => format!("{EXPORT_FUNCTIONS}; {PRINT}"),
            false => PRINT.to_owned(),
        };
        // Interactive, because nvm and pyenv set themselves up in a part of .bashrc that others skip.
        let output = self
            .capture(tree, &shell, &["-l", "-i", "-c", &script])
            .map_err(|error| failed(error.to_string()))?;
        let printed =
            between_marks(&output).ok_or_else(|| failed("the shell ended early".into()))?;

        let variables = printed.split(|&byte| byte == 0).filter_map(|entry| {
            let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
            (!LEFT_OUT.contains(&name))
                .then(|| (OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
        });
        self.env = Environment::default();
        self.env.extend(variables);
        Ok(())
    }

    fn login_shell(&self) -> PathBuf {
        let own = &self.user.shell;
        if own.exists() && !own.ends_with("nologin") && !own.ends_with("false") {
            return own.clone();
        }
        self.find("bash").ok().flatten().unwrap_or_else(|| "/bin/sh".into())
    }
}

fn between_marks(output: &[u8]) -> Option<&[u8]> {
    let find = |bytes: &[u8]| bytes.windows(MARK.len()).position(|window| window == MARK);
    let rest = &output[find(output)? + MARK.len()..];
    Some(&rest[..find(rest)?])
}
