//! Short ways to run something through the library and look at it.

use guestd_client::{Client, Command, Event, Execution, Outcome, Record, Status};

use crate::Ran;

/// Runs a command to its end, with the exit status that guestctl would give.
pub async fn ran(client: &Client, command: Command) -> Ran {
    let output = client.output(command).await.unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        status: guestd_client::present::exit_status(&output.record).into(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// The stdout of SHELL source that must succeed.
pub async fn shell(client: &Client, source: &str) -> String {
    ran(client, Command::source(source)).await.ok()
}

/// Reads until the output ends with `end`, and gives all that was read.
pub async fn read_until(execution: &mut Execution, end: &str) -> String {
    let mut read = Vec::new();
    while !read.ends_with(end.as_bytes()) {
        match execution.next().await.unwrap() {
            Some(Event::Output { data, .. }) => read.extend(data),
            other => panic!("{other:?} came after only {:?}", String::from_utf8_lossy(&read)),
        }
    }
    String::from_utf8(read).unwrap()
}

/// How a command ended.
pub fn ending(record: &Record) -> (Status, Outcome, Option<i32>, Option<i32>) {
    (record.status(), record.outcome(), record.exit_code, record.signal)
}

/// What `seq COUNT` prints: output in which every offset has its own content.
pub fn counted(count: u64) -> Vec<u8> {
    let mut seq = std::process::Command::new("seq");
    seq.arg(count.to_string()).output().unwrap().stdout
}
