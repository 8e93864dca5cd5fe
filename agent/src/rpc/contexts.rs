//! `guestd.v1.Contexts`

use std::sync::Arc;

use guestd_proto::v1::{
    ListContextsRequest, ListContextsResponse, RemoveContextRequest, RemoveContextResponse,
    contexts_server::Contexts,
};
use tonic::{Request, Response, Result};

use crate::agent::Agent;

pub struct ContextsService(pub Arc<Agent>);

#[tonic::async_trait]
impl Contexts for ContextsService {
    async fn list(
        &self,
        _: Request<ListContextsRequest>,
    ) -> Result<Response<ListContextsResponse>> {
        Ok(self.0.contexts.list().into())
    }

    async fn remove(
        &self,
        request: Request<RemoveContextRequest>,
    ) -> Result<Response<RemoveContextResponse>> {
        self.0.contexts.remove(&request.get_ref().name).await?;
        Ok(RemoveContextResponse {}.into())
    }
}
