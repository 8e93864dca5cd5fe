//! The benchmark: guestd as shipped, the physical floor and the peers, interleaved in one run.
//! Run it with scripts/bench. To add a section, add a row to `SECTIONS`.

mod features;
mod headline;
mod measure;
mod qemu_ga;
mod setup;
mod ssh;
mod sync;
mod wide;

type Section = (&'static str, fn());

const SECTIONS: &[Section] = &[
    ("headline", headline::run),
    ("output", wide::output),
    ("input", wide::input),
    ("calls", wide::calls),
    ("history", wide::history),
    ("scale", wide::scale),
    ("contexts", features::contexts),
    ("relays", features::relays),
    ("sandbox", features::sandbox),
    ("sync", sync::unchanged),
    ("first-sync", sync::first),
    ("cp", sync::copy),
    ("sync-growth", sync::growth),
];

/// Sections that run only when named.
const ON_DEMAND: [&str; 1] = ["sync-growth"];

fn main() {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    let names: Vec<_> = SECTIONS.iter().map(|(name, _)| *name).collect();
    for name in &wanted {
        assert!(
            names.contains(&name.as_str()),
            "no section {name}; there are {}",
            names.join(", ")
        );
    }
    let is_wanted = |name: &str| {
        wanted.iter().any(|word| word == name) || (wanted.is_empty() && !ON_DEMAND.contains(&name))
    };
    for (name, run) in SECTIONS.iter().filter(|(name, _)| is_wanted(name)) {
        println!("\n## {name}");
        run();
    }
}
