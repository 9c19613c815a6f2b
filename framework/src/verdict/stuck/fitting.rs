//! Whether a pod would fit a node that had no other pods. Before Kubernetes 1.34 the scheduler does not say.

use serde_json::Value;

use crate::timeline::Fields;
use crate::verdict::quantity::approximate as quantity;

/// Whether each node that is open to the pod has less in all than the pod requests, of something that the
/// scheduler's `message` finds insufficient. Affinity is not looked at, which errs towards waiting.
pub(super) fn is_too_large(spec: &Value, message: &str, nodes: &[Value]) -> bool {
    let names = message.split("Insufficient ").skip(1).filter_map(|rest| rest.split([' ', ',']).next());
    let requests: Vec<_> =
        names.map(|name| name.trim_end_matches('.')).map(|name| (name, request(spec, name))).collect();
    // The margin is for the rounding of a sum.
    let is_too_small = |node: &Value| {
        requests.iter().any(|(name, request)| *request > quantity(&node["allocatable"][name]) * (1.0 + 1e-12))
    };
    let mut open = nodes.iter().filter(|node| is_open_to(spec, node)).peekable();
    open.peek().is_some() && open.all(is_too_small)
}

fn is_open_to(spec: &Value, node: &Value) -> bool {
    let is_tolerated = |taint: &Value| {
        let tolerates = |it: &Value| it["key"].text().is_empty() || it["key"] == taint["key"];
        taint["effect"] == "PreferNoSchedule" || spec["tolerations"].items().iter().any(tolerates)
    };
    let mut selector = spec["nodeSelector"].as_object().into_iter().flatten();
    selector.all(|(key, value)| node["labels"][key] == *value)
        && node["taints"].items().iter().all(is_tolerated)
}

/// Init containers run one at a time, but sidecars run beside the rest.
fn request(spec: &Value, name: &str) -> f64 {
    let of = |holder: &Value| quantity(&holder["resources"]["requests"][name]);
    let init = spec["initContainers"].items();
    let sidecars = init.iter().filter(|container| container["restartPolicy"] == "Always");
    let together = spec["containers"].items().iter().chain(sidecars).map(of).sum();
    init.iter().chain([spec]).map(of).fold(together, f64::max) + quantity(&spec["overhead"][name])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn asks(name: &str, amount: &str) -> Value {
        json!({"resources": {"requests": {name: amount}}})
    }

    #[rstest::rstest]
    #[case::all_of_a_node(json!({"containers": [asks("cpu", "1700m"), asks("cpu", "300m")]}), false)]
    #[case::together(json!({"containers": [asks("cpu", "1700m"), asks("cpu", "301m")]}), true)]
    #[case::in_turn(json!({"containers": [asks("cpu", "2")], "initContainers": [asks("cpu", "2")]}), false)]
    #[case::an_init_container(json!({"initContainers": [asks("cpu", "3k")]}), true)]
    #[case::decimal(json!({"containers": [asks("memory", "1073M")]}), false)]
    #[case::binary(json!({"containers": [asks("memory", "1025Mi")]}), true)]
    #[case::absent(json!({"containers": [asks("example.com/gpu", "1")]}), true)]
    #[case::tolerated(json!({"containers": [asks("cpu", "3")], "tolerations": [{"key": "big"}]}), false)]
    #[case::no_node_is_open(json!({"containers": [asks("cpu", "3")], "nodeSelector": {"a": "b"}}), false)]
    fn a_pod_is_compared_with_whole_nodes(#[case] spec: Value, #[case] expected: bool) {
        let message = "0/2 nodes are available: 1 Insufficient cpu, 1 Insufficient memory, \
                       1 Insufficient example.com/gpu. preemption: 1 No preemption victims found";
        let nodes = [
            json!({"allocatable": {"cpu": "2", "memory": "1048576Ki"}}),
            json!({"allocatable": {"cpu": "64"}, "taints": [{"key": "big", "effect": "NoSchedule"}]}),
        ];
        assert_eq!(is_too_large(&spec, message, &nodes), expected);
    }
}
