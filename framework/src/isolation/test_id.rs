//! Which test a namespace belongs to, and the labels by which a selector can tell.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::names::{ALPHABET, ROUND};

/// How many characters of an id become labels. Two tests have the same four once in half a million times.
const MARKS: usize = 4;

/// A test, or one of several runs within it: a round of its crash test, or the run for one file of values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TestId {
    /// One id, or for a child process those of all the tests of its ancestors.
    pub tests: Vec<String>,
    pub round: Option<String>,
}

impl TestId {
    /// Whether they count as one test. Two rounds do not, but each does with the test that runs it.
    pub(crate) fn is_same_test(&self, other: &Self) -> bool {
        self.tests.iter().any(|test| other.tests.contains(test))
            && (self.round.is_none() || other.round.is_none() || self.round == other.round)
    }

    /// The labels of its namespaces: one for each of the first characters of its ids.
    pub fn labels(&self) -> impl Iterator<Item = (String, char)> {
        let ids = [("test", self.tests.first()), ("round", self.round.as_ref())];
        ids.into_iter().flat_map(|(what, id)| {
            id.map_or("", String::as_str)
                .chars()
                .take(MARKS)
                .zip(1..)
                .map(move |(mark, place)| (format!("kindtest/{what}-{place}"), mark))
        })
    }

    /// Whether its operators may see the test's namespace that has these labels. A round sees that of the test which runs
    /// it, but that test's operator must not do the round's work.
    pub fn may_see(&self, labels: &Value) -> bool {
        let is_shown = |(key, mark): (String, char)| labels[key] == mark.to_string();
        let is_of_a_round = labels[ROUND].is_string();
        if is_of_a_round {
            self.round.is_some() && self.labels().all(is_shown)
        } else {
            self.labels().filter(|(key, _)| key.starts_with("kindtest/test")).all(is_shown)
        }
    }

    /// Expressions that select the namespaces of the same test, and those of no test.
    ///
    /// A selector has no "or". But `NotIn` also selects what lacks the label, and each label has so few values that
    /// all the others can be listed.
    pub(crate) fn selector(&self) -> impl Iterator<Item = Value> {
        self.labels().map(|(key, mark)| {
            let others: Vec<_> = ALPHABET.iter().copied().map(char::from).filter(|it| *it != mark).collect();
            json!({"key": key, "operator": "NotIn", "values": others})
        })
    }

    /// Whether a namespace has such labels. One that was kept before there were journals has none.
    pub fn is_on(namespace: &Value) -> bool {
        namespace["metadata"]["labels"]["kindtest/test-1"].is_string()
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn test_id(ids: &str) -> TestId {
        let (test, round) = ids.split_once('/').map_or((ids, None), |(test, round)| (test, Some(round)));
        TestId { tests: vec![test.to_owned()], round: round.map(str::to_owned) }
    }

    #[rstest]
    fn a_selector_takes_exactly_its_own_test_and_namespaces_of_no_test(
        #[values("bcdf", "bcdf/2222")] own: &str,
        #[values("", "bcdf", "bcdg", "ccdf", "bcdf/2222", "bcdf/2224", "bcdg/2222")] other: &str,
    ) {
        let labels: Value = test_id(other).labels().map(|(key, mark)| (key, mark.to_string())).collect();
        let selector = json!({"matchExpressions": test_id(own).selector().collect::<Value>()});
        let is_selected = crate::kinds::selects(&selector, &labels);
        assert_eq!(is_selected, other.is_empty() || test_id(own).is_same_test(&test_id(other)));
    }
}
