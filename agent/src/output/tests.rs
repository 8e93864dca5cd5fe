//! The log against a model: two byte strings whose content follows from the offset.

use std::{fs, sync::Arc};

use proptest::{
    collection::vec,
    option,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{Channel, Log, Offsets, Piece, Reader, STDERR, STDOUT, Store, Window};

const NAME: u64 = 7;

#[derive(Clone, Debug)]
enum Step {
    Write(Channel, u64),
    CallerReads,
    /// The caller's connection breaks with up to so many bytes of each stream in flight.
    CallerReturns(u64),
    ObserverReads,
    Save,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let length = prop_oneof![1..10_u64, 1..3000_u64, 10_000..70_000_u64];
    let step = prop_oneof![
        5 => (0..2_usize, length).prop_map(|(channel, length)| Step::Write(channel, length)),
        2 => Just(Step::CallerReads),
        1 => (0..100_000_u64).prop_map(Step::CallerReturns),
        2 => Just(Step::ObserverReads),
        1 => Just(Step::Save),
    ];
    vec(step, 0..70)
}

fn content(channel: Channel, offset: u64, length: u64) -> Vec<u8> {
    let mut stream = blake3::Hasher::new().update(&[channel as u8]).finalize_xof();
    let mut bytes = vec![0; length as usize];
    stream.set_position(offset);
    stream.fill(&mut bytes);
    bytes
}

/// A reader, checked against the model at each piece.
struct Checked {
    reader: Reader,
    gaps: [Vec<(u64, u64)>; 2],
}

impl Checked {
    fn new(log: &Arc<Log>, from: Offsets, hold: bool) -> Self {
        let window = Window { from, hold, follow: true, ..Window::default() };
        Self { reader: Reader::new(log.clone(), window).unwrap(), gaps: Default::default() }
    }

    fn read(&mut self) -> bool {
        let before = self.reader.cursors();
        let (channel, offset, length) = match self.reader.next_ready() {
            None => return false,
            Some(Piece::Bytes { channel, offset, bytes }) => {
                assert!(bytes == content(channel, offset, bytes.len() as u64));
                (channel, offset, bytes.len() as u64)
            }
            Some(Piece::Gap { channel, offset, length }) => {
                self.gaps[channel].push((offset, offset + length));
                (channel, offset, length)
            }
        };
        assert!(length > 0);
        assert_eq!((before[channel], self.reader.cursors()[channel]), (offset, offset + length));
        true
    }

    fn read_to(mut self, totals: Offsets) -> [Vec<(u64, u64)>; 2] {
        while self.read() {}
        assert_eq!(self.reader.cursors(), totals);
        self.gaps
    }
}

fn check(steps: Vec<Step>, budget: u64, cap: Option<u64>) {
    let directory = tempfile::tempdir().unwrap();
    let new_store = || Arc::new(Store::new(directory.path().into(), budget, u64::MAX));
    let log = Log::create(&new_store(), NAME, cap);
    let mut caller = Checked::new(&log, [0, 0], true);
    let mut observer = Checked::new(&log, [0, 0], false);
    let mut totals = [0, 0];
    for step in steps {
        match step {
            Step::Write(channel, length) => {
                while !log.has_room(channel) {
                    assert!(caller.read(), "the command waits for a caller that has read all");
                }
                log.append(channel, content(channel, totals[channel], length).into());
                totals[channel] += length;
            }
            Step::CallerReads => drop(caller.read()),
            Step::CallerReturns(in_flight) => {
                let from = caller.reader.cursors().map(|cursor| cursor.saturating_sub(in_flight));
                assert!(caller.gaps.iter().all(Vec::is_empty));
                let earlier = std::mem::replace(&mut caller, Checked::new(&log, from, true));
                log.let_go(earlier.reader.hold().unwrap());
            }
            Step::ObserverReads => drop(observer.read()),
            Step::Save => log.save_progress(),
        }
        assert_eq!(log.totals(), totals);
    }
    assert_eq!(log.close().totals, totals);
    observer.read_to(totals);
    let missed = caller.read_to(totals);

    // A new store has nothing in memory, as after a restart.
    let stored =
        Checked::new(&Log::open(&new_store(), NAME, totals), [0, 0], false).read_to(totals);
    let tail = budget / 8;
    for channel in [STDOUT, STDERR] {
        let total = totals[channel];
        let cut = cap.filter(|&cap| total > cap).map(|cap| (cap, (cap / 4).min(tail)));
        let capped = cut.map(|(cap, ending)| (cap - ending, total - ending));
        assert_eq!(
            missed[channel],
            Vec::from_iter(capped),
            "the caller misses only what the cap cuts"
        );
        let kept_end = cut.map_or(tail, |(_, ending)| ending);
        for &(start, end) in &stored[channel] {
            assert!(
                start >= tail.min(capped.map_or(u64::MAX, |cut| cut.0)),
                "the beginning is kept"
            );
            assert!(end <= total - kept_end, "the end is kept");
            assert!(cut.is_some() || totals[STDOUT] + totals[STDERR] > budget - 3 * tail);
        }
    }
    let files = fs::read_dir(&directory).unwrap();
    let on_disk: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    // Beyond the output itself: where each run of it begins, and how the streams took turns.
    assert!(on_disk <= budget + 1024, "{on_disk}");
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_reader_gets_true_bytes_or_a_true_gap(
        steps in steps(),
        budget in prop_oneof![8_000..400_000_u64, Just(8 << 20)],
        cap in option::weighted(0.3, 1..300_000_u64),
    ) {
        check(steps, budget, cap);
    }
}

#[tokio::test]
async fn an_impossible_stored_total_reads_as_a_gap() {
    let directory = tempfile::tempdir().unwrap();
    let store = Arc::new(Store::new(directory.path().into(), 1 << 20, 1 << 20));
    let window = Window { whole_characters: true, ..Window::default() };
    let mut reader = Reader::new(Log::open(&store, 1, [u64::MAX, 0]), window).unwrap();
    assert!(matches!(reader.next().await, Some(Piece::Gap { offset: 0, .. })));
    assert!(reader.next().await.is_none());
}
