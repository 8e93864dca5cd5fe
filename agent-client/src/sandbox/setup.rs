//! Running tasks: all of them in a new sandbox, and later those that are out of date.

use std::mem;

use guestd_proto::TASK_LABEL;

use super::{
    Project, Result, Sandbox, SandboxError, TaskFailure, apps,
    enter::workspace,
    plan::Plan,
    provider::Disk,
    record::{Done, Record},
    setup_log::SetupLog,
    tasks::Step,
};
use crate::{
    Client, Command, Event, Outcome, Status,
    sync::{Listing, Options, Push, Session},
};

/// A glob that selects nothing, for `filter: []`.
const NO_FILES: &str = "!*";

/// One run of tasks. Whoever has it holds the sandbox's lock.
struct Setup<'a> {
    sandbox: &'a Sandbox,
    project: &'a Project,
    plan: &'a Plan,
    record: Record,
    log: SetupLog,
    head_only: bool,
}

/// A booted guest, with the turn on its tree if it has one.
struct Guest {
    client: Client,
    session: Option<Session>,
}

impl Sandbox {
    /// With the lock held: makes the sandbox from nothing, or from the cache.
    pub(super) async fn set_up(&self, project: &Project, head_only: bool) -> Result<Client> {
        let mut setup = Setup::new(self, project, head_only)?;
        setup.check_secrets(
            &setup.plan.tasks.steps.iter().filter(|step| !step.is_cached).collect::<Vec<_>>(),
        )?;
        let made = setup.make().await;
        let made = setup.conclude(made);
        if made.is_err() {
            let _ = self.halt().await;
        }
        made
    }

    /// Pushes the tree, and runs the tasks whose definition or files have changed.
    pub(super) async fn refresh(
        &self,
        client: &Client,
        project: &Project,
        options: Options,
    ) -> Result<Option<Session>> {
        let plan = project.plan(&self.all)?;
        let mut guest = Guest::open(client.clone(), project, plan, options).await?;
        let files = match &mut guest.session {
            Some(session) => {
                session.push(Push { keep_changes: false, ..push_of(plan, None, false) }).await?;
                session.pushed()
            }
            None => Listing::default(),
        };
        if plan.tasks.due(&self.folder.load()?.tasks, &files).is_empty() {
            return Ok(guest.session);
        }
        let _lock = self.lock().await?;
        let mut setup = Setup::new(self, project, false)?;
        if setup.record.failure.is_some() {
            return Err(self.not_running(super::State::Failed));
        }
        let due = plan.tasks.due(&setup.record.tasks, &files);
        setup.check_secrets(&due)?;
        let repeated = setup.repeat(&mut guest, &due).await;
        match repeated {
            // Only a task that fails spoils a sandbox that is in use.
            Err(SandboxError::Task(_)) => setup.conclude(repeated),
            _ => repeated,
        }
        .map(|()| guest.session)
    }
}

impl Guest {
    async fn open(
        client: Client,
        project: &Project,
        plan: &Plan,
        options: Options,
    ) -> Result<Self> {
        let mut session = None;
        if plan.tasks.syncs_git.is_some() {
            let options = Options { directory: Some(plan.tasks.directory.clone()), ..options };
            session = Some(Session::open(&client, project.tree.clone(), options).await?);
        }
        Ok(Self { client, session })
    }

    /// Ends the turn. What the tasks changed comes back with the next push.
    async fn leave(self, log: &mut SetupLog) -> Result<Client> {
        if let Some(session) = self.session {
            session.leave().await?.notes().iter().for_each(|note| log.note(note));
        }
        Ok(self.client)
    }
}

/// What a task with `filter` sees of the tree, beside what earlier tasks have changed.
fn push_of(plan: &Plan, filter: Option<&Vec<String>>, head_only: bool) -> Push {
    Push {
        head_only,
        only: filter.map_or_else(Vec::new, |globs| [&[NO_FILES.into()], &globs[..]].concat()),
        git: filter.is_none() && plan.tasks.syncs_git == Some(true),
        keep_changes: true,
        leave_alone: plan.tasks.unsynced.clone(),
    }
}

