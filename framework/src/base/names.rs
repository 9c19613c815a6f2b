//! Names and digests that Kubernetes accepts.

use std::fmt::Write;

use ring::digest::{Digest, SHA256};
use serde_json::Value;

/// The first of the labels that only the namespace of a round has.
pub(crate) const ROUND: &str = "kindtest/round-1";
/// The label of simulated namespaces and nodes, and the taint of the latter.
pub(crate) const SIMULATED: &str = "kindtest/simulated";
/// The label of the real nodes in a cluster that takes simulated ones.
pub(crate) const REAL: (&str, &str) = ("kindtest/real", "true");
/// Its value is the id of the state folder, which tells one user's namespaces from another's.
pub(crate) const OWNER: &str = "kindtest/owner";
pub(crate) const KEPT: &str = "kindtest/kept";
/// An annotation on an object that a test has made, and that `install` has taken over since.
pub(crate) const INSTALLED: &str = "kindtest/installed";
/// A label on what uses a webhook that a test serves. Its value is the test's namespace.
pub(crate) const WEBHOOKS_OF: &str = "kindtest/webhooks-of";
/// A label on the dry runs by which kindtest sees that a webhook or a policy is in force.
pub(crate) const CANARY: &str = "kindtest/canary";
/// The annotation that makes an object a hook of Helm's, and lists its events.
pub(crate) const HELM_HOOK: &str = "helm.sh/hook";
/// The annotation that Helm gives each object of a release, but no hook.
pub(crate) const HELM_NAMESPACE: &str = "meta.helm.sh/release-namespace";
pub(crate) const MANAGED: (&str, &str) = ("app.kubernetes.io/managed-by", "kindtest");

/// At most `longest` characters of `text`, as a DNS label or empty.
pub(crate) fn slug(text: &str, longest: usize) -> String {
    let words =
        text.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut slug = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    slug.truncate(longest);
    slug.trim_end_matches('-').to_owned()
}

/// The API server's own, which spells no words.
pub(crate) const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

pub(crate) fn random(length: usize) -> String {
    // A test may have seeded fastrand's own generator.
    let seed = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
    let mut generator = fastrand::Rng::with_seed(seed);
    (0..length).map(|_| char::from(ALPHABET[generator.usize(..ALPHABET.len())])).collect()
}

pub(crate) fn hex(digest: &Digest) -> String {
    digest.as_ref().iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

/// SHA-256 of the value with its keys sorted, which does not depend on `serde_json`'s features.
pub(crate) fn fingerprint(mut value: Value) -> String {
    value.sort_all_objects();
    sha256(value.to_string().as_bytes())
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex(&ring::digest::digest(&SHA256, bytes))
}

/// Whether `text` can stand in a label selector as a key or a value, and mean only itself.
pub(crate) fn is_label_text(text: &str) -> bool {
    text.chars().all(|character| character.is_ascii_alphanumeric() || "-_./".contains(character))
}

/// Text that nobody can guess.
pub(crate) fn secret() -> crate::Result<String> {
    let bytes = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
    let bytes = bytes
        .map_err(|_| crate::Error::new(crate::ErrorKind::Other, "the system gives no random numbers"))?;
    Ok(hex(&ring::digest::digest(&SHA256, &bytes.expose()))[..32].to_owned())
}
