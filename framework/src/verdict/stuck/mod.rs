//! What keeps a workload from making progress, where Kubernetes gives it no verdict.

mod crashing;
mod creating;
mod fitting;
mod obstacle;
mod scheduling;
mod starting;

pub(crate) use crashing::outlived_failure;
pub(crate) use creating::uncreated;
pub(crate) use obstacle::Obstacle;
pub(crate) use scheduling::waits_for_room;
pub(crate) use starting::is_cache_lag;

use super::goal::Needs;
use crate::timeline::{Record, Timeline};

pub(crate) fn of_pod(timeline: &Timeline, pod: &Record, needs: Needs) -> Option<Obstacle> {
    scheduling::unschedulable(timeline, pod)
        .or_else(|| starting::waiting(timeline, pod))
        .or_else(|| starting::unmounted(timeline, pod))
        .or_else(|| crashing::crash_loop(timeline, pod, needs))
}
