//! Runs one job on several guests at once, as an orchestrator would.
//!
//!     cargo run --example orchestrator -- hvsock:/run/vm1/vsock.sock:7070 unix:/run/guestd/guestd.sock

use std::time::Duration;

use futures_util::future::join_all;
use guestd_client::{Client, Command, Error, Event, Record, present};

const JOB: &str = "import platform\nprint('hello from', platform.system())";

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let targets: Vec<String> = std::env::args().skip(1).collect();
    anyhow::ensure!(!targets.is_empty(), "give the address of at least one agent");
    let results = join_all(targets.iter().map(|target| run_job(target))).await;

    let mut failures = 0;
    for (target, result) in targets.iter().zip(results) {
        failures +=
            usize::from(!result.as_ref().is_ok_and(|record| present::exit_status(record) == 0));
        match result {
            Ok(record) => println!("{target}: {}", record.status().as_str_name()),
            // The one error after which running the job again could run it twice.
            Err(Error::UnknownOutcome(why)) => {
                println!("{target}: needs a look: {}", present::printable(&why))
            }
            Err(error) => println!("{target}: {}", present::printable(&error.to_string())),
        }
    }
    anyhow::ensure!(failures == 0, "the job failed on {failures} guests");
    Ok(())
}

async fn run_job(target: &str) -> Result<Record, Error> {
    // The VM may still be booting.
    let client =
        Client::builder(target.parse()?).wait_for_agent(Duration::from_secs(60)).connect().await?;
    let job = Command::source(JOB)
        .runtime("python")
        .timeout(Duration::from_secs(300))
        .kill_on_lease_expiry();

    // Broken connections are mended inside `run` and `next`.
    let mut execution = client.run(job).await?;
    while let Some(event) = execution.next().await? {
        match event {
            Event::Output { data, .. } => {
                println!("{target}: {}", present::printable(&String::from_utf8_lossy(&data)))
            }
            Event::Gap(gap) => return Err(Error::OutputLost(gap)),
            Event::Finished(record) => return Ok(*record),
        }
    }
    unreachable!("a run ends with its result or an error")
}
