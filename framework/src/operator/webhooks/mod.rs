//! Webhooks that the API server calls on this machine.

mod admission;
mod conversion;
mod endpoint;
#[cfg(feature = "webhooks")]
mod handler;
#[cfg(feature = "webhooks")]
mod own_server;
mod server;
pub(super) mod shipped;

#[cfg(feature = "webhooks")]
pub use {handler::Webhook, own_server::WebhookServer};
