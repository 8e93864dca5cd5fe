//! Makes a guest that was restored from a snapshot current, and distinct from its clones.

use std::time::{SystemTime, UNIX_EPOCH};

use guestd_proto::{
    random_id,
    v1::{ResumeRequest, ResumeResponse},
};
use nix::time::{ClockId, clock_settime};

use crate::{
    agent::Agent,
    error::{Doing, Error, Result},
    process::sys,
    token,
};

const MOST_ENTROPY_BYTES: usize = 4096;

impl Agent {
    /// If a step fails, the call can be repeated: each step is harmless a second time.
    pub fn resume(&self, request: ResumeRequest) -> Result<ResumeResponse> {
        let since_epoch = |time| SystemTime::try_from(time).ok()?.duration_since(UNIX_EPOCH).ok();
        let bad_time = || Error::Invalid("`time` is before 1970; send the host's clock".into());
        let time = request.time.map(|time| since_epoch(time).ok_or_else(bad_time)).transpose()?;
        if request.entropy.len() > MOST_ENTROPY_BYTES {
            return Err(Error::Invalid(format!(
                "`entropy` is over {MOST_ENTROPY_BYTES} bytes; 32 are enough"
            )));
        }
        let token = match (&*request.new_token, &self.token) {
            ("", _) => None,
            (new, Some(token)) => token::check(new).map(|()| Some(token))?,
            (_, None) => {
                return Err(Error::Unsupported(
                    "the agent has no token to replace; start it with --token-file".into(),
                ));
            }
        };

        let mut last_resume = self.last_resume.lock();
        if request.request_id.is_empty() || request.request_id != *last_resume {
            if !request.entropy.is_empty() {
                sys::reseed_kernel(&request.entropy).doing("reseed the kernel's random numbers")?;
            }
            self.registry.lock().instance_id = random_id();
            self.registry.lock().note_activity();
            // Its clones have the same keys in stock.
            self.trees.drop_spares(0);
            self.contexts.diverge();
            if request.clear_history {
                self.clear_history()?;
            }
            if let Some(token) = token {
                token.replace(&request.new_token)?;
            }
            *last_resume = request.request_id;
        }
        if let Some(time) = time {
            clock_settime(ClockId::CLOCK_REALTIME, time.into()).doing("set the clock")?;
        }
        let instance_id = self.registry.lock().instance_id.clone();
        tracing::info!(instance_id, "resumed");
        Ok(ResumeResponse { instance_id })
    }
}
