//! `guestd.v1.Files`

use std::sync::Arc;

use futures_util::stream::BoxStream;
use guestd_proto::v1::{
    DownloadResponse, FileInfo, FileList, PathRequest, RemoveRequest, RemoveResponse, Totals,
    UploadRequest, download_response, files_server::Files, upload_request::Step,
};
use guestd_worktree::copy::{self, Destination, Receiver};
use tonic::{Request, Response, Result, Streaming};

use super::blocking::{as_user, next, stream_as_user};
use crate::{agent::Agent, error::Error, files};

pub struct FilesService(pub Arc<Agent>);

fn bad_upload() -> Error {
    Error::Invalid("an upload is `target`, then `pieces`, then `end`".into())
}

#[tonic::async_trait]
impl Files for FilesService {
    type DownloadStream = BoxStream<'static, Result<DownloadResponse>>;
    type ListStream = BoxStream<'static, Result<FileList>>;

    async fn upload(&self, request: Request<Streaming<UploadRequest>>) -> Result<Response<Totals>> {
        let mut requests = request.into_inner();
        let Some(Step::Target(target)) = requests.message().await?.and_then(|request| request.step)
        else {
            return Err(bad_upload().into());
        };
        let (name, if_exists) =
            (Some(target.name.to_vec()).filter(|name| !name.is_empty()), target.if_exists());
        let receive = move |location| {
            let mut receiver =
                Receiver::new(Destination { location, name, if_exists, trusted: true });
            loop {
                match next(&mut requests).and_then(|request| request.step) {
                    Some(Step::Pieces(pieces)) => receiver.receive(pieces)?,
                    Some(Step::End(end)) => {
                        return Ok(Totals { skipped: end.skipped, ..receiver.finish()? });
                    }
                    _ => return Err(bad_upload()),
                }
            }
        };
        Ok(as_user(self.0.resolve(&target.user, &target.path)?, receive).await?.into())
    }

    async fn download(
        &self,
        request: Request<PathRequest>,
    ) -> Result<Response<Self::DownloadStream>> {
        let PathRequest { path, user } = request.into_inner();
        let replies = stream_as_user(self.0.resolve(&user, &path)?, |location, replies| {
            let send = |step| replies.send(DownloadResponse { step: Some(step) });
            let totals =
                copy::send(&location, |pieces| send(download_response::Step::Pieces(pieces)))?;
            send(download_response::Step::End(totals))
        });
        Ok(replies.into())
    }

    async fn stat(&self, request: Request<PathRequest>) -> Result<Response<FileInfo>> {
        let PathRequest { path, user } = request.into_inner();
        Ok(as_user(self.0.resolve(&user, &path)?, |location| files::stat(&location)).await?.into())
    }

    async fn list(&self, request: Request<PathRequest>) -> Result<Response<Self::ListStream>> {
        let PathRequest { path, user } = request.into_inner();
        let target = self.0.resolve(&user, &path)?;
        Ok(stream_as_user(target, |location, replies| {
            files::list(&location, |page| replies.send(page))
        })
        .into())
    }

    async fn make_directory(&self, request: Request<PathRequest>) -> Result<Response<FileInfo>> {
        let PathRequest { path, user } = request.into_inner();
        let make = |location: std::path::PathBuf| {
            files::make_directory(&location).and_then(|()| files::stat(&location))
        };
        Ok(as_user(self.0.resolve(&user, &path)?, make).await?.into())
    }

    async fn remove(&self, request: Request<RemoveRequest>) -> Result<Response<RemoveResponse>> {
        let RemoveRequest { path, user, recursive } = request.into_inner();
        // With its slash, a link would stand for the directory that it leads to.
        let path = path.trim_end_matches('/');
        if matches!(path.rsplit('/').next(), Some("" | "." | "..")) {
            return Err(Error::Invalid(
                "give the path of what to remove, ending in its own name".into(),
            )
            .into());
        }
        as_user(self.0.resolve(&user, path)?, move |location| files::remove(&location, recursive))
            .await?;
        Ok(RemoveResponse {}.into())
    }
}
