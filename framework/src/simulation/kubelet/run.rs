//! One run of one container, following its script.

use std::collections::VecDeque;
use std::time::Duration;

use super::Effects;
use crate::simulation::script::{PodScript, Step};

/// A process that SIGTERM ends, and one that SIGKILL does.
const TERMINATED: u8 = 143;
const KILLED: u8 = 137;

pub(super) struct Run {
    pub id: String,
    pub image: String,
    pub began: Duration,
    pub is_healthy: bool,
    /// Whether a startup probe has passed.
    pub was_healthy: bool,
    pub exit: Option<Exit>,
    pub printed: String,
    steps: VecDeque<Step>,
    /// When the next step is due.
    resumes: Duration,
    stop: (Duration, u8),
    /// Once it has been asked to stop: when it will have, and with what code.
    stopping: Option<(Duration, u8)>,
}

#[derive(Clone, Copy)]
pub(super) struct Exit {
    pub code: u8,
    pub reason: &'static str,
    pub at: Duration,
}

impl Run {
    /// Takes the first steps, short of an exit, so that every run is seen running.
    pub fn start(id: String, image: &str, script: &PodScript, now: Duration, effects: &mut Effects) -> Self {
        let mut run = Self {
            id,
            image: image.to_owned(),
            began: now,
            is_healthy: true,
            was_healthy: false,
            exit: None,
            printed: String::new(),
            steps: VecDeque::new(),
            resumes: now,
            stop: (Duration::ZERO, TERMINATED),
            stopping: None,
        };
        run.follow(script, now);
        run.proceed(now, effects);
        // No probe gets an answer from a process that exits at once.
        run.is_healthy &= run.due_exit(now).is_none();
        run.was_healthy = run.is_healthy;
        run
    }

    /// In place of the steps that are left.
    pub fn follow(&mut self, script: &PodScript, now: Duration) {
        self.stop = script.stop.unwrap_or(self.stop);
        (self.steps, self.resumes) = (script.steps.iter().cloned().collect(), now);
    }

    /// Leaves the steps that are left as they are.
    pub fn set_healthy(&mut self, is_healthy: bool) {
        self.is_healthy = is_healthy;
        self.was_healthy |= is_healthy;
    }

    fn due_exit(&self, now: Duration) -> Option<(u8, &'static str)> {
        match self.steps.front().filter(|_| self.resumes <= now)? {
            Step::Exit(code) => Some((*code, reason(*code))),
            Step::OutOfMemory => Some((KILLED, "OOMKilled")),
            _ => None,
        }
    }

    fn proceed(&mut self, now: Duration, effects: &mut Effects) {
        while self.resumes <= now && self.due_exit(now).is_none() {
            match self.steps.pop_front() {
                Some(Step::Print(text)) => {
                    self.printed.push_str(&text);
                    effects.printed.push((self.id.clone(), text));
                }
                // Counted from now, so that a late player does not skip a state that should last.
                Some(Step::Pause(time)) => self.resumes = now + time,
                Some(Step::Healthy(is_healthy)) => self.is_healthy = is_healthy,
                _ => break,
            }
        }
    }

    pub fn advance(&mut self, now: Duration, effects: &mut Effects) {
        if self.exit.is_some() {
            return;
        }
        self.proceed(now, effects);
        self.was_healthy |= self.is_healthy;
        let stopped = self.stopping.filter(|(at, _)| *at <= now).map(|(_, code)| (code, reason(code)));
        self.exit = self.due_exit(now).or(stopped).map(|(code, reason)| Exit { code, reason, at: now });
    }

    /// Sends SIGTERM now and SIGKILL at `deadline`. Returns whether this is the first time.
    pub fn ask_to_stop(&mut self, now: Duration, deadline: Duration) -> bool {
        let is_first = self.stopping.is_none();
        let planned = self.stopping.unwrap_or((now + self.stop.0, self.stop.1));
        self.stopping = Some(if planned.0 <= deadline { planned } else { (deadline, KILLED) });
        is_first
    }

    /// When something next happens by itself.
    pub fn due(&self) -> Option<Duration> {
        let step = (!self.steps.is_empty()).then_some(self.resumes);
        step.into_iter().chain(self.stopping.map(|(at, _)| at)).min().filter(|_| self.exit.is_none())
    }
}

fn reason(code: u8) -> &'static str {
    if code == 0 { "Completed" } else { "Error" }
}
