//! Whatever a hypervisor replies, the dialler takes one `OK` line and no byte more, or fails.
#![no_main]

use guestd_client::{Address, dial};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixListener,
};

libfuzzer_sys::fuzz_target!(|reply: &[u8]| {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("vsock");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let listener = UnixListener::bind(&path).unwrap();
        let hypervisor = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            socket.read_exact(&mut [0; "CONNECT 1\n".len()]).await.unwrap();
            let _ = socket.write_all(reply).await;
        };
        let address = Address::Hvsock { path, port: 1 };
        match tokio::join!(hypervisor, dial(&address)).1 {
            Ok(mut socket) => {
                let mut rest = Vec::new();
                socket.read_to_end(&mut rest).await.unwrap();
                let line = reply.split_inclusive(|&byte| byte == b'\n').next().unwrap();
                assert!(line.starts_with(b"OK ") && [line, &rest].concat() == reply);
            }
            Err(error) => {
                let cause = std::error::Error::source(&error).unwrap().to_string();
                assert!(!cause.contains(char::is_control), "{cause:?}");
            }
        }
    });
});
