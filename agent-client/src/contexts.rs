//! Interpreters that stay alive. [`Command::context`](crate::Command::context) makes and uses one.

use guestd_proto::v1::{
    Context, ListContextsRequest, RemoveContextRequest, contexts_client::ContextsClient,
};

use crate::{Client, Result};

impl Client {
    /// Every context, by name.
    pub async fn contexts(&self) -> Result<Vec<Context>> {
        let list =
            || async { ContextsClient::new(self.channel()).list(ListContextsRequest {}).await };
        Ok(self.repeatable(list).await?.contexts)
    }

    /// Kills a context's interpreter and all that its snippets have started. Never repeated, as a
    /// repeat could remove a new context of the same name.
    pub async fn remove_context(&self, name: &str) -> Result<()> {
        ContextsClient::new(self.channel())
            .remove(RemoveContextRequest { name: name.into() })
            .await?;
        Ok(())
    }
}
