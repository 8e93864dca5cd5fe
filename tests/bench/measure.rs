//! Timing contenders side by side, and printing the result.

use std::time::{Duration, Instant};

/// Each contender runs this many times in a row at most, so that drift hits all alike.
const TURNS: usize = 20;

/// A name, and one run of the work.
pub type Contender<'a> = (&'a str, &'a mut dyn FnMut());

/// What one run of the work amounts to.
#[derive(Clone, Copy)]
pub enum Amount {
    Once,
    Calls(usize),
    Bytes(u64),
}

/// Runs each contender `runs` times, in turns, and prints its time over the first one's.
pub fn compare(work: &str, amount: Amount, runs: usize, contenders: &mut [Contender<'_>]) {
    if std::env::var("ONLY").is_ok_and(|words| !words.split(',').any(|word| work.contains(word))) {
        return;
    }
    let mut times = vec![Vec::new(); contenders.len()];
    let in_a_row = runs.div_ceil(TURNS);
    for _ in 0..runs / in_a_row {
        for ((_, run), times) in contenders.iter_mut().zip(&mut times) {
            if in_a_row > 1 {
                run();
            }
            times.extend((0..in_a_row).map(|_| time(&mut *run)));
        }
    }
    report(work, amount, contenders.iter().map(|(name, _)| *name).zip(times));
}

pub fn time(run: impl FnOnce()) -> Duration {
    let start = Instant::now();
    run();
    start.elapsed()
}

/// Prints p50, p99 and the ratio to the first row: of time for `Once`, of rate otherwise.
pub fn report<'a>(
    work: &str,
    amount: Amount,
    rows: impl IntoIterator<Item = (&'a str, Vec<Duration>)>,
) {
    println!("\n{work}");
    let mut first = None;
    for (name, mut times) in rows {
        times.sort();
        let [p50, p99] = [50, 99]
            .map(|percent| times[(times.len() * percent / 100).min(times.len() - 1)].as_secs_f64());
        let (first_name, first_p50) = *first.get_or_insert((name, p50));
        let ratio = match amount {
            Amount::Once => format!("{:.2} x the time of {first_name}", p50 / first_p50),
            Amount::Calls(calls) => format!(
                "{:.0}/s, {:.2} x the rate of {first_name}",
                calls as f64 / p50,
                first_p50 / p50
            ),
            Amount::Bytes(bytes) => format!(
                "{:.3} GB/s, {:.2} x the rate of {first_name}",
                bytes as f64 / p50 / 1e9,
                first_p50 / p50
            ),
        };
        println!("  {name:<28} p50 {:>9.3} ms  p99 {:>9.3} ms  {ratio}", p50 * 1e3, p99 * 1e3);
    }
}

pub fn report_memory(work: &str, rows: &[(&str, u64)]) {
    println!("\n{work}");
    for (name, bytes) in rows {
        println!("  {name:<28} {:.2} MB", *bytes as f64 / 1e6);
    }
}
