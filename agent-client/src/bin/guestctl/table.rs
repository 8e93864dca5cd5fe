//! Aligned text for people. Every cell is escaped, since the guest wrote most of them.

use std::time::Duration;

use bytesize::ByteSize;
use comfy_table::{Table, presets::NOTHING};
use guestd_client::{
    Record, Status,
    present::{date, printable, result},
};

const UNKNOWN: &str = "-";
const COMMAND_CHARACTERS: usize = 60;

/// Columns with two spaces between them and no borders.
pub fn aligned<S: AsRef<str>>(
    rows: impl IntoIterator<Item = impl IntoIterator<Item = S>>,
) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING);
    table.add_rows(
        rows.into_iter()
            .map(|row| row.into_iter().map(|cell| printable(cell.as_ref()).into_owned())),
    );
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

pub fn pairs(rows: Vec<(&str, String)>) -> String {
    aligned(rows.into_iter().map(|(name, value)| [name.to_owned(), value]))
}

pub fn records(records: &[Record]) -> String {
    let header =
        ["ID", "STATUS", "RESULT", "STARTED", "DURATION", "RUNTIME", "COMMAND"].map(String::from);
    let rows = records.iter().map(|record| {
        let mut command: String = record.command.trim().chars().take(COMMAND_CHARACTERS).collect();
        if command.len() < record.command.trim().len() {
            command.push('…');
        }
        let started =
            date(record.start_date).map_or(UNKNOWN.into(), |date| format!("{}Z", &date[..19]));
        let duration = duration(record.duration_ms);
        [
            record.id.clone(),
            status(record),
            result(record),
            started,
            duration,
            record.runtime.clone(),
            command,
        ]
    });
    aligned([header].into_iter().chain(rows))
}

pub fn record(record: &Record) -> String {
    let date = |time| date(time).unwrap_or(UNKNOWN.into());
    let mut rows = vec![
        ("id", record.id.clone()),
        ("status", status(record)),
        ("result", result(record)),
        ("error", record.error.clone()),
        ("runtime", record.runtime.clone()),
        ("context", record.context.clone()),
        ("user", record.user.clone()),
        ("cwd", record.cwd.clone()),
        ("started", date(record.start_date)),
        ("finished", date(record.finish_date)),
        ("duration", duration(record.duration_ms)),
        ("stdout", size(Some(record.stdout_bytes))),
        ("stderr", size(Some(record.stderr_bytes))),
        ("cpu", duration(record.cpu_ms)),
        ("memory", size(record.peak_memory_bytes)),
    ];
    rows.retain(|(_, value)| !value.is_empty());
    rows.extend(record.labels.iter().map(|(name, value)| ("label", format!("{name}={value}"))));
    // Outside the table, which would pad every line to the longest.
    let source: Vec<_> = record.command.lines().map(printable).collect();
    let cut = if record.command_truncated { "…" } else { "" };
    format!("{}\ncommand   {}{cut}", pairs(rows), source.join("\n          "))
}

pub fn size(bytes: Option<u64>) -> String {
    bytes.map_or(UNKNOWN.into(), |bytes| ByteSize(bytes).to_string())
}

pub fn duration(millis: Option<u64>) -> String {
    let rounded = millis.map(|millis| if millis < 10_000 { millis } else { millis / 1000 * 1000 });
    rounded.map_or(UNKNOWN.into(), |millis| {
        humantime::format_duration(Duration::from_millis(millis)).to_string()
    })
}

fn status(record: &Record) -> String {
    let mark = if record.status() == Status::Failed { " ✗" } else { "" };
    format!("{}{mark}", record.status().as_str_name())
}
