//! Every kind of workload and of wait, and the Job workflows, on the real cluster.

mod cronjobs;
mod ensure;
mod jobs;
mod manifests;
mod messages;
mod monitor;
mod objects;
mod pods;
mod programs;
mod readiness;
mod requests;
mod rollouts;
mod services;
mod statefulsets;
mod stuck;
mod verdicts;
