//! The Exec service in the packaged Debian guest, over the hypervisor's vsock socket.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use guestd_client::{Attach, Client, Command, Outcome, Resume};
use guestd_tests::{Ran, binary, guestctl, ran, read_until, shell, vm::Vm};

#[tokio::test]
async fn commands_run_in_a_real_guest() {
    let mut vm = Vm::boot();
    let client = Client::connect(&vm.address()).await.unwrap();
    each_runtime_works(&client).await;
    commands_run_as_buddy(&client).await;
    a_login_reads_the_profile(&client).await;
    commands_are_managed_by_id(&vm, &client).await;
    buddy_cannot_reach_the_agent(&client).await;
    resume_sets_the_clock(&client).await;
    history_survives_a_power_cut(&mut vm).await;
}

async fn as_root(client: &Client, source: &str) -> String {
    ran(client, Command::source(source).user("root")).await.ok()
}

async fn each_runtime_works(client: &Client) {
    for (runtime, source) in [
        ("SHELL", "echo $((6 * 7))"),
        ("PYTHON", "print(6 * 7)"),
        ("NODE", "console.log(6 * 7)"),
        ("TYPESCRIPT", "enum N { Six = 6 }\nconst n: number = N.Six * 7\nconsole.log(n)"),
    ] {
        assert_eq!(ran(client, Command::source(source).runtime(runtime)).await.ok(), "42\n");
    }
    let ticker = Command::source("import time\nprint('live')\ntime.sleep(600)").runtime("python");
    let mut ticker = client.run(ticker).await.unwrap();
    read_until(&mut ticker, "live\n").await;
    client.kill(ticker.id(), None).await.unwrap();
}

async fn commands_run_as_buddy(client: &Client) {
    assert_eq!(
        shell(client, "whoami; sudo whoami; pwd; umask").await,
        "buddy\nroot\n/buddy\n0022\n"
    );
    assert_eq!(as_root(client, "usermod -aG audio,video buddy && whoami").await, "root\n");
    assert_eq!(shell(client, "id -Gn").await, "buddy audio video\n");
    assert_eq!(shell(client, "echo owned >/dev/stdout; ulimit -n").await, "owned\n65536\n");
    // Pipes are made ahead, for whoever ran the command before.
    let owners = "stat -Lc %U:%G /dev/stdout /dev/stderr";
    for user in ["buddy", "root", "root", "nobody", "buddy", "buddy"] {
        let group = if user == "nobody" { "nogroup" } else { user };
        let seen = ran(client, Command::source(owners).user(user)).await.ok();
        assert_eq!(seen, format!("{user}:{group}\n").repeat(2));
    }

    let status = shell(client, "grep -E '^(Uid|Gid|Cap(Inh|Prm|Eff|Amb))' /proc/self/status").await;
    let (ids, capabilities) = status.split_at(status.find("Cap").unwrap());
    assert!(!ids.split_whitespace().any(|id| id == "0"), "{status}");
    assert_eq!(capabilities.matches("\t0000000000000000\n").count(), 4, "{status}");
    let confined = ran(client, Command::source("sudo -n true").no_new_privileges()).await;
    assert!(confined.status == 1 && confined.stderr.contains("no new privileges"), "{confined:?}");
    let closed = client.output(Command::argv(["true"]).cwd("/root")).await.unwrap_err();
    assert!(closed.to_string().contains("buddy cannot enter"), "{closed}");
}

async fn a_login_reads_the_profile(client: &Client) {
    // As nvm sets itself up: after the line at which a shell that is not interactive stops.
    let profile = r#"mkdir -p ~/.nvm && ln -s /bin/echo ~/.nvm/managed
        echo '. ~/.bashrc' >~/.profile
        printf '%s\n' '[[ $- == *i* ]] || return' 'echo chatter' 'export PATH=~/.nvm:$PATH WHO=profile' \
            'nvm() { echo "nvm $1"; }' >~/.bashrc"#;
    shell(client, profile).await;
    let source = Command::source("managed $WHO; nvm use").login(true);
    assert_eq!(ran(client, source.clone()).await.ok(), "profile\nnvm use\n");
    assert_eq!(ran(client, source.env("WHO", "request")).await.ok(), "request\nnvm use\n");
    assert_eq!(ran(client, Command::argv(["managed", "x"]).login(true)).await.ok(), "x\n");
    assert_eq!(ran(client, Command::argv(["managed", "x"])).await.status, 127);
}

