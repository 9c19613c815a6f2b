//! Who has to wait for whom. These rules are pure: they see only what each record holds and wants.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::test_id::TestId;

/// A newcomer lets an earlier waiter go first for this long, and for as long again as that had been waiting. There is a
/// limit since the waiter may be waiting for a test that waits for the newcomer in its own code, which nobody here can see.
const COURTESY: Duration = Duration::from_mins(1);

/// Something that tests use without naming it, and that one test can change for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum SharedResource {
    /// Every test uses this.
    Cluster,
    /// Namespaces that kindtest did not make for a test, such as `default`. A confined interceptor still sees them.
    OtherNamespaces,
    /// The roles `view`, `edit` and `admin`, to which other roles can add.
    AggregatedRoles,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claims {
    /// The keys of objects, each with a digest of its content. Those with the same digest share it.
    pub names: BTreeMap<String, String>,
    /// Each with the key of an object that changes it.
    pub changes: BTreeMap<SharedResource, String>,
    pub uses: BTreeSet<SharedResource>,
    /// The keys of objects that it refers to, and must not find just because another test has made them.
    pub refers_to: BTreeSet<String>,
    /// The namespaces of no test that it has objects in.
    #[serde(default)]
    pub visits: BTreeSet<String>,
    /// Such namespaces, each with the key of an object that changes what is allowed there.
    #[serde(default)]
    pub alters: BTreeSet<(String, String)>,
}

