//! Records and guest-made text in the forms that `guestctl` shows, for other front ends too.

use std::time::{Duration, UNIX_EPOCH};

pub use guestd_proto::printable;
use guestd_proto::v1::{Outcome, Record, Status, Stream};
use serde_json::{Value, json};

/// The exit status for a failure of the client itself, or a result that it cannot know.
pub const OWN_FAILURE: u8 = 125;
/// The exit status for a program or interpreter that was not found.
pub const NOT_FOUND: u8 = 127;

const ENOENT: i32 = 2;
const SIGKILL: u8 = 9;
const SIGTERM: u8 = 15;
/// The first second of the year 10000, which RFC 3339 cannot write.
const END_OF_DATES: u64 = 253_402_300_800;

/// A record as `guestctl --output json` prints it.
pub fn record_json(record: &Record) -> Value {
    json!({
        "id": record.id,
        "command": record.command,
        "command_truncated": record.command_truncated,
        "runtime": record.runtime,
        "context": Some(&record.context).filter(|name| !name.is_empty()),
        "user": record.user,
        "cwd": record.cwd,
        "status": record.status().as_str_name(),
        "outcome": outcome_name(record),
        "exit_code": record.exit_code,
        "signal": record.signal,
        "error": Some(&record.error).filter(|error| !error.is_empty()),
        "start_date": date(record.start_date),
        "finish_date": date(record.finish_date),
        "duration_ms": record.duration_ms,
        "stdout_bytes": record.stdout_bytes,
        "stderr_bytes": record.stderr_bytes,
        "max_output_bytes": record.max_output_bytes,
        "cpu_ms": record.cpu_ms,
        "peak_memory_bytes": record.peak_memory_bytes,
        "terminal": record.terminal,
        "labels": record.labels,
        "sequence": record.sequence,
    })
}

/// The status that a process standing in for this command should exit with. It is 0 only if the
/// command succeeded.
pub fn exit_status(record: &Record) -> u8 {
    let by_signal = record.signal.and_then(|signal| u8::try_from(signal).ok()?.checked_add(128));
    let own = by_signal
        .or(record.exit_code.and_then(|code| u8::try_from(code).ok()))
        .filter(|&status| status != 0);
    match record.outcome() {
        Outcome::Exited if record.status() == Status::Successful && record.exit_code == Some(0) => {
            0
        }
        Outcome::Exited | Outcome::Signaled => own.unwrap_or(OWN_FAILURE),
        Outcome::Killed => own.unwrap_or(128 + SIGTERM),
        Outcome::OutOfMemory => own.unwrap_or(128 + SIGKILL),
        Outcome::TimedOut => 124,
        Outcome::StartFailed if record.errno == Some(ENOENT) => NOT_FOUND,
        Outcome::StartFailed => 126,
        Outcome::Lost | Outcome::Unspecified => OWN_FAILURE,
    }
}

/// `exited`, `timed_out` and so on; `None` while the command runs.
pub fn outcome_name(record: &Record) -> Option<String> {
    let outcome = Some(record.outcome()).filter(|&outcome| outcome != Outcome::Unspecified);
    outcome.map(|outcome| outcome.as_str_name().to_ascii_lowercase())
}

/// `stdout` or `stderr`.
pub fn stream_name(stream: Stream) -> &'static str {
    if stream == Stream::Stderr { "stderr" } else { "stdout" }
}

/// RFC 3339 in UTC, to the millisecond.
pub fn date(time: Option<prost_types::Timestamp>) -> Option<String> {
    let seconds = u64::try_from(time?.seconds).ok().filter(|&seconds| seconds < END_OF_DATES)?;
    let since_epoch = Duration::new(seconds, time?.nanos.clamp(0, 999_999_999) as u32);
    Some(humantime::format_rfc3339_millis(UNIX_EPOCH + since_epoch).to_string())
}

/// How the command ended, in a few words.
pub fn result(record: &Record) -> String {
    match (record.outcome(), record.exit_code, record.signal) {
        (Outcome::Exited, Some(code), _) => format!("exit {code}"),
        (Outcome::Signaled, _, Some(signal)) => format!("signal {signal}"),
        _ => outcome_name(record).map_or("-".into(), |name| name.replace('_', " ")),
    }
}
