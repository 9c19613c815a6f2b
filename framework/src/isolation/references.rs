//! What an object needs of the cluster beside its own name: other objects, and ports. These rules are pure.

use serde_json::Value;

use super::impact::BINDINGS;
use super::object::{DEFINITION, Name};
use crate::api::Collection;
use crate::timeline::{Fields, Kind};

/// An object without which another is refused, or has no effect.
pub(crate) struct Reference {
    pub name: Name,
    /// The other is refused without it, so one that comes later cannot help.
    pub is_needed_at_once: bool,
}

fn pod_spec(body: &Value) -> Option<&Value> {
    ["/spec/jobTemplate/spec/template/spec", "/spec/template/spec", "/spec"]
        .into_iter()
        .find_map(|at| body.pointer(at))
}

/// The references of a body, or of a patch, to objects outside the namespace `own`.
pub(crate) fn of(collection: &Collection, body: &Value, own: &str) -> Vec<Reference> {
    let (kind, spec, mut all) = (&collection.kind, &body["spec"], Vec::new());
    let elsewhere = collection.namespace.as_deref().filter(|it| *it != own);
    let mut add = |kind: Kind, namespace: Option<&str>, name: &Value, is_needed_at_once| {
        if let Some(name) = name.as_str().filter(|it| !it.is_empty()) {
            let name = Name { kind, namespace: namespace.map(str::to_owned), name: name.to_owned() };
            all.push(Reference { name, is_needed_at_once });
        }
    };
    let core = |name| Kind::new("v1", name);
    add(core("Namespace"), None, &elsewhere.into(), true);
    if kind.is_extension() {
        let name = format!("{}.{}", collection.plural(), kind.group());
        add(Kind::new("apiextensions.k8s.io/v1", DEFINITION), None, &name.into(), true);
    }

    let role = |name| Kind::new("rbac.authorization.k8s.io/v1", name);
    match body["roleRef"]["kind"].text() {
        "ClusterRole" => add(role("ClusterRole"), None, &body["roleRef"]["name"], false),
        "Role" if elsewhere.is_some() => add(role("Role"), elsewhere, &body["roleRef"]["name"], false),
        _ => {}
    }
    if BINDINGS.contains(&&*kind.name) {
        add(
            Kind::new(&kind.api_version, kind.name.trim_end_matches("Binding")),
            None,
            &spec["policyName"],
            false,
        );
    }
    add(Kind::new("networking.k8s.io/v1", "IngressClass"), None, &spec["ingressClassName"], false);

    let (pod, is_pod) = (pod_spec(body).unwrap_or(spec), kind.name == "Pod");
    add(Kind::new("scheduling.k8s.io/v1", "PriorityClass"), None, &pod["priorityClassName"], is_pod);
    add(Kind::new("node.k8s.io/v1", "RuntimeClass"), None, &pod["runtimeClassName"], is_pod);
    let volumes = pod["volumes"].items();
    let ephemeral = volumes.iter().map(|it| &it["ephemeral"]["volumeClaimTemplate"]);
    for claim in spec["volumeClaimTemplates"].items().iter().chain(ephemeral).chain([body]) {
        add(Kind::new("storage.k8s.io/v1", "StorageClass"), None, &claim["spec"]["storageClassName"], false);
        add(core("PersistentVolume"), None, &claim["spec"]["volumeName"], false);
        add(
            Kind::new("storage.k8s.io/v1", "VolumeAttributesClass"),
            None,
            &claim["spec"]["volumeAttributesClassName"],
            false,
        );
    }
    for volume in volumes {
        add(Kind::new("storage.k8s.io/v1", "CSIDriver"), None, &volume["csi"]["driver"], false);
    }
    // Those of a ResourceClaim, or of a template for one.
    for request in [spec, &spec["spec"]].into_iter().flat_map(|it| it["devices"]["requests"].items()) {
        for choice in request["firstAvailable"].items().iter().chain([request, &request["exactly"]]) {
            add(Kind::new(&kind.api_version, "DeviceClass"), None, &choice["deviceClassName"], false);
        }
    }

    if elsewhere.is_some() {
        add(core("ServiceAccount"), elsewhere, &pod["serviceAccountName"], is_pod);
        for volume in volumes {
            add(
                core("PersistentVolumeClaim"),
                elsewhere,
                &volume["persistentVolumeClaim"]["claimName"],
                false,
            );
            add(core("Secret"), elsewhere, &volume["secret"]["secretName"], false);
        }
        let projected = volumes.iter().flat_map(|it| it["projected"]["sources"].items());
        let imported = containers(pod).flat_map(|it| it["envFrom"].items());
        let variables = containers(pod).flat_map(|it| it["env"].items()).map(|it| &it["valueFrom"]);
        for source in volumes.iter().chain(projected).chain(imported).chain(variables) {
            for (kind, field) in [("ConfigMap", "configMap"), ("Secret", "secret")] {
                for ending in ["", "Ref", "KeyRef"] {
                    add(core(kind), elsewhere, &source[format!("{field}{ending}")]["name"], false);
                }
            }
        }
    }
    all
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    pod["containers"].items().iter().chain(pod["initContainers"].items())
}

