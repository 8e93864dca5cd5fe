//! From an admitted request to a process. It may block, so as a rule it runs off the event loop.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use guestd_proto::{
    random_u64,
    v1::{Record, Status},
};
use nix::errno::Errno;
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{
    Command, Phase, lease::Leases, pump::Pump, registry::Found, request::Request, setting::Setting,
    start::Reservation, stdin::Stdin, stdio, supervise::Supervisor,
};
use crate::{
    agent::Agent,
    context::{self, Prepared, Snippet},
    error::{Doing, Result},
    history::Stored,
    output::{Log, STDERR, STDOUT},
    process::{SpawnError, Tree},
    runtime::Script,
};

/// How much of a source its record holds.
const PREVIEW_BYTES: usize = 512;
/// The runtime in the record of a command that has none.
const NO_RUNTIME: &str = "ARGV";

/// What to execute.
struct Program {
    /// `None` if argv names nothing on the PATH.
    path: Option<PathBuf>,
    argv: Vec<String>,
    runtime: String,
    script: Option<Script>,
}

/// Whether a launch can neither take long nor hold up another command. Waking a thread for it
/// would then only add a fifth to the cost of a short command.
pub fn suits_event_loop(agent: &Agent, request: &Request) -> bool {
    let run = &request.run;
    // The others run a helper, or look in places that may be slow.
    let is_plain = match run.argv.first() {
        Some(program) => !program.contains('/'),
        None => agent.runtimes.find(&run.runtime).is_ok_and(|runtime| runtime.name == "SHELL"),
    };
    is_plain
        && !request.login
        && run.context.is_empty()
        && run.limits.is_none()
        && !run.env.contains_key("PATH")
        && agent.workdir.join(&run.cwd).starts_with(&agent.workdir)
        && agent.registry.lock().running_count() == 1
        && agent.trees.are_all_retired()
}

/// An error means that nothing ran and no record was made.
pub fn launch(
    reservation: Reservation,
    request: Request,
    is_alone: bool,
) -> Result<(Found, Supervisor)> {
    if !request.run.context.is_empty() {
        return launch_snippet(reservation, request);
    }
    let agent = reservation.agent.clone();
    let tree = agent.trees.create(&request.limits)?;
    launch_in(&agent, &tree, reservation, request, is_alone)
        .inspect_err(|_| agent.trees.discard(tree.clone()))
}

fn launch_in(
    agent: &Arc<Agent>,
    tree: &Arc<Tree>,
    reservation: Reservation,
    request: Request,
    is_alone: bool,
) -> Result<(Found, Supervisor)> {
    let run = &request.run;
    let mut setting = Setting { is_alone, ..Setting::new(agent, &run.user, &run.cwd)? };
    let program = prepare(&mut setting, tree, &request)?;
    let (ours, theirs) = agent.pipes.connect(run, &setting.user).doing(match run.terminal {
        Some(_) => "open a terminal (is /dev/pts mounted?)",
        None => "make pipes",
    })?;
    let described = Record {
        runtime: program.runtime.clone(),
        user: setting.user.name.clone(),
        cwd: setting.cwd.to_string_lossy().into(),
        ..Record::default()
    };
    let saved = program.script.as_ref().and_then(Script::saved);
    let (found, mut supervisor) = enrol(reservation, &request, tree, ours, described, saved, None)?;

    let terminal = run.terminal.is_some();
    let child = match &program.path {
        Some(path) => setting.spawn(tree, path, &program.argv, theirs.stdio(), terminal),
        None => Err(SpawnError { step: SpawnError::EXEC, errno: Errno::ENOENT }),
    };
    if let Ok(child) = &child {
        tree.set_leader(child.pid());
    }
    supervisor.child = Some(child.map_err(|error| (error.errno, explain(error, &program))));
    // A terminal with no open end reads as ended, though the command may open it again.
    supervisor.terminal = terminal.then_some(theirs);
    supervisor.script = program.script;
    Ok((found, supervisor))
}

fn launch_snippet(reservation: Reservation, request: Request) -> Result<(Found, Supervisor)> {
    let Prepared { described, ours, snippet, turn } =
        context::prepare(&reservation.agent, &request)?;
    let no_tree = reservation.agent.trees.find(random_u64());
    let (found, mut supervisor) =
        enrol(reservation, &request, &no_tree, ours, described, None, Some(snippet))?;
    match turn {
        Ok(turn) => supervisor.turn = Some(turn),
        Err(failure) => supervisor.child = Some(Err(failure)),
    }
    Ok((found, supervisor))
}

