//! What is installed stays on a warm cluster. A test that has not named it must fare as on a new one.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::object::Name;
use super::session::TestSession;
use crate::base::sync::locked;
use crate::cluster::Installed;
use crate::timeline::Kind;
use crate::{Cluster, Error, ErrorKind, Result};

/// Every cluster has them, though a manifest may list them.
const BUILT_IN: [&str; 3] = ["namespace default", "namespace kube-system", "namespace kube-public"];

/// Clusters, each with the label of an object that `Cluster::install` has named for all tests of this process.
static NAMED_FOR_PROCESS: Mutex<BTreeSet<(String, String)>> = Mutex::new(BTreeSet::new());

pub(crate) fn name_for_process(cluster: &Cluster, labels: impl Iterator<Item = String>) {
    locked(&NAMED_FOR_PROCESS).extend(labels.map(|label| (cluster.name().to_owned(), label)));
}

/// What turns are taken on, so that none is installed under a test that does without it.
pub(crate) fn operator_key(group: &str) -> String {
    format!("an installed operator of {group}")
}

fn has_named(session: &TestSession, name: &Name) -> Result<bool> {
    let label = name.kind.label(&name.name);
    if BUILT_IN.contains(&&*label)
        || locked(&NAMED_FOR_PROCESS).contains(&(session.cluster.name().to_owned(), label.clone()))
    {
        return Ok(true);
    }
    let records = session.own_records()?;
    Ok(records
        .iter()
        .any(|record| record.supplied.contains(&label) || record.holds.names.contains_key(&name.key())))
}

/// Takes an object that exists, and that the test depends on.
pub(crate) fn check_named(session: &TestSession, name: &Name) -> Result {
    let label = name.kind.label(&name.name);
    let is_installed = Installed::all(session.cluster.folder())
        .any(|install| install.has(&label, name.namespace.as_deref()));
    if !is_installed || has_named(session, name)? {
        return Ok(());
    }
    Err(not_named(&label))
}

pub(crate) fn not_named(what: &str) -> Error {
    Error::new(ErrorKind::Usage, format!("this test needs {what}, which is there only from an install that it has not named"))
        .detail("on a new cluster it would fail")
        .advise("name that install in this test too, with `ns.install`, `ns.install_chart` or --install; it is not applied twice")
}

/// The workloads and webhooks of the installed operators of that API group, if the test has not named them. `None` if
/// it has named every such operator, and there is one.
pub(crate) fn unnamed_operators(session: &TestSession, group: &str) -> Result<Option<Vec<Name>>> {
    let (mut unnamed, mut has_named_one) = (Vec::new(), false);
    for install in Installed::all(session.cluster.folder()) {
        for part in install
            .operator
            .iter()
            .filter(|operator| operator.groups.contains(group))
            .flat_map(|operator| &operator.parts)
        {
            let kind = Kind::of(part);
            let text = |field: &str| part["metadata"][field].as_str().map(str::to_owned);
            let name = Name { kind, namespace: text("namespace"), name: text("name").unwrap_or_default() };
            if has_named(session, &name)? {
                has_named_one = true;
            } else {
                unnamed.push(name);
            }
        }
    }
    Ok((!unnamed.is_empty() || !has_named_one).then_some(unnamed))
}
