//! Finding the programs under test.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use serde_json::Value;

use crate::Ran;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// `guestd` or `guestctl`, from `$GUESTD_TEST_BIN_DIR` or else freshly built.
pub fn binary(name: &str) -> PathBuf {
    static DIRECTORY: LazyLock<PathBuf> =
        LazyLock::new(|| env::var_os("GUESTD_TEST_BIN_DIR").map_or_else(build, PathBuf::from));
    DIRECTORY.join(name)
}

fn build() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    // What cargo sets for a test would look like a change to the build scripts.
    for (name, _) in env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    cargo.args(["build", "--quiet", "--workspace", "--bins", "--examples"]);
    cargo.arg("--message-format=json-render-diagnostics").current_dir(repository());
    let messages = Ran::of(&mut cargo).ok();
    let program =
        |line| serde_json::from_str::<Value>(line).ok()?["executable"].as_str().map(PathBuf::from);
    let agent = messages.lines().filter_map(program).find(|path| path.ends_with("guestd"));
    agent.unwrap().parent().unwrap().to_owned()
}
