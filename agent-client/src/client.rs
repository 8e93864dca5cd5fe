//! Connecting to an agent.

use std::{sync::Arc, time::Duration};

use guestd_proto::{
    Address, MAX_MESSAGE_BYTES,
    v1::{exec_client::ExecClient, guest_client::GuestClient},
};
use parking_lot::Mutex;

use crate::{Channel, Error, Result, retry::Backoff, start::Sighting};

/// A handle on one agent. Clones share its connection, which carries any number of calls at once.
#[derive(Clone)]
pub struct Client {
    channel: Channel,
    reconnect_timeout: Duration,
    /// The latest checkpoint, which guards a start that has to be repeated.
    pub(crate) sighting: Arc<Mutex<Option<Sighting>>>,
}

/// The settings of a [`Client`].
#[must_use]
pub struct ClientBuilder {
    address: Address,
    token: Option<String>,
    wait_for_agent: Duration,
    reconnect_timeout: Duration,
    keepalive: Duration,
}

impl ClientBuilder {
    /// The access token, for an agent that has one.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into());
        self
    }

    /// Keeps dialling for this long, for a guest that is still booting. By default, dials once.
    pub fn wait_for_agent(mut self, patience: Duration) -> Self {
        self.wait_for_agent = patience;
        self
    }

    /// How long a call keeps redialling after the connection breaks: 30 seconds by default.
    pub fn reconnect_timeout(mut self, patience: Duration) -> Self {
        self.reconnect_timeout = patience;
        self
    }

    /// A connection that is silent for this long is pinged, and given up after as long again.
    /// The default, 4 seconds, gets a caller back within the agent's default lease.
    pub fn keepalive(mut self, interval: Duration) -> Self {
        self.keepalive = interval;
        self
    }

    /// Returns once the agent has answered.
    pub async fn connect(self) -> Result<Client> {
        let wait_for_agent = self.wait_for_agent;
        let client = self.connect_lazily()?;
        Backoff::new(wait_for_agent).retry(|| client.info_once(true)).await?;
        Ok(client)
    }

    /// Returns at once; the first call dials.
    pub fn connect_lazily(self) -> Result<Client> {
        let channel = Channel::new(self.address, self.keepalive);
        if let Some(token) = &self.token {
            channel.set_token(token)?;
        }
        Ok(Client { channel, reconnect_timeout: self.reconnect_timeout, sighting: Arc::default() })
    }
}

impl Client {
    /// Connects with the default settings to `unix:PATH`, `vsock:CID:PORT` or `hvsock:PATH:PORT`.
    pub async fn connect(address: &str) -> Result<Self> {
        Self::builder(address.parse()?).connect().await
    }

    /// Begins to set up a client.
    pub fn builder(address: Address) -> ClientBuilder {
        ClientBuilder {
            address,
            token: None,
            wait_for_agent: Duration::ZERO,
            reconnect_timeout: Duration::from_secs(30),
            keepalive: Duration::from_secs(4),
        }
    }

    /// Where the agent is.
    pub fn address(&self) -> &Address {
        self.channel.address()
    }

    /// The connection, for the generated clients in [`proto`](crate::proto).
    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }

    pub(crate) fn exec(&self) -> ExecClient<Channel> {
        ExecClient::new(self.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub(crate) fn guest(&self) -> GuestClient<Channel> {
        GuestClient::new(self.channel())
    }

    pub(crate) fn backoff(&self) -> Backoff {
        Backoff::new(self.reconnect_timeout)
    }

    /// Makes a call that is safe to repeat, redialling as needed.
    pub(crate) async fn repeatable<T, F>(&self, call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = tonic::Result<tonic::Response<T>>>,
    {
        Ok(self.backoff().retry(call).await?.into_inner())
    }
}

/// A field that the agent must set.
pub(crate) fn required<T>(field: Option<T>, name: &str) -> Result<T> {
    field.ok_or_else(|| Error::Protocol(format!("its reply has no {name}")))
}
