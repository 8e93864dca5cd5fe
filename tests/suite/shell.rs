//! SHELL source and argv behave as they would at a prompt.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use guestd_client::{Command, Outcome, Status};
use guestd_tests::{Agent, ending, ran, shell};

#[tokio::test]
async fn scripts_that_trip_up_agents_give_the_right_output_and_code() {
    let agent = Agent::start();
    let client = agent.client().await;
    let long = format!("{}echo $n", "n=$((n + 1)) # one more line of it\n".repeat(70_000));
    for (source, stdout, stderr, status) in [
        (r"printf '\n\nx\r\ny\r'", "\n\nx\r\ny\r", "", 0),
        (r"printf '\360\237'; sleep .1; printf '\246\200'", "🦀", "", 0),
        ("echo a >/dev/stdout; echo b >/dev/stdout; echo c >/dev/stderr", "a\nb\n", "c\n", 0),
        ("read -r line || echo nothing\nwc -c\necho last", "nothing\n0\nlast\n", "", 0),
        ("set -o pipefail; seq 1000000 | head -c2", "1\n", "", 141),
        ("trap 'echo got' USR1; kill -USR1 0; echo on", "got\non\n", "", 0),
        ("tr a-z A-Z <<'END'\n`x` $y \\z\nEND", "`X` $Y \\Z\n", "", 0),
        ("a-program-that-is-not-there 2>/dev/null", "", "", 127),
        ("-x 2>/dev/null; echo $#", "0\n", "", 0),
        ("\n\necho $LINENO", "3\n", "", 0),
        ("echo before\nif then 2>&-", "before\n", "*", 2),
        ("set -e; false; echo not reached", "", "", 1),
        ("trap 'echo bye' EXIT; exit 4", "bye\n", "", 4),
        (r#"cd "$(dirname "${BASH_SOURCE[0]}")" && echo "${PWD##*/}""#, "work\n", "", 0),
        (r#"[[ ${BASH_SOURCE[0]} == "$0" ]] && echo main"#, "main\n", "", 0),
        ("# only a comment", "", "", 0),
        (&long, "70000\n", "", 0),
    ] {
        let ran = ran(&client, Command::source(source)).await;
        let seen_stderr = if stderr == "*" && !ran.stderr.is_empty() { "*" } else { &ran.stderr };
        let shown = &source[..source.len().min(80)];
        assert_eq!((&*ran.stdout, seen_stderr, ran.status), (stdout, stderr, status), "{shown}");
    }
    assert_eq!(fs::read_dir(agent.workdir()).unwrap().count(), 0);
}

#[tokio::test]
async fn an_exit_code_and_a_signal_are_told_apart() {
    let agent = Agent::start();
    let client = agent.client().await;
    for (source, expected) in [
        ("exit 0", (Status::Successful, Outcome::Exited, Some(0), None)),
        ("exit 143", (Status::Failed, Outcome::Exited, Some(143), None)),
        ("kill -TERM $$", (Status::Failed, Outcome::Signaled, None, Some(15))),
        ("kill -KILL $$", (Status::Failed, Outcome::Signaled, None, Some(9))),
    ] {
        let record = client.output(Command::source(source)).await.unwrap().record;
        assert_eq!(ending(&record), expected, "{source}");
    }
}

#[tokio::test]
async fn argv_reaches_the_program_exactly() {
    let agent = Agent::start();
    let argv = ["printf", "[%s]", "", "two words", "$HOME", "*", "'\"", "a\nb"];
    let output = agent.client().await.output(Command::argv(argv)).await.unwrap();
    assert_eq!(output.stdout, b"[][two words][$HOME][*]['\"][a\nb]");
    assert_eq!(output.record.runtime, "ARGV");
}

#[tokio::test]
async fn a_program_that_cannot_start_leaves_a_record_that_says_why() {
    let agent = Agent::start();
    let client = agent.client().await;
    for (name, text, mode) in [("plain", "echo", 0o644), ("orphan", "#!/no/such/shell\n", 0o755)] {
        fs::write(agent.workdir().join(name), text).unwrap();
        fs::set_permissions(agent.workdir().join(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    for (program, status, fix) in [
        ("not-installed", 127, "install it"),
        ("./plain", 126, "make it executable"),
        ("./orphan", 127, "interpreter"),
    ] {
        let record = client.output(Command::argv([program])).await.unwrap().record;
        assert_eq!(ending(&record), (Status::Failed, Outcome::StartFailed, None, None));
        assert!(record.error.contains(program) && record.error.contains(fix), "{}", record.error);
        assert_eq!(agent.guestctl(&["run", "TARGET", "--", program]).status, status);
    }
}

#[tokio::test]
async fn sh_stands_in_where_there_is_no_bash() {
    let agent = Agent::start();
    let client = agent.client().await;
    fs::create_dir(agent.path("bin")).unwrap();
    symlink("/bin/dash", agent.path("bin/sh")).unwrap();
    let source = "echo \"${BASH_VERSION:-plain}\"";
    let command = Command::source(source).env("PATH", agent.path("bin").to_string_lossy());
    assert_eq!(ran(&client, command).await.ok(), "plain\n");
    assert_ne!(shell(&client, source).await, "plain\n");
}
