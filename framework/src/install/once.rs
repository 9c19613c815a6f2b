//! A user's own set-up, done once across all test processes.

use std::panic::Location;

use serde::Serialize;

use crate::base::names;
use crate::cluster::Test;
use crate::host::lock::{self, Access};
use crate::isolation::{Claims, TestId};
use crate::writing::turns;
use crate::{Cluster, Context, Result};

impl Cluster {
    /// Runs `setup` unless it has succeeded on this cluster with this `key` and `input`, and returns
    /// whether it ran. Other callers with the key wait meanwhile. It has no deadline of its own:
    /// [`Context::run`] gives it one.
    ///
    /// # Errors
    /// That of `setup`, which is then tried again by the next caller.
    #[track_caller]
    pub fn once<I: Serialize, S, F>(
        &self,
        key: &str,
        input: I,
        setup: S,
    ) -> impl Future<Output = Result<bool>> + use<I, S, F>
    where
        S: FnOnce(kube::Client) -> F,
        F: Future<Output = Result>,
    {
        let (cluster, key, location, test) =
            (self.clone(), key.to_owned(), Location::caller(), Test::current());
        let input = serde_json::to_value(input).map(names::fingerprint);
        let run = async move {
            let _alone = Box::pin(cluster.await_other_callers(&key, &test)).await?;
            let setup = async { setup(cluster.client()?).await };
            cluster.unless_done(&Context::new(), &key, input?, setup).await
        };
        let run = Box::pin(run);
        async move { run.await.map_err(|error| error.at(location)) }
    }

    /// Another caller's set-up may need a turn on the cluster. So this test counts as waiting meanwhile, which gives that
    /// turn, and it goes on only when that is over.
    async fn await_other_callers(&self, key: &str, test: &Test) -> Result<std::fs::File> {
        let path = self.folder().lock(&format!("once-{}", &names::fingerprint(key.into())[..20]));
        if let Some(lock) = lock::try_acquire(&path, Access::Exclusive)? {
            return Ok(lock);
        }
        let context = Context::new();
        let (api, test_id) = (self.api(&context)?, TestId { tests: test.ids(), round: None });
        let session = turns::enter_to_install(self, &api, test_id, test.clock.clone()).await?;
        let waiting = session.turns.request(Claims::default());
        waiting.stand()?;
        let lock =
            lock::acquire(&context, &format!("another test to set up {key:?}"), &path, Access::Exclusive)
                .await?;
        turns::enter(&session, &api).await.map(|()| lock)
    }
}
