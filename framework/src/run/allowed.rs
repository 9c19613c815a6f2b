//! What `--allow` accepts, though it is known to be broken.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::base::sync::locked;
use crate::{Error, ErrorKind, Result};

/// As kubectl has them.
const SHORT_KINDS: [(&str, &str); 9] = [
    ("cj", "cronjob"),
    ("cm", "configmap"),
    ("crd", "customresourcedefinition"),
    ("deploy", "deployment"),
    ("ds", "daemonset"),
    ("ns", "namespace"),
    ("pvc", "persistentvolumeclaim"),
    ("sts", "statefulset"),
    ("svc", "service"),
];

#[derive(Default)]
pub(super) struct Allowed {
    /// Such as `service/front`, or `service/front-*`.
    patterns: Vec<String>,
    used: Mutex<BTreeSet<String>>,
}

impl Allowed {
    pub fn new(patterns: &[String]) -> Self {
        Self {
            patterns: patterns.iter().map(|pattern| spelled_out(&pattern.to_lowercase())).collect(),
            used: Mutex::default(),
        }
    }

    pub fn check(patterns: &[String]) -> Result {
        let is_valid = |pattern: &&String| {
            pattern.split_once('/').is_some_and(|(kind, name)| {
                !kind.is_empty()
                    && !name.is_empty()
                    && !kind.contains('*')
                    && !name.trim_end_matches('*').contains(['/', '*'])
            })
        };
        match patterns.iter().find(|pattern| !is_valid(pattern)) {
            Some(pattern) => Err(Error::new(
                ErrorKind::Usage,
                format!(
                    "--allow takes KIND/NAME, such as service/front or service/front-*, and not {pattern:?}"
                ),
            )),
            None => Ok(()),
        }
    }

    /// Takes a label, such as `service front`.
    pub fn covers(&self, label: &str) -> bool {
        let pattern = self.pattern_for(label);
        locked(&self.used).extend(pattern.cloned());
        pattern.is_some()
    }

    /// For an object that is not known to be broken yet.
    pub fn pattern_for(&self, label: &str) -> Option<&String> {
        let wanted = argument_for(label);
        self.patterns.iter().find(|pattern| {
            pattern.strip_suffix('*').map_or(**pattern == wanted, |start| wanted.starts_with(start))
        })
    }

    pub fn unused(&self) -> Vec<String> {
        self.patterns.iter().filter(|pattern| !locked(&self.used).contains(*pattern)).cloned().collect()
    }
}

fn spelled_out(pattern: &str) -> String {
    let (kind, name) = pattern.split_once('/').unwrap_or_default();
    let long = SHORT_KINDS.iter().find(|(short, _)| *short == kind).map_or(kind, |(_, long)| long);
    format!("{long}/{name}")
}

/// What `--allow` takes for the object with that label.
pub(super) fn argument_for(label: &str) -> String {
    label.replacen(' ', "/", 1).to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case("Service/front", true)]
    #[case("svc/fr*", true)]
    #[case("service/fr", false)]
    #[case("deployment/front", false)]
    fn a_pattern_covers(#[case] pattern: &str, #[case] covers: bool) {
        let allowed = Allowed::new(&[pattern.to_owned()]);
        assert_eq!((allowed.covers("service front"), allowed.unused().is_empty()), (covers, covers));
    }

    #[rstest::rstest]
    fn a_bad_pattern_is_refused(
        #[values("front", "/front", "service/", "*/*", "service/a*b", "a/b/c")] pattern: &str,
    ) {
        assert!(Allowed::check(&[pattern.to_owned()]).is_err());
    }
}
