//! Black-box tests of the real binaries, one module per behaviour.

mod access;
mod bad_input;
mod budgets;
mod capacity;
mod child;
mod cli;
mod cli_signals;
mod config;
mod dialling;
mod faults;
mod files;
mod history;
mod kill;
mod once;
mod output;
mod reconnect;
mod records;
mod resume;
mod runtimes;
mod shell;
mod soak;
mod stalls;
mod standard_services;
mod stdin;
mod sync;
mod terminal;
