//! One `Workspace.Sync` call, for code that blocks.

use guestd_proto::{
    MAX_MESSAGE_BYTES,
    v1::{
        OpenWorkspace, Opened, SyncRequest, SyncResponse, sync_request::Step,
        sync_response::Step as Reply, workspace_client::WorkspaceClient,
    },
};
use guestd_worktree::{Entry, MAX_FILES, path};
use tokio::{runtime::Handle, sync::mpsc};
use tonic::{Status, Streaming};

use super::{Error, OnWait, Result, pull::MAX_PATH_BYTES, refused};
use crate::Client;

/// Paths with what they hold.
pub(super) type Rows = Vec<(Vec<u8>, Option<Entry>)>;

pub(super) fn edits(rows: &Rows) -> impl Iterator<Item = (&[u8], Option<Entry>)> {
    rows.iter().map(|(path, entry)| (&path[..], *entry))
}

pub(super) fn unexpected() -> Error {
    refused("an answer out of turn")
}

pub(super) struct Link {
    runtime: Handle,
    requests: mpsc::Sender<SyncRequest>,
    replies: Streaming<SyncResponse>,
}

async fn next(replies: &mut Streaming<SyncResponse>) -> Result<Reply> {
    let reply = replies
        .message()
        .await
        .and_then(|reply| reply.ok_or_else(|| Status::unavailable("the sync ended early")));
    reply?.step.ok_or_else(unexpected)
}

impl Link {
    /// Waits for the turn.
    pub async fn open(
        client: &Client,
        open: OpenWorkspace,
        on_wait: Option<&OnWait>,
    ) -> Result<(Self, Opened)> {
        let (requests, mut queue) = mpsc::channel(4);
        let _ = requests.send(SyncRequest { step: Some(Step::Open(open)) }).await;
        let mut service =
            WorkspaceClient::new(client.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let call =
            service.sync(futures_util::stream::poll_fn(move |context| queue.poll_recv(context)));
        let mut replies = call.await?.into_inner();
        loop {
            match next(&mut replies).await? {
                Reply::Waiting(ahead) => on_wait.into_iter().for_each(|tell| {
                    tell(&path::quote(
                        &ahead.description.as_bytes()[..ahead.description.len().min(512)],
                    ));
                }),
                Reply::Opened(opened) => {
                    return Ok((Self { runtime: Handle::current(), requests, replies }, opened));
                }
                _ => return Err(unexpected()),
            }
        }
    }

    /// Sends a step, or gives the error with which the guest has ended the call.
    pub fn send(&mut self, step: Step) -> Result<()> {
        let Self { runtime, requests, replies } = self;
        runtime.block_on(async {
            tokio::select! {
                biased;
                Ok(room) = requests.reserve() => {
                    room.send(SyncRequest { step: Some(step) });
                    Ok(())
                }
                reply = next(replies) => Err(reply.err().unwrap_or_else(unexpected)),
            }
        })
    }

    pub fn receive(&mut self) -> Result<Reply> {
        self.runtime.block_on(next(&mut self.replies))
    }

    pub fn receive_done(&mut self) -> Result<()> {
        matches!(self.receive()?, Reply::Done(_)).then_some(()).ok_or_else(unexpected)
    }

    /// Gathers pages of entries, and gives the reply that follows them too.
    pub fn receive_rows(&mut self) -> Result<(Rows, Reply)> {
        let (mut rows, mut path_bytes) = (Rows::new(), 0);
        loop {
            let page = match self.receive()? {
                Reply::Entries(page) => page,
                other => return Ok((rows, other)),
            };
            for row in &page.entries {
                rows.push((row.path.to_vec(), Entry::from_wire(row)?));
                path_bytes += row.path.len();
            }
            if rows.len() > 2 * MAX_FILES || path_bytes > MAX_PATH_BYTES {
                return Err(refused(format!("a list of more than {MAX_FILES} files")));
            }
        }
    }
}