/// The fixed ports and the fixed address of a Service, which no two can have.
pub(crate) fn service_addresses(collection: &Collection, body: &Value) -> Vec<String> {
    let ports =
        body["spec"]["ports"].items().iter().map(|it| it["nodePort"].count()).filter(|port| *port > 0);
    let address = body["spec"]["clusterIP"].as_str().filter(|it| !matches!(*it, "" | "None"));
    let all =
        ports.map(|port| format!("node port {port}")).chain(address.map(|it| format!("cluster IP {it}")));
    all.filter(|_| collection.kind == Kind::new("v1", "Service")).collect()
}

/// The ports that its pods take on their nodes.
pub(crate) fn host_ports(body: &Value) -> Vec<u64> {
    let Some(pod) = pod_spec(body) else { return Vec::new() };
    let field = if pod["hostNetwork"] == true { "containerPort" } else { "hostPort" };
    let ports = containers(pod).flat_map(|it| it["ports"].items());
    ports.filter_map(|it| it[field].as_u64()).filter(|port| *port > 0).collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn yaml(text: &str) -> Value {
        crate::manifest::plain_yaml("", text).unwrap()
    }

    const SOURCES: &str = "{serviceAccountName: a, volumes: [{configMap: {name: b}}, {secret: {secretName: c}}], \
        containers: [{envFrom: [{secretRef: {name: d}}], env: [{valueFrom: {configMapKeyRef: {name: e}}}]}]}";

    #[rstest]
    #[case("Pod", "own", &format!("spec: {SOURCES}"), "")]
    #[case("Pod", "x", &format!("spec: {SOURCES}"), "!namespace x, !serviceaccount a, secret c, configmap b, secret d, configmap e")]
    #[case("Pod", "own", "spec: {priorityClassName: a, runtimeClassName: ''}", "!priorityclass a")]
    #[case(
        "CronJob",
        "own",
        "spec: {jobTemplate: {spec: {template: {spec: {runtimeClassName: a}}}}}",
        "runtimeclass a"
    )]
    #[case(
        "StatefulSet",
        "own",
        "spec: {volumeClaimTemplates: [{spec: {storageClassName: a}}]}",
        "storageclass a"
    )]
    #[case("PersistentVolumeClaim", "own", "spec: {volumeName: a}", "persistentvolume a")]
    #[case("RoleBinding", "own", "roleRef: {kind: ClusterRole, name: a}", "clusterrole a")]
    #[case("RoleBinding", "own", "roleRef: {kind: Role, name: a}", "")]
    #[case(BINDINGS[0], "own", "spec: {policyName: a}", "validatingadmissionpolicy a")]
    fn what_an_object_refers_to(
        #[case] kind: &str,
        #[case] namespace: &str,
        #[case] body: &str,
        #[case] expected: &str,
    ) {
        let collection = Collection::new(Kind::new("v1", kind), "", Some(namespace));
        let shown = |it: Reference| {
            format!(
                "{}{}",
                if it.is_needed_at_once { "!" } else { "" },
                it.name.key().replace(" in namespace x", "")
            )
        };
        let all: Vec<_> = of(&collection, &yaml(body), "own").into_iter().map(shown).collect();
        assert_eq!(all.join(", "), expected);
    }

    #[rstest]
    #[case("spec: {containers: [{ports: [{containerPort: 1, hostPort: 2}, {containerPort: 3}]}]}", &[2])]
    #[case("spec: {template: {spec: {hostNetwork: true, containers: [{ports: [{containerPort: 1}]}]}}}", &[1])]
    fn the_ports_that_a_pod_takes(#[case] body: &str, #[case] expected: &[u64]) {
        assert_eq!(host_ports(&yaml(body)), expected);
    }
}
