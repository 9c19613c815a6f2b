//! Keeps a timeline within its memory bound.

use super::{POD, Record, Timeline};

/// A deleted object's last state is not worth dropping unless it is this large.
const LARGE: usize = 16 << 10;
/// What is left of each end of a log, at first and then if that is still too much.
const LOG_ENDS: [usize; 2] = [4096, 0];

impl Timeline {
    /// Notes that so many bytes were added. When the bound is near, drops the oldest states, then the last
    /// states of large objects that were deleted, and then the middles of the oldest logs.
    pub fn grow(&mut self, bytes: usize) {
        // Adding everything up takes a while, so it is done only now and then.
        self.uncounted_bytes += bytes;
        if self.uncounted_bytes < self.memory_bound / 16 {
            return;
        }
        self.uncounted_bytes = 0;
        // The rest of the bound is for indexes, and for what arrives until the next count.
        let mut excess = self.bytes_held().saturating_sub(self.memory_bound / 4 * 3);
        if excess == 0 {
            return;
        }
        let mut states: Vec<_> = self.records.iter_mut().flat_map(|record| &mut record.history).collect();
        states.retain(|state| state.text.is_some());
        states.sort_by_key(|state| state.moment);
        // Waits read the newest states, so those keep a share however much is logged.
        let state_bytes: usize = states.iter().flat_map(|state| &state.text).map(|text| text.len()).sum();
        let mut droppable = state_bytes.saturating_sub(self.memory_bound / 4);
        for state in states {
            if excess == 0 || droppable == 0 {
                break;
            }
            let freed = state.text.take().map_or(0, |text| text.len());
            (excess, droppable) = (excess.saturating_sub(freed), droppable.saturating_sub(freed));
        }
        // Verdicts on a workload rest on its last state.
        let is_spare = |it: &&mut Record| {
            !it.exists()
                && it.latest_size > LARGE
                && it.kind != POD
                && it.latest["spec"]["template"].is_null()
        };
        for record in self.records.iter_mut().filter(is_spare) {
            if excess == 0 {
                return;
            }
            excess = excess.saturating_sub(record.drop_latest());
        }
        for kept in LOG_ENDS {
            let attempts = self.records.iter_mut().flat_map(|record| &mut record.attempts);
            for log in self.programs.iter_mut().map(|it| &mut it.output).chain(attempts.map(|it| &mut it.log))
            {
                if excess == 0 {
                    return;
                }
                let before = log.bytes_held();
                log.shrink(kept);
                excess = excess.saturating_sub(before.saturating_sub(log.bytes_held()));
            }
        }
    }

    fn bytes_held(&self) -> usize {
        let states = self.records.iter().flat_map(|record| &record.history).flat_map(|state| &state.text);
        let attempts = self.records.iter().flat_map(|record| &record.attempts);
        let logs =
            attempts.map(|attempt| &attempt.log).chain(self.programs.iter().map(|program| &program.output));
        let latest = self.records.iter().map(|record| record.latest_size);
        states.map(|text| text.len()).chain(logs.map(super::Log::bytes_held)).chain(latest).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::timeline::{Kind, Via};

    const BOUND: usize = 1 << 20;

    #[test]
    fn the_oldest_states_go_first() {
        let (mut timeline, kind) = (Timeline::new(|_| Vec::new(), BOUND), Kind::known("v1", "ConfigMap"));
        for version in 1..=500 {
            let metadata = json!({"name": "a", "uid": "a", "resourceVersion": version.to_string()});
            timeline.record(
                &kind,
                json!({"metadata": metadata, "data": "x".repeat(10_000)}),
                Via::Change,
                Duration::ZERO,
            );
            assert!(timeline.bytes_held() < BOUND);
        }
        let kept: Vec<_> = timeline.get(0).states(0).map(|state| state.is_ok()).collect();
        assert!(kept.is_sorted() && !kept[400] && kept[450]);
    }

    #[test]
    fn deleted_objects_do_not_add_up() {
        let (mut timeline, kind) = (Timeline::new(|_| Vec::new(), BOUND), Kind::known("v1", "ConfigMap"));
        for number in 0..200 {
            let metadata = json!({"name": "a", "uid": number.to_string()});
            let object = json!({"metadata": metadata, "data": "x".repeat(20_000)});
            timeline.record(&kind, object, Via::Deletion, Duration::ZERO);
        }
        assert!(timeline.records().iter().map(|it| it.latest.to_string().len()).sum::<usize>() < BOUND);
        assert!(timeline.get(0).states(0).all(|state| state.is_err()));
    }

    #[test]
    fn logs_lose_their_middles_oldest_first() {
        let mut timeline = Timeline::new(|_| Vec::new(), BOUND);
        for number in 0..200 {
            let status = json!({"containerStatuses": [{"name": "main", "containerID": "c://1", "state": {"running": {}}}]});
            let pod = json!({"metadata": {"name": number.to_string(), "uid": number.to_string()}, "status": status});
            let id = timeline.record(&POD, pod, Via::Change, Duration::ZERO);
            timeline.get_mut(id).attempts[0].log.push(&vec![b'x'; 50_000]);
            timeline.grow(50_000);
            assert!(timeline.bytes_held() < BOUND);
        }
        assert!(timeline.get(0).attempts[0].log.loss().is_some());
    }
}
