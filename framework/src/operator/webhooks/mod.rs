//! Webhooks that the API server calls in the test's process.

mod admission;
mod conversion;
mod endpoint;
mod handler;
mod own_server;
mod server;

pub use handler::Webhook;
pub use own_server::WebhookServer;
