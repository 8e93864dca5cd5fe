//! The `git/clone` task.

use std::path::{Component, Path, PathBuf};

use super::{
    Result,
    config::{self, Config, With, wrong},
};

pub const CLONE: &str = "git/clone";

/// Fetches in place of cloning, which takes no commit as its ref and no directory with files in it.
const CLONE_SCRIPT: &str = r#"mkdir -p -- "$path" && cd -- "$path" && git init -q &&
git config remote.origin.url "$repository" &&
git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*' &&
git fetch -q origin && git fetch -q origin -- "$ref" && git checkout -qf --detach FETCH_HEAD"#;

pub struct Cloning {
    /// From the agent's working directory.
    pub path: String,
    pub keeps_git: bool,
    /// A repository and a ref.
    pub remote: Option<(String, String)>,
}

pub fn clone_of(config: &Config, task: &config::Task) -> Result<Option<Cloning>> {
    let refuse = |field, why: &str| Err(wrong(config, task, field, why));
    let Some(call) = &task.call else { return Ok(None) };
    let With { path, preserve_git_dir, repository, reference } =
        task.with.as_ref().map(|with| with.value.clone()).unwrap_or_default();
    if !call.value.eq_ignore_ascii_case(CLONE) {
        return refuse("call", "only git/clone can be called");
    } else if task.filter.is_some() {
        return refuse("filter", "a clone has no filter; put it on the task that needs the files");
    } else if repository.is_none() && reference.is_some() {
        return refuse("with", "`ref` needs `repository`; the local tree is cloned as it is");
    }
    let by_name =
        repository.as_deref().and_then(|url| url.trim_end_matches('/').rsplit(['/', ':']).next());
    let path = path.as_deref().or(by_name.map(|name| name.trim_end_matches(".git")));
    let path = Path::new(path.unwrap_or_default());
    let parts = path.strip_prefix("/buddy").unwrap_or(path).components();
    let path: PathBuf = parts.filter(|part| *part != Component::CurDir).collect();
    if !path.components().all(|part| matches!(part, Component::Normal(_))) || path.starts_with("~")
    {
        return refuse("with", "`path` must stay inside /buddy");
    }
    Ok(Some(Cloning {
        path: path.to_string_lossy().into(),
        keeps_git: preserve_git_dir.unwrap_or(true),
        remote: repository.map(|url| (url, reference.unwrap_or_else(|| "HEAD".into()))),
    }))
}

pub fn clone_source(
    path: &str,
    (repository, reference): (String, String),
    keeps_git: bool,
) -> String {
    let path = format!("./{path}");
    let [path, repository, reference] =
        [&path, &repository, &reference].map(|it| shell_words::quote(it));
    let ending = if keeps_git { "" } else { " && rm -rf .git" };
    format!("path={path} repository={repository} ref={reference}\n{CLONE_SCRIPT}{ending}")
}
