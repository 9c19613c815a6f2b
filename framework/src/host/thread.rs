//! Threads that have a runtime of their own.

/// Runs a future on a new thread, with its own runtime and the caller's `tracing` subscriber. `then` gets
/// the output once the runtime is gone.
pub(crate) fn on_own_thread<T>(
    future: impl Future<Output = T> + Send + 'static,
    then: impl FnOnce(T) + Send + 'static,
) -> std::io::Result<std::thread::JoinHandle<()>> {
    let subscriber = tracing::dispatcher::get_default(Clone::clone);
    let runtime = Runtime(Some(tokio::runtime::Builder::new_current_thread().enable_all().build()?));
    std::thread::Builder::new().name("kindtest".to_owned()).stack_size(8 << 20).spawn(move || {
        // Setting "none" here would switch call sites off for a subscriber that a later test installs.
        let is_set = !subscriber.is::<tracing::subscriber::NoSubscriber>();
        let _subscribed = is_set.then(|| tracing::dispatcher::set_default(&subscriber));
        let output = runtime.0.as_ref().map(|runtime| runtime.block_on(Box::pin(future)));
        drop(runtime);
        if let Some(output) = output {
            then(output);
        }
    })
}

/// Unlike tokio's own, it can be dropped inside another runtime, and waits for no blocking task.
struct Runtime(Option<tokio::runtime::Runtime>);

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
