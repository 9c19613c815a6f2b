//! Stops the kubelet, containerd or the API server for some seconds, which must change no verdict.

use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use kindtest::Cluster;
use support::node::{Daemon, Stall};

/// When each has ended. It is locked during one.
static ENDS: Mutex<Vec<Instant>> = Mutex::new(Vec::new());

/// Does nothing during another stall.
pub fn cause(cluster: &Cluster, (daemon, delay, seconds): (Daemon, f64, f64)) {
    sleep(Duration::from_secs_f64(delay));
    if let Ok(mut ends) = ENDS.try_lock() {
        let stall = Stall::begin(&format!("{}-control-plane", cluster.name()), daemon);
        sleep(Duration::from_secs_f64(seconds));
        drop(stall);
        ends.push(Instant::now());
    }
}

pub fn count() -> usize {
    ENDS.lock().unwrap().len()
}

pub fn any_since(time: Instant) -> bool {
    ENDS.lock().unwrap().last().is_some_and(|end| *end > time)
}
