//! Apps: named commands that the agent keeps running, across boots too.

use guestd_proto::v1::{AddAppRequest, App, AppRequest, ListAppsRequest, apps_client::AppsClient};

use crate::{Channel, Client, Command, Result};

impl Client {
    /// Defines an app and starts it. Without `replace`, a different app of that name is
    /// [`Error::AlreadyExists`](crate::Error::AlreadyExists). The guest stores its variables.
    pub async fn add_app(&self, name: &str, command: Command, replace: bool) -> Result<App> {
        let request = AddAppRequest { name: name.into(), command: Some(command.0), replace };
        self.repeatable(|| async { self.apps_service().add(request.clone()).await }).await
    }

    /// Every app, by name.
    pub async fn apps(&self) -> Result<Vec<App>> {
        let list = || async { self.apps_service().list(ListAppsRequest {}).await };
        Ok(self.repeatable(list).await?.apps)
    }

    /// One app, with its latest run.
    pub async fn app(&self, name: &str) -> Result<App> {
        self.repeatable(|| async { self.apps_service().get(named(name)).await }).await
    }

    /// Starts an app that is stopped or waiting to be restarted.
    pub async fn start_app(&self, name: &str) -> Result<App> {
        self.repeatable(|| async { self.apps_service().start(named(name)).await }).await
    }

    /// Ends an app's processes. It stays stopped at later boots.
    pub async fn stop_app(&self, name: &str) -> Result<App> {
        self.repeatable(|| async { self.apps_service().stop(named(name)).await }).await
    }

    /// Stops an app and forgets it.
    pub async fn remove_app(&self, name: &str) -> Result<App> {
        self.repeatable(|| async { self.apps_service().remove(named(name)).await }).await
    }

    fn apps_service(&self) -> AppsClient<Channel> {
        AppsClient::new(self.channel())
    }
}

fn named(name: &str) -> AppRequest {
    AppRequest { name: name.into() }
}
