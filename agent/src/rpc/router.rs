//! The services, by name. To add one, add a row to [`Router::new`].

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, LazyLock},
};

use futures_util::{FutureExt, future::BoxFuture};
use guestd_proto::{
    MAX_MESSAGE_BYTES, MAX_SOURCE_BYTES,
    v1::{
        apps_server::AppsServer, contexts_server::ContextsServer, exec_server::ExecServer,
        files_server::FilesServer, guest_server::GuestServer, workspace_server::WorkspaceServer,
    },
};
use hyper::body::Incoming;
use tonic::{Code, Status, body::Body, server::NamedService};
use tonic_health::{
    ServingStatus,
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};
use tower_service::Service;

use super::{
    apps::AppsService, contexts::ContextsService, exec::ExecService, files::FilesService,
    guest::GuestService, workspace::WorkspaceService,
};
use crate::{agent::Agent, error::excerpt};

pub type Request = http::Request<Incoming>;
pub type Response = http::Response<Body>;
type Handler = Box<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>;

pub struct Router {
    services: HashMap<&'static str, Handler>,
    health: HealthReporter,
}

impl Router {
    pub async fn new(agent: &Arc<Agent>) -> Self {
        let health = HealthReporter::new();
        let health_service = HealthService::from_health_reporter(health.clone());
        let (exec, guest) = (ExecService(agent.clone()), GuestService(agent.clone()));
        let (files, workspace) =
            (FilesService(agent.clone()), WorkspaceService::new(agent.clone()));
        let apps = AppsService(agent.clone());
        let contexts = ContextsService(agent.clone());
        let services = HashMap::from([
            row(|| AppsServer::new(apps)),
            row(|| ExecServer::new(exec).max_decoding_message_size(MAX_MESSAGE_BYTES)),
            row(|| ContextsServer::new(contexts)),
            row(|| GuestServer::new(guest)),
            row(|| FilesServer::new(files).max_decoding_message_size(MAX_MESSAGE_BYTES)),
            row(|| WorkspaceServer::new(workspace).max_decoding_message_size(MAX_MESSAGE_BYTES)),
            row(|| HealthServer::new(health_service)),
            row(|| reflection().build_v1().expect("our descriptors are valid")),
            row(|| reflection().build_v1alpha().expect("our descriptors are valid")),
        ]);
        let router = Self { services, health };
        router.report_health(ServingStatus::Serving).await;
        router
    }

    pub async fn report_health(&self, status: ServingStatus) {
        for name in self.services.keys().chain([&""]) {
            self.health.set_service_status(name, status).await;
        }
    }

    pub async fn route(&self, request: Request) -> Response {
        let name = request.uri().path().split('/').nth(1).unwrap_or_default();
        let Some(handler) = self.services.get(name) else {
            let message =
                format!("this agent has no service {:?}; list them by reflection", excerpt(name));
            return Status::unimplemented(message).into_http();
        };
        explain_oversize(super::events::put_in_place(handler(request).await))
    }
}

/// A service is built at its first call: reflection's index would cost every guest memory.
fn row<S>(build: impl FnOnce() -> S + Send + 'static) -> (&'static str, Handler)
where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send>,
    S: NamedService + Clone + Send + Sync + 'static,
{
    let service = LazyLock::new(build);
    let handler =
        move |request| S::clone(&service).call(request).map(|Ok(response)| response).boxed();
    (S::NAME, Box::new(handler))
}

fn reflection() -> tonic_reflection::server::Builder<'static> {
    tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(guestd_proto::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
}

/// tonic refuses a message that is too long before any handler can name the fix.
fn explain_oversize(response: Response) -> Response {
    match response.extensions().get::<Status>() {
        Some(status)
            if status.code() == Code::OutOfRange && status.message().contains("too large") =>
        {
            let cause = status.message().trim_start_matches("Error, decoded ");
            let fix = format!(
                "source may have {MAX_SOURCE_BYTES} bytes; send the bulk as a file or as stdin"
            );
            Status::invalid_argument(format!("{cause}; {fix}")).into_http()
        }
        _ => response,
    }
}
