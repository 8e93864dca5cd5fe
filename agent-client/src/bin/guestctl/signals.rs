//! Passes the signals that guestctl gets on to the remote command.

use std::{io, task::Poll};

use anyhow::anyhow;
use futures_util::{StreamExt, stream::FuturesUnordered};
use guestd_client::Client;
use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

use crate::global::note;

/// With this many signals on their way and no reply, the user wants out.
const MOST_UNANSWERED: usize = 2;

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// From here on, these signals no longer end guestctl.
    pub fn catch() -> io::Result<Self> {
        let wanted = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT].into_iter();
        let is_under_nohup = guestd_proto::is_ignored(Signal::SIGHUP as i32);
        let wanted = wanted.chain((!is_under_nohup).then_some(Signal::SIGHUP));
        wanted
            .map(|signal| Ok((signal, unix::signal(SignalKind::from_raw(signal as i32))?)))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            let caught = self.0.iter_mut().find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Returns only when the agent does not answer and the user keeps asking.
    pub async fn forward(
        &mut self,
        client: &Client,
        id: &str,
        has_terminal: bool,
    ) -> anyhow::Error {
        let mut unanswered = FuturesUnordered::new();
        loop {
            tokio::select! {
                signal = self.next() => {
                    if unanswered.len() == MOST_UNANSWERED {
                        return anyhow!("the agent does not answer; command {id} may still be running");
                    }
                    unanswered.push(async move {
                        match signal {
                            // An interactive shell ignores TERM, and would keep us here for good.
                            Signal::SIGTERM if has_terminal => client.kill(id, None).await,
                            _ => client.signal(id, signal.as_str()).await,
                        }
                        .map_err(|error| note(&format!("cannot pass {signal} on: {error}")))
                    });
                }
                Some(_) = unanswered.next() => {}
            }
        }
    }
}
