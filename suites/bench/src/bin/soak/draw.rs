//! One test, drawn at random, and the verdict that it must get.

use kindtest::ErrorKind;
use support::child::Signal;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Job,
    Pod,
    CronJob,
    StatefulSet,
    Deployment,
    ReplicaSet,
    DaemonSet,
    Service,
    Helm,
    /// A CRD and a ClusterRole that other tests apply too.
    Shared,
}

/// What the test does once it has its verdict, or what is done to it after that many seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Returns,
    Panics,
    Cancelled(f64),
    Signalled(Signal, f64),
}

#[derive(Clone, Copy, Debug)]
pub struct Draw {
    pub number: u64,
    pub subject: Subject,
    pub is_broken: bool,
    pub ending: Ending,
    pub in_own_process: bool,
    pub is_multi_threaded: bool,
    /// Which of the shared objects it uses, and for how many seconds.
    pub share: (u8, f64),
}

impl Draw {
    pub fn new(seed: u64, number: u64) -> Self {
        use Subject::{
            CronJob, DaemonSet, Deployment, Helm, Job, Pod, ReplicaSet, Service, Shared, StatefulSet,
        };
        let mut random = fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..) ^ number);
        let subjects = [
            Job,
            Job,
            Pod,
            CronJob,
            StatefulSet,
            Deployment,
            ReplicaSet,
            DaemonSet,
            Service,
            Helm,
            Shared,
            Shared,
        ];
        // Anywhere from before the first object exists to after its pod has started.
        let delay = random.f64().powi(2) * 5.0;
        let ending = match random.u8(..20) {
            0..2 => Ending::Panics,
            2..4 => Ending::Cancelled(delay),
            4 => Ending::Signalled(random.choice([Signal::TERM, Signal::INT, Signal::HUP]).unwrap(), delay),
            5 => Ending::Signalled(Signal::KILL, delay),
            _ => Ending::Returns,
        };
        Self {
            number,
            subject: random.choice(subjects).unwrap(),
            is_broken: random.u8(..3) == 0,
            ending,
            in_own_process: matches!(ending, Ending::Signalled(..)) || random.u8(..4) == 0,
            is_multi_threaded: random.bool(),
            share: (random.u8(..2), random.f64() * 3.0),
        }
    }

    /// Each has a log and an exit code of its own, so that it cannot pass on another's evidence.
    pub fn line(&self) -> String {
        format!("test {}.", self.number)
    }

    pub fn exit_code(&self) -> u64 {
        1 + self.number % 100
    }

    /// The oracle: the kind of the error that it must get, if any.
    pub fn verdict(&self) -> Option<ErrorKind> {
        match self.subject {
            _ if !self.is_broken => None,
            Subject::Job | Subject::Pod | Subject::CronJob => Some(ErrorKind::Failed),
            Subject::Shared => Some(ErrorKind::Manifest),
            _ => Some(ErrorKind::Stuck),
        }
    }

    /// What that error must show.
    pub fn evidence(&self) -> Vec<String> {
        match self.subject {
            Subject::Shared => vec!["spec.size".to_owned()],
            _ => vec![format!("exit code {}", self.exit_code()), format!("| {}", self.line())],
        }
    }
}
