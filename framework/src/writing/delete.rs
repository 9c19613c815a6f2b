//! A test's own deletes: its turn, and then the one delete path.

use super::outside;
use crate::Error;
use crate::ErrorKind;
use crate::cleanup::Deletion;
use crate::isolation::Name;
use crate::timeline::Object;
use crate::verdict::goal::Goal;
use crate::wait::Terms;
use crate::waiting::waiter;
use crate::waiting::{Subject, Waiter};
use crate::{Result, cleanup};

pub(crate) async fn delete(subject: &Subject, terms: &Terms, how: &Deletion) -> Result {
    await_turn(subject, terms).await?;
    cleanup::delete::delete(subject, terms, how).await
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

/// A selection names nothing. So outside the test's namespace, it may only delete what the test has made.
pub(crate) async fn check_is_own(subject: &Subject, terms: &Terms) -> Result {
    let Some(session) = &subject.scope.session else { return Ok(()) };
    if !session.is_outside(&subject.source(&terms.context).await?.collection) {
        return Ok(());
    }
    let object = waiter::latest(subject, terms).await?;
    let collection = &subject.source(&terms.context).await?.collection;
    let uid = session.journal().namespace_uid.clone();
    if object.is_owned_by(&uid) || session.is_in_own_namespace(&Name::of(collection, subject.name()))? {
        return Ok(());
    }
    let why = format!("the selection holds {}, which this test has not made", subject.label());
    Err(Error::new(ErrorKind::Usage, why).advise("narrow the selection, or delete that object by its name"))
}