/// Makes the log and the record. They come first: a crash must not leave a command that ran and
/// that no one knows of.
fn enrol(
    reservation: Reservation,
    request: &Request,
    tree: &Arc<Tree>,
    ours: stdio::Ours,
    described: Record,
    saved_script: Option<&Path>,
    snippet: Option<Snippet>,
) -> Result<(Found, Supervisor)> {
    let (agent, run) = (reservation.agent.clone(), &request.run);
    let outputs = [(Some(ours.stdout), STDOUT), (ours.stderr, STDERR)];
    let pump = |(source, channel)| Option::map(source, |source| Pump::new(source, channel));
    let pumps = outputs.into_iter().filter_map(pump).collect();

    let kill_grace = agent.config.defaults.kill_grace;
    let command = Arc::new(Command {
        id: run.id.clone(),
        stdin: Stdin::new(ours.stdin, run).doing("watch stdin")?,
        log: Log::create(&agent.logs, tree.key, request.cap),
        tree: tree.clone(),
        snippet,
        leases: Leases::new(request.lease, run.kill_on_lease_expiry.then_some(kill_grace)),
        phase: watch::Sender::new(Phase::Launching),
        ending: Mutex::new(None),
    });

    let mut stored = first_record(&command, request, described, saved_script);
    {
        let mut registry = agent.registry.lock();
        stored.record.sequence = registry.history.next_sequence();
        agent.store(&mut registry, &stored);
        registry.running.insert(tree.key, command.clone());
    }
    drop(reservation);

    let found = Found { stored: stored.clone(), live: Some(command.clone()) };
    let supervisor = Supervisor {
        agent,
        command,
        stored,
        child: None,
        turn: None,
        pumps,
        terminal: None,
        script: None,
        started: Instant::now(),
        timeout: request.timeout,
    };
    Ok((found, supervisor))
}

/// Completes `setting` from the request, and finds the program.
fn prepare(setting: &mut Setting<'_>, tree: &Tree, request: &Request) -> Result<Program> {
    let (agent, run) = (setting.agent, &request.run);
    let runtime = run.argv.is_empty().then(|| agent.runtimes.find(&run.runtime)).transpose()?;
    setting.complete(tree, request, runtime)?;

    let Some(runtime) = runtime else {
        let path = setting.find(&run.argv[0])?;
        return Ok(Program {
            path,
            argv: run.argv.clone(),
            runtime: NO_RUNTIME.into(),
            script: None,
        });
    };
    let (launcher, path) = setting.choose_launcher(runtime, tree)?;
    let (script, mut invocation) = Script::write(
        &agent.scratch,
        (runtime, launcher),
        &run.command,
        tree.key,
        &setting.user,
        &setting.cwd,
    )?;
    // A request may override a configured runtime's variables, but not those that carry its source.
    invocation.env.retain(|(name, _)| name.starts_with("GUESTD_") || !run.env.contains_key(name));
    setting.env.extend(invocation.env);
    invocation.arguments.insert(0, path.to_string_lossy().into());
    Ok(Program {
        path: Some(path),
        argv: invocation.arguments,
        runtime: runtime.name.clone(),
        script: Some(script),
    })
}

fn first_record(
    command: &Command,
    request: &Request,
    described: Record,
    saved_script: Option<&Path>,
) -> Stored {
    let source = super::display(&request.run);
    let command_truncated = source.len() > PREVIEW_BYTES;
    if command_truncated {
        command.log.keep_source(&source);
    }
    let record = Record {
        id: command.id.clone(),
        command: source[..source.floor_char_boundary(PREVIEW_BYTES)].to_owned(),
        command_truncated,
        context: request.run.context.clone(),
        status: Status::Inprogress.into(),
        start_date: Some(SystemTime::now().into()),
        terminal: request.run.terminal.is_some(),
        max_output_bytes: request.cap,
        labels: request.run.labels.clone(),
        ..described
    };
    let saved = saved_script.and_then(Path::file_name);
    Stored {
        record,
        key: command.tree.key,
        fingerprint: request.fingerprint.clone(),
        log_bytes: None,
        script: saved.unwrap_or_default().to_string_lossy().into(),
    }
}

fn explain(error: SpawnError, program: &Program) -> String {
    let name = crate::error::excerpt(&program.argv[0]);
    let fix = match error.errno {
        Errno::EAGAIN => "; the guest has too many processes",
        _ if error.step != SpawnError::EXEC => "",
        Errno::ENOENT if program.path.is_some() => "; the interpreter that it names is missing",
        Errno::ENOENT => "; install it, or check its name and PATH",
        Errno::EACCES => "; make it executable for this user",
        Errno::ENOEXEC => "; give it a #! line, or run it through its interpreter",
        Errno::E2BIG => "; send the bulk as stdin",
        _ => "",
    };
    format!("{name:?}: {error}{fix}")
}
