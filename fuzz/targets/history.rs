//! Whatever is in the state directory, the history opens, takes a record and gives its logs.
#![no_main]
#![allow(dead_code, unused_imports)]

#[path = "../../agent/src/error.rs"]
mod error;
#[path = "../../agent/src/history/mod.rs"]
mod history;
#[path = "../../agent/src/machine.rs"]
mod machine;
#[path = "../../agent/src/output/mod.rs"]
mod output;

use std::{fs, sync::Arc};

use guestd_proto::v1::Record;
use history::{History, Query, Stored};
use output::{Log, Piece, Reader, Store, Window};

/// Payloads, which get valid checksums so that they are parsed; raw bytes after those; a log's
/// beginning, end and totals.
type Input<'a> = (Vec<&'a [u8]>, &'a [u8], &'a [u8], &'a [u8], [u64; 2]);

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let (payloads, torn, head, end, totals) = input;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    let mut journal = b"guestd history 1\n".to_vec();
    for payload in payloads {
        let frame = [payload.len() as u32, crc32fast::hash(payload)].map(u32::to_le_bytes);
        journal.extend([frame.as_flattened(), payload].concat());
    }
    fs::write(path.join("0000000000.journal"), [&journal, torn].concat()).unwrap();
    let mut history = History::open(path.into(), 4, 1 << 20).unwrap();
    history.list(&Query { before_sequence: u64::MAX, status: None, id_prefix: "", most: 9 });
    let record = Record {
        id: "new".into(),
        sequence: history.next_sequence(),
        status: 1,
        ..Record::default()
    };
    history.put(&Stored { record, ..Stored::default() });
    assert!(History::open(path.into(), 4, 1 << 20).unwrap().get("new").is_some());

    fs::write(path.join("0000000000000001.out"), head).unwrap();
    fs::write(path.join("0000000000000001.end"), end).unwrap();
    let log = Log::open(&Arc::new(Store::new(path.into(), 1 << 20, 1 << 20)), 1, totals);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    for tail_lines in [None, Some(2)] {
        let window = Window { tail_lines, whole_characters: true, ..Window::default() };
        let mut reader = Reader::new(log.clone(), window).unwrap();
        let mut cursors = reader.cursors();
        while let Some(piece) = runtime.block_on(reader.next()) {
            let (channel, offset, length) = match piece {
                Piece::Bytes { channel, offset, bytes } => (channel, offset, bytes.len() as u64),
                Piece::Gap { channel, offset, length } => (channel, offset, length),
            };
            assert!(offset == cursors[channel] && length > 0);
            cursors[channel] += length;
        }
        assert_eq!(cursors, log.totals());
    }
});
