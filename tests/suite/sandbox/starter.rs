//! `sandbox init`

use super::*;

fn initialised(script: &str) -> Sandboxed {
    let project = Sandboxed::new("provider = 'local'", script);
    project.sandbox(&["init"]).ok();
    project
}

#[test]
fn a_project_of_no_known_kind_gets_a_config_that_works_and_is_never_overwritten() {
    let project = initialised("echo hello >file");
    assert_eq!(project.exec(&[], "cat file").ok(), "hello\n");
    assert_refused(&project.sandbox(&["init"]), &["exists already"]);
}

#[test]
fn a_python_project_gets_an_environment_that_is_on_the_path_and_stays_in_the_sandbox() {
    let project = initialised("echo '# none yet' >requirements.txt");
    assert_eq!(
        project.exec(&[], "python -c 'import sys; print(sys.prefix[-6:])'").ok(),
        "/.venv\n"
    );
    assert!(!project.has(".venv"));
}

#[test]
fn each_kind_of_project_gets_its_install_command() {
    for (script, command) in [
        ("echo {} >package.json; touch package-lock.json", "npm ci"),
        ("echo {} >package.json; touch pnpm-lock.yaml", "pnpm install"),
        (
            r#"echo '{"scripts": {"prepare": "x"}}' >package.json; touch yarn.lock"#,
            r#"filter: ["**"]"#,
        ),
        (
            "printf '[project.optional-dependencies]\ntest = []' >pyproject.toml",
            "--editable '.[test]'",
        ),
        ("touch Cargo.toml go.mod", "go mod download"),
    ] {
        let project = initialised(script);
        assert!(project.read(".guestd/sandbox.yml").contains(command), "{command}");
        // The config is read before the provider is looked for.
        assert_refused(&project.exec(&["--provider", "none"], "true"), &["no provider"]);
    }
}
