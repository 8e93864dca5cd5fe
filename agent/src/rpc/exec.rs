//! `guestd.v1.Exec`

use std::sync::Arc;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use guestd_proto::v1::{
    AttachRequest, GetRequest, KillRequest, KillResponse, ListRequest, ListResponse, Record,
    ResizeRequest, ResizeResponse, RunRequest, StdinAck, StdinChunk, WaitRequest,
    exec_server::Exec,
};
use tonic::{Request, Response, Result, Streaming};

use super::events::{Nothing, respond};
use crate::{agent::Agent, command::StdinWriter};

pub struct ExecService(pub Arc<Agent>);

#[tonic::async_trait]
impl Exec for ExecService {
    type RunStream = Nothing;
    type AttachStream = Nothing;
    type WriteStdinStream = BoxStream<'static, Result<StdinAck>>;

    async fn run(&self, request: Request<RunRequest>) -> Result<Response<Nothing>> {
        Ok(respond(self.0.run(request.into_inner()).await?))
    }

    async fn start(&self, request: Request<RunRequest>) -> Result<Response<Record>> {
        Ok(self.0.start(request.into_inner()).await?.into())
    }

    async fn attach(&self, request: Request<AttachRequest>) -> Result<Response<Nothing>> {
        Ok(respond(self.0.attach(request.into_inner()).await?))
    }

    async fn get(&self, request: Request<GetRequest>) -> Result<Response<Record>> {
        Ok(self.0.get(&request.get_ref().id).await?.into())
    }

    async fn list(&self, request: Request<ListRequest>) -> Result<Response<ListResponse>> {
        Ok(self.0.list(request.get_ref())?.into())
    }

    async fn wait(&self, request: Request<WaitRequest>) -> Result<Response<Record>> {
        Ok(self.0.wait(&request.get_ref().id).await?.into())
    }

    async fn kill(&self, request: Request<KillRequest>) -> Result<Response<KillResponse>> {
        Ok(self.0.kill(request.into_inner()).await?.into())
    }

    async fn write_stdin(
        &self,
        request: Request<Streaming<StdinChunk>>,
    ) -> Result<Response<Self::WriteStdinStream>> {
        let mut chunks = request.into_inner();
        let first = chunks.message().await?.unwrap_or_default();
        let writer = self.0.open_stdin(&first).await?;
        Ok(acknowledgements(writer, stream::iter([Ok(first)]).chain(chunks).boxed()).into())
    }

    async fn resize(&self, request: Request<ResizeRequest>) -> Result<Response<ResizeResponse>> {
        self.0.resize(request.into_inner()).await?;
        Ok(ResizeResponse {}.into())
    }
}

fn acknowledgements(
    writer: StdinWriter,
    chunks: BoxStream<'static, Result<StdinChunk>>,
) -> BoxStream<'static, Result<StdinAck>> {
    stream::try_unfold(Some((writer, chunks)), async |open| {
        let Some((writer, mut chunks)) = open else { return Ok(None) };
        let Some(chunk) = chunks.next().await.transpose()? else { return Ok(None) };
        let ack = writer.write(&chunk).await?;
        Ok(Some((ack, (!ack.closed).then_some((writer, chunks)))))
    })
    .boxed()
}
