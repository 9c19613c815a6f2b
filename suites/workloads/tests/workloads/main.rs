//! Every kind of wait, on the real cluster.

mod jobs;
mod manifests;
mod messages;
mod objects;
mod pods;
mod statefulsets;
mod stuck;
mod verdicts;
