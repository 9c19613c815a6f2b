//! Which test a namespace belongs to, and the labels by which a selector can tell.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::names::ALPHABET;

/// How many characters of an id become labels. Two tests have the same four once in half a million times.
const MARKS: usize = 4;

/// A test, or one round of its crash test.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Party {
    /// One id, or for a child process those of all the tests of its ancestors.
    pub tests: Vec<String>,
    pub round: Option<String>,
}

impl Party {
    /// Whether they count as one test. Two rounds do not, but each does with the test that runs it.
    pub(super) fn is_kin(&self, other: &Self) -> bool {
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
    pub(super) fn may_see(&self, labels: &Value) -> bool {
        let is_a_rounds = labels["kindtest/round-1"].is_string();
        let mut own = self.labels().filter(|(key, _)| is_a_rounds || key.starts_with("kindtest/test"));
        (self.round.is_some() || !is_a_rounds) && own.all(|(key, mark)| labels[key] == mark.to_string())
    }

    /// Expressions that select its kin's namespaces, and those of no test.
    ///
    /// A selector has no "or". But `NotIn` also selects what lacks the label, and each label has so few values that
    /// all the others can be listed.
    pub(super) fn selector(&self) -> impl Iterator<Item = Value> {
        self.labels().map(|(key, mark)| {
            let others: Vec<_> = ALPHABET.iter().copied().map(char::from).filter(|it| *it != mark).collect();
            json!({"key": key, "operator": "NotIn", "values": others})
        })
    }

    /// Whether a namespace has such labels. Those of an earlier release have none.
    pub fn has_labelled(namespace: &Value) -> bool {
        namespace["metadata"]["labels"]["kindtest/test-1"].is_string()
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn party(ids: &str) -> Party {
        let (test, round) = ids.split_once('/').map_or((ids, None), |(test, round)| (test, Some(round)));
        Party { tests: vec![test.to_owned()], round: round.map(str::to_owned) }
    }

    #[rstest]
    fn a_selector_takes_exactly_its_kin_and_namespaces_of_no_test(
        #[values("bcdf", "bcdf/2222")] own: &str,
        #[values("", "bcdf", "bcdg", "ccdf", "bcdf/2222", "bcdf/2224", "bcdg/2222")] other: &str,
    ) {
        let labels: Value = party(other).labels().map(|(key, mark)| (key, mark.to_string())).collect();
        let selector = json!({"matchExpressions": party(own).selector().collect::<Value>()});
        let is_selected = crate::kinds::selects(&selector, &labels);
        assert_eq!(is_selected, other.is_empty() || party(own).is_kin(&party(other)));
    }
}
