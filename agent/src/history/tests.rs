//! The ring and its journal against a model: a list of records, and the order in which they finished.

use std::{collections::VecDeque, fs, path::Path};

use guestd_proto::v1::{Record, Status};
use proptest::{
    collection::vec,
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed},
};

use super::{History, Query, Stored};

#[derive(Clone, Debug)]
enum Step {
    /// With a source of this length.
    Start(usize),
    Finish(Index, bool),
    Restart,
    Clear,
}

#[derive(Default)]
struct Model {
    /// Oldest first.
    records: Vec<Stored>,
    finished: VecDeque<u64>,
}

impl Model {
    fn evict(&mut self) -> Option<Stored> {
        let sequence = self.finished.pop_front()?;
        self.records.extract_if(.., |stored| stored.record.sequence == sequence).next()
    }
}

fn open(directory: &Path, most: usize) -> History {
    History::open(directory.into(), most, u64::MAX).unwrap()
}

fn started(sequence: u64, length: usize) -> Stored {
    let (id, command) = (format!("id{sequence}"), "x".repeat(length));
    let record =
        Record { id, command, sequence, status: Status::Inprogress.into(), ..Record::default() };
    Stored { record, ..Stored::default() }
}

/// Oldest first, read in pages of three.
fn listed(history: &History, status: Option<Status>) -> Vec<Stored> {
    let mut all = Vec::<Stored>::new();
    loop {
        let before_sequence = all.last().map_or(u64::MAX, |last| last.record.sequence);
        let (page, has_more) =
            history.list(&Query { before_sequence, status, id_prefix: "", most: 3 });
        all.extend(page);
        if !has_more {
            return all.into_iter().rev().collect();
        }
    }
}

fn check(steps: Vec<Step>, most: usize) {
    let directory = tempfile::tempdir().unwrap();
    let (mut history, mut model) = (open(directory.path(), most), Model::default());
    let mut most_held = 0;
    for step in steps {
        match step {
            Step::Start(length) => {
                let stored = started(history.next_sequence(), length);
                let mut evicted = Vec::new();
                while model.records.len() >= most
                    && let Some(oldest) = model.evict()
                {
                    evicted.push(oldest);
                }
                assert_eq!(history.put(&stored), evicted);
                assert!(evicted.iter().all(|gone| history.has_evicted_since(gone.record.sequence)));
                model.records.push(stored);
            }
            Step::Finish(index, succeeds) => {
                let running =
                    model.records.iter_mut().filter(|it| it.record.status() == Status::Inprogress);
                let mut running: Vec<_> = running.collect();
                if !running.is_empty() {
                    let stored = index.get_mut(&mut running);
                    stored.record.set_status(if succeeds {
                        Status::Successful
                    } else {
                        Status::Failed
                    });
                    assert_eq!(history.put(stored), []);
                    model.finished.push_back(stored.record.sequence);
                }
            }
            Step::Restart => history = open(directory.path(), most),
            Step::Clear => {
                history.clear(|forgotten| assert_eq!(Some(forgotten), model.evict())).unwrap();
            }
        }
        assert_eq!(listed(&history, None), model.records);
        let failed = model.records.iter().filter(|it| it.record.status() == Status::Failed);
        assert_eq!(listed(&history, Some(Status::Failed)), failed.cloned().collect::<Vec<_>>());
        assert!(model.records.iter().all(|it| history.get(&it.record.id).as_ref() == Some(it)));
        most_held = most_held.max(model.records.len() as u64);
    }
    let files = fs::read_dir(&directory).unwrap();
    let on_disk: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(on_disk < 16_384 + 3000 * most_held, "{on_disk}");
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_ring_matches_the_model_across_restarts(
        steps in vec(prop_oneof![
            20 => (0..500_usize).prop_map(Step::Start),
            22 => any::<(Index, bool)>().prop_map(|(index, succeeds)| Step::Finish(index, succeeds)),
            3 => Just(Step::Restart),
            1 => Just(Step::Clear),
        ], 0..150),
        most in 1..12_usize,
    ) {
        check(steps, most);
    }

    #[test]
    fn a_torn_tail_costs_only_the_writes_in_it(lengths in vec(0..300_usize, 1..8), cut: Index, zeroed: bool) {
        let directory = tempfile::tempdir().unwrap();
        let segment = directory.path().join("0000000000.journal");
        let mut history = open(directory.path(), 1000);
        let mut written = Vec::new();
        for length in lengths {
            let stored = started(history.next_sequence(), length);
            history.put(&stored);
            written.push((stored, fs::metadata(&segment).unwrap().len() as usize));
        }
        let whole = fs::read(&segment).unwrap();
        let mut torn = whole[..cut.index(whole.len())].to_vec();
        if zeroed {
            torn.resize(whole.len(), 0);
        }
        fs::write(&segment, &torn).unwrap();

        let intact = written.into_iter().filter(|(_, end)| torn.starts_with(&whole[..*end]));
        let mut expected: Vec<_> = intact.map(|(stored, _)| stored).collect();
        let mut history = open(directory.path(), 1000);
        expected.push(started(history.next_sequence(), 5));
        history.put(expected.last().unwrap());
        prop_assert_eq!(listed(&open(directory.path(), 1000), None), expected);
    }
}
