//! `guestd.v1.Apps`

use std::sync::Arc;

use guestd_proto::v1::{
    AddAppRequest, App, AppRequest, ListAppsRequest, ListAppsResponse, apps_server::Apps,
};
use tonic::{Request, Response, Result};

use crate::{agent::Agent, error::Error};

pub struct AppsService(pub Arc<Agent>);

#[tonic::async_trait]
impl Apps for AppsService {
    async fn add(&self, request: Request<AddAppRequest>) -> Result<Response<App>> {
        see_through(self.0.clone().add_app(request.into_inner())).await
    }

    async fn list(&self, _: Request<ListAppsRequest>) -> Result<Response<ListAppsResponse>> {
        Ok(ListAppsResponse { apps: self.0.apps() }.into())
    }

    async fn get(&self, request: Request<AppRequest>) -> Result<Response<App>> {
        Ok(self.0.app(&request.get_ref().name)?.into())
    }

    async fn start(&self, request: Request<AppRequest>) -> Result<Response<App>> {
        see_through(self.0.clone().switch_app(request.into_inner().name, true)).await
    }

    async fn stop(&self, request: Request<AppRequest>) -> Result<Response<App>> {
        see_through(self.0.clone().switch_app(request.into_inner().name, false)).await
    }

    async fn remove(&self, request: Request<AppRequest>) -> Result<Response<App>> {
        see_through(self.0.clone().remove_app(request.into_inner().name)).await
    }
}

/// Completes a change even if its caller goes away.
async fn see_through(
    change: impl Future<Output = Result<App, Error>> + Send + 'static,
) -> Result<Response<App>> {
    Ok(tokio::spawn(change).await.map_err(|_| Error::Stopping)??.into())
}
