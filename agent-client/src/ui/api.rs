//! What the page asks of the agent.

use std::{collections::HashMap, io};

use bytes::Bytes;
use futures_util::{Stream as Flow, TryStreamExt, stream};
use http::{HeaderValue, Method, StatusCode, header::CONTENT_DISPOSITION};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};

use super::{Reply, Site, whole};
use crate::{
    Attach, Error, Event, Execution, Filter, Record, Result, Status, Stream,
    present::{record_json, result, stream_name},
};

type Query = HashMap<String, String>;

impl Site {
    pub(super) async fn call(&self, method: &Method, name: &str, query: &str) -> Reply {
        let query: Query = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let id = query.get("id").map_or("", String::as_str);
        let answered = match (method, name) {
            (&Method::GET, "records") => self.records(&query).await.map(as_json),
            (&Method::GET, "record") => self.client.get(id).await.map(|it| as_json(shown(&it))),
            (&Method::GET, "output") => self.output(id, &query).await,
            (&Method::GET, "download") => self.download(id, &query).await,
            (&Method::POST, "kill") => self.kill(id).await.map(as_json),
            _ => Err(Error::NotFound("there is no such call".into())),
        };
        answered.unwrap_or_else(|error| {
            let mut reply = as_json(json!({"error": error.to_string()}));
            *reply.status_mut() = match error {
                Error::NotFound(_) => StatusCode::NOT_FOUND,
                _ if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::BAD_REQUEST,
            };
            reply
        })
    }

    /// The running commands and those from the sequence number `from` on; all, if the agent is no
    /// longer `instance`.
    async fn records(&self, query: &Query) -> Result<Value> {
        let info = self.client.info().await?;
        let is_same = query.get("instance") == Some(&info.instance_id);
        let from = number(query, "from").filter(|_| is_same).unwrap_or(0);
        let next = info.checkpoint.unwrap_or_default().next_sequence;
        // More may start meanwhile, so ask until the list reaches back far enough.
        let mut limit =
            usize::try_from(next.saturating_sub(from)).unwrap_or(usize::MAX).saturating_add(1);
        let mut records = loop {
            let records =
                self.client.list(Filter { limit: Some(limit), ..Filter::default() }).await?;
            if records.len() < limit || records.last().is_some_and(|oldest| oldest.sequence <= from)
            {
                break records;
            }
            limit = limit.saturating_mul(2);
        };
        records.retain(|record| record.sequence >= from);
        if from > 0 {
            let running = Filter { status: Some(Status::Inprogress), ..Filter::default() };
            records.extend(
                self.client.list(running).await?.into_iter().filter(|it| it.sequence < from),
            );
        }
        Ok(json!({
            "title": self.title,
            "instance": info.instance_id,
            "most": info.limits.unwrap_or_default().records,
            "records": records.iter().map(shown).collect::<Value>(),
        }))
    }

    /// Frames of a kind (stdout, stderr, or JSON), a 32-bit length, and that many bytes.
    async fn output(&self, id: &str, query: &Query) -> Result<Reply> {
        let from = Attach {
            follow: true,
            stdout_offset: number(query, "stdout").unwrap_or(0),
            stderr_offset: number(query, "stderr").unwrap_or(0),
            ..Attach::default()
        };
        let frame = |kind: u8, bytes: &[u8]| {
            [&[kind][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat().into()
        };
        let note = move |value: Value| frame(2, value.to_string().as_bytes());
        Ok(streamed(events(self.client.attach(id, from).await?).map_ok(move |event| match event {
            Event::Output { stream, data, .. } => frame((stream == Stream::Stderr).into(), &data),
            Event::Gap(gap) => {
                note(json!({"gap": gap.length, "stream": stream_name(gap.stream())}))
            }
            Event::Finished(record) => note(json!({"result": shown(&record)})),
        })))
    }

    /// The exact bytes of one stream, or of both in their order, with a line for each gap.
    async fn download(&self, id: &str, query: &Query) -> Result<Reply> {
        let only = ["stdout", "stderr"]
            .into_iter()
            .find(|name| query.get("stream").is_some_and(|it| it == name));
        let is_wanted = move |stream| only.is_none_or(|name| name == stream_name(stream));
        let mut reply = streamed(events(self.client.attach(id, Attach::default()).await?).map_ok(
            move |event| {
                match event {
                    Event::Output { stream, data, .. } if is_wanted(stream) => data,
                    Event::Gap(gap) if is_wanted(gap.stream()) => format!(
                        "\n[{} bytes of {} were not kept]\n",
                        gap.length,
                        stream_name(gap.stream())
                    )
                    .into(),
                    _ => Bytes::new(),
                }
            },
        ));
        let name = id.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let disposition = format!("attachment; filename=\"{name}.{}\"", only.unwrap_or("log"));
        reply
            .headers_mut()
            .extend(HeaderValue::try_from(disposition).ok().map(|it| (CONTENT_DISPOSITION, it)));
        Ok(reply)
    }

    async fn kill(&self, id: &str) -> Result<Value> {
        let survivors = self.client.kill(id, None).await?.survivors;
        let named = survivors.iter().map(|it| format!("{} (pid {})", it.name, it.pid));
        Ok(json!({"survivors": named.collect::<Vec<_>>()}))
    }
}

fn shown(record: &Record) -> Value {
    let mut json = record_json(record);
    json["result"] = result(record).into();
    json
}

fn number(query: &Query, name: &str) -> Option<u64> {
    query.get(name)?.parse().ok()
}

fn as_json(value: Value) -> Reply {
    whole(StatusCode::OK, "application/json", value.to_string())
}

fn events(execution: Execution) -> impl Flow<Item = Result<Event>> + Send {
    stream::try_unfold(execution, async |mut execution| {
        Ok(execution.next().await?.map(|event| (event, execution)))
    })
}

/// An error breaks the response off, so that the browser does not take a part for the whole.
fn streamed(pieces: impl Flow<Item = Result<Bytes>> + Send + 'static) -> Reply {
    let frames = pieces.map_ok(Frame::data).map_err(io::Error::other);
    whole(StatusCode::OK, "application/octet-stream", "")
        .map(|_| StreamBody::new(frames).boxed_unsync())
}
