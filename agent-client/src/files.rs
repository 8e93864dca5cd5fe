//! Files in the guest: copying them in and out, and looking at them.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::{Stream, TryStreamExt, stream};
use guestd_proto::{
    MAX_MESSAGE_BYTES,
    v1::{
        FileInfo, IfExists, PathRequest, RemoveRequest, Totals, UploadRequest, UploadTarget,
        download_response, files_client::FilesClient, upload_request::Step,
    },
};
use guestd_worktree::{
    copy::{self, Destination, Receiver},
    path,
};
use tokio::{runtime::Handle, sync::mpsc};

use crate::{Channel, Client, Error, Result, sync::unblock};

/// Is told the bytes copied so far and, where that is known, how many there are in all.
pub type OnProgress = Arc<dyn Fn(u64, Option<u64>) + Send + Sync>;

/// How to copy.
#[derive(Clone, Default)]
pub struct CopyOptions {
    /// What to do if the destination exists; by default, fail.
    pub if_exists: IfExists,
    /// Called as the copy goes on.
    pub on_progress: Option<OnProgress>,
}

/// The guest's files, as one user can reach them. A relative path in the guest starts at the
/// agent's working directory.
#[derive(Clone)]
pub struct Files {
    client: Client,
    user: String,
}

impl Client {
    /// The guest's files, with the rights of the agent's default user.
    pub fn files(&self) -> Files {
        Files { client: self.clone(), user: String::new() }
    }
}

/// The name under which `source` goes into a directory. `dir/.` has none: it means the contents.
fn own_name(source: &Path) -> Option<Vec<u8>> {
    let name = source.file_name().filter(|_| !path::from_os(source).ends_with(b"/."))?;
    Some(path::from_os(name.as_ref()).to_vec())
}

impl Files {
    /// Acts with this user's rights instead.
    #[must_use]
    pub fn as_user(self, user: impl Into<String>) -> Self {
        Self { user: user.into(), ..self }
    }

    fn service(&self) -> FilesClient<Channel> {
        FilesClient::new(self.client.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    fn request(&self, path: &str) -> PathRequest {
        PathRequest { path: path.into(), user: self.user.clone() }
    }

    /// Copies a local file, link or directory to `destination` in the guest. It goes inside if
    /// `destination` ends with a slash, or is a directory while the source is not.
    pub async fn upload(
        &self,
        source: impl Into<PathBuf>,
        destination: &str,
        options: CopyOptions,
    ) -> Result<Totals> {
        let (source, (requests, mut queue)) = (source.into(), mpsc::channel(4));
        let name = own_name(&source).unwrap_or_default().into();
        let target = UploadTarget {
            path: destination.into(),
            user: self.user.clone(),
            if_exists: options.if_exists.into(),
            name,
        };
        let read = unblock(move || {
            // `None` when the agent has stopped listening: its answer says why.
            let send = |step| {
                requests
                    .blocking_send(UploadRequest { step: Some(step) })
                    .map_err(|_| Stopped(None))
            };
            let total = options.on_progress.as_ref().map(|_| copy::measure(&source)).transpose()?;
            send(Step::Target(target))?;
            let mut done = 0;
            let totals = copy::send(&source, |pieces| {
                done += pieces.pieces.iter().map(|piece| piece.data.len() as u64).sum::<u64>();
                options.on_progress.iter().for_each(|tell| tell(done, total));
                send(Step::Pieces(pieces))
            })?;
            send(Step::End(totals))
        });
        let mut service = self.service();
        let call = service.upload(stream::poll_fn(move |context| queue.poll_recv(context)));
        match tokio::join!(read, call) {
            (Err(Stopped(Some(error))), _) => Err(error.into()),
            (_, answer) => Ok(answer?.into_inner()),
        }
    }

    /// Copies a file, link or directory of the guest to a local `destination`, by the same rules as
    /// [`Files::upload`]. Set-user-ID and set-group-ID bits are dropped, and nothing is written
    /// into a `.git` that is there already.
    pub async fn download(
        &self,
        source: &str,
        destination: impl Into<PathBuf>,
        options: CopyOptions,
    ) -> Result<Totals> {
        let (name, if_exists) = (own_name(Path::new(source)), options.if_exists);
        let mut receiver = Receiver::new(Destination {
            location: destination.into(),
            name,
            if_exists,
            trusted: false,
        });
        let mut replies = self
            .client
            .repeatable(|| async { self.service().download(self.request(source)).await })
            .await?;
        let runtime = Handle::current();
        unblock(move || {
            loop {
                match runtime.block_on(replies.message())?.and_then(|reply| reply.step) {
                    Some(download_response::Step::Pieces(pieces)) => receiver.receive(pieces)?,
                    Some(download_response::Step::End(end)) => {
                        return Ok(Totals { skipped: end.skipped, ..receiver.finish()? });
                    }
                    None => return Err(Error::Disconnected("the download ended early".into())),
                }
                options.on_progress.iter().for_each(|tell| tell(receiver.totals().bytes, None));
            }
        })
        .await
    }

    /// Describes `path`. A link is followed only if the path ends with a slash.
    pub async fn stat(&self, path: &str) -> Result<FileInfo> {
        self.client.repeatable(|| async { self.service().stat(self.request(path)).await }).await
    }

    /// The entries of a directory, in no particular order.
    pub async fn list(&self, path: &str) -> Result<impl Stream<Item = Result<FileInfo>> + use<>> {
        let pages = self
            .client
            .repeatable(|| async { self.service().list(self.request(path)).await })
            .await?;
        Ok(pages
            .map_err(Error::from)
            .map_ok(|page| stream::iter(page.entries.into_iter().map(Ok)))
            .try_flatten())
    }

    /// Makes a directory and its missing parents.
    pub async fn make_directory(&self, path: &str) -> Result<FileInfo> {
        self.client
            .repeatable(|| async { self.service().make_directory(self.request(path)).await })
            .await
    }

    /// Removes a file, a link or an empty directory; with `recursive`, any directory.
    pub async fn remove(&self, path: &str, recursive: bool) -> Result<()> {
        self.service()
            .remove(RemoveRequest { path: path.into(), user: self.user.clone(), recursive })
            .await?;
        Ok(())
    }
}

/// Why the reading half of an upload ended early.
struct Stopped(Option<guestd_worktree::Error>);

impl From<guestd_worktree::Error> for Stopped {
    fn from(error: guestd_worktree::Error) -> Self {
        Self(Some(error))
    }
}
