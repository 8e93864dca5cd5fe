//! Finding the programs under test.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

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
    let built = cargo
        .args(["build", "--quiet", "--workspace", "--bins", "--examples"])
        .current_dir(repository());
    assert!(built.status().unwrap().success(), "the build failed");
    // Tests run from target/PROFILE/deps.
    env::current_exe().unwrap().ancestors().nth(3).unwrap().join("debug")
}
