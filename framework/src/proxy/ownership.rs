//! Makes a write outside the test's namespaces the test's own: what it creates is removed, and what it changes is put back.

use std::error::Error;

use http::StatusCode;
use serde_json::Value;
use tower::BoxError;

use super::message::{self, Answered, Asked, Reply, plain};
use super::reads::whole_items;
use super::request::Request;
use super::{Life, Proxy};
use crate::Context;
use crate::api::{Api, Collection};
use crate::isolation::{Journal, Located, Place};
use crate::timeline::{Fields, Kind, Object};
use crate::writing::of_clients;

/// What a write may do outside the test's namespaces.
pub(super) enum Effect {
    None,
    Creation(Collection),
    /// In a namespace that the test has made. It goes with that, and needs no turn.
    CreationInside,
    /// With the object as it was before the test's first change.
    Change(Located),
}

impl Proxy {
    /// Takes the turn that the write needs, enters it in the journal, and adapts it to a simulation. The inner error is the
    /// reply to a write that cannot have its turn.
    pub(super) async fn prepare(
        &self,
        request: &Request,
        asked: &mut Asked,
        life: &Life,
    ) -> Result<Result<Effect, Reply>, BoxError> {
        if request.is_about_events() {
            return Ok(Ok(Effect::None));
        }
        let preparing = life.ended.run_until_cancelled(Box::pin(self.prepare_in_its_place(request, asked)));
        let prepared = self.test.tasks.stopped.run_until_cancelled(preparing).await.flatten();
        match prepared
            .ok_or("the test or its operator has ended")?
            .map_err(<dyn Error + Send + Sync>::downcast::<crate::Error>)
        {
            Ok(effect) => Ok(Ok(effect)),
            Err(Ok(error)) => {
                let refusal = format!("kindtest refused {request}: {}", error.headline());
                self.warn(refusal.clone());
                Ok(Err(message::status(503, &refusal)))
            }
            Err(Err(broken)) => Err(broken),
        }
    }

    /// Completes the journal with what the write has done, and returns the reply.
    pub(super) async fn account_for(&self, request: &Request, effect: Effect, reply: Reply) -> Answered {
        let session = &self.test.session;
        let is_new = reply.status() == StatusCode::CREATED && request.subresource.is_none();
        let is_to_be_followed = reply.status().is_success() && request.workload_kind().is_some();
        let (reply, object) =
            if is_new || is_to_be_followed { message::read(reply).await? } else { (reply, Value::Null) };
        if reply.status().is_success() {
            self.follow(request, &object);
        }
        match effect {
            Effect::Creation(collection) if is_new => {
                let (is_disturbing, made) =
                    (of_clients::is_disturbing(&object), Located { collection, object });
                session.write_journal(|journal| journal.add_from_client(&made, true, is_disturbing))?;
                if request.main_resource() == "namespaces" {
                    self.adopt(&made.object);
                }
            }
            Effect::CreationInside if is_new && Kind::of(&object).group() == request.group => {
                session.journal().add_from_client(&located(request, object), true, false);
            }
            Effect::Change(before) if reply.status().is_success() => {
                if let Some(after) = self.look_up(request.path_of(before.name())).await? {
                    of_clients::note_change(session, &before, part(request), &after)?;
                }
            }
            _ => {}
        }
        Ok(reply)
    }

    async fn prepare_in_its_place(&self, request: &Request, asked: &mut Asked) -> Result<Effect, BoxError> {
        Box::pin(self.prepare_custom_resource(request, asked)).await?;
        let place = self.place_of(request).await?;
        if place == Place::Common {
            Box::pin(self.simulate_where_it_goes(request)).await?;
        }
        Box::pin(self.adapt(request, asked)).await?;
        let is_made = |namespace| self.test.further_namespaces.made(namespace).is_some();
        match place {
            Place::Common => Box::pin(self.prepare_outside(request, asked)).await,
            Place::Own if request.namespace.as_deref().is_some_and(is_made) => Ok(Effect::CreationInside),
            _ => Ok(Effect::None),
        }
    }

    async fn prepare_custom_resource(&self, request: &Request, asked: &Asked) -> crate::Result {
        let may_create =
            request.subresource.is_none() && (request.verb == "create" || message::is_apply(asked));
        let Some(kind) = request.custom_kind().filter(|_| may_create && self.caller.is_the_tests()) else {
            return Ok(());
        };
        if self.traffic.has_asked_for_definition(request) {
            return Ok(());
        }
        let _one_at_a_time = self.traffic.claiming.lock().await;
        let kind = Collection::new(kind, &request.plural, None);
        of_clients::before_custom_resource(&self.test.session, &self.patient_api(), &kind).await
    }

