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
        PaddingEncoder { padding: Padding::default(), sent: PhantomData }
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(buffers())
    }
}

/// Counts the small messages of one call.
#[derive(Default)]
pub struct Padding {
    unpadded: u32,
}

impl Padding {
    /// Appends `message`, padded if it is one small message too many.
    pub fn encode(&mut self, message: &impl Message, buffer: &mut impl BufMut) {
        let missing = SMALL_MESSAGE_BYTES.saturating_sub(message.encoded_len());
        message.encode_raw(buffer);
        if missing > 0 && self.unpadded < UNPADDED_MESSAGES {
            self.unpadded += 1;
        } else if missing > 0 {
            encode_key(PADDING_FIELD, WireType::LengthDelimited, buffer);
            encode_varint(missing as u64, buffer);
            buffer.put_bytes(0, missing);
        }
    }
}

/// Encodes the messages of one call.
pub struct PaddingEncoder<Sent> {
    padding: Padding,
    sent: PhantomData<Sent>,
}

impl<Sent: Message> tonic::codec::Encoder for PaddingEncoder<Sent> {
    type Item = Sent;
    type Error = Status;

    fn encode(&mut self, message: Sent, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.reserve(message.encoded_len());
        self.padding.encode(&message, buffer);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        buffers()
    }
}
