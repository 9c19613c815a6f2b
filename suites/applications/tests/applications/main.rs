//! Whole applications, on the real cluster.

mod cronjobs;
mod helm;
mod programs;
mod rollouts;
mod services;

use std::time::Duration;

const BRIEF: Duration = Duration::from_secs(1);
const UNPULLABLE: &str = "127.0.0.1:1/nope:1";
