//! A live test's namespace, or a call of `install`, as other tests on the cluster meet it.

use std::sync::{Arc, Mutex, OnceLock};

use serde_json::Value;

use super::claims::LockRecord;
use super::impact;
use super::journal::Journal;
use super::lock_table::LockTable;
use super::object::Name;
use super::stand_in::StandIns;
use super::test_id::TestId;
use super::turns::Turns;
use crate::api::Collection;
use crate::base::context::Clock;
use crate::base::names::{self, REAL};
use crate::base::sync::{Flag, locked};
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

pub(crate) struct TestSession {
    pub test_id: TestId,
    pub cluster: Cluster,
    /// For `install`, a name that no namespace has.
    pub namespace: String,
    pub role: Role,
    pub turns: Turns,
    /// Set for a simulated namespace.
    pub adaptation: OnceLock<Arc<Adaptation>>,
    /// Raised once the test has named an operator of its own.
    pub has_operator: Flag,
    pub stand_ins: StandIns,
    journal: Mutex<Journal>,
}

impl TestSession {
    /// Enters it in the lock table, with no turn yet.
    pub fn new(
        cluster: &Cluster,
        test_id: TestId,
        clock: Arc<Clock>,
        role: Role,
        namespace: &str,
        title: Option<&str>,
    ) -> Result<Arc<Self>> {
        let record = LockRecord {
            cluster: cluster.name().to_owned(),
            namespace: namespace.to_owned(),
            title: title.map(str::to_owned),
            test_id: test_id.clone(),
            ..LockRecord::default()
        };
        Ok(Arc::new(Self {
            test_id,
            cluster: cluster.clone(),
            namespace: namespace.to_owned(),
            role,
            turns: Turns::new(cluster.folder(), clock, record)?,
            adaptation: OnceLock::new(),
            has_operator: Flag::default(),
            stand_ins: StandIns::default(),
            journal: Mutex::default(),
        }))
    }

    /// Call it with the test's namespace, as the server has created it.
    pub fn begin(&self, namespace: &Value) {
        *self.journal() = Journal::of(namespace);
    }

    /// A change made through this is not written to the journal's file.
    pub fn journal(&self) -> std::sync::MutexGuard<'_, Journal> {
        locked(&self.journal)
    }

    pub fn write_journal(&self, change: impl FnOnce(&mut Journal)) -> Result {
        if self.role == Role::Install {
            return Ok(());
        }
        let mut journal = locked(&self.journal);
        change(&mut journal);
        if journal.is_empty() {
            return Ok(());
        }
        journal.write(self.cluster.folder(), &self.namespace)
    }

    /// The namespaces that kindtest has made for this test.
    pub fn own_namespaces(&self) -> Result<Vec<String>> {
        Ok(self.own_records()?.into_iter().map(|record| record.namespace).collect())
    }

    pub(super) fn own_records(&self) -> Result<Vec<LockRecord>> {
        let folder = self.cluster.folder();
        let mut records = LockTable::take(folder)?.records(folder)?;
        records.retain(|record| record.cluster == folder.name && record.test_id.is_same_test(&self.test_id));
        Ok(records)
    }

    /// Whether the collection lies outside the test's namespace.
    pub fn is_outside(&self, collection: &Collection) -> bool {
        collection.namespace.as_ref() != Some(&self.namespace)
    }

    /// Whether it is in a namespace that the test has made, where all is its own doing.
    pub fn is_in_own_namespace(&self, name: &Name) -> Result<bool> {
        let is_namespace = name.kind.name == "Namespace";
        let Some(namespace) = name.namespace.as_ref().or(is_namespace.then_some(&name.name)) else {
            return Ok(false);
        };
        let key = Name::of(&Collection::of("Namespace", ""), namespace).key();
        let has_made_it =
            locked(&self.journal).objects.get(&key).is_some_and(|it| it.uid.is_some() || it.is_by_helm);
        Ok(*namespace == self.namespace
            || (has_made_it && !is_namespace)
            || self.own_namespaces()?.contains(namespace))
    }

    /// A digest of content that no other test has, so that a claim with it is shared with none.
    pub fn sole_content(&self) -> String {
        names::fingerprint(serde_json::json!(self.test_id))
    }

    /// Whether the object is not to be written: it is set aside, or an operator stands in for it.
    pub fn leaves_out(&self, body: &Value) -> bool {
        self.stand_ins.replace(body) || self.adaptation.get().is_some_and(|it| it.leaves_out(body))
    }

    /// Makes the changes that keep an object from other tests, and those that simulated pods call for. Returns whether there
    /// were any.
    pub fn adapt(&self, body: &mut Value) -> bool {
        let is_set_aside = self.stand_ins.set_aside(body);
        let is_adapted = self.adaptation.get().is_some_and(|it| it.adapt(body)) || is_set_aside;
        if Kind::of(body) == kinds::daemonset::DAEMONSET && self.cluster.is_simulating() && !is_adapted {
            // Its controller would make a pod for each simulated node, and those would stay pending.
            let Some(pod) = body.pointer_mut("/spec/template/spec").filter(|it| it.is_object()) else {
                return false;
            };
            json_patch::merge(pod, &serde_json::json!({"nodeSelector": {REAL.0: REAL.1}}));
            return true;
        }
        let has_neighbours =
            self.role == Role::Test || (self.role == Role::ExclusiveTest && self.test_id.round.is_some());
        (has_neighbours && impact::confine(body, &self.test_id, &self.namespace)) || is_adapted
    }
}

impl Drop for TestSession {
    /// A test that never got its namespace has left nothing, and neither has `install`.
    fn drop(&mut self) {
        if self.journal().namespace_uid.is_empty() {
            self.turns.leave();
        }
    }
}
