//! The gRPC API.

mod auth;
mod calls;
mod gate;
mod limits;
mod server;
mod service;

pub use server::Listener;
