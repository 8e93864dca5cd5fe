//! A snippet's wait for its interpreter, its run, and how a kill cuts either short.

use std::{
    future::pending,
    io,
    os::unix::process::ExitStatusExt,
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use guestd_proto::v1::{Outcome, Record};
use nix::errno::Errno;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::unix::pipe::Receiver,
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use super::{
    Contexts,
    interpreter::{Death, Interpreter, Line},
    offspring::Offspring,
    snippet::{Fifo, Order},
    table::Context,
};

/// These ask a snippet to stop, and not its interpreter.
const INTERRUPTS: [i32; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
/// Past its grace a snippet's processes are killed. This much later, so is the interpreter.
const LAST_CHANCE: Duration = Duration::from_secs(1);

pub struct Turn {
    pub(super) context: Arc<Context>,
    pub(super) interpreter: Arc<Interpreter>,
    pub(super) number: u64,
    pub(super) message: Vec<u8>,
    pub(super) fifos: Vec<Fifo>,
    pub(super) stdin: Option<Receiver>,
    pub(super) orders: mpsc::Receiver<Order>,
}

/// How a snippet ended.
pub struct Verdict {
    end: End,
    cpu: Option<Duration>,
}

enum End {
    Done {
        exit_code: u8,
    },
    /// The interpreter died under it.
    Died(Death),
    /// It was stopped in the queue, perhaps by a signal.
    Withdrawn(Option<i32>),
    /// The interpreter died before it began.
    TooLate(String),
}

impl Turn {
    pub async fn take(mut self, contexts: &Contexts) -> Verdict {
        let interpreter = self.interpreter.clone();
        let mut in_line = pin!(interpreter.line.lock());
        let mut line = loop {
            let signal = tokio::select! {
                biased;
                Some(order) = self.orders.recv() => match order {
                    Order::End(_) => None,
                    Order::Signal(signal) if INTERRUPTS.contains(&signal) => Some(signal),
                    Order::Signal(_) => continue,
                },
                line = &mut in_line => break line,
            };
            return Verdict { end: End::Withdrawn(signal), cpu: None };
        };
        let (has_input, cpu_before) = (self.stdin.is_some(), interpreter.tree.cpu());
        let end = self.run(&interpreter, &mut line, contexts).await;
        if has_input {
            interpreter.empty_stdin();
        }
        let cpu = interpreter.tree.cpu().zip(cpu_before);
        self.fifos.clear();
        Verdict { end, cpu: cpu.and_then(|(after, before)| after.checked_sub(before)) }
    }

    async fn run(
        &mut self,
        interpreter: &Interpreter,
        line: &mut Line,
        contexts: &Contexts,
    ) -> End {
        let offspring = Offspring::from_now_on(interpreter);
        let (begin, mut has_begun) = watch::channel(false);
        let (message, stdin) = (std::mem::take(&mut self.message), self.stdin.take());
        let mut exchange = pin!(async {
            match exchange(interpreter, line, message, stdin, &begin).await {
                Ok(exit_code) => return exit_code,
                Err(_) => interpreter.kill("its interpreter no longer follows the agent"),
            }
            pending().await
        });
        let mut death = pin!(interpreter.death());
        let mut unsent = Vec::new();
        let (mut grace_end, mut next_step, mut is_last_step) = (None::<Instant>, None, false);
        let end = loop {
            tokio::select! {
                biased;
                exit_code = &mut exchange => break End::Done { exit_code },
                death = &mut death => break match *begin.borrow() {
                    true => End::Died(death),
                    false => End::TooLate(contexts.tell_loss(&self.context, &death.cause)),
                },
                () = async { drop(has_begun.wait_for(|&has_begun| has_begun).await) }, if !unsent.is_empty() => {
                    for signal in unsent.drain(..) {
                        match INTERRUPTS.contains(&signal) {
                            true => interpreter.interrupt(self.number),
                            false => interpreter.signal(signal),
                        }
                        offspring.signal(signal);
                    }
                }
                () = async { sleep_until(next_step.unwrap_or_else(Instant::now)).await }, if next_step.is_some() => {
                    next_step = None;
                    if std::mem::replace(&mut is_last_step, true) {
                        interpreter.kill("a snippet would not stop, so its interpreter was killed");
                    } else {
                        // It may have been deaf while it waited for a child, as in system().
                        offspring.end_by(Instant::now()).await;
                        unsent.push(libc::SIGINT);
                        next_step = Some(Instant::now() + LAST_CHANCE);
                    }
                }
                Some(order) = self.orders.recv() => match order {
                    Order::Signal(signal) if !unsent.contains(&signal) => unsent.push(signal),
                    Order::End(grace) if !is_last_step => {
                        if grace_end.is_none() && !grace.is_zero() {
                            unsent.extend([libc::SIGTERM, libc::SIGCONT]);
                        }
                        grace_end = grace_end.into_iter().chain([Instant::now() + grace]).min();
                        next_step = grace_end;
                    }
                    _ => {}
                },
            }
        };
        if let Some(deadline) = grace_end {
            offspring.end_by(deadline).await;
        }
        end
    }
}

/// Hands the driver a snippet and its input, and waits for the exit code.
async fn exchange(
    interpreter: &Interpreter,
    line: &mut Line,
    message: Vec<u8>,
    stdin: Option<Receiver>,
    begin: &watch::Sender<bool>,
) -> io::Result<u8> {
    // The replies that are left may be another snippet's.
    if interpreter.loss().is_some() {
        return pending().await;
    }
    let input = stdin.map(|from| interpreter.open_stdin().map(|to| (from, to))).transpose()?;
    let feed = async {
        if let Some((mut from, mut to)) = input {
            let _ = copy(&mut from, &mut to).await;
        }
        pending().await
    };
    let talk = async {
        line.requests.write_all(&message).await?;
        drop(message);
        expect(&mut line.replies, b'S').await?;
        interpreter.is_ready.store(true, Ordering::Relaxed);
        begin.send_replace(true);
        expect(&mut line.replies, b'D').await
    };
    tokio::select! {
        biased;
        exit_code = talk => exit_code,
        never = feed => never,
    }
}

async fn expect(replies: &mut Receiver, kind: u8) -> io::Result<u8> {
    let [got, value] = replies.read_u16().await?.to_be_bytes();
    if got == kind { Ok(value) } else { Err(io::ErrorKind::InvalidData.into()) }
}

impl Verdict {
    /// Writes the result. `ending` is the outcome and cause of a kill or a timeout.
    pub fn note(self, record: &mut Record, ending: Option<(Outcome, &str)>) {
        record.cpu_ms = self.cpu.map(|cpu| cpu.as_millis() as u64);
        let outcome = match self.end {
            End::Done { exit_code } => {
                record.exit_code = Some(exit_code.into());
                Outcome::Exited
            }
            End::Died(Death { outcome, status, cause }) => {
                record.exit_code = status.and_then(|status| status.code());
                record.signal = status.and_then(|status| status.signal());
                record.error = format!("the state of context {} is gone: {cause}", record.context);
                outcome
            }
            End::Withdrawn(signal) => {
                (record.signal, record.error) = (signal, "its turn had not come yet".into());
                Outcome::Signaled
            }
            End::TooLate(message) => {
                (record.errno, record.error) = (Some(Errno::ENOTRECOVERABLE as i32), message);
                Outcome::StartFailed
            }
        };
        let (outcome, cause) = ending.unwrap_or((outcome, ""));
        record.set_outcome(outcome);
        let causes = [cause, &record.error].into_iter().filter(|cause| !cause.is_empty());
        record.error = causes.collect::<Vec<_>>().join("; ");
        if outcome == Outcome::Lost {
            (record.exit_code, record.signal) = (None, None);
        }
    }
}
