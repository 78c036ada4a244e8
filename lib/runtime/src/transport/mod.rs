//! What lies under every call to the API server: dead connections are discarded, and `Retry-After` is
//! obeyed. Nothing here sends a request twice.

mod connections;
mod pauses;
mod service;
#[cfg(test)]
mod tests;

pub use pauses::LONGEST_PAUSE;
pub use service::client;
