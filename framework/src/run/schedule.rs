//! Several runs at once: the variants, and the rounds of a crash test.

use futures::{StreamExt, TryStreamExt, stream};

use crate::Result;

/// Returns the outputs in the order of the work. An error, which is no finding, ends the rest.
///
/// They share the caller's thread, since each namespace does its work on one of its own.
pub(super) async fn side_by_side<T>(
    at_once: usize,
    work: impl Iterator<Item = impl Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    let numbered =
        work.enumerate().map(|(index, run)| async move { Box::pin(run).await.map(|output| (index, output)) });
    let mut outputs: Vec<_> = stream::iter(numbered).buffer_unordered(at_once).try_collect().await?;
    outputs.sort_by_key(|(index, _)| *index);
    Ok(outputs.into_iter().map(|(_, output)| output).collect())
}
