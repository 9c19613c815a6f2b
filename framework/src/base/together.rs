//! Runs futures side by side, within one task.
//!
//! The combinators of `futures` are compiled anew for each place that calls them. Here all work has one
//! type, so they are compiled once, which a user's clean build feels.

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::Result;

/// For `at_once`: no limit.
pub(crate) const ALL: usize = usize::MAX;

/// Runs all of the work, `at_once` at a time, and returns the outputs in its order.
pub(crate) fn all<'a, T: Send + 'a>(
    at_once: usize,
    work: impl IntoIterator<Item = impl Future<Output = T> + Send + 'a>,
) -> BoxFuture<'a, Vec<T>> {
    let infallible = work.into_iter().map(|future| async { Ok(future.await) });
    Box::pin(try_all(at_once, infallible).map(Result::unwrap_or_default))
}

/// As `all`, but the first error to occur ends the rest.
pub(crate) fn try_all<'a, T: Send + 'a>(
    at_once: usize,
    work: impl IntoIterator<Item = impl Future<Output = Result<T>> + Send + 'a>,
) -> BoxFuture<'a, Result<Vec<T>>> {
    let mut boxed: Vec<BoxFuture<'a, Result<T>>> = Vec::new();
    for future in work {
        boxed.push(Box::pin(future));
    }
    Box::pin(gather(at_once, boxed))
}

async fn gather<T: Send>(at_once: usize, work: Vec<BoxFuture<'_, Result<T>>>) -> Result<Vec<T>> {
    let mut outputs = Vec::new();
    outputs.resize_with(work.len(), || None);
    let mut steps: Vec<BoxFuture<'_, Result>> = Vec::new();
    for (future, output) in work.into_iter().zip(&mut outputs) {
        steps.push(Box::pin(async { future.await.map(|it| *output = Some(it)) }));
    }
    run(at_once, steps).await?;
    Ok(outputs.into_iter().map_while(|it| it).collect())
}

fn run(at_once: usize, steps: Vec<BoxFuture<'_, Result>>) -> BoxFuture<'_, Result> {
    Box::pin(stream::iter(steps).buffer_unordered(at_once).try_collect())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::{Error, ErrorKind};

    #[tokio::test(start_paused = true)]
    async fn outputs_keep_their_order_and_no_more_than_the_limit_run() {
        let work = async |seconds| {
            sleep(Duration::from_secs(seconds)).await;
            seconds
        };
        for (at_once, took) in [(ALL, 3), (2, 4), (1, 6)] {
            let began = Instant::now();
            assert_eq!(all(at_once, [2, 1, 3].map(work)).await, [2, 1, 3]);
            assert_eq!(began.elapsed().as_secs(), took);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_of_many_fails_them_all_at_once() {
        let work = async |number| {
            if number == 99 {
                return Err(Error::new(ErrorKind::Failed, "the last"));
            }
            sleep(Duration::from_mins(1)).await;
            Ok(())
        };
        let began = Instant::now();
        assert_eq!(try_all(ALL, (0..100).map(work)).await.unwrap_err().headline(), "the last");
        assert_eq!(began.elapsed(), Duration::ZERO);
    }
}
