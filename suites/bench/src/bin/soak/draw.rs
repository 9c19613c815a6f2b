//! One test, drawn at random, and the verdict that it must get.

use kindtest::ErrorKind;
use support::child::Signal;
use support::node::Daemon;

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
    /// A ClusterRole to which other tests give other rules.
    Rival,
    /// A webhook that refuses every pod.
    Webhook,
    /// A policy that refuses every Job.
    Policy,
    /// A release with a ClusterRole of a fixed name.
    FixedRelease,
    /// A release with a webhook on Jobs, an `APIService` and CRDs, whose servers are all dead.
    Gatekeeper,
    /// It changes a ClusterRole that is installed.
    Overwriter,
    /// A CRD with a finalizer that nothing clears.
    Held,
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
    /// What it stops in the node, after how many seconds and for how many. That hits its neighbours too.
    pub stall: Option<(Daemon, f64, f64)>,
}

impl Draw {
    pub fn new(seed: u64, number: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..) ^ number);
        // Those that keep others waiting are rare, so that most tests run side by side.
        let weights = [
            (Subject::Job, 12),
            (Subject::Pod, 6),
            (Subject::CronJob, 6),
            (Subject::StatefulSet, 6),
            (Subject::Deployment, 6),
            (Subject::ReplicaSet, 6),
            (Subject::DaemonSet, 6),
            (Subject::Service, 6),
            (Subject::Helm, 6),
            (Subject::Shared, 12),
            (Subject::Rival, 12),
            (Subject::Webhook, 4),
            (Subject::Policy, 4),
            (Subject::FixedRelease, 3),
            (Subject::Gatekeeper, 2),
            (Subject::Overwriter, 2),
            (Subject::Held, 1),
        ];
        let subjects: Vec<_> =
            weights.into_iter().flat_map(|(subject, weight)| std::iter::repeat_n(subject, weight)).collect();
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
            stall: random
                .choice([Daemon::Kubelet, Daemon::Containerd, Daemon::ApiServer])
                .map(|daemon| (daemon, random.f64() * 4.0, 1.0 + random.f64() * 5.0))
                .filter(|_| random.u8(..5) == 0),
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
            Subject::Held => Some(ErrorKind::Teardown),
            Subject::FixedRelease | Subject::Gatekeeper | Subject::Overwriter => None,
            _ if !self.is_broken => None,
            Subject::Rival => Some(ErrorKind::Other),
            Subject::Webhook | Subject::Policy => Some(ErrorKind::Mismatch),
            Subject::Job | Subject::Pod | Subject::CronJob => Some(ErrorKind::Failed),
            Subject::Shared => Some(ErrorKind::Manifest),
            _ => Some(ErrorKind::Stuck),
        }
    }

    /// What that error must show.
    pub fn evidence(&self) -> Vec<String> {
        match self.subject {
            Subject::Shared => vec!["spec.size".to_owned()],
            Subject::Rival => vec![self.line()],
            Subject::Webhook | Subject::Policy => vec!["the server accepted".to_owned()],
            Subject::Held => vec!["held by finalizer example.com/held".to_owned()],
            _ => vec![format!("exit code {}", self.exit_code()), format!("| {}", self.line())],
        }
    }
}
