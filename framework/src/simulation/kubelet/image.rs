//! The names of images.

/// Whether the kubelet can parse it: `[registry/]path[:tag][@algorithm:digest]`.
pub(super) fn is_valid(image: &str) -> bool {
    let only = |text: &str, others: &str| {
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
        only(it, "._-") && !it.contains(char::is_uppercase) && it.trim_matches(['.', '_', '-']) == it
    };
    let is_digest = |(_, hex): (&str, &str)| hex.len() >= 64 && hex.chars().all(|it| it.is_ascii_hexdigit());
    registry.is_none_or(|registry| only(registry, ".-:[]"))
        && path.split('/').all(is_component)
        && tag.is_none_or(|tag| only(tag, "._-") && tag.len() <= 128 && !tag.starts_with(['.', '-']))
        && digest.is_none_or(|digest| digest.split_once(':').is_some_and(is_digest))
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
