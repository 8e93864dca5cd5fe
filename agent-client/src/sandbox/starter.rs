//! A first config that fits the project.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use guestd_worktree::At;
use serde_json::{Value, json};

use super::{
    Result, SandboxError,
    project::{CONFIG_DIRECTORY, CONFIG_FILE},
};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Default)]
struct Starter {
    tasks: String,
    keys: Vec<&'static str>,
    /// Directories of the tree that hold programs.
    programs: Vec<&'static str>,
    dev_server: Option<String>,
}

/// Writes a config for the project at `root`, by default into its `.guestd`, and gives its path.
pub fn write_starter(root: &Path, directory: Option<&Path>) -> Result<PathBuf> {
    let mut starter = Starter::default();
    starter.node(root);
    starter.python(root);
    starter.others(root);
    let directory = directory.map_or_else(|| root.join(CONFIG_DIRECTORY), Into::into);
    fs::create_dir_all(&directory).at(&directory)?;
    let path = directory.join(CONFIG_FILE);
    match File::create_new(&path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(SandboxError::Config(
            format!("{} exists already; edit it, or remove it to start over", path.display()),
        )),
        file => {
            file.and_then(|mut file| file.write_all(starter.text().as_bytes())).at(&path)?;
            Ok(path)
        }
    }
}

/// Keeps what a task installs out of the sync, whether or not the project ignores it.
fn ignoring(directory: &str) -> String {
    format!("mkdir -p {directory} && echo '*' > {directory}/.gitignore")
}

fn apt(program: &str, packages: &str) -> String {
    format!(
        "command -v {program} || {{ sudo apt-get -qq update && sudo apt-get -qqy install {packages}; }}"
    )
}

impl Starter {
    /// Each task uses the one before.
    fn task(&mut self, key: &'static str, lines: &[&str], filter: Option<&[&str]>) {
        let uses = self.keys.last().unwrap_or(&"code");
        self.tasks += &format!("  - key: {key}\n    use: {uses}\n    run: |\n");
        self.tasks.extend(lines.iter().map(|line| format!("      {line}\n")));
        if let Some(filter) = filter {
            self.tasks +=
                &format!("    filter: {}\n", json!(filter).to_string().replace(',', ", "));
        }
        self.keys.push(key);
    }

    fn node(&mut self, root: &Path) {
        let Ok(text) = fs::read_to_string(root.join("package.json")) else { return };
        let package: Value =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
        let has = |name| root.join(name).exists();
        let (manager, install, lockfile) = match () {
            () if has("pnpm-lock.yaml") => ("npx --yes pnpm", "install", "pnpm-*.yaml"),
            () if has("yarn.lock") => ("npx --yes yarn", "install", "yarn.lock"),
            () if has("package-lock.json") => {
                ("npm", "ci --no-audit --no-fund", "package-lock.json")
            }
            () => ("npm", "install --no-audit --no-fund", "package-lock.json"),
        };
        let filter = ["**/package.json", lockfile, ".npmrc", ".yarnrc*", ".yarn", "patches"];
        let mut filter = filter[..if manager == "npm" { 3 } else { filter.len() }].to_vec();
        // A dependency inside the tree may be installed as a copy.
        let lists = ["dependencies", "devDependencies"].map(|list| package[list].as_object());
        let versions = lists.into_iter().flatten().flat_map(|list| list.values());
        filter.extend(versions.filter_map(|version| version.as_str()?.strip_prefix("file:")));
        // The project's own install scripts may need any of its files.
        let scripts = ["preinstall", "install", "postinstall", "prepare"];
        let needs_tree = scripts.iter().any(|name| package["scripts"][name].is_string());
        let lines = [&*format!("{manager} {install}"), &ignoring("node_modules")];
        self.task("node", &lines, Some(if needs_tree { &["**"] } else { &filter }));
        self.programs.push("node_modules/.bin");
        self.dev_server =
            package["scripts"]["dev"].is_string().then(|| format!("{manager} run dev"));
    }

    fn python(&mut self, root: &Path) {
        let has = |name: &str| root.join(name).exists();
        let lists =
            ["requirements.txt", "requirements-dev.txt"].into_iter().filter(|name| has(name));
        let lists: String = lists.map(|name| format!(" -r {name}")).collect();
        let project = fs::read_to_string(root.join("pyproject.toml")).unwrap_or_default();
        let project: toml::Table = toml::from_str(&project).unwrap_or_default();
        let is_package = project.contains_key("project")
            || project.contains_key("build-system")
            || has("setup.py");
        if lists.is_empty() && !is_package {
            return;
        }
        let (ignore, install) = (ignoring(".venv"), format!(".venv/bin/pip install{lists}"));
        let lines = ["python3 -m venv .venv", &ignore, &install];
        self.task(
            "python",
            &lines[..if lists.is_empty() { 2 } else { 3 }],
            Some(&["requirements*"]),
        );
        if is_package {
            let extras = project.get("project").and_then(|it| it.get("optional-dependencies"));
            let wanted = ["dev", "test", "tests"]
                .into_iter()
                .filter(|name| extras.is_some_and(|it| it.get(name).is_some()));
            let install = format!(
                ".venv/bin/pip install --editable '.[{}]'",
                wanted.collect::<Vec<_>>().join(",")
            );
            let filter = ["pyproject.toml", "setup.*", "README*", "LICENSE*", "**/__init__.py"];
            self.task("package", &[&install.replace("[]", "")], Some(&filter));
        }
        self.programs.push(".venv/bin");
    }

    fn others(&mut self, root: &Path) {
        let has = |name| root.join(name).exists();
        if has("Cargo.toml") {
            self.task(
                "rust",
                &[&apt("cargo", "build-essential cargo"), &ignoring("target")],
                Some(&[]),
            );
        }
        if has("go.mod") {
            self.task(
                "go",
                &[&apt("go", "golang-go"), "go mod download"],
                Some(&["go.mod", "go.sum"]),
            );
        }
        if has("Makefile") && self.keys.is_empty() {
            self.task("tools", &[&apt("make", "build-essential")], Some(&[]));
        }
    }

    fn text(&self) -> String {
        let Self { tasks, keys, programs, dev_server } = self;
        let uses = keys.last().unwrap_or(&"code");
        let programs: String = programs.iter().map(|it| format!("{{workspace}}/{it}:")).collect();
        let env = match &*programs {
            "" => String::new(),
            _ => format!("    env:\n      PATH: \"{programs}{PATH}\"\n"),
        };
        let app = dev_server.as_deref().unwrap_or("python3 -m http.server");
        format!(
            "# How `guestctl sandbox exec -- COMMAND` sets up this project's sandbox.\n\
             timeout: 30m  # stop after this long without a command\n\n\
             # A task with a filter sees only those files. It is cached, and runs again when they change.\n\
             tasks:\n  - key: code\n    call: git/clone\n{tasks}\
             \x20 - key: sandbox\n    use: {uses}\n    run: guestd-sandbox\n{env}\n\
             # Servers to keep running; `guestctl forward` reaches them.\n\
             # apps:\n#   web: {app}\n"
        )
    }
}
