//! gRPC: who may connect, and handlers that only convert and delegate.

mod apps;
mod blocking;
mod connection;
mod contexts;
mod events;
mod exec;
mod files;
mod guest;
mod listener;
mod router;
mod server;
mod status;
mod workspace;

pub use listener::Listener;
pub use server::Server;
