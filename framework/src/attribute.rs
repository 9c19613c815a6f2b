//! What the code that `#[kindtest::test]` generates needs.

use std::fmt::Debug;

pub use tokio;

use crate::namespace::Deferral;

#[diagnostic::on_unimplemented(message = "a test must return `()` or a `Result`")]
pub trait Returned {
    fn failure(&self) -> Option<String> {
        None
    }
}

impl Returned for () {}

impl<T, E: Debug> Returned for Result<T, E> {
    fn failure(&self) -> Option<String> {
        self.as_ref().err().map(|error| format!("{error:?}"))
    }
}

pub async fn judged<R: Returned, F: Future<Output = R>>(body: F) -> R {
    let deferral = Deferral::begin();
    let returned = Box::pin(body).await;
    deferral.conclude(returned.failure().as_deref());
    returned
}
