//! Turns for programs that listen on fixed ports of this machine.
//!
//! Programs of one name share a claim. One that finds its port in use gives that back, and waits to have it alone.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};

use crate::isolation::Claims;
use crate::state::TestState;
use crate::writing::turns::take_turn;
use crate::{Context, Error, ErrorKind, Result};

fn key(operator: &str) -> String {
    format!("the ports of operator {operator}")
}

/// Call it before the first start. Whatever listens on a port of its webhooks would be taken for the operator.
pub(super) async fn claim(
    test: &TestState,
    context: &Context,
    operator: &str,
    webhooks: &BTreeSet<u16>,
) -> Result {
    let session = &test.session;
    let mut claims = Claims::default();
    claims.names.extend(webhooks.iter().map(|port| (format!("port {port}"), session.sole_content())));
    if !session.turns.holds(&key(operator)) {
        claims.names.insert(key(operator), String::new());
    }
    take_turn(session, &test.api.under(context), claims).await?;
    match webhooks.iter().find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, **port)).is_err()) {
        Some(port) => Err(Error::new(
            ErrorKind::Usage,
            format!("port {port}, where the operator's webhooks are to be served, is in use"),
        )
        .advise("stop the program that listens there")),
        None => Ok(()),
    }
}

/// Whether a program that has exited with that output may do better after [`claim_alone`].
pub(super) fn was_in_the_way(test: &TestState, operator: &str, output: &str) -> bool {
    let is_shared = test.session.turns.content_of(&key(operator)).is_some_and(|content| content.is_empty());
    is_shared && output.to_lowercase().contains("address already in use")
}

pub(super) async fn claim_alone(test: &TestState, operator: &str) -> Result {
    let session = &test.session;
    session.turns.give_back(&[key(operator)])?;
    let claims = Claims { names: [(key(operator), session.sole_content())].into(), ..Claims::default() };
    take_turn(session, &test.api.under(&Context::new()), claims).await
}
