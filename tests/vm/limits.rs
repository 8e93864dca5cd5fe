//! Limits hold, and under the default settings no workload takes the agent down.

use std::time::Duration;

use guestd_client::{Client, Command, Outcome};
use guestd_tests::{eventually, ran, shell, vm::Vm};

const MIB: u64 = 1 << 20;

#[tokio::test]
async fn workloads_are_contained() {
    // A smaller guest with fewer pids is exhausted sooner.
    let mut vm = Vm::debian().kernel_arg("sysctl.kernel.pid_max=1200");
    vm.machine.memory_mib = 384;
    let vm = vm.started();
    let client = Client::connect(&vm.address()).await.unwrap();
    let instance = client.info().await.unwrap().instance_id;
    limits_hold(&client).await;
    a_memory_hog_dies_alone(&client).await;
    a_fork_bomb_leaves_room_and_can_be_killed(&client).await;
    stopping_every_process_does_not_stop_the_agent(&client).await;
    assert_eq!(client.info().await.unwrap().instance_id, instance, "the agent never restarted");
}

fn holding(mebibytes: u64) -> Command {
    Command::source(format!("dd if=/dev/zero of=/dev/null bs={mebibytes}M count=1"))
}

async fn limits_hold(client: &Client) {
    let within = client.output(holding(40).memory(64 * MIB)).await.unwrap().record;
    assert!(
        within.exit_code == Some(0) && (40 * MIB..64 * MIB).contains(&within.peak_memory_bytes())
    );
    let over = client.output(holding(100).memory(64 * MIB)).await.unwrap().record;
    assert_eq!(over.outcome(), Outcome::OutOfMemory);

    let spin = Command::source("while :; do :; done").cpus(0.2).timeout(Duration::from_secs(2));
    let spun = client.output(spin).await.unwrap().record;
    assert!(spun.cpu_ms() > 0 && spun.cpu_ms() < spun.duration_ms() * 3 / 10, "{spun:?}");

    let forks = Command::argv(["dash", "-c", "for n in 1 2 3 4 5 6; do sleep 600 & echo $n; done"]);
    let forked = client.output(forks.pids(4)).await.unwrap();
    assert_eq!(forked.stdout, b"1\n2\n3\n");
    client.kill(&forked.record.id, None).await.unwrap();
}

async fn a_memory_hog_dies_alone(client: &Client) {
    let scores = shell(client, "cat /proc/$PPID/oom_score_adj /proc/self/oom_score_adj").await;
    assert_eq!(scores, "-1000\n0\n");
    let bystander = client.start(Command::argv(["sleep", "600"])).await.unwrap().id;
    let hog = client.output(Command::argv(["tail", "/dev/zero"])).await.unwrap().record;
    assert_eq!(hog.outcome(), Outcome::OutOfMemory);
    assert_eq!(
        client.kill(&bystander, None).await.unwrap().record.unwrap().outcome(),
        Outcome::Killed
    );

    // Memory that no process holds, and that killing therefore does not free.
    let hoard =
        "for place in /dev/shm /tmp /run/lock; do head -c 400M /dev/zero >$place/hoard; done";
    client.output(Command::source(hoard)).await.unwrap();
    let cleared =
        ran(client, Command::argv(["rm", "-f", "/dev/shm/hoard", "/tmp/hoard", "/run/lock/hoard"]))
            .await;
    assert_eq!(cleared.status, 0);
}

async fn a_fork_bomb_leaves_room_and_can_be_killed(client: &Client) {
    let bomb = Command::argv(["perl", "-e", "while (1) { fork // (print(STDERR 'x'), sleep 1) }"]);
    let id = client.start(bomb).await.unwrap().id;
    eventually("forks fail", async || client.get(&id).await.unwrap().stderr_bytes > 0).await;
    assert_eq!(shell(client, "/bin/echo room").await, "room\n");
    let survivors = client.kill(&id, Some(Duration::ZERO)).await.unwrap().survivors;
    let count = "cat /proc/[0-9]*/comm 2>/dev/null | grep -c perl; true";
    let is_gone = async || shell(client, count).await == "0\n";
    assert!(!survivors.is_empty() || is_gone().await, "Kill named no survivor, and left some");
    // Under emulation, hundreds of processes can take longer to die than Kill waits.
    eventually("that one Kill has ended them all", is_gone).await;
    assert_eq!(client.wait(&id).await.unwrap().outcome(), Outcome::Killed);
}

/// It may catch a child between taking on the user and the exec, while the agent waits for it.
async fn stopping_every_process_does_not_stop_the_agent(client: &Client) {
    let stopper = Command::argv(["perl", "-e", "print STDERR 'x'; kill STOP, -1 while 1"]);
    let stopper = client.start(stopper).await.unwrap().id;
    eventually("it runs", async || client.get(&stopper).await.unwrap().stderr_bytes > 0).await;
    for _ in 0..10 {
        let id = client.start(Command::argv(["sleep", "600"])).await.unwrap().id;
        assert_eq!(client.kill(&id, Some(Duration::ZERO)).await.unwrap().survivors, []);
    }
    assert_eq!(client.kill(&stopper, Some(Duration::ZERO)).await.unwrap().survivors, []);
    assert_eq!(shell(client, "echo moving").await, "moving\n");
}
