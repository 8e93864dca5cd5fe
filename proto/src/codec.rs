//! Protobuf encoding that keeps a stalled stream from breaking its connection.
//!
//! The h2 crate closes a whole connection once too many DATA frames under 256 bytes sit unread,
//! which is what a chatty command looks like behind a paused pager. So a stream that keeps sending
//! small messages pads them with a field that no message declares and every decoder skips.

use std::marker::PhantomData;

use bytes::BufMut;
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint},
};
use tonic::{
    Status,
    codec::{BufferSettings, EncodeBuf},
};
use tonic_prost::ProstDecoder;

const SMALL_MESSAGE_BYTES: usize = 256;
const UNPADDED_MESSAGES: u32 = 16;
const PADDING_FIELD: u32 = 2047;

/// Most calls are tiny, and a thousand streams may be open; buffers grow when they must.
fn buffers() -> BufferSettings {
    BufferSettings::new(1024, 32 << 10)
}

/// The codec of every generated client and server.
pub struct Codec<Sent, Received>(PhantomData<(Sent, Received)>);

impl<Sent, Received> Default for Codec<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent, Received> tonic::codec::Codec for Codec<Sent, Received>
where
    Sent: Message + 'static,
    Received: Message + Default + 'static,
{
    type Encode = Sent;
    type Decode = Received;
    type Encoder = PaddingEncoder<Sent>;
    type Decoder = ProstDecoder<Received>;

    fn encoder(&mut self) -> Self::Encoder {
        PaddingEncoder { unpadded_left: UNPADDED_MESSAGES, sent: PhantomData }
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(buffers())
    }
}

/// Encodes the messages of one call.
pub struct PaddingEncoder<Sent> {
    unpadded_left: u32,
    sent: PhantomData<Sent>,
}

impl<Sent: Message> tonic::codec::Encoder for PaddingEncoder<Sent> {
    type Item = Sent;
    type Error = Status;

    fn encode(&mut self, message: Sent, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        let length = message.encoded_len();
        buffer.reserve(length);
        message.encode_raw(buffer);
        if length >= SMALL_MESSAGE_BYTES {
            return Ok(());
        }
        if let Some(left) = self.unpadded_left.checked_sub(1) {
            self.unpadded_left = left;
        } else {
            let padding = SMALL_MESSAGE_BYTES - length;
            encode_key(PADDING_FIELD, WireType::LengthDelimited, buffer);
            encode_varint(padding as u64, buffer);
            buffer.put_bytes(0, padding);
        }
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        buffers()
    }
}
