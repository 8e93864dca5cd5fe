//! Lets code that blocks on the disk serve a call.

use std::path::PathBuf;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::{runtime::Handle, sync::mpsc, task::spawn_blocking};
use tonic::{Status, Streaming};

use crate::{
    error::{Error, Result},
    user::User,
};

const QUEUED_REPLIES: usize = 4;

/// The sending end of a call's replies.
pub struct Replies<T>(pub mpsc::Sender<tonic::Result<T>>);

impl<T: Send + 'static> Replies<T> {
    pub fn new() -> (Self, BoxStream<'static, tonic::Result<T>>) {
        let (sender, mut queue) = mpsc::channel(QUEUED_REPLIES);
        (Self(sender), stream::poll_fn(move |context| queue.poll_recv(context)).boxed())
    }

    /// Blocks while the caller is behind.
    pub fn send(&self, reply: T) -> Result<()> {
        self.0.blocking_send(Ok(reply)).map_err(|_| Error::Invalid("the caller has gone".into()))
    }

    /// Ends the call, with an error if `outcome` is one.
    pub fn end(self, outcome: Result<()>) {
        if let Err(error) = outcome {
            let _ = self.0.blocking_send(Err(error.into()));
        }
    }
}

/// Blocks for the next request; `None` if the call has ended or broken.
pub fn next<T>(requests: &mut Streaming<T>) -> Option<T> {
    Handle::current().block_on(requests.message()).ok().flatten()
}

pub async fn run<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> tonic::Result<T> {
    Ok(spawn_blocking(work).await.map_err(|error| Status::internal(error.to_string()))??)
}

/// Runs `work` on a path with a user's rights.
pub async fn as_user<T: Send + 'static>(
    (user, location): (User, PathBuf),
    work: impl FnOnce(PathBuf) -> Result<T> + Send + 'static,
) -> tonic::Result<T> {
    run(move || user.act_as(|| work(location))?).await
}

/// The same, for work that streams its replies.
pub fn stream_as_user<T: Send + 'static>(
    (user, location): (User, PathBuf),
    work: impl FnOnce(PathBuf, &Replies<T>) -> Result<()> + Send + 'static,
) -> BoxStream<'static, tonic::Result<T>> {
    let (replies, stream) = Replies::new();
    spawn_blocking(move || {
        let outcome = user.act_as(|| work(location, &replies)).flatten();
        replies.end(outcome);
    });
    stream
}
