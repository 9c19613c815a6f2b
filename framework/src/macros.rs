//! The attribute `#[kindtest::macros::test]`. It is in no prelude, where it would make `#[test]` ambiguous.

use std::fmt::Debug;

/// Takes the place of `#[tokio::test]`, with the same arguments, with or without rstest.
///
/// The test's namespaces then learn its real result. Any error that it returns gets the summary, the report
/// and the kept namespace that a panic gets, and an error that it expected gets none. To that end, a namespace
/// that is dropped on the test's thread is torn down only when the test returns; `close` does so at once.
///
/// ```no_run
/// use kindtest::prelude::*;
///
/// #[rstest::rstest]
/// #[kindtest::macros::test]
/// async fn the_port_is_a_number(ns: TestNamespace) -> Result<(), Box<dyn std::error::Error>> {
///     let port: u16 = ns.services().named("api").get("/port").await?.text().parse()?;
///     assert_ne!(port, 0);
///     Ok(())
/// }
/// # fn main() {}
/// ```
pub use kindtest_macros::test;
#[doc(hidden)]
pub use tokio as __tokio;

use crate::namespace::Deferral;

#[doc(hidden)]
#[diagnostic::on_unimplemented(message = "a test must return `()` or a `Result`")]
pub trait __Returned {
    fn failure(&self) -> Option<String> {
        None
    }
}

impl __Returned for () {}

impl<T, E: Debug> __Returned for Result<T, E> {
    fn failure(&self) -> Option<String> {
        self.as_ref().err().map(|error| format!("{error:?}"))
    }
}

#[doc(hidden)]
pub async fn __judged<R: __Returned, F: Future<Output = R>>(body: F) -> R {
    let deferral = Deferral::begin();
    let returned = Box::pin(body).await;
    deferral.conclude(returned.failure().as_deref());
    returned
}
