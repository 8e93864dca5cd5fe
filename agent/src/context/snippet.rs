//! From a request that names a context to pipes of its own and a place in the queue.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    },
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use guestd_proto::v1::{Record, ResourceLimits, RunRequest};
use nix::errno::Errno;
use tokio::{net::unix::pipe::Receiver, sync::mpsc};

use super::{
    Turn,
    interpreter::{Interpreter, Terms},
    table::Context,
};
use crate::{
    agent::Agent,
    command::{
        Request, Setting,
        stdio::{self, Ours},
    },
    error::{Doing, Error, Result},
};

const QUEUED_ORDERS: usize = 8;

/// Stands in for a command's process tree where that would be signalled or ended.
#[derive(Clone)]
pub struct Snippet(mpsc::Sender<Order>);

#[derive(Clone, Copy)]
pub(super) enum Order {
    Signal(i32),
    /// With this much grace.
    End(Duration),
}

pub struct Prepared {
    /// The fields of the record that depend on the context.
    pub described: Record,
    pub ours: Ours,
    pub snippet: Snippet,
    /// Or why it cannot run.
    pub turn: Result<Turn, (Errno, String)>,
}

/// One output stream. Node can take a new descriptor only by opening a path.
pub(super) struct Fifo {
    path: PathBuf,
    /// Keeps the stream from reading as ended before the driver has opened it.
    _writer: File,
}

impl Snippet {
    pub async fn signal(&self, signal: i32) {
        let _ = self.0.send(Order::Signal(signal)).await;
    }

    /// Returns once the snippet and its processes have ended.
    pub async fn end(&self, grace: Duration) {
        let _ = self.0.send(Order::End(grace)).await;
        self.0.closed().await;
    }
}

/// Blocks.
pub fn prepare(agent: &Agent, request: &Request) -> Result<Prepared> {
    let run = &request.run;
    if !run.argv.is_empty() || run.terminal.is_some() {
        return Err(Error::Invalid(
            "a context runs source text, with no terminal; drop `argv` and `terminal`, or `context`"
                .into(),
        ));
    }
    let (context, is_new) = agent.contexts.find_or_make(agent, request)?;
    let (sender, orders) = mpsc::channel(QUEUED_ORDERS);
    let snippet = Snippet(sender);
    let mut described = Record { runtime: context.runtime.clone(), ..Record::default() };
    let interpreter = match context.alive() {
        Ok(interpreter) => interpreter.clone(),
        // A record and no refusal, so that a caller who misses the reply and asks again learns it too.
        Err(cause) => {
            let (ours, _) = stdio::connect(run, None).doing("make pipes")?;
            let turn = Err((Errno::ENOTRECOVERABLE, agent.contexts.tell_loss(&context, &cause)));
            return Ok(Prepared { described, ours, snippet, turn });
        }
    };
    check_terms(agent, &context, &interpreter, run)?;
    let cwd = (!is_new && !run.cwd.is_empty()).then(|| {
        let setting = Setting::new(agent, &interpreter.user.name, &run.cwd)?;
        setting.check_directory().map(|()| setting.cwd)
    });
    let cwd = cwd.transpose()?;
    described.user = interpreter.user.name.clone();
    described.cwd = cwd.clone().unwrap_or_else(|| interpreter.cwd()).to_string_lossy().into();

    let number = context.snippets.fetch_add(1, Ordering::Relaxed) + 1;
    let (ours, fifos, stdin) = connect(&interpreter, number, run).doing("make pipes")?;
    let message = message(number, &fifos, cwd, run);
    let turn = Turn { context, interpreter, number, message, fifos, stdin, orders };
    Ok(Prepared { described, ours, snippet, turn: Ok(turn) })
}

/// What a request leaves unset is the context's; what it sets must be.
fn check_terms(
    agent: &Agent,
    context: &Context,
    interpreter: &Arc<Interpreter>,
    run: &RunRequest,
) -> Result<()> {
    let Terms { login, no_new_privileges, limits } = interpreter.terms;
    let (user, asked) = (&interpreter.user, run.limits.unwrap_or_default());
    let is_same_user = ["", &user.name, &user.uid.to_string()].contains(&&*run.user);
    let is_same_runtime =
        run.runtime.is_empty() || agent.runtimes.find(&run.runtime)?.name == context.runtime;
    let differences = [
        ("runtime", !is_same_runtime),
        ("user", !is_same_user),
        ("login", run.login.is_some_and(|asked| asked != login)),
        ("no_new_privileges", run.no_new_privileges && !no_new_privileges),
        ("limits", asked != ResourceLimits::default() && asked != limits),
    ];
    match differences.into_iter().find(|&(_, differs)| differs) {
        None => Ok(()),
        Some((field, _)) => Err(Error::Unsupported(format!(
            "context {} ({} as {}) was started with another value of `{field}`; leave that unset, \
             use another name, or remove the context",
            context.name, context.runtime, user.name
        ))),
    }
}

/// The agent's ends, the FIFOs of stdout and perhaps stderr, and where the input comes out.
fn connect(
    interpreter: &Interpreter,
    number: u64,
    run: &RunRequest,
) -> io::Result<(Ours, Vec<Fifo>, Option<Receiver>)> {
    let mut fifos = Vec::new();
    let mut output = |name: &str| -> io::Result<OwnedFd> {
        let path = interpreter.make_fifo(&format!("{number}.{name}"))?;
        let reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path)?;
        fifos.push(Fifo { _writer: File::options().write(true).open(&path)?, path });
        Ok(reader.into())
    };
    let stdout = output("stdout")?;
    let stderr = (!run.merge_output).then(|| output("stderr")).transpose()?;
    let has_input = run.open_stdin || !run.stdin.is_empty();
    let (writer, reader) = has_input.then(tokio::net::unix::pipe::pipe).transpose()?.unzip();
    let stdin = writer.map(|writer| writer.into_nonblocking_fd()).transpose()?;
    Ok((Ours::new(stdin, stdout, stderr)?, fifos, reader))
}

/// The request to the driver.
fn message(number: u64, fifos: &[Fifo], cwd: Option<PathBuf>, run: &RunRequest) -> Vec<u8> {
    let (number, cwd) = (number.to_string(), cwd.unwrap_or_default());
    let paths = [&fifos[0].path, &fifos[fifos.len() - 1].path, &cwd];
    let variables: Vec<_> = run.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let mut fields = vec![number.as_bytes()];
    fields.extend(paths.map(|path| path.as_os_str().as_bytes()));
    fields.push(run.command.trim_start_matches('\u{feff}').as_bytes());
    fields.extend(variables.iter().map(String::as_bytes));
    let body = fields.join(&0);
    [&(body.len() as u32).to_le_bytes()[..], &body].concat()
}

impl Drop for Fifo {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
