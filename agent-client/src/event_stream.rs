//! One `Run` or `Attach` call. tonic's own decoder would copy every byte of output once more.

use std::{hint::black_box, sync::Once};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use guestd_proto::{MAX_MESSAGE_BYTES, PREFIX_BYTES, v1::Event};
use http::{HeaderMap, Request, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use prost::Message;
use tonic::{Code, Status, body::Body};

use crate::{Channel, Error, Result};

const BULK_BYTES: usize = 64 << 10;

pub(crate) struct EventStream {
    /// `None` once the call has ended well.
    body: Option<Incoming>,
    /// What is left of the latest frame.
    frame: Bytes,
    /// The beginning of a message that goes on in a later frame.
    partial: BytesMut,
}

impl EventStream {
    pub async fn open(channel: Channel, path: &'static str, request: impl Message) -> Result<Self> {
        let length = request.encoded_len();
        let mut message = Vec::with_capacity(PREFIX_BYTES + length);
        message.put_u8(0);
        message.put_u32(length.try_into().unwrap_or(u32::MAX));
        request.encode_raw(&mut message);
        let request = Request::post(http::Uri::from_static(path))
            .header(header::CONTENT_TYPE, header::HeaderValue::from_static("application/grpc"))
            .header(header::TE, header::HeaderValue::from_static("trailers"))
            .body(Body::new(Full::new(Bytes::from(message))));
        let response =
            channel.send(request.expect("constant parts")).await.map_err(Status::from_error)?;
        let (head, body) = response.into_parts();
        let body = (!has_ended(&head.headers)?).then_some(body);
        if !head.status.is_success() {
            return Err(Error::Protocol(format!("it answered with HTTP status {}", head.status)));
        }
        Ok(Self { body, frame: Bytes::new(), partial: BytesMut::new() })
    }

    /// `None` after the last. Safe to cancel.
    pub async fn message(&mut self) -> Result<Option<Event>> {
        loop {
            if let Some(mut message) = self.take_whole()? {
                message.advance(PREFIX_BYTES);
                return Event::decode(message)
                    .map(Some)
                    .map_err(|error| Error::Protocol(error.to_string()));
            }
            let Some(body) = &mut self.body else { return Ok(None) };
            let cut = || Error::Disconnected("the stream was cut short".into());
            let frame = body.frame().await.ok_or_else(cut)?;
            match frame.map_err(|error| Status::from_error(error.into()))?.into_data() {
                Ok(data) => self.frame = data,
                Err(trailers) => match trailers.trailers_ref().map_or(Ok(false), has_ended)? {
                    true if self.partial.is_empty() => self.body = None,
                    _ => return Err(cut()),
                },
            }
        }
    }

    /// The next message with its prefix, or else `None` with the frame used up. What the latest
    /// frame holds of it, which is as a rule its output, is not copied.
    fn take_whole(&mut self) -> Result<Option<impl Buf + use<>>> {
        if self.partial.len() < PREFIX_BYTES {
            self.partial.put((&mut self.frame).take(PREFIX_BYTES - self.partial.len()));
        }
        let Some(mut length) = self.partial.get(1..PREFIX_BYTES) else { return Ok(None) };
        let length = length.get_u32() as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(Error::Protocol(format!(
                "it sent a message of over {MAX_MESSAGE_BYTES} bytes"
            )));
        }
        if length >= BULK_BYTES {
            keep_heap_warm();
        }
        let missing = PREFIX_BYTES + length - self.partial.len();
        if missing > self.frame.len() {
            self.partial.put(&mut self.frame);
            return Ok(None);
        }
        Ok(Some(std::mem::take(&mut self.partial).freeze().chain(self.frame.split_to(missing))))
    }
}

/// glibc hands freed memory back to the kernel, and faults it in again for the next chunk, until it
/// has seen a block larger than all that a stream has in flight.
fn keep_heap_warm() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| drop(black_box(Vec::<u8>::with_capacity(4 << 20))));
}

/// Whether these headers say that the call has ended well. If it has failed, that is the error.
fn has_ended(headers: &HeaderMap) -> Result<bool> {
    match Status::from_header_map(headers) {
        Some(status) if status.code() != Code::Ok => Err(status.into()),
        status => Ok(status.is_some()),
    }
}
