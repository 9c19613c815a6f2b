//! The thread behind a namespace. With its own runtime and client, it records and tears down on
//! any tokio flavour, while the test blocks, and while it panics.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread::JoinHandle;

use futures::FutureExt;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::conclusion::{self, Ending};
use super::environment::Environment;
use super::options::Options;
use super::sweep;
use crate::base::text::secrets::Secrets;
use crate::host::{descriptors, on_own_thread, panics, signals};
use crate::{Context, Error, ErrorKind, Result};

/// Ends the thread, and waits for it, when dropped.
pub(super) struct Thread {
    set_up: Context,
    end: Option<oneshot::Sender<Ending>>,
    outcome: Option<oneshot::Receiver<Result>>,
    handle: Option<JoinHandle<()>>,
    /// It may wait for the test's result when it is dropped.
    pub can_defer: bool,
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
            thread.ask_to_end(Ending::returned(failure));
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
        ready: impl FnOnce(Result<Arc<Environment>>) + Send + 'static,
    ) -> Result<Self> {
        panics::listen();
        descriptors::raise_limit();
        let ((end, ending), (done, outcome)) = (oneshot::channel(), oneshot::channel());
        let (set_up, name) = (context.child(), options.namespace());
        let span = tracing::info_span!("namespace", name);
        let life = Arc::<Secrets>::default().over(live(options, name, set_up.clone(), ready, ending));
        let handle = on_own_thread(life.instrument(span), |outcome| drop(done.send(outcome)))?;
        Ok(Self { set_up, end: Some(end), outcome: Some(outcome), handle: Some(handle), can_defer: false })
    }

    fn ask_to_end(&mut self, ending: Ending) {
        self.set_up.cancel();
        if let Some(end) = self.end.take() {
            drop(end.send(ending));
        }
    }

    pub async fn close(&mut self, ending: Ending) -> Result {
        self.ask_to_end(ending);
        let Some(outcome) = &mut self.outcome else { return Ok(()) };
        let outcome = outcome.await;
        self.outcome = None;
        outcome.unwrap_or_else(|_| Err(cut_short())).map_err(Error::noticed)
    }
}

fn cut_short() -> Error {
    Error::new(ErrorKind::Teardown, "teardown panicked").advise("run `kindtest sweep`")
}

impl Drop for Thread {
    fn drop(&mut self) {
        if self.can_defer && self.end.is_some() && !std::thread::panicking() && Deferral::is_under_way() {
            let (end, outcome, handle) = (self.end.take(), self.outcome.take(), self.handle.take());
            let later = Self { set_up: self.set_up.clone(), end, outcome, handle, can_defer: false };
            return DEFERRED.with_borrow_mut(|threads| threads.get_or_insert_default().push(later));
        }
        self.ask_to_end(Ending::of_this_thread(true));
        drop(self.handle.take().map(JoinHandle::join));
        let Some(Err(error)) =
            self.outcome.take().map(|mut it| it.try_recv().unwrap_or_else(|_| Err(cut_short())))
        else {
            return;
        };
        // A second panic would abort the whole test binary.
        if std::thread::panicking() {
            eprintln!("{error}");
            return;
        }
        // The panic takes the place of any error that the test is returning.
        for unhandled in crate::base::error::Unhandled::on_this_thread() {
            eprintln!("Error: {unhandled}");
        }
        panic!("{error}");
    }
}

async fn live(
    options: Options,
    name: String,
    set_up: Context,
    ready: impl FnOnce(Result<Arc<Environment>>),
    ending: oneshot::Receiver<Ending>,
) -> Result {
    let (environment, lock, _guard) = match Box::pin(Environment::open(options, name, &set_up)).await {
        Ok(opened) => opened,
        Err(error) => {
            ready(Err(error));
            return Ok(());
        }
    };
    tracing::info!("ready");
    let (sweep, swept) = (
        sweep::abandoned(environment.cluster.clone(), environment.scope.api.clone()),
        environment.toolbox.swept.clone(),
    );
    let sweeping = tokio::spawn(sweep.map(move |()| swept.cancel()).in_current_span().boxed());
    ready(Ok(environment.clone()));
    let ending = tokio::select! {
        ending = ending => ending.unwrap_or_default(),
        () = signals::received() => Ending::by_signal(),
    };
    let outcome = Box::pin(conclusion::conclude(&environment, ending, lock)).await;
    tokio::select! {
        _ = sweeping => {}
        () = signals::received() => {}
    }
    outcome
}
