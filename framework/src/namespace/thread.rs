//! The thread behind a namespace. With its own runtime and client, it records and tears down on
//! any tokio flavour, while the test blocks, and while it panics.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread::JoinHandle;

use futures::FutureExt;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::conclusion::{self, Concluded};
use super::ending::Ending;
use super::options::{Options, ResultSource};
use super::setup::{self, Opened};
use crate::base::error::Unhandled;
use crate::base::text::secrets::Secrets;
use crate::cleanup::sweep;
use crate::host::{descriptors, on_own_thread, panics, signals};
use crate::operator::Operators;
use crate::state::TestState;
use crate::{Context, Error, ErrorKind, Result};

/// Ends the thread, and waits for it, when dropped.
pub(super) struct Thread {
    set_up: Context,
    end: Option<oneshot::Sender<Ending>>,
    outcome: Option<oneshot::Receiver<Concluded>>,
    handle: Option<JoinHandle<()>>,
    /// It is going to be told the test's result.
    pub is_judged: bool,
    /// Set once the test has its namespace.
    pub test: Option<Arc<TestState>>,
}

thread_local! {
    /// The namespaces that the test on this thread has dropped, if it runs under the attribute.
    static DEFERRED: RefCell<Option<Vec<Thread>>> = const { RefCell::new(None) };
}

/// While this lives, a namespace that is dropped on this thread waits for the test's result.
pub(crate) struct Deferral(());

#[cfg_attr(not(feature = "macros"), expect(dead_code))]
impl Deferral {
    pub fn begin() -> Self {
        DEFERRED.set(Some(Vec::new()));
        Self(())
    }

    pub fn is_under_way() -> bool {
        DEFERRED.with_borrow(Option::is_some)
    }

    /// `failure` is the error that the test returns.
    pub fn conclude(self, failure: Option<&str>) {
        let mut threads = DEFERRED.take().unwrap_or_default();
        for thread in &mut threads {
            let ending = failure.map_or(Ending::Passed, |text| Ending::returned(text, thread.live_errors()));
            thread.ask_to_end(ending);
        }
        drop((threads, self));
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        drop(DEFERRED.take());
    }
}

impl Thread {
    pub fn start(
        options: Options,
        context: &Context,
        ready: impl FnOnce(Result<Arc<Operators>>) + Send + 'static,
    ) -> Result<Self> {
        panics::listen();
        descriptors::raise_limit();
        let ((end, ending), (done, outcome)) = (oneshot::channel(), oneshot::channel());
        let (set_up, name) = (context.child(), options.namespace());
        let is_judged = options.result_source != ResultSource::Nobody;
        let span = tracing::info_span!("namespace", name);
        let life = Arc::<Secrets>::default().over(live(options, name, set_up.clone(), ready, ending));
        let handle = on_own_thread(life.instrument(span), |outcome| drop(done.send(outcome)))?;
        Ok(Self {
            set_up,
            end: Some(end),
            outcome: Some(outcome),
            handle: Some(handle),
            is_judged,
            test: None,
        })
    }

    fn ask_to_end(&mut self, ending: Ending) {
        self.set_up.cancel();
        if let Some(end) = self.end.take() {
            drop(end.send(ending));
        }
    }

    /// Those of this thread, and those of the test's waits on any.
    pub fn live_errors(&self) -> Vec<Error> {
        self.test.iter().fold(Unhandled::on_this_thread(), |errors, test| test.live_errors(errors))
    }

    pub async fn close(&mut self, ending: Ending) -> Concluded {
        self.ask_to_end(ending);
        let Some(outcome) = &mut self.outcome else { return Concluded { outcome: Ok(()), report: None } };
        let Concluded { outcome, report } = outcome.await.unwrap_or_else(|_| cut_short());
        self.outcome = None;
        Concluded { outcome: outcome.map_err(Error::noticed), report }
    }
}

fn cut_short() -> Concluded {
    let error = Error::new(ErrorKind::Teardown, "teardown panicked").advise("run `kindtest sweep`");
    Concluded { outcome: Err(error), report: None }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if self.test.is_some() && self.end.is_some() && !std::thread::panicking() && Deferral::is_under_way()
        {
            let (end, outcome, handle) = (self.end.take(), self.outcome.take(), self.handle.take());
            let later = Self {
                set_up: self.set_up.clone(),
                end,
                outcome,
                handle,
                is_judged: true,
                test: self.test.take(),
            };
            return DEFERRED.with_borrow_mut(|threads| threads.get_or_insert_default().push(later));
        }
        self.ask_to_end(Ending::guessed(self.live_errors()));
        drop(self.handle.take().map(JoinHandle::join));
        let Some(Err(error)) =
            self.outcome.take().map(|mut done| done.try_recv().unwrap_or_else(|_| cut_short()).outcome)
        else {
            return;
        };
        // A second panic would abort the whole test binary.
        if std::thread::panicking() {
            eprintln!("{error}");
            return;
        }
        // The panic takes the place of any error that the test is returning.
        for unhandled in Unhandled::on_this_thread() {
            eprintln!("Error: {unhandled}");
        }
        panic!("{error}");
    }
}

async fn live(
    options: Options,
    name: String,
    set_up: Context,
    ready: impl FnOnce(Result<Arc<Operators>>),
    ending: oneshot::Receiver<Ending>,
) -> Concluded {
    let Opened { test, admission, lock, signals: _held, reservation: _reserved } =
        match setup::open(&options, &name, &set_up).await {
            Ok(opened) => opened,
            Err(error) => {
                ready(Err(error));
                return Concluded { outcome: Ok(()), report: None };
            }
        };
    tracing::info!("ready");
    let operators = Operators::new(&test);
    let sweep = async move {
        sweep::abandoned(test.cluster().clone(), test.api.clone()).await;
        test.swept.cancel();
    };
    let sweeping = tokio::spawn(sweep.in_current_span().boxed());
    ready(Ok(operators.clone()));
    let ending = tokio::select! {
        ending = ending => ending.unwrap_or(Ending::Passed),
        () = signals::received() => Ending::Signal,
    };
    let concluded = Box::pin(conclusion::conclude(&options, &operators, admission, lock, ending)).await;
    tokio::select! {
        _ = sweeping => {}
        () = signals::received() => {}
    }
    concluded
}
