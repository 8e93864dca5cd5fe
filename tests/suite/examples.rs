//! The Go and Python orchestrators, behind a stand-in for Firecracker that breaks connections.

use std::{
    fs,
    io::{Read, Write},
    net::Shutdown,
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
    process::Command,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use guestd_tests::{Agent, Ran, examples, wait_until};

/// Leaves a line in the file `runs` each time that it runs.
const COUNTED: &str = "echo >>runs";

/// Sees each read, in either direction, and says whether to pass it on or to cut the connection.
type Gate = Arc<dyn Fn(&[u8], &mut UnixStream) -> bool + Send + Sync>;

/// Runs the example against `agent`, and returns also how many connections it made.
fn orchestrate(example: &Path, agent: &Mutex<Agent>, source: &str, gate: Gate) -> (Ran, usize) {
    let (socket, upstream) =
        agent.lock().map(|agent| (agent.path("vsock"), agent.socket())).unwrap();
    let listener = UnixListener::bind(&socket).unwrap();
    let connections = Arc::new(AtomicUsize::new(0));
    let count = connections.clone();
    thread::spawn(move || {
        for mut caller in listener.incoming().flatten() {
            let mut request = [0; 13];
            let (Ok(()), Ok(agent)) =
                (caller.read_exact(&mut request), UnixStream::connect(&upstream))
            else {
                continue;
            };
            assert_eq!(&request, b"CONNECT 7070\n");
            count.fetch_add(1, Ordering::Relaxed);
            let _ = caller.write_all(b"OK 1073741824\n");
            for (from, to) in [(&caller, &agent), (&agent, &caller)] {
                let (from, to, gate) =
                    (from.try_clone().unwrap(), to.try_clone().unwrap(), gate.clone());
                thread::spawn(move || copy(from, to, &gate));
            }
        }
    });
    (Ran::of(Command::new(example).arg(socket).arg(source)), connections.load(Ordering::Relaxed))
}

fn copy(mut from: UnixStream, mut to: UnixStream, gate: &Gate) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if !gate(&buffer[..count], &mut to) || to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}

/// Hands the first request to `fault` in place of the agent, then cuts.
fn at_the_request(fault: impl FnOnce(&[u8], &mut UnixStream) + Send + 'static) -> Gate {
    let fault = Mutex::new(Some(fault));
    Arc::new(move |bytes, to| {
        let is_request = bytes.windows(COUNTED.len()).any(|window| window == COUNTED.as_bytes());
        let fault = fault.lock().unwrap().take_if(|_| is_request);
        fault.map(|fault| fault(bytes, to)).is_none()
    })
}

fn runs(agent: &Mutex<Agent>) -> usize {
    fs::read(agent.lock().unwrap().workdir().join("runs")).map_or(0, |lines| lines.len())
}

#[test]
fn output_is_whole_across_broken_connections() {
    let expected: String = (1..=1_000_000).map(|number| format!("{number}\n")).collect();
    for example in examples() {
        let agent = Mutex::new(Agent::start());
        let (passed, cuts) = (AtomicUsize::new(0), AtomicUsize::new(1));
        let gate: Gate = Arc::new(move |bytes, _| {
            let total = passed.fetch_add(bytes.len(), Ordering::Relaxed);
            let is_due = |cut: usize| (cut <= 3 && total > cut * 2_000_000).then_some(cut + 1);
            cuts.try_update(Ordering::Relaxed, Ordering::Relaxed, is_due).is_err()
        });
        let source = format!("{COUNTED}; seq 1000000; echo problem >&2; exit 7");
        let (ran, connections) = orchestrate(example, &agent, &source, gate);
        assert_eq!((ran.status, &*ran.stderr, runs(&agent)), (7, "problem\n", 1), "{example:?}");
        assert!(ran.stdout == expected && connections >= 4, "{example:?}: {connections}");
    }
}

#[test]
fn a_start_runs_once_whether_the_request_or_the_reply_was_lost() {
    for example in examples() {
        for arrives in [false, true] {
            let agent = Mutex::new(Agent::start());
            let counter = agent.lock().unwrap().workdir().join("runs");
            let gate = at_the_request(move |request, agent| {
                if arrives {
                    agent.write_all(request).unwrap();
                    agent.shutdown(Shutdown::Read).unwrap();
                    wait_until("the command has run", || counter.exists());
                }
            });
            let (ran, _) = orchestrate(example, &agent, &format!("{COUNTED}; echo once"), gate);
            assert_eq!((ran.ok(), runs(&agent)), ("once\n".into(), 1), "{example:?}");
        }
    }
}

#[test]
fn a_start_is_not_repeated_when_the_agent_cannot_tell() {
    for example in examples() {
        let agent = Arc::new(Mutex::new(Agent::start()));
        let restarted = Arc::downgrade(&agent);
        let gate = at_the_request(move |_, _| {
            let agent = restarted.upgrade().unwrap();
            let mut agent = agent.lock().unwrap();
            agent.crash();
            agent.restart();
        });
        let (ran, _) = orchestrate(example, &agent, COUNTED, gate);
        assert_eq!((ran.status, runs(&agent)), (125, 0), "{ran:?}");
        assert!(ran.stderr.to_lowercase().contains("precondition"), "{ran:?}");
    }
}