impl<'a> Setup<'a> {
    fn new(sandbox: &'a Sandbox, project: &'a Project, head_only: bool) -> Result<Self> {
        let (plan, record) = (project.plan(&sandbox.all)?, sandbox.folder.load()?);
        Ok(Self { sandbox, project, plan, record, log: SetupLog::open(sandbox)?, head_only })
    }

    async fn make(&mut self) -> Result<Client> {
        let (sandbox, plan) = (self.sandbox, self.plan);
        // What an interrupted setup has left is in an unknown state.
        sandbox.unmake().await?;
        self.log.note(&format!("making sandbox {} ({})", sandbox.name(), self.record.provider));
        plan.tasks.notes.iter().for_each(|note| self.log.note(note));
        (self.record.hardware, self.record.idle_timeout) =
            (plan.hardware.clone(), plan.idle_timeout);
        (self.record.tasks, self.record.apps, self.record.is_made) =
            (<_>::default(), <_>::default(), true);
        self.save()?;
        let disk = sandbox.with_provider(|provider, sandbox| provider.create(sandbox)).await?;
        self.record.image_id = disk.as_ref().map(|disk| disk.image_id.clone());

        let (cached, rest): (Vec<_>, Vec<_>) =
            plan.tasks.steps.iter().partition(|step| step.is_cached);
        let disk = disk.filter(|_| cached.iter().any(|step| step.source.is_some()));
        let mut guest = self.run_cached(&cached, disk).await?;
        for step in rest {
            self.run(&mut guest, step).await?;
        }
        self.push(&mut guest, None).await?;
        let client = guest.leave(&mut self.log).await?;
        apps::update(&client, &mut self.record, plan).await?;
        self.record.is_set_up = true;
        self.save()?;
        self.log.note(&format!("sandbox {} is ready", sandbox.name()));
        Ok(client)
    }

    /// Gives a guest in which `steps` have run, here or in the sandbox whose disk it starts from.
    async fn run_cached(&mut self, steps: &[&Step], disk: Option<Disk>) -> Result<Guest> {
        let (sandbox, all) = (self.sandbox, &self.sandbox.all);
        if let Some(disk) = disk.as_ref().filter(|_| !self.record.is_reset) {
            let files = match self.plan.tasks.syncs_git {
                Some(_) => self.project.tree.listing(self.head_only).await?,
                None => Listing::default(),
            };
            if let Some(done) = all.thaw(&self.record, &self.plan.tasks, &files, disk).await? {
                let keys: Vec<_> = steps
                    .iter()
                    .filter(|step| step.source.is_some())
                    .map(|step| &*step.key)
                    .collect();
                self.log.note(&format!("from the cache: {}", keys.join(", ")));
                self.record.tasks = done;
                let client = sandbox.boot().await?;
                client.resume(crate::Resume { clear_history: true, new_token: None }).await?;
                return self.open(client).await;
            }
        }
        self.check_secrets(steps)?;
        let mut guest = self.open(sandbox.boot().await?).await?;
        for step in steps {
            self.run(&mut guest, step).await?;
        }
        let Some(disk) = disk else { return Ok(guest) };
        guest.leave(&mut self.log).await?;
        self.log.note("saving the disk for other branches");
        if sandbox.halt().await? {
            all.freeze(&self.record, &disk).await?;
        }
        self.open(sandbox.boot().await?).await
    }

    async fn repeat(&mut self, guest: &mut Guest, due: &[&Step]) -> Result<()> {
        let keys: Vec<_> = due.iter().map(|step| &*step.key).collect();
        self.log.note(&format!("out of date, so running again: {}", keys.join(", ")));
        // Forgotten first, so that an interruption leaves each of them due.
        self.record.tasks.retain(|key, _| !keys.contains(&&**key));
        // Apps would watch their files vanish, and keep using the old dependencies.
        let running_apps = mem::take(&mut self.record.apps);
        self.save()?;
        apps::remove(&guest.client, running_apps.keys()).await?;
        for step in due {
            self.run(guest, step).await?;
        }
        self.push(guest, None).await
    }

