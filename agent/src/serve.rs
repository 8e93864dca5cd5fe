//! The agent's run, from binding its sockets to a clean stop.

use std::time::Duration;

use guestd_proto::Address;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    agent::Agent,
    config::Config,
    init,
    process::{Slots, sys},
    rpc::{Listener, Server},
};

/// Threads for work that may block, chiefly launching. Past this many, such work queues.
const MOST_THREADS: usize = 256;

pub fn serve(config: Config) -> anyhow::Result<()> {
    sys::tune_allocator();
    sys::shed_inheritance();
    let _ = Slots::reserve();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MOST_THREADS)
        // Kept for good: under a fork bomb no new one can be made.
        .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
        .build()?;
    let result = runtime.block_on(run(config));
    // Dropping the runtime would wait for blocked threads, with no bound.
    std::mem::forget(runtime);
    result
}

async fn run(config: Config) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let hangup = signal(SignalKind::hangup())?;
    if config.listen.iter().any(|address| matches!(address, Address::Vsock { .. })) {
        init::load_vsock_driver();
    }
    let listeners = Listener::bind_all(&config)?;
    let agent = Agent::open(config)?;
    for warning in agent.warnings() {
        tracing::warn!("{warning}");
    }
    agent.start_apps();
    let server = Server::start(agent.clone(), listeners).await;
    init::announce_ready();
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = init::idle_after_hangup(hangup, &agent) => {}
    }
    tracing::info!("stopping");
    server.stop().await;
    Ok(())
}
