//! Every kind of workload and of wait, and the Job workflows, on the real cluster.

mod cronjobs;
mod deleting;
mod ensure;
mod evidence;
mod files;
mod jobs;
mod manifests;
mod messages;
mod monitor;
mod objects;
mod owed;
mod patching;
mod pods;
mod programs;
mod readiness;
mod requests;
mod rollouts;
mod services;
mod shared;
mod statefulsets;
mod stuck;
mod unchecked;
mod verdicts;
