//! `guestd.v1.Workspace`

use std::sync::Arc;

use futures_util::stream::BoxStream;
use guestd_proto::v1::{
    SyncRequest, SyncResponse, Waiting, sync_request::Step, sync_response::Step as Reply,
    workspace_server::Workspace,
};
use tonic::{Request, Response, Result, Streaming};

use super::blocking::{self, Replies};
use crate::{
    agent::Agent,
    error::Error,
    workspace::{self, Host, Place, Turns},
};

pub struct WorkspaceService {
    agent: Arc<Agent>,
    turns: Arc<Turns>,
}

impl WorkspaceService {
    pub fn new(agent: Arc<Agent>) -> Self {
        Self { agent, turns: Arc::default() }
    }
}

struct Call {
    requests: Streaming<SyncRequest>,
    replies: Replies<SyncResponse>,
}

impl Host for Call {
    fn next(&mut self) -> Option<Step> {
        blocking::next(&mut self.requests)?.step
    }

    fn reply(&mut self, reply: Reply) -> Result<(), Error> {
        self.replies.send(SyncResponse { step: Some(reply) })
    }
}

#[tonic::async_trait]
impl Workspace for WorkspaceService {
    type SyncStream = BoxStream<'static, Result<SyncResponse>>;

    async fn sync(
        &self,
        request: Request<Streaming<SyncRequest>>,
    ) -> Result<Response<Self::SyncStream>> {
        let mut requests = request.into_inner();
        let Some(Step::Open(open)) = requests.message().await?.and_then(|request| request.step)
        else {
            return Err(Error::Invalid("a sync begins with `open`".into()).into());
        };
        let (agent, turns) = (self.agent.clone(), self.turns.clone());
        let ((user, directory), state_dir) =
            (agent.resolve(&open.user, &open.directory)?, agent.config.state_dir.clone());
        let place = blocking::run(move || Place::find(user, &directory, &state_dir)).await?;
        let (replies, stream) = Replies::new();
        tokio::spawn(async move {
            let waiting = |description| {
                let _ = replies.0.try_send(Ok(SyncResponse {
                    step: Some(Reply::Waiting(Waiting { description })),
                }));
            };
            let turn = tokio::select! {
                turn = turns.take(&agent, &place.directory, &open.description, waiting) => turn,
                () = replies.0.closed() => return,
            };
            tokio::task::spawn_blocking(move || {
                let mut call = Call { requests, replies };
                let outcome = workspace::serve(&place, &mut call);
                drop(turn);
                call.replies.end(outcome);
                agent.rest.disturb();
            });
        });
        Ok(stream.into())
    }
}
