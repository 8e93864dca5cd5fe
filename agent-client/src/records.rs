//! Looking commands up, waiting for them and killing them.

use std::time::Duration;

use guestd_proto::v1::{
    GetRequest, KillRequest, KillResponse, ListRequest, Record, Status, WaitRequest,
};

use crate::{Client, Error, Result, command::wire_duration};

/// However many an agent claims to have.
const MOST_LISTED_BYTES: usize = 1 << 30;

/// Which records to list. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Only those with this status.
    pub status: Option<Status>,
    /// Only those whose id starts with this.
    pub id_prefix: String,
    /// Only the newest so many.
    pub limit: Option<usize>,
}

impl Client {
    /// One record, with the whole source.
    pub async fn get(&self, id: &str) -> Result<Record> {
        self.repeatable(|| async move { self.exec().get(GetRequest { id: id.into() }).await }).await
    }

    /// Records, newest first, with a preview of each long source.
    pub async fn list(&self, filter: Filter) -> Result<Vec<Record>> {
        let limit = filter.limit.unwrap_or(usize::MAX);
        let status = filter.status.unwrap_or_default().into();
        let mut request =
            ListRequest { status, id_prefix: filter.id_prefix, ..ListRequest::default() };
        let (mut records, mut bytes) = (Vec::new(), 0);
        while records.len() < limit {
            request.page_size = (limit - records.len()).try_into().unwrap_or(u32::MAX);
            let page =
                self.repeatable(|| async { self.exec().list(request.clone()).await }).await?;
            bytes += prost::Message::encoded_len(&page) + size_of_val(&page.records[..]);
            if bytes > MOST_LISTED_BYTES {
                return Err(Error::Protocol(
                    "its list of records is over 1 GiB; set a limit".into(),
                ));
            }
            let is_last = page.records.is_empty() || page.next_page_token.is_empty();
            records.extend(page.records);
            if is_last {
                break;
            }
            request.page_token = page.next_page_token;
        }
        Ok(records)
    }

    /// The record whose id is `prefix`, or else the only one whose id starts with it.
    pub async fn find(&self, prefix: &str) -> Result<Record> {
        let not_found = match self.get(prefix).await {
            Err(error @ Error::NotFound(_)) => error,
            found => return found,
        };
        match &self.list(Filter { id_prefix: prefix.into(), limit: Some(2), status: None }).await?[..]
        {
            [] => Err(not_found),
            [only] => self.get(&only.id).await,
            [one, other, ..] => Err(Error::Invalid(format!(
                "{prefix:?} is ambiguous: both {} and {} start with it; give more of the id",
                one.id, other.id
            ))),
        }
    }

    /// The record, once the command has ended.
    pub async fn wait(&self, id: &str) -> Result<Record> {
        loop {
            match self.exec().wait(WaitRequest { id: id.into() }).await.map_err(Error::from) {
                // A wait can be long, so each break gets the client's full patience.
                Err(error) if error.is_transient() => {
                    self.backoff().pause_after(error).await?;
                    self.brief_info().await?;
                }
                reply => return Ok(reply?.into_inner()),
            }
        }
    }

    /// Ends the command's whole process tree: TERM, then KILL after `grace` or the agent's default.
    /// Returns once the tree is gone, or names what would not die.
    pub async fn kill(&self, id: &str, grace: Option<Duration>) -> Result<KillResponse> {
        let request =
            KillRequest { id: id.into(), grace: grace.map(wire_duration), signal: String::new() };
        self.repeatable(|| async { self.exec().kill(request.clone()).await }).await
    }

    /// Sends one signal, by name or number, to the command's whole process tree.
    ///
    /// If the connection breaks before the reply, this fails rather than risk a second signal.
    pub async fn signal(&self, id: &str, signal: &str) -> Result<KillResponse> {
        let request = KillRequest { id: id.into(), signal: signal.into(), grace: None };
        let mut backoff = self.backoff();
        loop {
            match self.exec().kill(request.clone()).await.map_err(Error::from) {
                Err(error @ Error::Connect { .. }) => backoff.pause_after(error).await?,
                reply => return Ok(reply?.into_inner()),
            }
        }
    }
}