    async fn open(&self, client: Client) -> Result<Guest> {
        let options =
            Options { label: "the sandbox's setup".into(), adopt: true, ..Options::default() };
        Guest::open(client, self.project, self.plan, options).await
    }

    async fn push(&self, guest: &mut Guest, filter: Option<&Vec<String>>) -> Result<()> {
        if let Some(session) = &mut guest.session {
            session.push(push_of(self.plan, filter, self.head_only)).await?;
        }
        Ok(())
    }

    async fn run(&mut self, guest: &mut Guest, step: &Step) -> Result<()> {
        let mut inputs = [(); 2].map(|()| step.inputs(&Listing::default()));
        if let Some(source) = &step.source {
            let no_files = Vec::new();
            self.push(guest, if step.is_clone { Some(&no_files) } else { step.filter.as_ref() })
                .await?;
            self.execute(guest, step, source).await?;
            if let (Some(session), Some(_)) = (&mut guest.session, &step.filter) {
                inputs = [step.inputs(&session.pushed()), step.inputs(&session.changed().await?)];
            }
        }
        self.record
            .tasks
            .insert(step.key.clone(), Done { definition: step.definition.clone(), inputs });
        self.save()
    }

    async fn execute(&mut self, guest: &Guest, step: &Step, source: &str) -> Result<()> {
        let workspace = workspace(&guest.client, self.plan).await?;
        let cwd = if step.is_clone {
            guest.client.brief_info().await?.workdir
        } else {
            workspace.clone()
        };
        // As in a CI script, the first line that fails ends the task.
        let command = Command::source(if source.trim().contains('\n') {
            format!("set -e; {source}")
        } else {
            source.into()
        });
        let command =
            command.cwd(cwd).merge_output().label(TASK_LABEL, &step.key).kill_on_lease_expiry();
        let command =
            step.variables.apply(command.timeout(<_>::default()).max_output(0), &workspace);
        let command =
            guest.session.iter().fold(command, |command, session| session.command(command));

        self.log.begin_task(step, source);
        let mut execution = guest.client.run(command).await?;
        let record = loop {
            match execution.next().await? {
                Some(Event::Output { data, .. }) => self.log.output(&data),
                Some(Event::Gap(_)) => self.log.output(b"\n[some output was lost]\n"),
                Some(Event::Finished(record)) => break record,
                None => return Err(SandboxError::Interrupted),
            }
        };
        let output = self.log.end_task();
        let result = match (record.outcome(), record.exit_code) {
            _ if record.status() == Status::Successful => return Ok(()),
            (Outcome::Lost, _) => return Err(SandboxError::Interrupted),
            (Outcome::Exited, Some(code)) => format!("exit code {code}"),
            _ => format!("{} {}", crate::present::result(&record), record.error).trim().into(),
        };
        Err(SandboxError::Task(Box::new(TaskFailure {
            task: step.key.clone(),
            command: source.into(),
            exit_code: record.exit_code,
            result,
            output,
            config: self.plan.tasks.file.clone(),
            line: step.line,
            filter: step.filter.clone(),
        })))
    }

    fn check_secrets(&self, steps: &[&Step]) -> Result<()> {
        for Step { key, line, variables, .. } in steps {
            if let Some(name) = variables.secrets.iter().find(|name| std::env::var(name).is_err()) {
                return Err(SandboxError::Config(format!(
                    "{}:{line}: tasks.{key}.secrets: {name} is not set here; export it",
                    self.plan.tasks.file.display()
                )));
            }
        }
        Ok(())
    }

    /// Marks the sandbox as failed if `result` says that it has.
    fn conclude<T>(&mut self, result: Result<T>) -> Result<T> {
        match &result {
            Ok(_) | Err(SandboxError::Interrupted) => {}
            Err(error) => {
                let summary = error.explained();
                self.log.line(&summary);
                self.record.failure = Some(summary);
                self.save()?;
            }
        }
        result
    }

    fn save(&self) -> Result<()> {
        self.sandbox.folder.save(&self.record)
    }
}
