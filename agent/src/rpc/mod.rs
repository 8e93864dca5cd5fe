//! gRPC: who may connect, and handlers that only convert and delegate.

mod connection;
mod exec;
mod guest;
mod listener;
mod router;
mod server;
mod status;

pub use listener::Listener;
pub use server::Server;