impl Claims {
    /// The whole cluster, because of that object.
    pub fn to_cluster(key: String) -> Self {
        Self { changes: [(SharedResource::Cluster, key)].into(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, more: &Self) {
        self.names.extend(more.names.clone());
        self.changes.extend(more.changes.clone());
        self.uses.extend(&more.uses);
        self.refers_to.extend(more.refers_to.clone());
        self.visits.extend(more.visits.clone());
        self.alters.extend(more.alters.clone());
    }

    /// The object by which a test with these claims would change the result of one with the other's.
    fn disturbs(&self, other: &Self) -> Option<&String> {
        let is_used = |it: &SharedResource| *it == SharedResource::Cluster || other.uses.contains(it);
        let is_met = |(namespace, key): &&(String, String)| {
            other.visits.contains(namespace) && !other.names.contains_key(key)
        };
        let altering = || self.alters.iter().find(is_met).map(|(_, key)| key);
        self.changes
            .iter()
            .find_map(|(resource, object)| is_used(resource).then_some(object))
            .or_else(altering)
    }

    /// The names to which the other gives another content.
    fn disputed<'a>(&'a self, other: &Self) -> impl Iterator<Item = (&'a String, &'a String)> {
        self.names.iter().filter(|(key, content)| other.names.get(*key).is_some_and(|it| it != *content))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Want {
    pub since: SystemTime,
    /// Empty for a test that wants only to start.
    pub claims: Claims,
}

/// What one namespace of a live test holds and wants.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LockRecord {
    pub cluster: String,
    pub namespace: String,
    /// That of its test. A call of `install` has none.
    pub title: Option<String>,
    #[serde(rename = "party")]
    pub test_id: TestId,
    pub holds: Claims,
    pub wants: Vec<Want>,
    /// The labels of the installed objects that it has named, or has in a manifest of its own.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub supplied: BTreeSet<String>,
    /// It has not looked for its turn for a while, as after Ctrl-Z. That says nothing of one that wants none.
    #[serde(skip)]
    pub is_stopped: bool,
}

impl LockRecord {
    /// Such as `test db::migrates (namespace migrates-x7k2b9)`.
    pub fn describe(&self) -> String {
        match &self.title {
            Some(title) => format!("test {title} (namespace {})", self.namespace),
            None => "a call of `install`".to_owned(),
        }
    }
}

/// Another test that is in the way, and the object that is the reason.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Obstacle<'a> {
    pub record: &'a LockRecord,
    pub object: &'a String,
    pub why: Why,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Why {
    TheyHaveIt,
    ItWouldDisturbThem,
    TheyAskedFirst,
}

impl fmt::Display for Obstacle<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (test, object) = (self.record.describe(), self.object);
        match self.why {
            Why::TheyHaveIt => write!(out, "{test} has {object}"),
            Why::ItWouldDisturbThem => write!(out, "{object} would disturb {test}"),
            Why::TheyAskedFirst => write!(out, "{test} has asked first, for {object}"),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Decision<'a> {
    Go,
    Wait(Obstacle<'a>),
    /// That test waits for this one, perhaps through others, because of the second object.
    Deadlock(Obstacle<'a>, &'a String),
}

/// The lock records of all live tests, on all clusters.
pub(crate) struct Locks<'a>(pub &'a [LockRecord]);

impl<'a> Locks<'a> {
    pub fn decide(&self, own: &'a LockRecord, want: &'a Want, now: SystemTime) -> Decision<'a> {
        let obstacles = self.obstacles(own, want);
        for obstacle in &obstacles {
            if let Some(object) = self.waits_for(obstacle.record, &own.test_id, &mut Vec::new()) {
                return Decision::Deadlock(*obstacle, object);
            }
        }
        let obstacle = obstacles.first().copied().or_else(|| self.earlier_waiter(own, want, now));
        obstacle.map_or(Decision::Go, Decision::Wait)
    }

    fn same_test(&self, record: &'a LockRecord) -> impl Iterator<Item = &'a LockRecord> + use<'a> {
        self.0.iter().filter(|it| it.test_id.is_same_test(&record.test_id))
    }

    fn neighbours(&self, own: &'a LockRecord) -> impl Iterator<Item = &'a LockRecord> + use<'a> {
        self.0.iter().filter(|it| it.cluster == own.cluster && !it.test_id.is_same_test(&own.test_id))
    }

    /// The other tests on the cluster that keep `own` from getting what it wants, each with one reason.
    fn obstacles(&self, own: &'a LockRecord, want: &'a Want) -> Vec<Obstacle<'a>> {
        let on_cluster = self.same_test(own).filter(|record| record.cluster == own.cluster);
        let ours: Vec<_> = on_cluster.map(|record| &record.holds).chain([&want.claims]).collect();
        let mut all_of_ours = Claims::default();
        for claims in &ours {
            all_of_ours.add(claims);
        }
        let in_the_way = |other: &'a LockRecord| {
            if let Some(object) = self.they_block_us(other, &want.claims, &all_of_ours) {
                return Some(Obstacle { record: other, object, why: Why::TheyHaveIt });
            }
            let object = self.we_would_disturb_them(other, &want.claims, &ours)?;
            Some(Obstacle { record: other, object, why: Why::ItWouldDisturbThem })
        };
        self.neighbours(own).filter_map(in_the_way).collect()
    }

    /// An object of theirs that has a name which we want, that we must not find, or that changes our result.
    fn they_block_us(&self, other: &'a LockRecord, wanted: &'a Claims, ours: &Claims) -> Option<&'a String> {
        // Tests that share an object and make the same change to it go on together.
        let is_agreed = |key: &String, content: &String| {
            let mut their_wants = self.same_test(other).flat_map(|record| &record.wants);
            their_wants.any(|want| want.claims.names.get(key) == Some(content))
        };
        let disputed = wanted.disputed(&other.holds).find(|(key, content)| !is_agreed(key, content));
        let is_only_theirs =
            |key: &&String| other.holds.names.contains_key(*key) && !ours.names.contains_key(*key);
        (disputed.map(|(key, _)| key))
            .or_else(|| wanted.refers_to.iter().find(is_only_theirs))
            .or_else(|| other.holds.disturbs(ours))
    }

    /// An object of ours that would change their result, or that they refer to and must not find.
    fn we_would_disturb_them(
        &self,
        other: &'a LockRecord,
        wanted: &'a Claims,
        ours: &[&'a Claims],
    ) -> Option<&'a String> {
        // A test that is itself waiting for a turn is not disturbed, or two such tests would wait for each other.
        if self.same_test(other).any(|record| !record.wants.is_empty()) {
            return None;
        }
        let is_missing_for_them = |key: &&String| {
            other.holds.refers_to.contains(*key)
                && !self.same_test(other).any(|record| record.holds.names.contains_key(*key))
        };
        let disturbing = ours.iter().find_map(|claims| claims.disturbs(&other.holds));
        disturbing.or_else(|| wanted.names.keys().find(is_missing_for_them))
    }

    /// The object because of which that record's test waits for `test_id`, directly or through others.
    fn waits_for(
        &self,
        record: &'a LockRecord,
        test_id: &TestId,
        visited: &mut Vec<&'a TestId>,
    ) -> Option<&'a String> {
        if visited.contains(&&record.test_id) {
            return None;
        }
        visited.push(&record.test_id);
        let mut obstacles = self
            .same_test(record)
            .flat_map(|waiter| waiter.wants.iter().flat_map(|want| self.obstacles(waiter, want)));
        obstacles.find_map(|it| {
            if it.record.test_id.is_same_test(test_id) {
                Some(it.object)
            } else {
                self.waits_for(it.record, test_id, visited)
            }
        })
    }

    /// Without this, a stream of tests that get on with each other would keep a waiter out for ever. A test does not give
    /// way to one that is waiting for it, or that has been stopped.
    fn earlier_waiter(&self, own: &'a LockRecord, want: &'a Want, now: SystemTime) -> Option<Obstacle<'a>> {
        let waited = now.duration_since(want.since).unwrap_or_default();
        let must_give_way = |earlier: &&Want| {
            want.since
                .duration_since(earlier.since)
                .is_ok_and(|lead| !lead.is_zero() && waited <= COURTESY + lead)
        };
        let is_starting = want.claims.is_empty() && self.same_test(own).count() == 1;
        self.neighbours(own).filter(|other| !other.is_stopped).find_map(|other| {
            let mut earlier = other.wants.iter().filter(must_give_way);
            let object = earlier.find_map(|Want { claims, .. }| {
                let cluster = claims.changes.get(&SharedResource::Cluster).filter(|_| is_starting);
                cluster.or_else(|| claims.disputed(&want.claims).next().map(|(key, _)| key))
            })?;
            let is_waiting_for_us = self.waits_for(other, &own.test_id, &mut Vec::new()).is_some();
            (!is_waiting_for_us).then_some(Obstacle { record: other, object, why: Why::TheyAskedFirst })
        })
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    /// `x=1` is a name with a content, `?x` a reference, `!cluster` and `!others` are changes, and `others` is a use.
    fn claims(text: &str) -> Claims {
        let mut claims = Claims::default();
        for word in text.split_whitespace() {
            match (word, word.split_once('=')) {
                (_, Some((key, content))) => drop(claims.names.insert(key.into(), content.into())),
                ("!cluster", _) => drop(claims.changes.insert(SharedResource::Cluster, "api".into())),
                ("!others", _) => drop(claims.changes.insert(SharedResource::OtherNamespaces, "hook".into())),
                ("others", _) => drop(claims.uses.insert(SharedResource::OtherNamespaces)),
                _ => drop(claims.refers_to.insert(word[1..].into())),
            }
        }
        claims
    }

    /// Each record is `TEST[/ROUND][@CLUSTER]: HOLDS [> WANTS]`, in the order of their arrival. The last one asks.
    fn decide(records: &[&str], waited: Duration) -> String {
        let record = |(text, second): (&&str, u64)| {
            let (who, rest) = text.split_once(':').unwrap();
            let (who, cluster) = who.split_once('@').unwrap_or((who, "one"));
            let (test, round) =
                who.split_once('/').map_or((who, None), |(test, round)| (test, Some(round.into())));
            let (holds, wants) =
                rest.split_once('>').map_or((rest, None), |(holds, wants)| (holds, Some(wants)));
            let since = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            LockRecord {
                cluster: cluster.into(),
                namespace: who.into(),
                is_stopped: who == "stopped",
                test_id: TestId { tests: vec![test.into()], round },
                holds: claims(holds),
                wants: wants.map(|it| Want { since, claims: claims(it) }).into_iter().collect(),
                ..LockRecord::default()
            }
        };
        let records: Vec<_> = records.iter().zip(0..).map(record).collect();
        let own = records.last().unwrap();
        match Locks(&records).decide(own, &own.wants[0], own.wants[0].since + waited) {
            Decision::Go => "go".to_owned(),
            Decision::Wait(it) => format!("wait for {} of {}", it.object, it.record.namespace),
            Decision::Deadlock(it, object) => {
                format!("deadlock on {} of {} and {object}", it.object, it.record.namespace)
            }
        }
    }

    #[rstest]
    #[case::same_content(&["a: x=1", "b: > x=1"], "go")]
    #[case::other_content(&["a: x=1", "b: > x=2"], "wait for x of a")]
    #[case::another_cluster(&["a@two: x=1 !cluster", "b: > x=2"], "go")]
    #[case::the_same_test(&["a: x=1", "a: > x=2 !cluster"], "go")]
    #[case::another_round(&["a/1: x=1", "a/2: > x=2"], "wait for x of a/1")]
    #[case::a_round_and_its_test(&["a: x=1", "a/1: > x=2 !cluster"], "go")]
    #[case::the_same_change(&["a: x=1 > x=2", "b: x=1 > x=2"], "go")]
    #[case::two_changes(&["a: x=1 > x=2", "b: x=1 > x=3"], "deadlock on x of a and x")]
    #[case::opposite_orders(&["a: x=1 > y=1", "b: y=2 > x=2"], "deadlock on x of a and y")]
    #[case::a_circle(&["a: x=1 > y=1", "b: y=2 > z=2", "c: z=3 > x=3"], "deadlock on x of a and z")]
    #[case::a_chain(&["a: x=1 > y=1", "b: y=2", "c: z=3 > x=3"], "wait for x of a")]
    #[case::a_reference(&["a: x=1", "b: > ?x"], "wait for x of a")]
    #[case::a_reference_to_its_own(&["a: x=1", "b: x=1 > ?x"], "go")]
    #[case::an_earlier_reference(&["a: ?x", "b: > x=1"], "wait for x of a")]
    #[case::one_that_has_been_met(&["a: ?x x=1", "b: > x=1"], "go")]
    #[case::one_that_both_are_about_to_meet(&["a: ?x > x=1", "b: ?x > x=1"], "go")]
    #[case::a_running_test(&["a:", "b: > !cluster"], "wait for api of a")]
    #[case::a_waiting_test(&["a: > !cluster", "b: > !cluster"], "go")]
    #[case::one_that_waits_elsewhere(&["a:", "a@two: > !cluster", "b@two:", "b: > !cluster"], "go")]
    #[case::one_that_waits_for_its_name(&["a: > x=2", "b: x=1 > !cluster"], "go")]
    #[case::a_taken_cluster(&["a: !cluster", "b: >"], "wait for api of a")]
    #[case::a_taken_cluster_and_a_name(&["a: !cluster > x=1", "b: x=2 > !cluster"], "deadlock on api of a and x")]
    #[case::a_confined_interceptor(&["a: !others", "b: > x=1 !others"], "go")]
    #[case::which_sees_other_namespaces(&["a: !others", "b: > others"], "wait for hook of a")]
    #[case::which_are_in_use(&["a: others", "b: > !others"], "wait for hook of a")]
    #[case::a_newcomer(&["a:", "b: > !cluster", "c: >"], "wait for api of b")]
    #[case::a_second_namespace(&["a:", "b: > !cluster", "a: >"], "go")]
    #[case::a_later_sharer(&["a: x=1", "b: > x=2", "c: > x=1"], "wait for x of b")]
    #[case::one_that_holds_something_else(&["a: x=1", "b: > x=2", "c: y=1 > x=1"], "wait for x of b")]
    #[case::one_that_is_waited_for(&["a: x=1", "b: > x=2 y=2", "c: y=1 > x=1"], "go")]
    #[case::a_stopped_waiter(&["a:", "stopped: > !cluster", "c: >"], "go")]
    fn who_waits_for_whom(#[case] records: &[&str], #[case] expected: &str) {
        assert_eq!(decide(records, Duration::ZERO), expected);
    }

    #[test]
    fn a_newcomer_gives_way_only_for_a_while() {
        assert_eq!(decide(&["a:", "b: > !cluster", "c: >"], COURTESY * 2), "go");
    }
}
