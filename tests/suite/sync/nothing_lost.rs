//! Random edits on both sides, with guestctl and the agent killed at random points.
//!
//! Every edit writes a word that exists nowhere else. A word must stay findable until someone
//! deliberately writes over it, and only the user can do that to the user's words.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
    process::{Child, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use guestd_tests::{Agent, Project, Ran, Seeded, files_below};

use super::{assert_same_files, committed};

const PATHS: [&str; 9] = ["a", "b", "c", "d", "d/a", "d/b", "d/e/f", "g/h", "g"];
const LEASE: [&str; 2] = ["--lease", "1ms"];
const END: &str = "end\n";

#[derive(Clone, Copy, PartialEq)]
enum Side {
    User,
    Guest,
}

struct World {
    agent: Agent,
    project: Project,
    random: Seeded,
    written: u32,
    alive: BTreeSet<String>,
    /// How long a quiet run takes here, which is the span in which to interrupt one.
    span: Duration,
}

fn words(tops: &[PathBuf]) -> BTreeSet<String> {
    let read = |top: &PathBuf| match fs::read(top) {
        Ok(content) => vec![content],
        Err(_) => files_below(top).into_values().map(|file| file.1).collect(),
    };
    let text =
        String::from_utf8_lossy(&tops.iter().flat_map(read).collect::<Vec<_>>().join(&b'\n'))
            .into_owned();
    text.lines()
        .filter(|line| line.starts_with("user-") || line.starts_with("guest-"))
        .map(String::from)
        .collect()
}

impl World {
    fn top(&self, side: Side) -> PathBuf {
        if side == Side::User { self.project.cwd.clone() } else { self.agent.workdir() }
    }

    /// Gives the words that it wrote and did not write over again.
    fn edit(&mut self, side: Side) -> BTreeSet<String> {
        let (top, mut fresh) = ([self.top(side)], BTreeSet::new());
        for _ in 0..self.random.below(5) {
            let (before, path) = (words(&top), top[0].join(PATHS[self.random.below(9) as usize]));
            self.written += 1;
            let word =
                format!("{}-{}", if side == Side::User { "user" } else { "guest" }, self.written);
            match self.random.below(8) {
                0 => clear(&path),
                1 => _ = fs::rename(&path, top[0].join(PATHS[self.random.below(3) as usize])),
                _ => {
                    let blank = || {
                        format!(
                            "{}{}\n{END}",
                            (0..12).map(|line| format!("{line}\n")).collect::<String>(),
                            ".".repeat(20_000)
                        )
                    };
                    let mut lines: Vec<_> = fs::read_to_string(&path)
                        .unwrap_or_else(|_| blank())
                        .lines()
                        .map(String::from)
                        .collect();
                    lines[self.random.below(4) as usize * 3] = word.clone();
                    path.ancestors()
                        .filter(|above| above.is_file() || *above == path)
                        .for_each(clear);
                    fs::create_dir_all(path.parent().unwrap()).unwrap();
                    fs::write(&path, lines.join("\n") + "\n").unwrap();
                    self.alive.insert(word.clone());
                    fresh.insert(word);
                }
            }
            for gone in before
                .difference(&words(&top))
                .filter(|word| side == Side::User || word.starts_with("guest"))
            {
                self.alive.remove(gone);
                fresh.remove(gone);
            }
        }
        fresh
    }

    fn interrupt(&mut self, mut run: Child) {
        sleep(self.span.mul_f64(self.random.below(1000) as f64 / 1500.0));
        run.kill().and_then(|()| run.wait()).unwrap();
        if self.random.below(6) == 0 {
            self.agent.crash();
            self.agent.restart();
        }
    }

    fn round(&mut self) {
        self.edit(Side::User);
        match self.random.below(4) {
            0 => {
                let mut command = self.project.synced(&LEASE, "true");
                self.interrupt(
                    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
                );
                // The agent may still be taking in what was sent. Our edits and reads would race with it.
                self.settle();
            }
            ending => {
                let mut run = self.project.hold(&LEASE, "true");
                assert_same_files(&self.agent, &self.project);
                self.edit(Side::Guest);
                let meanwhile = self.edit(Side::User);
                if ending == 1 {
                    let ran = Ran::from(run.wait_with_output().unwrap());
                    assert!(ran.status == 0 || ran.stderr.contains("conflict in"), "{ran:?}");
                    if self.random.below(2) == 0 {
                        self.edit(Side::Guest);
                    }
                } else {
                    drop(run.stdin.take());
                    self.interrupt(run);
                }
                assert!(
                    meanwhile.is_subset(&words(&[self.top(Side::User)])),
                    "an edit made meanwhile left the tree"
                );
            }
        }
        self.check();
    }

    /// Takes the turn and gives it back.
    fn settle(&self) {
        use guestd_client::sync::{LocalTree, Options, Session};
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
            async {
                let tree =
                    LocalTree::find(&self.project.cwd, self.project.path("state")).await.unwrap();
                Session::open(&self.agent.client().await, tree, Options::default()).await.unwrap();
            },
        );
    }

    fn check(&self) {
        for (path, (_, content)) in files_below(&self.project.cwd) {
            assert!(content.ends_with(END.as_bytes()), "{path:?} is half written");
        }
        let on_host = words(&[self.top(Side::User), self.project.path("state/sync/backups")]);
        let in_guest = words(&[self.top(Side::Guest), self.agent.path("state-set-aside")]);
        for word in &self.alive {
            assert!(
                on_host.contains(word) || (word.starts_with("guest") && in_guest.contains(word)),
                "{word} is lost"
            );
        }
    }
}

fn clear(path: &Path) {
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}

/// `GUESTD_TEST_SEEDS=200` looks further.
#[test]
fn no_content_is_ever_lost() {
    for seed in 0..env::var("GUESTD_TEST_SEEDS").map_or(4, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        let (agent, project) = committed("echo end > first");
        project.quietly("true");
        let started = Instant::now();
        project.quietly("true");
        let mut world = World {
            agent,
            project,
            random: Seeded::new(seed),
            written: 0,
            alive: BTreeSet::new(),
            span: started.elapsed(),
        };
        (0..40).for_each(|_| world.round());
        world.project.run("true");
        world.project.quietly("true");
        world.check();
        assert_same_files(&world.agent, &world.project);
    }
}
