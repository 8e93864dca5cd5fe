//! `guestd.v1.Guest`

use std::sync::Arc;

use futures_util::{StreamExt, stream::BoxStream};
use guestd_proto::v1::{
    InfoRequest, InfoResponse, ResumeRequest, ResumeResponse, ShutdownRequest, ShutdownResponse,
    TunnelChunk, guest_server::Guest,
};
use tonic::{Request, Response, Result, Streaming};

use crate::{agent::Agent, init};

pub struct GuestService(pub Arc<Agent>);

#[tonic::async_trait]
impl Guest for GuestService {
    async fn info(&self, request: Request<InfoRequest>) -> Result<Response<InfoResponse>> {
        Ok(self.0.info(request.get_ref().brief).await.into())
    }

    type TunnelStream = BoxStream<'static, Result<TunnelChunk>>;

    async fn tunnel(
        &self,
        request: Request<Streaming<TunnelChunk>>,
    ) -> Result<Response<Self::TunnelStream>> {
        let mut incoming = request.into_inner();
        let first = incoming.message().await?.unwrap_or_default();
        Ok(self.0.clone().tunnel(first, incoming).await?.map(Ok).boxed().into())
    }

    async fn resume(&self, request: Request<ResumeRequest>) -> Result<Response<ResumeResponse>> {
        Ok(self.0.resume(request.into_inner())?.into())
    }

    async fn shutdown(
        &self,
        request: Request<ShutdownRequest>,
    ) -> Result<Response<ShutdownResponse>> {
        init::shut_down(&self.0.config, request.into_inner().reboot)?;
        Ok(ShutdownResponse {}.into())
    }
}
