//! `guestctl run --sync` and the library under it, against a real agent and real git.

mod backups;
mod both_ways;
mod conflicts;
mod git;
mod hostile;
mod ignored;
mod interruptions;
mod library;
mod nothing_lost;
mod set_aside;
mod turns;

use guestd_tests::{Agent, Project, files_below};

/// An agent, and a repository whose first commit holds what `script` made.
fn committed(script: &str) -> (Agent, Project) {
    let agent = Agent::start();
    let project = Project::committed(agent.address(), script);
    (agent, project)
}

/// An agent, and a directory in which `script` has run.
fn plain(script: &str) -> (Agent, Project) {
    let agent = Agent::start();
    let project = Project::plain(agent.address(), script);
    (agent, project)
}

#[track_caller]
fn assert_same_files(agent: &Agent, project: &Project) {
    assert_eq!(files_below(&agent.workdir()), files_below(&project.cwd));
}

/// The text between `before` and `after` in a note.
#[track_caller]
fn between<'a>(text: &'a str, before: &str, after: &str) -> &'a str {
    let found = text.split_once(before).and_then(|(_, rest)| rest.split_once(after));
    found.unwrap_or_else(|| panic!("no {before:?} in {text:?}")).0
}