async fn commands_are_managed_by_id(vm: &Vm, client: &Client) {
    let exec = |verb, rest: &[&str]| {
        Ran::of(guestctl().args(["exec", verb, &vm.address()]).args(rest)).ok()
    };
    let source = "sudo setsid sh -c 'echo $$; trap \"\" TERM; exec sleep 4242' & wait";
    let id = exec("command", &[source]);
    let id = id.trim();
    let mut reader = client.attach(id, Attach { follow: true, ..Attach::default() }).await.unwrap();
    let pid = read_until(&mut reader, "\n").await;
    assert_eq!(exec("logs", &[id]), pid);
    assert!(exec("list", &["--status", "inprogress"]).contains(id));
    exec("kill", &[id]);
    assert!(exec("status", &[id]).contains("killed"));
    let left = shell(client, "grep -la '^sleep.4242' /proc/[0-9]*/cmdline; true").await;
    assert_eq!(left, "");
}

async fn buddy_cannot_reach_the_agent(client: &Client) {
    let install = Command::source("cat >/usr/local/bin/guestctl; chmod +x /usr/local/bin/guestctl");
    let install = client.run(install.user("root").open_stdin()).await.unwrap();
    let program = std::fs::read(binary("guestctl")).unwrap();
    client
        .write_stdin(install.id(), futures_util::stream::iter([Ok(program.into())]))
        .await
        .unwrap();
    install.collect().await.unwrap();
    // A second agent: on TCP, and on a vsock port that is open to the guest itself.
    let second =
        "modprobe vsock_loopback; echo word >/etc/token; echo 'vsock_peers = [1]' >/etc/second.toml
        guestd --config /etc/second.toml --state-dir /var/second --token-file /etc/token \
            --listen vsock:7071 --listen tcp:127.0.0.1:7072 >/dev/null 2>&1 &
        export GUESTD_ACCESS_TOKEN=word
        for target in vsock:1:7071 tcp:127.0.0.1:7072 unix:/run/guestd/guestd.sock; do
            guestctl --connect-timeout 60s run $target -- whoami
        done";
    assert_eq!(as_root(client, second).await, "buddy\n".repeat(3));

    for (target, refusal) in [
        ("unix:/run/guestd/guestd.sock", "Permission denied"),
        ("vsock:1:7070", "connection"),
        ("vsock:3:7070", "connection"),
        ("tcp:127.0.0.1:7072", "token"),
    ] {
        let tried =
            ran(client, Command::argv(["guestctl", "run", target, "--", "touch", "/buddy/in"]))
                .await;
        assert!(tried.status == 125 && tried.stderr.contains(refusal), "{target}: {tried:?}");
    }
    for secret in
        ["ls /var/lib/guestd", "ls /var/lib/guestd/logs", "cat /etc/token", "ls /buddy/in"]
    {
        assert_ne!(ran(client, Command::source(secret)).await.status, 0, "{secret}");
    }
}

async fn resume_sets_the_clock(client: &Client) {
    let sleeper = client.start(Command::argv(["sleep", "600"])).await.unwrap().id;
    as_root(client, "date -s 2001-02-03").await;
    let before = client.info().await.unwrap().instance_id;
    for _ in 0..2 {
        assert_ne!(client.resume(Resume::default()).await.unwrap(), before);
    }
    let guest: u64 = shell(client, "date +%s").await.trim().parse().unwrap();
    assert!(guest.abs_diff(SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()) < 60);
    as_root(client, "date -s 2041-02-03").await;
    let record = client.kill(&sleeper, Some(Duration::ZERO)).await.unwrap().record.unwrap();
    assert!(record.duration_ms < Some(600_000), "a duration ignores the wall clock: {record:?}");
    client.resume(Resume::default()).await.unwrap();
}

async fn history_survives_a_power_cut(vm: &mut Vm) {
    let client = Client::connect(&vm.address()).await.unwrap();
    ran(&client, Command::source("echo kept").id("done")).await.ok();
    let mut cut = client.run(Command::source("echo begun; sleep 600").id("cut")).await.unwrap();
    read_until(&mut cut, "begun\n").await;
    shell(&client, "sync").await;
    vm.power_cycle();
    let client = Client::connect(&vm.address()).await.unwrap();
    for (id, outcome, stdout) in
        [("done", Outcome::Exited, "kept\n"), ("cut", Outcome::Lost, "begun\n")]
    {
        let log = client.attach(id, Attach::default()).await.unwrap().collect().await.unwrap();
        assert_eq!((log.record.outcome(), &log.stdout[..]), (outcome, stdout.as_bytes()));
    }
}
