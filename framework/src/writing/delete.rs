//! A test's own deletes: its turn, and then the one delete path.

use super::outside;
use crate::verdict::goal::Goal;
use crate::wait::Terms;
use crate::waiting::{Subject, Waiter};
use crate::{Result, cleanup};

pub(crate) async fn delete(subject: &Subject, terms: &Terms) -> Result {
    await_turn(subject, terms).await?;
    cleanup::delete::delete(subject, terms).await
}

pub(crate) async fn delete_gracefully(subject: &Subject, terms: &Terms) -> Result {
    await_turn(subject, terms).await?;
    cleanup::delete::delete_gracefully(subject, terms).await
}

async fn await_turn(subject: &Subject, terms: &Terms) -> Result {
    let Some(session) = &subject.scope.session else { return Ok(()) };
    let collection = &subject.source(&terms.context).await?.collection;
    if !session.is_outside(collection) {
        return Ok(());
    }
    // The handle must know its object first, since another test may replace that meanwhile.
    Waiter::new(subject, terms, Goal::present("to be deleted")).read(|_, _| ()).await?;
    let api = subject.scope.api.under(&terms.context);
    Box::pin(outside::before_delete(session, &api, collection, subject.name())).await
}
