//! The agent and its guest as a whole.

use std::time::SystemTime;

use guestd_proto::{
    bare_token, random_id, random_u64,
    v1::{InfoRequest, ResumeRequest, ShutdownRequest},
};

use crate::{Client, Error, Info, Result};

/// What else to renew in a clone of a snapshot. The default suits a VM that merely carries on.
#[derive(Clone, Default)]
pub struct Resume {
    /// Forget the finished commands and their logs.
    pub clear_history: bool,
    /// Replace the access token. The client switches to it.
    pub new_token: Option<String>,
}

impl Client {
    /// The agent's version, runtimes and limits, and the guest's health.
    pub async fn info(&self) -> Result<Info> {
        self.backoff().retry(|| self.info_once(false)).await
    }

    /// The same without runtimes, features, limits, warnings and health, which is quicker.
    pub async fn brief_info(&self) -> Result<Info> {
        self.backoff().retry(|| self.info_once(true)).await
    }

    pub(crate) async fn info_once(&self, brief: bool) -> Result<Info> {
        let info = self.guest().info(InfoRequest { brief }).await?.into_inner();
        self.note_checkpoint(info.checkpoint.clone());
        Ok(info)
    }

    /// Call after restoring a snapshot, before anything else. Sets the guest's clock to this
    /// machine's, reseeds its kernel and returns the agent's new instance id.
    pub async fn resume(&self, resume: Resume) -> Result<String> {
        let request = ResumeRequest {
            time: None,
            entropy: (0..8).flat_map(|_| random_u64().to_ne_bytes()).collect(),
            clear_history: resume.clear_history,
            new_token: resume.new_token.as_deref().map(bare_token).unwrap_or_default().into(),
            request_id: random_id(),
        };
        let call = || {
            self.repeatable(|| async {
                self.guest()
                    .resume(ResumeRequest {
                        time: Some(SystemTime::now().into()),
                        ..request.clone()
                    })
                    .await
            })
        };
        let mut reply = call().await;
        if let (Ok(_) | Err(Error::Unauthenticated(_)), Some(token)) = (&reply, &resume.new_token) {
            self.channel().set_token(token)?;
            // An attempt whose reply was lost may have replaced the token already.
            if reply.is_err() {
                reply = call().await;
            }
        }
        self.note_checkpoint(None);
        Ok(reply?.instance_id)
    }

    /// Has the guest begin to power off, or to reboot. Never repeated, as a repeat could reach the
    /// rebooted guest.
    pub async fn shutdown(&self, reboot: bool) -> Result<()> {
        self.guest().shutdown(ShutdownRequest { reboot }).await?;
        Ok(())
    }
}
