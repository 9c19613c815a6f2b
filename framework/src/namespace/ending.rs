//! How a test has ended.

use crate::Error;
use crate::host::panics::{self, Panic};

pub(crate) enum Ending {
    Passed,
    /// With a panic, with errors, or with both.
    Failed {
        panic: Option<Panic>,
        errors: Vec<Error>,
    },
    /// It has called `close` while it holds these errors. It goes on, so they may be expected.
    Undecided(Vec<Error>),
    Signal,
}

impl Ending {
    /// `Drop` cannot see a return value. But an error that is alive by then is on its way out of the test.
    pub fn guessed(errors: Vec<Error>) -> Self {
        let panic = std::thread::panicking().then(panics::last);
        if panic.is_none() && errors.is_empty() { Self::Passed } else { Self::Failed { panic, errors } }
    }

    /// The test has returned an error that reads as `text`, and holds those of kindtest's.
    pub fn returned(text: &str, errors: Vec<Error>) -> Self {
        // One that came from kube or the system explains nothing, so it is treated as a panic is.
        if errors.iter().any(Error::has_advice) {
            Self::Failed { panic: None, errors }
        } else {
            Self::Failed { panic: Some(Panic::returned(text.to_owned())), errors: Vec::new() }
        }
    }

    pub fn errors(&self) -> &[Error] {
        match self {
            Self::Failed { errors, .. } | Self::Undecided(errors) => errors,
            Self::Passed | Self::Signal => &[],
        }
    }

    pub fn panic(&self) -> Option<&Panic> {
        if let Self::Failed { panic, .. } = self { panic.as_ref() } else { None }
    }

    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Passed | Self::Undecided(_))
    }
}
