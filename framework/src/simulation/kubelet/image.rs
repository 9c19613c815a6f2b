//! The names of images.

const LONGEST_TAG: usize = 128;
/// The hexadecimal digits of a SHA-256. The other algorithms have more.
const SHORTEST_DIGEST: usize = 64;

/// Whether the kubelet can parse it: `[registry/]path[:tag][@algorithm:digest]`.
pub(super) fn is_valid(image: &str) -> bool {
    let is_alphanumeric_or = |text: &str, others: &str| {
        !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || others.contains(it))
    };
    let (name, digest) = image.split_once('@').map_or((image, None), |(name, digest)| (name, Some(digest)));
    let is_registry = |first: &str| first.contains(|it: char| ".:".contains(it) || it.is_ascii_uppercase());
    let (registry, rest) = match name.split_once('/') {
        Some((first, rest)) if is_registry(first) => (Some(first), rest),
        _ => (None, name),
    };
    let (path, tag) = rest.split_once(':').map_or((rest, None), |(path, tag)| (path, Some(tag)));
    let is_component = |it: &str| {
        is_alphanumeric_or(it, "._-")
            && !it.contains(char::is_uppercase)
            && it.trim_matches(['.', '_', '-']) == it
    };
    let is_digest =
        |(_, hex): (&str, &str)| hex.len() >= SHORTEST_DIGEST && hex.chars().all(|it| it.is_ascii_hexdigit());
    registry.is_none_or(|registry| is_alphanumeric_or(registry, ".-:[]"))
        && path.split('/').all(is_component)
        && tag.is_none_or(|tag| {
            is_alphanumeric_or(tag, "._-") && tag.len() <= LONGEST_TAG && !tag.starts_with(['.', '-'])
        })
        && digest.is_none_or(|digest| digest.split_once(':').is_some_and(is_digest))
}

pub(super) fn why_invalid(image: &str) -> String {
    let full = in_full(image);
    let path = full.split_once('/').and_then(|(_, rest)| rest.split(':').next()).unwrap_or_default();
    if path.contains(char::is_uppercase) {
        format!("invalid reference format: repository name ({path}) must be lowercase")
    } else {
        "invalid reference format".to_owned()
    }
}

/// As the runtime names it: with its registry, and with a tag unless it has a digest.
pub(super) fn in_full(image: &str) -> String {
    let registry = match image.split_once('/') {
        None => "docker.io/library/",
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => "",
        Some(_) => "docker.io/",
    };
    let has_version = image.rsplit('/').next().is_some_and(|name| name.contains(':'));
    format!("{registry}{image}{}", if has_version { "" } else { ":latest" })
}

/// A digest that changes with the name, unless the name has one.
pub(super) fn id(image: &str) -> String {
    let image = in_full(image);
    let (name, digest) = image.split_once('@').map_or_else(
        || (image.as_str(), format!("sha256:{}", crate::names::fingerprint(image.as_str().into()))),
        |(name, digest)| (name, digest.to_owned()),
    );
    let repository =
        name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(rest, _)| rest);
    format!("{repository}@{digest}")
}

#[cfg(test)]
mod tests {
    use super::is_valid;

    #[test]
    fn names_are_judged_as_the_kubelet_does() {
        let pinned = format!("a/b:1@sha256:{}", "0".repeat(64));
        for image in ["busybox", "localhost:5000/a/b_c:V1.2-x", "Example.com/a", &pinned] {
            assert!(is_valid(image), "{image}");
        }
        for image in ["Busybox", "a b", "app:", ":1", "a//b", "a:1:2", "a:<no value>", "a@sha256:1", "a/b-"] {
            assert!(!is_valid(image), "{image}");
        }
    }
}
