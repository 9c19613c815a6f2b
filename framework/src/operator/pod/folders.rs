//! A container's mounts, as folders under one root.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Pod, contents, name_in, variables};
use crate::Result;
use crate::api::Api;
use crate::host::own_root::relative;
use crate::proxy::Door;
use crate::timeline::Fields;

const ACCOUNT: &str = "var/run/secrets/kubernetes.io/serviceaccount";
/// Where kubebuilder's webhook server looks, unless it is told otherwise.
const SERVING_CERTS: &str = "tmp/k8s-webhook-server/serving-certs";

type Files = Vec<(String, Vec<u8>)>;

/// Fills `root` anew, and returns the paths of the container's mounts.
pub(super) async fn write(pod: &Pod, api: &Api, door: &Door, root: &Path) -> Result<Vec<String>> {
    // The last start has left links there, and nothing may be written through one.
    if root.exists() {
        fs::remove_dir_all(root)?;
    }
    let authority = door.certificate.pem();
    let account = [("token", &*door.token), ("namespace", pod.namespace()), ("ca.crt", &authority)];
    put(&root.join(ACCOUNT), account.map(|(name, text)| (name.to_owned(), text.into())).to_vec())?;
    if !pod.stand_in.callers().is_empty() {
        put(&root.join(SERVING_CERTS), certificate(door))?;
    }
    let mut mounts: Vec<_> = pod.container["volumeMounts"].items().iter().collect();
    mounts.retain(|mount| {
        mount["mountPath"] != "/tmp" && relative(mount["mountPath"].text().as_ref()) != Path::new(ACCOUNT)
    });
    mounts.sort_by_key(|mount| mount["mountPath"].text().len());
    for mount in &mounts {
        let volumes = pod.object["spec"]["volumes"].items();
        let Some(volume) = volumes.iter().find(|volume| volume["name"] == mount["name"]) else { continue };
        let target = root.join(relative(mount["mountPath"].text().as_ref()));
        let part = mount["subPath"].text();
        match files(pod, api, door, volume, mount).await? {
            Some(files) => put(&target, within(part, files))?,
            None if volume["hostPath"].is_object() || target.exists() => {}
            None => {
                // What it writes there outlasts a crash.
                let kept = pod
                    .folder
                    .join(volume["name"].text())
                    .with_extension("volume")
                    .join(relative(part.as_ref()));
                fs::create_dir_all(&kept)?;
                fs::create_dir_all(target.parent().unwrap_or(root))?;
                std::os::unix::fs::symlink(kept, target)?;
            }
        }
    }
    Ok(mounts.iter().map(|mount| mount["mountPath"].text().trim_end_matches('/').to_owned()).collect())
}

/// `None` for a volume that starts empty.
async fn files(pod: &Pod, api: &Api, door: &Door, volume: &Value, mount: &Value) -> Result<Option<Files>> {
    let mut all: Option<Files> = None;
    for source in volume["projected"]["sources"].items().iter().chain([volume]) {
        for (kind, field) in [("ConfigMap", "configMap"), ("Secret", "secret")] {
            if source[field].is_object() {
                all.get_or_insert_default()
                    .extend(of_object(pod, api, door, (kind, &source[field]), mount).await?);
            }
        }
        for item in source["downwardAPI"]["items"].items() {
            let value = variables::downward(pod, item).unwrap_or_default();
            all.get_or_insert_default().push((item["path"].text().to_owned(), value.into()));
        }
        if let Some(path) = source["serviceAccountToken"]["path"].as_str() {
            all.get_or_insert_default().push((path.to_owned(), door.token.clone().into()));
        }
    }
    Ok(all)
}

async fn of_object(
    pod: &Pod,
    api: &Api,
    door: &Door,
    (kind, source): (&str, &Value),
    mount: &Value,
) -> Result<Files> {
    let (name, is_optional) = (name_in(source), source["optional"] == true);
    let mut files = pod.read(api, kind, source).await?.map(|object| contents(&object));
    let is_blank = files.iter().flatten().all(|(_, bytes)| bytes.is_empty());
    if name == "kube-root-ca.crt" {
        files = Some(vec![("ca.crt".to_owned(), door.certificate.pem().into())]);
    } else if kind == "Secret" && is_blank && is_for_a_certificate(pod, name, mount["mountPath"].text()) {
        files = Some(certificate(door));
    }
    let what = format!("{} {name}", kind.to_lowercase());
    let Some(files) = files else {
        return if is_optional { Ok(Files::new()) } else { Err(pod.lacks(&what)) };
    };
    if source["items"].items().is_empty() {
        return Ok(files);
    }
    let chosen = |item: &Value| match files.iter().find(|(key, _)| item["key"] == *key) {
        Some((_, bytes)) => Some(Ok((item["path"].text().to_owned(), bytes.clone()))),
        None => (!is_optional).then(|| Err(pod.lacks(&format!("key {} in {what}", item["key"].text())))),
    };
    source["items"].items().iter().filter_map(chosen).collect()
}

/// In a cluster, cert-manager, OLM or the operator itself fills such a Secret.
fn is_for_a_certificate(pod: &Pod, secret: &str, path: &str) -> bool {
    let says_so = [secret, path].iter().any(|text| text.contains("cert") || text.contains("tls"));
    (says_so && !pod.stand_in.callers().is_empty())
        || pod.stand_in.certificates().iter().any(|certificate| certificate["spec"]["secretName"] == secret)
}

/// Any will do, since kindtest stands between the API server and the operator.
fn certificate(door: &Door) -> Files {
    let (certificate, key) = (door.certificate.pem(), door.certificate.key_pem());
    [("tls.crt", &certificate), ("ca.crt", &certificate), ("tls.key", &key)]
        .map(|(name, text)| (name.to_owned(), text.clone().into()))
        .to_vec()
}

/// What a `subPath` shows of them. A file that is mounted alone has the empty name.
fn within(part: &str, files: Files) -> Files {
    let shown = |(name, bytes): (String, Vec<u8>)| {
        Some((Path::new(&name).strip_prefix(part).ok()?.to_str()?.to_owned(), bytes))
    };
    files.into_iter().filter_map(shown).collect()
}

fn put(target: &Path, files: Files) -> std::io::Result<()> {
    if files.is_empty() {
        return fs::create_dir_all(target);
    }
    for (name, bytes) in files {
        let path: PathBuf = target.components().chain(relative(name.as_ref()).components()).collect();
        fs::create_dir_all(path.parent().unwrap_or(target))?;
        fs::write(path, bytes)?;
    }
    Ok(())
}

/// An argument or a value that names a mounted path, such as `--config=/etc/a/b.yaml`, with that path under `root`.
pub(super) fn relocated(word: &str, mounts: &[String], root: &Path) -> String {
    let (option, path) = word.split_at(word.find("=/").map_or(0, |at| at + 1));
    if mounts.iter().any(|mount| Path::new(path).starts_with(mount)) {
        format!("{option}{}{path}", root.display())
    } else {
        word.to_owned()
    }
}

#[cfg(test)]
mod tests {
    #[rstest::rstest]
    #[case("--config=/etc/a/b", "--config=/root/etc/a/b")]
    #[case("/etc/a", "/root/etc/a")]
    #[case("/etc/ab", "/etc/ab")]
    #[case("https://host/etc/a", "https://host/etc/a")]
    fn only_a_mounted_path_is_relocated(#[case] word: &str, #[case] relocated: &str) {
        assert_eq!(super::relocated(word, &["/etc/a".to_owned()], "/root".as_ref()), relocated);
    }
}
