//! Verdicts that are easy to get wrong, most of them by passing on something that is broken.

mod expectations;
mod helm;
mod objects;
mod played;
mod readiness;
mod requests;
mod shipped;
