//! Checks a request, and fills in the agent's defaults.

use std::{mem, time::Duration};

use guestd_proto::{
    MAX_SOURCE_BYTES, random_id,
    v1::{ResourceLimits, RetryGuard, RunRequest},
};
use prost::Message;

use super::environment::{MOST_STRING_BYTES, check_variable};
use crate::{
    config::Defaults,
    error::{Error, Result, excerpt},
};

const MOST_NAME_BYTES: usize = 128;
const MOST_STDIN_BYTES: usize = 1 << 20;
const MOST_LABEL_BYTES: usize = 4 << 10;
const LEAST_MEMORY_BYTES: u64 = 1 << 20;
/// The longest lease, and the longest grace.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct Request {
    /// With its id set, and without the fields that may differ between repeats.
    pub run: RunRequest,
    pub fingerprint: Vec<u8>,
    pub retry: Option<RetryGuard>,
    pub text: bool,
    pub lease_id: String,
    pub lease: Duration,
    pub timeout: Option<Duration>,
    pub cap: Option<u64>,
    pub login: bool,
    pub limits: ResourceLimits,
}

impl Request {
    pub fn check(mut run: RunRequest, defaults: &Defaults) -> Result<Self> {
        check_program(&run)?;
        check_name("id", &run.id)?;
        check_name("lease_id", &run.lease_id)?;
        check_name("context", &run.context)?;
        check_no_nul("cwd", &run.cwd)?;
        for (name, value) in &run.env {
            check_variable(name, value)?;
        }
        check_size("stdin", run.stdin.len(), MOST_STDIN_BYTES, "stream it with WriteStdin")?;
        let label_bytes = run.labels.iter().map(|(name, value)| name.len() + value.len()).sum();
        check_size("labels", label_bytes, MOST_LABEL_BYTES, "shorten them")?;
        let limits = run.limits.unwrap_or_default();
        check_limits(&limits)?;

        if run.id.is_empty() {
            run.id = random_id();
        }
        run.runtime.make_ascii_uppercase();
        let (retry, text, lease_id) =
            (run.retry.take(), mem::take(&mut run.text), mem::take(&mut run.lease_id));
        Ok(Self {
            fingerprint: blake3::hash(&run.encode_to_vec()).as_bytes()[..16].to_vec(),
            retry,
            text,
            lease_id,
            lease: short_duration("lease", run.lease)?.unwrap_or(defaults.lease),
            timeout: Some(duration("timeout", run.timeout)?.unwrap_or(defaults.timeout))
                .filter(|timeout| !timeout.is_zero()),
            cap: Some(run.max_output_bytes.unwrap_or(defaults.max_output.as_u64()))
                .filter(|&cap| cap > 0),
            login: run.login.unwrap_or(defaults.login),
            limits,
            run,
        })
    }
}

/// The source, or argv as one would type it into a shell.
pub fn display(run: &RunRequest) -> std::borrow::Cow<'_, str> {
    if run.argv.is_empty() {
        return run.command.as_str().into();
    }
    shell_words::join(&run.argv).into()
}

pub fn duration(field: &str, given: Option<prost_types::Duration>) -> Result<Option<Duration>> {
    let converted = given.map(Duration::try_from).transpose();
    converted
        .map_err(|_| Error::Invalid(format!("{field} is negative; give a time such as \"30s\"")))
}

pub fn short_duration(
    field: &str,
    given: Option<prost_types::Duration>,
) -> Result<Option<Duration>> {
    match duration(field, given)? {
        Some(long) if long > LONGEST_WAIT => Err(Error::Invalid(format!(
            "{field} is too long; give at most {}s",
            LONGEST_WAIT.as_secs()
        ))),
        short => Ok(short),
    }
}

/// Names end up in paths of URLs, tables and command lines, so they hold nothing special.
pub fn check_name(field: &str, name: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte);
    if name.len() <= MOST_NAME_BYTES && name.bytes().all(is_plain) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "{field} {:?} is not allowed; use up to {MOST_NAME_BYTES} letters, digits, '.', '_', ':' and '-'",
        excerpt(name)
    )))
}

pub fn check_no_nul(field: &str, text: &str) -> Result<()> {
    match text.find('\0') {
        None => Ok(()),
        Some(at) => Err(Error::Invalid(format!(
            "{field} has a NUL at byte {at}, which no program can be given; escape it, or send the data as stdin"
        ))),
    }
}

pub fn check_size(field: &str, bytes: usize, most: usize, fix: &str) -> Result<()> {
    if bytes > most {
        return Err(Error::Invalid(format!(
            "{field} is too large: {bytes} bytes, and the limit is {most}; {fix}"
        )));
    }
    Ok(())
}

fn check_program(run: &RunRequest) -> Result<()> {
    let problem = match (run.command.is_empty(), run.argv.first()) {
        (true, None) => Some("there is nothing to run; set `command` (source text) or `argv`"),
        (false, Some(_)) => Some("both `command` and `argv` are set; give one of them"),
        (true, Some(program)) if program.is_empty() => Some("argv[0] is empty; name a program"),
        (true, Some(_)) if !run.runtime.is_empty() => {
            Some("`argv` runs with no runtime; drop `runtime`, or give source text as `command`")
        }
        _ => None,
    };
    if let Some(problem) = problem {
        return Err(Error::Invalid(problem.into()));
    }
    check_size(
        "command",
        run.command.len(),
        MAX_SOURCE_BYTES,
        "send the bulk as a file or as stdin",
    )?;
    check_no_nul("command", &run.command)?;
    for argument in &run.argv {
        check_size("an argument", argument.len(), MOST_STRING_BYTES, "send it as stdin")?;
        check_no_nul("an argument", argument)?;
    }
    Ok(())
}

fn check_limits(limits: &ResourceLimits) -> Result<()> {
    if limits.cpus != 0.0 && !(0.01..=1e6).contains(&limits.cpus) {
        return Err(Error::Invalid(format!(
            "limits.cpus is {}; give a number from 0.01 up",
            limits.cpus
        )));
    }
    if (1..LEAST_MEMORY_BYTES).contains(&limits.memory_bytes) {
        return Err(Error::Invalid(format!(
            "a memory limit of {} bytes fits no process; give at least 1 MiB",
            limits.memory_bytes
        )));
    }
    Ok(())
}
