//! Keeps other tests' objects from an operator and from a test command, and their CRDs from the test's own clients too.

use serde_json::Value;

use super::message::{self, Asked, Reply};
use super::request::Request;
use super::{Caller, Proxy};
use crate::Result;
use crate::api::{Call, found, if_allowed};
use crate::isolation::Place;
use crate::timeline::Fields;

impl Proxy {
    fn hides_neighbours(&self, request: &Request) -> bool {
        match self.caller {
            Caller::Operator | Caller::Command => true,
            // A client that saw one would not install its own, and would lose the kind when that neighbour ends.
            Caller::Test | Caller::Helm { .. } => request.is_about_definitions(),
            Caller::OperatorOfWholeCluster => false,
        }
    }

    pub(crate) async fn place_of(&self, request: &Request) -> Result<Place> {
        match &request.namespace {
            Some(namespace) => self.traffic.visibility.place(&self.api(), namespace).await,
            None => Ok(Place::Common),
        }
    }

    /// Whether its reply may hold objects of other tests.
    pub(crate) async fn needs_sifting(&self, request: &Request) -> Result<bool> {
        let returns_objects = !request.is_write() && request.subresource.is_none();
        Ok(returns_objects && self.hides_neighbours(request) && self.place_of(request).await? != Place::Own)
    }

    /// With the test's own rights. `None` too if those do not suffice.
    pub(crate) async fn look_up(&self, url: String) -> Result<Option<Value>> {
        if_allowed(found(self.api().json(&Call::get(format!("get {url}"), url)).await))
    }

    pub(crate) async fn is_hidden(&self, request: &Request, object: &Value) -> Result<bool> {
        if request.is_about_definitions() {
            return Ok(!self
                .caller
                .finds(self.traffic.visibility.origin(&self.api(), object.clone()).await?));
        }
        Ok(self.hides_neighbours(request) && self.is_anothers(request, object).await?)
    }

    pub(crate) async fn is_anothers(&self, request: &Request, object: &Value) -> Result<bool> {
        self.traffic.visibility.is_hidden(&self.api(), &request.main_resource(), object).await
    }

    /// For a request whose reply cannot be sifted: a write, or a read of a subresource such as a log.
    pub(crate) async fn refusal_to_reach_neighbour(
        &self,
        request: &Request,
        asked: &Asked,
    ) -> Result<Option<Reply>> {
        if !self.hides_neighbours(request) || (!request.is_write() && request.subresource.is_none()) {
            return Ok(None);
        }
        let reaches = match (self.place_of(request).await?, &request.name) {
            (Place::Neighbours, _) => true,
            // It creates what the operator cannot see, and so waits for its turn.
            (Place::Common, _) if message::is_apply(asked) && request.subresource.is_none() => false,
            (Place::Common, Some(name)) => {
                let url = request.path_of(name);
                match if_allowed(
                    found(self.api().json(&Call::get(format!("get {url}"), url)).await).map(Some),
                )? {
                    Some(Some(object)) => self.is_hidden(request, &object).await?,
                    // By the time that the request arrived, a neighbour could have made one of that name.
                    Some(None) => {
                        self.caller.is_the_tests()
                            && matches!(request.verb, "delete" | "patch")
                            && !message::impersonates(asked.headers())
                    }
                    None => false,
                }
            }
            (Place::Common, None) if request.verb == "deletecollection" => {
                self.sift(request, &mut self.look_up(request.selection(&[])).await?.unwrap_or_default())
                    .await?
            }
            (Place::Own | Place::Absent, _) | (Place::Common, None) => false,
        };
        if !reaches {
            return Ok(None);
        }
        // Many a suite begins by deleting what its last run may have left.
        let is_absent_to_test = self.caller.is_the_tests() && request.name.is_some();
        if !request.is_write() || is_absent_to_test {
            return Ok(Some(not_found(request)));
        }
        let name = request.name.as_ref().map(|it| format!(" {it}")).unwrap_or_default();
        let namespace =
            request.namespace.as_ref().map(|it| format!(" in namespace {it}")).unwrap_or_default();
        let refusal = crate::base::text::line(&format!(
            "kindtest refused {request}{name}{namespace}, since that would change another test's object"
        ));
        self.warn(refusal.clone());
        Ok(Some(message::status(403, &refusal)))
    }

    /// Takes what is hidden out of a list or a table, and returns whether there was any.
    pub(crate) async fn sift(&self, request: &Request, list: &mut Value) -> Result<bool> {
        let field = if list["kind"] == "Table" { "rows" } else { "items" };
        let Some(Value::Array(entries)) = list.get_mut(field) else { return Ok(false) };
        let count = entries.len();
        for entry in std::mem::take(entries) {
            if !self.is_hidden(request, if field == "rows" { &entry["object"] } else { &entry }).await? {
                entries.push(entry);
            }
        }
        let has_hidden = entries.len() < count;
        list["metadata"].as_object_mut().map(|it| it.remove("remainingItemCount"));
        Ok(has_hidden)
    }

    /// The reply to a get or a list, without what is hidden.
    pub(crate) async fn sifted(&self, request: &Request, reply: Reply) -> message::Answered {
        let (reply, mut content) = message::read(reply).await?;
        let is_one_object = request.verb == "get" && content["kind"].text() != "Table";
        let has_hidden = if is_one_object {
            self.is_hidden(request, &content).await?
        } else {
            self.sift(request, &mut content).await?
        };
        Ok(match request.verb {
            "get" if has_hidden => not_found(request),
            "get" => reply,
            _ => message::with_body(reply, message::full(content.to_string())),
        })
    }
}

fn not_found(request: &Request) -> Reply {
    message::status(
        404,
        &format!("{} {:?} not found", request.main_resource(), request.name.as_deref().unwrap_or_default()),
    )
}
