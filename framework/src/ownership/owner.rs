//! A live test's namespace, or a call of `install`, as the owner of what it writes outside.

use std::sync::{Arc, Mutex, OnceLock};

use serde_json::Value;

use super::claims::{Claims, Seat};
use super::estate::{self, Estate};
use super::journal::Journal;
use super::party::Party;
use super::reach;
use super::seats::{Floor, SeatFile};
use super::stand_in::StandIn;
use crate::api::Api;
use crate::base::context::Clock;
use crate::base::names::{self, REAL};
use crate::base::sync::{Flag, locked};
use crate::manifest::Document;
use crate::simulation::Adaptation;
use crate::timeline::Kind;
use crate::{Cluster, Result, kinds};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Test,
    /// A test that has had the cluster to itself from its start.
    ExclusiveTest,
    /// What it writes is for all tests, and stays.
    Install,
}

pub(crate) struct Owner {
    pub party: Party,
    /// It stands still while this waits for its turn.
    pub clock: Arc<Clock>,
    /// Set for a simulated namespace.
    pub adaptation: OnceLock<Arc<Adaptation>>,
    /// Raised once the test has named an operator of its own.
    pub has_operator: Flag,
    pub(super) stand_ins: Mutex<Vec<Arc<StandIn>>>,
    pub(super) cluster: Cluster,
    /// For `install`, a name that no namespace has.
    pub(super) namespace: String,
    pub(super) role: Role,
    pub(super) seat: Mutex<Seat>,
    /// `None` once it has left.
    pub(super) file: Mutex<Option<SeatFile>>,
    pub(super) journal: Mutex<Journal>,
}

impl Owner {
    /// Takes a seat on the cluster. Returns once no other test has the cluster to itself, and no dead one has anything
    /// in force.
    pub async fn enter(
        cluster: &Cluster,
        api: &Api,
        party: Party,
        clock: Arc<Clock>,
        role: Role,
        namespace: &str,
        title: Option<&str>,
    ) -> Result<Arc<Self>> {
        let (cluster, namespace) = (cluster.clone(), namespace.to_owned());
        let seat = Seat {
            cluster: cluster.name().to_owned(),
            namespace: namespace.clone(),
            title: title.map(str::to_owned),
            party: party.clone(),
            ..Seat::default()
        };
        let file = Mutex::new(Some(SeatFile::create(cluster.folder(), &namespace)?));
        let this = Arc::new(Self {
            party,
            clock,
            adaptation: OnceLock::new(),
            has_operator: Flag::default(),
            stand_ins: Mutex::default(),
            cluster,
            namespace,
            role,
            seat: Mutex::new(seat),
            file,
            journal: Mutex::default(),
        });
        this.take_turn(api, Claims::default()).await.map(|()| this)
    }

    pub async fn for_install(
        cluster: &Cluster,
        api: &Api,
        party: Party,
        clock: Arc<Clock>,
    ) -> Result<Arc<Self>> {
        Self::enter(cluster, api, party, clock, Role::Install, &format!("install.{}", names::random(8)), None)
            .await
    }

    /// Call it with the test's namespace, as the server has created it.
    pub fn begin(&self, namespace: &Value) {
        *locked(&self.journal) = Journal::of(namespace);
    }

    /// What it has outside its namespace, as of now.
    pub fn estate(&self) -> Estate {
        Estate::new(&self.cluster, &self.namespace, locked(&self.journal).clone())
    }

    /// Gives up its turns. Unless it is disarmed, the next test on the cluster sees to that first.
    pub fn leave(&self, is_disarmed: bool) {
        if let Some(file) = locked(&self.file).take().filter(|_| is_disarmed) {
            file.remove();
        }
    }

    pub(super) fn write_journal(&self, change: impl FnOnce(&mut Journal)) -> Result {
        if self.role == Role::Install {
            return Ok(());
        }
        let mut journal = locked(&self.journal);
        change(&mut journal);
        if journal.objects.is_empty() && journal.undo.is_empty() {
            return Ok(());
        }
        journal.write(self.cluster.folder(), &self.namespace)
    }

    /// The hooks that Helm has stored become the test's own. Their names may differ from those of its preview.
    pub async fn add_hooks(&self, api: &Api, hooks: &[Document]) -> Result {
        let names = estate::names_outside(api, &self.namespace, hooks).await;
        self.write_journal(|journal| journal.add_hooks(names.into_iter()))
    }

    /// The namespaces that kindtest has made for this test.
    pub(super) fn own_namespaces(&self) -> Result<Vec<String>> {
        let folder = self.cluster.folder();
        let seats = Floor::take(folder)?.seats(folder)?.into_iter();
        Ok(seats
            .filter(|it| it.cluster == folder.name && it.party.is_kin(&self.party))
            .map(|it| it.namespace)
            .collect())
    }

    /// Whether the object is not to be written: it is set aside, or an operator stands in for it.
    pub fn leaves_out(&self, body: &Value) -> bool {
        self.has_stand_in_for(body) || self.adaptation.get().is_some_and(|it| it.leaves_out(body))
    }

    /// Makes the changes that keep an object from other tests, and those that played pods call for. Returns whether there
    /// were any.
    pub fn adapt(&self, body: &mut Value) -> bool {
        let is_adapted = self.adaptation.get().is_some_and(|it| it.adapt(body));
        if Kind::of(body) == kinds::daemonset::DAEMONSET && self.cluster.is_simulating() && !is_adapted {
            // Its controller would make a pod for each simulated node, and those would stay pending.
            let Some(pod) = body.pointer_mut("/spec/template/spec").filter(|it| it.is_object()) else {
                return false;
            };
            json_patch::merge(pod, &serde_json::json!({"nodeSelector": {REAL.0: REAL.1}}));
            return true;
        }
        let has_neighbours =
            self.role == Role::Test || (self.role == Role::ExclusiveTest && self.party.round.is_some());
        (has_neighbours && reach::confine(body, &self.party, &self.namespace)) || is_adapted
    }
}

impl Drop for Owner {
    /// A test that never got its namespace has left nothing, and neither has `install`.
    fn drop(&mut self) {
        let has_begun = !locked(&self.journal).namespace_uid.is_empty();
        self.leave(!has_begun);
    }
}