    async fn prepare_outside(&self, request: &Request, asked: &Asked) -> Result<Effect, BoxError> {
        let existing = match (request.verb, &request.name) {
            ("deletecollection", _) => {
                let list = self.look_up(request.selection(&[])).await?.unwrap_or_default();
                for object in whole_items(&list) {
                    self.prepare_deletion(request, object).await?;
                }
                return Ok(Effect::None);
            }
            ("create", Some(_)) => return Ok(Effect::None),
            (_, Some(name)) => self.look_up(request.path_of(name)).await?,
            (_, None) => None,
        };
        match existing {
            Some(object) if request.verb == "delete" => self.prepare_deletion(request, object).await,
            // To the operator, that name is free.
            Some(object) if self.is_hidden(request, &object).await? => self.claim(request, object).await,
            Some(object) => self.prepare_change(request, asked, object).await,
            None if request.verb == "delete" || request.subresource.is_some() => Ok(Effect::None),
            None => self.prepare_creation(request, asked).await,
        }
    }

    async fn prepare_creation(&self, request: &Request, asked: &Asked) -> Result<Effect, BoxError> {
        match self.dry_run(&plain(asked)).await? {
            (201, object) if !is_named_by_server(request, &object) => self.claim(request, object).await,
            (201, object) => Ok(Effect::Creation(located(request, object).collection)),
            (409, status) => match self.look_up(request.path_of(status["details"]["name"].text())).await? {
                Some(existing) if self.is_anothers(request, &existing).await? => {
                    self.claim(request, existing).await
                }
                // It may go before the write arrives.
                Some(existing) => Ok(Effect::Creation(located(request, existing).collection)),
                None => match self.dry_run(&plain(asked)).await? {
                    (201, object) => self.claim(request, object).await,
                    _ => Ok(Effect::None),
                },
            },
            _ => Ok(Effect::None),
        }
    }

    pub(super) async fn await_turn_on_namespace(
        &self,
        request: &Request,
        name: &str,
    ) -> Result<(), BoxError> {
        match self.look_up(request.path_of(name)).await? {
            Some(existing) if self.is_anothers(request, &existing).await? => {
                self.claim(request, existing).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Takes the turn on its name, and hides that from other tests before it exists.
    async fn claim(&self, request: &Request, object: Value) -> Result<Effect, BoxError> {
        let (session, wanted) = (&self.test.session, located(request, object));
        let _one_at_a_time = self.traffic.claiming.lock().await;
        Box::pin(of_clients::before_creation(session, &self.patient_api(), &wanted)).await?;
        let made = |journal: &Journal| journal.objects.get(&wanted.key()).and_then(|entry| entry.uid.clone());
        let made_so_far = made(&session.journal());
        // One that is there now is the test's own, has been installed meanwhile, or is left by a test that is over.
        let is_free = match self.look_up(request.path_of(wanted.name())).await? {
            Some(existing) => {
                Box::pin(of_clients::clear_if_left(session, &self.patient_api(), located(request, existing)))
                    .await?
            }
            None => true,
        };
        if is_free {
            let is_disturbing = of_clients::is_disturbing(&wanted.object);
            session.write_journal(|journal| {
                // Another request may have made it since that look, and what is not on record as made is not removed.
                if made(journal) == made_so_far {
                    journal.add_from_client(&wanted, false, is_disturbing);
                }
            })?;
        }
        Ok(Effect::Creation(wanted.collection))
    }

    async fn prepare_change(
        &self,
        request: &Request,
        asked: &Asked,
        object: Value,
    ) -> Result<Effect, BoxError> {
        let (session, found) = (&self.test.session, located(request, object));
        if of_clients::is_own(session, &found)? {
            return Ok(Effect::None);
        }
        let (200, foreseen) = self.dry_run(&plain(asked)).await? else { return Ok(Effect::None) };
        let mut originals = self.traffic.claiming.lock().await;
        let (api, key) = (self.patient_api(), format!("{}{}", found.key(), part(request)));
        let Some(present) =
            of_clients::before_change(session, &api, &found, part(request), &foreseen).await?
        else {
            return Ok(Effect::None);
        };
        let before = originals.entry(key).or_insert(present).clone();
        // The reply of a subresource such as `scale` is of another kind.
        if foreseen["kind"] == before.object["kind"] {
            of_clients::note_change(session, &before, part(request), &foreseen)?;
        }
        Ok(Effect::Change(before))
    }

    async fn prepare_deletion(&self, request: &Request, object: Value) -> Result<Effect, BoxError> {
        let _one_at_a_time = self.traffic.claiming.lock().await;
        of_clients::before_deletion(&self.test.session, &self.patient_api(), &located(request, object))
            .await?;
        Ok(Effect::None)
    }

    /// A wait for a turn has no deadline.
    pub(super) fn patient_api(&self) -> Api {
        self.test.api.under(&Context::new())
    }
}

fn located(request: &Request, object: Value) -> Located {
    Located {
        collection: Collection::new(Kind::of(&object), &request.plural, request.namespace.as_deref()),
        object,
    }
}

/// The part of the object that it writes, as the journal names that.
fn part(request: &Request) -> &'static str {
    if request.subresource.as_deref() == Some("status") { "/status" } else { "" }
}

/// A namespace has been given its name by now.
fn is_named_by_server(request: &Request, object: &Value) -> bool {
    !object["metadata"]["generateName"].text().is_empty() && request.main_resource() != "namespaces"
}
