//! The names of images.

use std::sync::LazyLock;

use regex::Regex;

/// Whether the kubelet can parse it: `[registry/]path[:tag][@algorithm:digest]`.
pub(super) fn is_valid(image: &str) -> bool {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        let label = "[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*";
        let registry = format!(r"({label}(\.{label})*|\[[a-fA-F0-9:]+\])(:[0-9]+)?");
        let component = r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*";
        let tag = "[[:word:]][[:word:].-]{0,127}";
        let digest = "sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}";
        Regex::new(&format!("^({registry}/)?{component}(/{component})*(:{tag})?(@({digest}))?$"))
            .expect("the pattern is fixed")
    });
    REFERENCE.is_match(image)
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
        || (image.as_str(), format!("sha256:{}", crate::base::names::fingerprint(image.as_str().into()))),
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
        let (long, capitals) = (format!("{pinned}0"), pinned.replace('0', "A"));
        for image in [
            "a..b",
            "a._b",
            "host:port/a",
            &long,
            &capitals,
            "Busybox",
            "a b",
            "app:",
            ":1",
            "a//b",
            "a:1:2",
            "a:<no value>",
            "a@sha256:1",
            "a/b-",
        ] {
            assert!(!is_valid(image), "{image}");
        }
    }
}
