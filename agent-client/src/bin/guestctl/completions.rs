//! `guestctl completions`

use std::io::{self, Write};

use clap::{Args, CommandFactory};
use clap_complete::{Shell, generate};

#[derive(Args)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn perform(self) -> anyhow::Result<u8> {
        // `generate` panics if it cannot write.
        let mut script = Vec::new();
        generate(self.shell, &mut crate::Arguments::command(), "guestctl", &mut script);
        io::stdout().write_all(&script)?;
        Ok(0)
    }
}
