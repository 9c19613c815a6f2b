//! What every other module uses: errors, contexts, settings and text.

pub(crate) mod context;
pub(crate) mod error;
pub(crate) mod names;
pub(crate) mod settings;
pub(crate) mod sync;
pub(crate) mod text;
pub(crate) mod together;
pub(crate) mod unchecked;
pub(crate) mod uptime;
