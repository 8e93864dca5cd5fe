//! `guestd.v1.Guest`

use std::sync::Arc;

use guestd_proto::v1::{
    InfoRequest, InfoResponse, ResumeRequest, ResumeResponse, ShutdownRequest, ShutdownResponse,
    guest_server::Guest,
};
use tonic::{Request, Response, Result};

use crate::{agent::Agent, init};

pub struct GuestService(pub Arc<Agent>);

#[tonic::async_trait]
impl Guest for GuestService {
    async fn info(&self, _: Request<InfoRequest>) -> Result<Response<InfoResponse>> {
        Ok(self.0.info().await.into())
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
