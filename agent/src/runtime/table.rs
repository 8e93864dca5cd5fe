//! The runtimes, built in and configured. To add one, add a row to [`built_in`].

use std::collections::BTreeMap;

use crate::{
    config::RuntimeConfig,
    error::{Error, Result, excerpt},
};

pub struct Runtime {
    pub name: String,
    pub aliases: Vec<String>,
    pub extension: String,
    /// The first whose program is installed is used.
    pub launchers: Vec<Launcher>,
}

/// One way to run source. In `arguments` and `env`, `{script}` stands for the script's path in the
/// working directory, `{source}` for a private file with the text, and `{loader}` for the loader.
#[derive(Clone, Default)]
pub struct Launcher {
    pub program: String,
    pub arguments: Vec<String>,
    pub env: Vec<(String, String)>,
    /// A file name and its text, put beside `{source}`.
    pub loader: Option<(&'static str, &'static str)>,
    /// These take the place of `arguments` for a short source, which is then in `$GUESTD_TEXT` and in no file.
    pub short_arguments: Option<&'static [&'static str]>,
    pub saved: Saved,
    pub version: Option<VersionNeed>,
}

/// Judges the major and minor number that `--version` prints, and says what it wants.
pub type VersionNeed = (fn(u32, u32) -> bool, &'static str);

/// When `{script}` is a real file. Otherwise it is only a name, and the directory stays untouched.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Saved {
    #[default]
    Always,
    Never,
    IfSourceHas(&'static str),
}

pub struct Runtimes(Vec<Runtime>);

fn built_in() -> Vec<Runtime> {
    // Unlike `-c SOURCE`, this takes any size and keeps the text out of `ps` and `pkill -f`.
    let bash = Launcher {
        env: pairs(&[("BASH_SOURCE", "{script}"), ("GUESTD_SOURCE", "{source}")]),
        short_arguments: Some(&[
            "-c",
            r#"export -n BASH_SOURCE GUESTD_TEXT; eval -- "$GUESTD_TEXT""#,
            "{script}",
        ]),
        saved: Saved::Never,
        ..launcher(&[
            "bash",
            "-c",
            r#"export -n BASH_SOURCE GUESTD_SOURCE; : <"$GUESTD_SOURCE" || exit 126; eval -- "$(<"$GUESTD_SOURCE")""#,
            "{script}",
        ])
    };
    let sh = Launcher {
        env: pairs(&[("GUESTD_SOURCE", "{source}")]),
        saved: Saved::Never,
        ..launcher(&["sh", "-c", r#". "$GUESTD_SOURCE""#, "{script}"])
    };
    let python = |program| Launcher {
        env: pairs(&[("GUESTD_SCRIPT", "{script}")]),
        loader: Some(("_guestd_main.py", include_str!("loaders/_guestd_main.py"))),
        saved: Saved::IfSourceHas("__file__"),
        ..launcher(&[program, "-u", "{loader}"])
    };
    let node = |program| Launcher {
        loader: Some(("preload.cjs", include_str!("loaders/preload.cjs"))),
        saved: Saved::Never,
        ..launcher(&[program, "--require", "{loader}", "{script}"])
    };
    let strips_types = |major, minor| (major, minor) >= (23, 6) || (major == 22 && minor >= 18);
    let typescript = vec![
        launcher(&["tsx", "{script}"]),
        launcher(&["bun", "run", "{script}"]),
        launcher(&["deno", "run", "--allow-all", "--quiet", "{script}"]),
        Launcher {
            version: Some((strips_types, "22.18 or later")),
            ..launcher(&["node", "{script}"])
        },
    ];
    vec![
        runtime("SHELL", &["BASH"], "sh", vec![bash, sh]),
        runtime::<&str>("PYTHON", &[], "py", vec![python("python3"), python("python")]),
        runtime("NODE", &["JAVASCRIPT"], "js", vec![node("node"), node("nodejs")]),
        runtime::<&str>("TYPESCRIPT", &[], "ts", typescript),
    ]
}

impl Runtimes {
    /// A configured runtime takes the place of a built-in one of the same name.
    pub fn new(configured: &BTreeMap<String, RuntimeConfig>) -> Self {
        let mut all = built_in();
        for (name, config) in configured {
            let has = |placeholder| config.command.iter().any(|word| word.contains(placeholder));
            let mut launcher = launcher(&config.command);
            launcher.env = config.env.clone().into_iter().collect();
            match (has("{script}"), has("{source}")) {
                (false, false) => launcher.arguments.push("{script}".into()),
                (false, true) => launcher.saved = Saved::Never,
                (true, _) => {}
            }
            let extension = config.extension.trim_start_matches('.');
            let mut added = runtime(name, &config.aliases, extension, vec![launcher]);
            for other in &mut all {
                other.aliases.retain(|alias| !added.answers_to(alias));
            }
            match all.iter_mut().find(|other| other.name == added.name) {
                Some(replaced) => {
                    added.aliases.append(&mut replaced.aliases);
                    if added.extension.is_empty() {
                        added.extension = replaced.extension.clone();
                    }
                    *replaced = added;
                }
                None => all.push(added),
            }
        }
        Self(all)
    }

    pub fn all(&self) -> &[Runtime] {
        &self.0
    }

    /// By name or alias, in any letter case. No name means SHELL.
    pub fn find(&self, name: &str) -> Result<&Runtime> {
        let wanted = if name.is_empty() { "SHELL" } else { name };
        self.0.iter().find(|runtime| runtime.answers_to(wanted)).ok_or_else(|| {
            let names: Vec<_> = self.0.iter().map(|runtime| runtime.name.as_str()).collect();
            Error::Invalid(format!(
                "unknown runtime {:?}; use one of {}, or add it to the agent's config",
                excerpt(name),
                names.join(", ")
            ))
        })
    }
}

impl Runtime {
    fn answers_to(&self, name: &str) -> bool {
        self.aliases.iter().chain([&self.name]).any(|own| own.eq_ignore_ascii_case(name))
    }

    /// The error for when no launcher's program is installed.
    pub fn missing(&self) -> Error {
        let programs =
            self.launchers.iter().map(|Launcher { program, version, .. }| match version {
                Some((_, wanted)) => format!("{program} {wanted}"),
                None => program.clone(),
            });
        Error::MissingInterpreter(format!(
            "runtime {} has no interpreter: install {} in the guest, or set PATH or `login` so \
             that it is found",
            self.name,
            programs.collect::<Vec<_>>().join(" or ")
        ))
    }
}

fn runtime<S: AsRef<str>>(
    name: &str,
    aliases: &[S],
    extension: &str,
    launchers: Vec<Launcher>,
) -> Runtime {
    let aliases = aliases.iter().map(|alias| alias.as_ref().to_ascii_uppercase()).collect();
    Runtime { name: name.to_ascii_uppercase(), aliases, extension: extension.into(), launchers }
}

fn launcher<S: AsRef<str>>(command: &[S]) -> Launcher {
    let mut words = command.iter().map(|word| word.as_ref().to_owned());
    Launcher {
        program: words.next().unwrap_or_default(),
        arguments: words.collect(),
        ..Launcher::default()
    }
}

fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}
