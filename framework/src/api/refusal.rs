//! What the API server means when it says no.

use kube::core::Status;

const UNDECODED: &str = "the patch does not fit the kind";

/// Admission answers 403 too, for a quota or a webhook's policy, in words of its own choosing.
pub(crate) fn lacks_rights(code: u16, message: &str) -> bool {
    let is_rbac = message.contains("User \"") && message.contains("\" cannot ");
    let is_admission = message.contains("admission webhook") || message.contains("ValidatingAdmissionPolicy");
    code == 401 || (code == 403 && !is_admission && (is_rbac || !message.contains(": ")))
}

/// Whether the same request may succeed later. Some lasting refusals come as 500.
pub(super) fn is_passing(code: u16, message: &str) -> bool {
    let lasting = ["failed to create typed", "denied the request", "resourceVersion should not be set"];
    matches!(code, 429 | 500..) && !lasting.iter().any(|sign| message.contains(sign))
}

/// Whether validation, a policy or a webhook has refused the object, rather than found it misspelled,
/// out of place or beyond the caller's rights.
pub(crate) fn is_rejection(code: u16, message: &str) -> bool {
    let is_incidental = [
        "not found",
        "being terminated",
        "is terminating",
        "status unknown for quota",
        "attempting to grant RBAC",
        "no PriorityClass with name",
    ];
    match code {
        _ if is_rule_broken(code, message) => false,
        _ if is_denial(message) => true,
        422 => {
            !message.starts_with("unknown field")
                && !message.contains(UNDECODED)
                && !message.contains("field not declared")
        }
        403 => !lacks_rights(code, message) && !is_incidental.iter().any(|sign| message.contains(sign)),
        _ => false,
    }
}

/// Whether a policy or a webhook has spoken, and not the API server's own validation.
pub(crate) fn is_denial(message: &str) -> bool {
    message.contains("denied the request") || message.contains("denied request")
}

/// Whether the request was refused because a rule could not be evaluated. Such a rule refuses good objects too.
pub(crate) fn is_rule_broken(code: u16, message: &str) -> bool {
    const SIGNS: [&str; 8] = [
        "' resulted in error: ",
        "failed to configure policy",
        "failed to configure binding",
        "compilation error",
        "compilation failed",
        " evaluating rule: ",
        "running out of cost budget",
        "call arguments did not match",
    ];
    code >= 500 || SIGNS.iter().any(|sign| message.contains(sign))
}

/// Its message, cut to the fields at fault. A quoted object is long, and may be a Secret.
pub(super) fn cause(status: &Status) -> String {
    let message = &status.message;
    if let Some((_, fields)) = message.rsplit_once("strict decoding error: ") {
        return fields.to_owned();
    } else if let Some((_, rest)) = message.split_once("patch: Invalid value: ") {
        let why = rest.rsplit_once("}\": ").or(rest.rsplit_once("]\": ")).map(|(_, why)| why);
        return why.map_or(UNDECODED.to_owned(), |why| format!("{UNDECODED}: {why}"));
    }
    let causes =
        status.details.iter().flat_map(|details| &details.causes).filter(|cause| !cause.field.is_empty());
    causes.fold(message.clone(), |message, cause| {
        message.replace(&cause.message, &without_objects(&cause.message))
    })
}

/// Of `Invalid value: {…}: field is immutable`, and of a change to a pod, which ends with a diff of its spec.
fn without_objects(cause: &str) -> String {
    let first_line = cause.lines().next().unwrap_or_default();
    let quoted = first_line.strip_prefix("Invalid value: ").filter(|value| !value.starts_with('"'));
    let end = quoted.and_then(|value| value.rfind("}: ").max(value.rfind("}]: ")));
    match quoted.zip(end).and_then(|(value, end)| value[end..].split_once(": ")) {
        Some((_, why)) => format!("Invalid value: {why}"),
        None => first_line.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::rbac(r#"pods is forbidden: User "a" cannot list resource "pods""#, true)]
    #[case::proxy("Forbidden", true)]
    #[case::webhook(r#"admission webhook "a" denied the request: User "a" cannot run as root"#, false)]
    #[case::silent_webhook(r#"admission webhook "a" denied the request without explanation"#, false)]
    #[case::policy(
        r#"pods "a" is forbidden: ValidatingAdmissionPolicy 'a' denied request: it cannot be"#,
        false
    )]
    #[case::plugin(r#"pods "a" is forbidden: pod cannot use that priority"#, false)]
    fn only_the_authorizer_speaks_of_rights(#[case] message: &str, #[case] expected: bool) {
        assert_eq!(lacks_rights(403, message), expected);
    }

    #[rstest]
    #[case::validation(422, "spec.parallelism: Invalid value: -1", true)]
    #[case::a_webhook(400, r#"admission webhook "a" denied the request: image not found"#, true)]
    #[case::a_quota(403, r#"pods "a" is forbidden: exceeded quota: one"#, true)]
    #[case::a_typo(400, r#"unknown field "spec.paralelism""#, false)]
    #[case::a_typo_in_a_patch(422, r#"unknown field "spec.paralelism""#, false)]
    #[case::a_dead_webhook(500, r#"failed calling webhook "a""#, false)]
    #[case::no_rights(403, r#"pods is forbidden: User "a" cannot create resource "pods""#, false)]
    #[case::no_account(403, r#"pods "a" is forbidden: serviceaccount "b" not found"#, false)]
    #[case::escalation(
        403,
        r#"roles "a" is forbidden: user "b" is attempting to grant RBAC permissions"#,
        false
    )]
    #[case::no_class(403, r#"pods "a" is forbidden: no PriorityClass with name b was found"#, false)]
    #[case::a_webhook_in_trouble(500, r#"admission webhook "a" denied the request: cannot list pods"#, false)]
    #[case::a_broken_policy(
        422,
        "denied request: expression 'object.dta' resulted in error: no such key",
        false
    )]
    #[case::no_parameters(422, "denied request: failed to configure binding: no params found", false)]
    #[case::a_broken_rule(
        422,
        r#"spec: Invalid value: "object": no such key: a evaluating rule: too big"#,
        false
    )]
    #[case::a_namesake(409, r#"pods "a" already exists"#, false)]
    fn what_counts_as_a_rejection(#[case] code: u16, #[case] message: &str, #[case] expected: bool) {
        assert_eq!(is_rejection(code, message), expected);
    }

    #[rstest]
    #[case::json(
        r#"Invalid value: {"spec":{"a":"b"}}: field is immutable"#,
        "Invalid value: field is immutable"
    )]
    #[case::go(
        "Invalid value: core.PodTemplateSpec{A:v1.B{}}: field is immutable",
        "Invalid value: field is immutable"
    )]
    #[case::list(r#"Invalid value: [{"a":1}]: too many"#, "Invalid value: too many")]
    #[case::scalar(
        r#"Invalid value: "A{1}: b": must be lower case"#,
        r#"Invalid value: "A{1}: b": must be lower case"#
    )]
    #[case::diff("Forbidden: may not change\n@@ -1 +1 @@\n- a", "Forbidden: may not change")]
    fn a_refusal_is_cut_to_the_field(#[case] said: &str, #[case] shown: &str) {
        let details = serde_json::json!({"causes": [{"field": "spec", "message": said}]});
        let status =
            serde_json::json!({"message": format!("Job is invalid: spec: {said}"), "details": details});
        assert_eq!(cause(&serde_json::from_value(status).unwrap()), format!("Job is invalid: spec: {shown}"));
    }
}
