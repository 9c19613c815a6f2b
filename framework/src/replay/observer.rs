//! Answers a run's questions from a recorded stream, on tokio's paused clock.

use std::ops::ControlFlow;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::stream::{Player, Stream};
use crate::base::sync::locked;
use crate::explain::{Explanation, OperatorState};
use crate::kinds::Selected;
use crate::kinds::judging::Observer;
use crate::timeline::{Record, RecordId, Timeline};
use crate::verdict::decision::{Decision, Step};
use crate::verdict::goal::Goal;
use crate::verdict::{Answer, Verdict};
use crate::{Error, Result, explain};

const PATIENCE: Duration = Duration::from_secs(15);
/// How long a wait goes on after the last change.
const SILENCE: Duration = Duration::from_secs(20);

pub struct Replay {
    player: Mutex<Player>,
    /// All that the stream holds. A record has the same id here as in the player's timeline.
    pub whole: Timeline,
    began: Instant,
    deadline: Duration,
}

impl Replay {
    /// `allowance` is time that a wait takes by design.
    pub fn new(stream: &Stream, allowance: Duration) -> Self {
        let deadline = stream.end() + SILENCE.max(allowance + Duration::from_secs(5));
        Self {
            player: Mutex::new(stream.player()),
            whole: stream.played().timeline,
            began: Instant::now(),
            deadline,
        }
    }

    /// Plays on until now, and says when to look again unless the wait has ended. `None` for an answer is a timeout.
    fn look(
        &self,
        id: RecordId,
        goal: &Goal,
        decision: &mut Decision<'_>,
        judge: &mut dyn FnMut(&Timeline, &Record, Duration) -> Verdict,
    ) -> ControlFlow<Option<Answer>, Duration> {
        let (mut player, now) = (locked(&self.player), self.began.elapsed());
        player.play_until(now);
        let (timeline, record) = (&player.timeline, player.timeline.get(id));
        let verdict = judge(timeline, record, now).unless_deleted(timeline, record);
        match decision.after(verdict, || Selected::object(timeline, Some(record)).obstacle(goal), now) {
            ControlFlow::Break(Step::End(answer)) => ControlFlow::Break(Some(answer)),
            ControlFlow::Break(Step::LookFor(obstacle)) => ControlFlow::Break(Some(Answer::Stuck(obstacle))),
            // A stream has nothing but what the watches have told, so a read finds nothing new.
            ControlFlow::Break(Step::Read(_)) => {
                decision.has_read();
                ControlFlow::Continue(now)
            }
            ControlFlow::Continue(_) if now >= self.deadline => ControlFlow::Break(None),
            ControlFlow::Continue(wake) => ControlFlow::Continue(
                wake.into_iter().chain(player.next_change()).fold(self.deadline, Duration::min),
            ),
        }
    }

    /// Words it as a real wait does.
    fn explain(&self, id: RecordId, goal: &Goal, answer: Option<Answer>, elapsed: Duration) -> Error {
        let timeline = &locked(&self.player).timeline;
        let record = timeline.get(id);
        let explanation = Explanation {
            subject: &record.label(),
            kind: &record.kind,
            selected: Selected::object(timeline, Some(record)),
            goal,
            elapsed,
            more: Vec::new(),
            operators: OperatorState::NoneRuns,
        };
        match answer {
            Some(Answer::Never(kind, happened)) => explanation.never(kind, &happened),
            Some(Answer::Stuck(obstacle)) => explanation.stuck(&obstacle),
            _ => explanation.timed_out(),
        }
    }
}

impl Observer for Replay {
    type Workload = RecordId;

    async fn ask<T: Send>(
        &self,
        id: &RecordId,
        goal: Goal,
        mut judge: impl FnMut(&Timeline, &Record, Duration) -> Verdict<T> + Send,
    ) -> Result<T> {
        tokio::time::sleep_until(self.began + self.whole.get(*id).first_seen()).await;
        let asked = self.began.elapsed();
        let mut decision = Decision::new(&goal, false, Some(PATIENCE), asked);
        let mut value = None;
        loop {
            let mut keep_value = |timeline: &Timeline, record: &Record, now| {
                judge(timeline, record, now).map(|met| value = Some(met))
            };
            match self.look(*id, &goal, &mut decision, &mut keep_value) {
                ControlFlow::Continue(later) => tokio::time::sleep_until(self.began + later).await,
                ControlFlow::Break(Some(Answer::Met)) => return Ok(value.unwrap()),
                ControlFlow::Break(answer) => {
                    return Err(self.explain(*id, &goal, answer, self.began.elapsed().saturating_sub(asked)));
                }
            }
        }
    }

    async fn flush_pods(&self, _: &RecordId) -> Result {
        Ok(())
    }

    async fn secure_logs(&self, _: &RecordId) {}

    fn label(&self, id: &RecordId) -> String {
        self.whole.get(*id).label()
    }

    fn summary(&self, id: &RecordId) -> String {
        explain::state(locked(&self.player).timeline.get(*id))
    }

    fn deliver(&self, _: &RecordId, error: Error) -> Error {
        error
    }
}
