//! Joins a TCP connection to a `Guest.Tunnel` call. Both ends of the call do the same.

use std::pin::pin;

use bytes::BytesMut;
use futures_util::{Stream, StreamExt, stream};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::mpsc,
};

use crate::v1::TunnelChunk;

const FIRST_READ_BYTES: usize = 4 << 10;
const LARGEST_READ_BYTES: usize = 256 << 10;

/// The queue that [`carry`] fills, and the stream to send as this end's half of the call.
pub fn outbox() -> (mpsc::Sender<TunnelChunk>, impl Stream<Item = TunnelChunk> + Send + 'static) {
    let (sender, mut queued) = mpsc::channel(2);
    (sender, stream::poll_fn(move |context| queued.poll_recv(context)))
}

/// Copies both ways until each has ended. If either breaks, `socket` is reset, so that its peer
/// cannot take half an answer for a whole one.
pub async fn carry<E>(
    mut socket: TcpStream,
    incoming: impl Stream<Item = Result<TunnelChunk, E>>,
    outgoing: mpsc::Sender<TunnelChunk>,
) {
    let _ = socket.set_nodelay(true);
    let (mut reader, mut writer) = socket.split();
    let send = async {
        let mut size = FIRST_READ_BYTES;
        loop {
            let mut data = BytesMut::with_capacity(size);
            // Only here does a closed call mean a break. After our end of file the other side may
            // close it while we have yet to deliver the last of its bytes.
            let length = tokio::select! {
                biased;
                read = reader.read_buf(&mut data) => read.map_err(drop)?,
                () = outgoing.closed() => return Err(()),
            };
            size = (length * 2).clamp(FIRST_READ_BYTES, LARGEST_READ_BYTES);
            let chunk = TunnelChunk { port: 0, data: data.freeze(), eof: length == 0 };
            outgoing.send(chunk).await.map_err(drop)?;
            if length == 0 {
                return Ok(());
            }
        }
    };
    let receive = async {
        let mut incoming = pin!(incoming);
        while let Some(chunk) = incoming.next().await.and_then(Result::ok) {
            writer.write_all(&chunk.data).await.map_err(drop)?;
            if chunk.eof {
                return writer.shutdown().await.map_err(drop);
            }
        }
        Err(())
    };
    if tokio::try_join!(send, receive).is_err() {
        let _ = socket.set_zero_linger();
    }
}
