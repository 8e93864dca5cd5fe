//! The body of a `Run` or `Attach` response. tonic's own would copy every byte of output once more.

use std::{mem, sync::Arc};

use bytes::{BufMut, Bytes};
use futures_util::{StreamExt, stream};
use guestd_proto::{
    PREFIX_BYTES, Padding,
    v1::{self, event::Event},
};
use http::{HeaderMap, HeaderValue};
use http_body_util::StreamBody;
use hyper::body::Frame;
use parking_lot::Mutex;
use prost::{
    Message,
    encoding::{WireType, bytes as bytes_field, encode_key, encode_varint},
};
use tonic::{Response, Status, body::Body};

use super::router;
use crate::command::Attachment;

/// Less is copied, which is cheaper than a frame of its own.
const BULK_BYTES: usize = 32 << 10;
/// Numbers from `exec.proto`.
const STDOUT_FIELD: u32 = 2;
const STDERR_FIELD: u32 = 3;
const DATA_FIELD: u32 = 2;

/// What tonic is given to send.
pub type Nothing = stream::Empty<Result<v1::Event, Status>>;

/// Rides on tonic's response, until [`put_in_place`].
#[derive(Clone)]
struct Events(Arc<Mutex<Body>>);

pub fn respond(attachment: Attachment) -> Response<Nothing> {
    let state = Box::new((attachment, Padding::default()));
    let frames = stream::unfold(state, async |mut state| {
        let (head, bulk) = encode(state.0.next().await?, &mut state.1);
        Some((stream::iter([head].into_iter().chain(bulk).map(Frame::data)), state))
    });
    let success = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
    let frames = frames.flatten().chain(stream::iter([Frame::trailers(success)]));
    let body = Body::new(StreamBody::new(frames.map(Ok::<_, Status>)));
    let mut response = Response::new(stream::empty());
    response.extensions_mut().insert(Events(Arc::new(Mutex::new(body))));
    response
}

pub fn put_in_place(mut response: router::Response) -> router::Response {
    if let Some(Events(body)) = response.extensions_mut().remove() {
        *response.body_mut() = mem::take(&mut *body.lock());
    }
    response
}

/// One gRPC message: all of it, or all up to its output and then that.
fn encode(event: Event, padding: &mut Padding) -> (Bytes, Option<Bytes>) {
    let mut head = Vec::with_capacity(512);
    head.put_bytes(0, PREFIX_BYTES);
    let field = if matches!(event, Event::Stdout(_)) { STDOUT_FIELD } else { STDERR_FIELD };
    let bulk = match event {
        Event::Stdout(mut output) | Event::Stderr(mut output)
            if output.data.len() >= BULK_BYTES =>
        {
            let data = mem::take(&mut output.data);
            encode_key(field, WireType::LengthDelimited, &mut head);
            encode_varint(
                (output.encoded_len() + bytes_field::encoded_len(DATA_FIELD, &data)) as u64,
                &mut head,
            );
            output.encode_raw(&mut head);
            encode_key(DATA_FIELD, WireType::LengthDelimited, &mut head);
            encode_varint(data.len() as u64, &mut head);
            Some(data)
        }
        event => {
            head.reserve(event.encoded_len());
            padding.encode(&v1::Event { event: Some(event) }, &mut head);
            None
        }
    };
    let length = head.len() - PREFIX_BYTES + bulk.as_ref().map_or(0, Bytes::len);
    head[1..PREFIX_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
    (head.into(), bulk)
}
