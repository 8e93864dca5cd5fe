//! Terminals, driven under tmux as a person would.

use std::{fs, path::PathBuf, process::Command};

use guestd_tests::{Agent, Ran, binary, tool, wait_until};

/// A private tmux server with one local shell, in which `$T` is the agent.
struct Screen(PathBuf);

impl Screen {
    fn open(agent: &Agent) -> Self {
        let screen = Self(agent.path("tmux.sock"));
        let path = format!("PATH={}:/usr/bin:/bin", binary("").display());
        let target = format!("T={}", agent.address());
        let session = ["-f", "/dev/null", "new-session", "-d", "-x", "100", "-y", "30"];
        let shell = ["env", &path, &target, "PS1=local> ", "dash", "-i"];
        screen.tmux(&[&session[..], &shell].concat());
        screen.type_line("modes=$(stty -g)");
        screen
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        Ran::of(Command::new(tool("tmux")).arg("-S").arg(&self.0).args(arguments)).ok()
    }

    fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    fn type_line(&self, line: &str) {
        self.tmux(&["send-keys", "-l", &format!("{line}\r")]);
    }

    fn text(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-J"])
    }

    fn wait_for(&self, text: &str) {
        wait_until(&format!("the screen shows {text:?}"), || self.text().contains(text));
    }

    fn wait_for_prompt(&self, prompt: &str) {
        wait_until(&format!("{prompt} prompts"), || self.text().trim_end().ends_with(prompt));
    }

    /// Checks that the local shell is back with its modes and its screen as they were.
    fn assert_restored(&self, status: i32) {
        self.wait_for_prompt("local>");
        self.type_line(r#"s=$?; clear; [ "$(stty -g)" = "$modes" ] && echo "restored:$s.""#);
        self.wait_for(&format!("restored:{status}."));
        assert_eq!(self.tmux(&["display", "-p", "#{alternate_on}#{cursor_flag}"]), "01\n");
        self.type_line("clear");
        wait_until("the screen is clear", || !self.text().contains("restored"));
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the screen:\n{}", self.text());
        }
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn vim_edits_a_file_and_less_pages_it() {
    let agent = Agent::start();
    let screen = Screen::open(&agent);
    screen.type_line("guestctl run $T -t -- vim.tiny -u NONE -n note");
    screen.wait_for("\"note\" [New");
    screen.type_line("200ihéllo\r\x1b:wq");
    screen.assert_restored(0);
    let written = fs::read_to_string(agent.workdir().join("note")).unwrap();
    assert_eq!(written.trim_end(), "héllo\n".repeat(200).trim_end());

    screen.type_line("guestctl run $T -t -e LESSHISTFILE=- -- less -N note");
    screen.wait_for("29 héllo");
    screen.press("G");
    screen.wait_for("200 héllo");
    screen.press("q");
    screen.assert_restored(0);
}

#[test]
fn a_shell_has_job_control_ctrl_c_and_the_windows_size() {
    let agent = Agent::start();
    let screen = Screen::open(&agent);
    screen.type_line(&format!(
        "guestctl shell $T -e SHELL=/bin/bash -e HOME={}",
        agent.workdir().display()
    ));
    screen.type_line("PS1='remote> '; clear; stty size");
    screen.wait_for("30 100");
    screen.tmux(&["resize-window", "-x", "91", "-y", "27"]);
    screen.type_line("until [ \"$(stty size)\" = '27 91' ]; do sleep .05; done; echo re''sized");
    screen.wait_for("resized");

    screen.type_line("sh -c \"echo sleep''ing; exec sleep 600\"");
    screen.wait_for("sleeping");
    screen.press("C-z");
    screen.wait_for("Stopped");
    screen.type_line("kill %1; wait; sh -c \"echo aga''in; exec sleep 600\"");
    screen.wait_for("again");
    screen.press("C-c");
    screen.wait_for_prompt("remote>");
    screen.type_line("exit $?");
    screen.assert_restored(130);
}

#[test]
fn one_can_detach_and_come_back_and_the_terminal_is_restored_however_it_ends() {
    let mut agent = Agent::start();
    let screen = Screen::open(&agent);
    let start = |id: &str| {
        screen.type_line(&format!(
            "guestctl run $T -t --id {id} --reconnect-timeout 1s -- vim.tiny -u NONE -n note"
        ));
        screen.wait_for("\"note\" [New");
    };
    start("edit");
    screen.type_line("ibefore leaving");
    screen.wait_for("before leaving");
    screen.tmux(&["send-keys", "C-]", "d"]);
    screen.wait_for("guestctl exec attach");
    screen.assert_restored(125);
    screen.type_line("guestctl exec attach $T edit");
    screen.wait_for("before leaving");
    screen.type_line("after");
    screen.wait_for("after");
    agent.guestctl(&["exec", "kill", "TARGET", "edit", "--signal", "KILL"]).ok();
    screen.assert_restored(137);

    start("crash");
    agent.crash();
    screen.assert_restored(125);
}

#[test]
fn a_terminal_needs_none_on_the_local_side() {
    let agent = Agent::start();
    fs::write(agent.path("typed"), "one\ntwo").unwrap();
    let source = "[ -t 0 -a -t 1 -a -t 2 ] && stty size >/dev/tty && wc -c; exit 5";
    let mut guestctl =
        agent.guestctl_command(&["exec", "command", "TARGET", "-t", "--wait", source]);
    let ran = Ran::of(guestctl.stdin(fs::File::open(agent.path("typed")).unwrap()));
    assert!(
        ran.status == 5 && ran.stdout.contains("24 80\r\n") && ran.stdout.ends_with("7\r\n"),
        "{ran:?}"
    );
}
