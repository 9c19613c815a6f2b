//! Waits for a turn.

use std::sync::Arc;

use crate::api::Api;
use crate::base::context::Clock;
use crate::base::names;
use crate::cleanup::dead_tests;
use crate::isolation::{Answer, Claims, Queueing, Role, TestId, TestSession};
use crate::{Cluster, Result};

/// Returns once the test has all of the claims, and no dead test has anything in force. It keeps them until it leaves.
pub(crate) async fn take_turn(session: &TestSession, api: &Api, claims: Claims) -> Result {
    let request = session.turns.request(claims);
    let mut queueing = Queueing::new(&session.turns, &api.context);
    let mut cleared = Vec::new();
    loop {
        match request.ask(&cleared)? {
            Answer::Granted => return Ok(()),
            Answer::Refused(why) => {
                queueing.announce(&why);
                queueing.off_the_clock(&format!("its turn: {why}"), queueing.pause()).await?;
            }
            Answer::DeadTests(dead) => {
                let api = queueing.api(api);
                let clearing = Box::pin(dead_tests::end_effects(&session.cluster, &api));
                queueing.off_the_clock("what a dead test has left to go", clearing).await??;
                cleared.extend(dead);
            }
        }
    }
}

/// A turn with no claims, which a session needs in order to begin: it waits while another test has the cluster to itself.
pub(crate) async fn enter(session: &TestSession, api: &Api) -> Result {
    take_turn(session, api, Claims::default()).await
}

/// The session of a call of `install`, which that test has made.
pub(crate) async fn enter_to_install(
    cluster: &Cluster,
    api: &Api,
    test_id: TestId,
    clock: Arc<Clock>,
) -> Result<Arc<TestSession>> {
    let name = format!("install.{}", names::random(8));
    let session = TestSession::new(cluster, test_id, clock, Role::Install, &name, None)?;
    enter(&session, api).await.map(|()| session)
}
