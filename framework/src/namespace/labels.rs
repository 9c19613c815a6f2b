//! The labels by which kindtest knows its namespaces.

pub(super) const MANAGED: (&str, &str) = ("app.kubernetes.io/managed-by", "kindtest");
/// Its value is the id of the state folder, which tells one user's namespaces from another's.
pub(super) const OWNER: &str = "kindtest/owner";
pub(super) const KEPT: &str = "kindtest/kept";
