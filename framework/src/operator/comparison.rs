//! Whether a round of a crash test has ended as the clean rounds did. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::{Captures, Regex};
use serde_json::Value;

use crate::base::text;
use crate::difference::shape::{self, Departure, Shape};
use crate::proxy::faults::Written;
use crate::timeline::{Fields, Kind, Object};

/// Two clean rounds may have the same time by chance, so these are not left to be learned.
static TIME_OR_UID: LazyLock<Regex> = LazyLock::new(|| {
    let time = "[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?";
    Regex::new(&format!("(?<time>{time})|[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}"))
        .expect("the pattern is fixed")
});

/// What a round has left of the resources that its operator has written.
pub(crate) struct EndState {
    pub(super) namespace: String,
    /// Each with its resource.
    pub(super) objects: Vec<(String, Value)>,
    /// Such as `create configmaps`.
    pub(super) counts: BTreeMap<String, usize>,
    /// The rights that it has lacked, as `delete configmaps`.
    pub(super) denials: BTreeSet<String>,
    pub(super) written: Written,
}

/// A field of a resource that is not compared, or with an empty path the whole resource.
#[derive(Clone, Debug)]
pub(crate) struct Exemption {
    pub resource: String,
    pub path: String,
}

/// What two clean rounds have in common.
pub(crate) struct Baseline {
    /// The resources and names that both had. Any other name counts as generated.
    names: BTreeSet<(String, String)>,
    objects: Vec<Expected>,
    /// The resources of which they had different numbers.
    unsteady: BTreeSet<String>,
    /// `None` where they have differed.
    counts: BTreeMap<String, Option<usize>>,
    /// Those of either.
    denials: BTreeSet<String>,
    pub written: Written,
    /// What has differed between them, and so is not compared.
    pub by_nature: Vec<String>,
}

struct Expected {
    identity: Identity,
    label: String,
    shape: Shape,
}

/// A resource and a name, or `None` for a generated one.
type Identity = (String, Option<String>);

/// An object without what differs from round to round in any case.
struct Plain {
    identity: Identity,
    label: String,
    content: Value,
}

impl EndState {
    fn names(&self) -> BTreeSet<(String, String)> {
        self.objects.iter().map(|(resource, object)| (resource.clone(), self.name_of(object))).collect()
    }

    fn name_of(&self, object: &Value) -> String {
        let elsewhere = Some(object.namespace()).filter(|it| !it.is_empty() && *it != self.namespace);
        let name = elsewhere.map_or(object.name().to_owned(), |it| format!("{it}/{}", object.name()));
        name.replace(&self.namespace, "<namespace>")
    }

    fn plain(&self, names: &BTreeSet<(String, String)>, statuses: &BTreeSet<String>) -> Vec<Plain> {
        let name = |(resource, object): &(String, Value)| {
            Some(self.name_of(object)).filter(|name| names.contains(&(resource.clone(), name.clone())))
        };
        let mut generated: Vec<_> =
            self.objects.iter().filter(|it| name(it).is_none()).map(|it| it.1.name()).collect();
        generated.retain(|name| *name != self.namespace);
        generated.sort_by_key(|name| std::cmp::Reverse(name.len()));
        let general = |text: &str| {
            let text = generated.iter().fold(text.to_owned(), |text, name| text.replace(name, "<generated>"));
            let stand_in = |found: &Captures<'_>| match self.objects.iter().find(|it| it.1.uid() == &found[0])
            {
                // A reference to an earlier object of the same name is a difference.
                Some(owner) => format!("<uid of {}>", name(owner).as_deref().unwrap_or("<generated>")),
                None if found.name("time").is_some() => "<time>".to_owned(),
                None => "<uid>".to_owned(),
            };
            TIME_OR_UID.replace_all(&text, stand_in).replace(&self.namespace, "<namespace>")
        };
        let plain = |entry @ (resource, object): &(String, Value)| {
            let mut content = essentials(object, statuses.contains(resource));
            generalise(&mut content, &general, object.generation());
            shape::key_lists(&mut content);
            Plain {
                identity: (resource.clone(), name(entry)),
                label: Kind::of(object).label(object.name()),
                content,
            }
        };
        self.objects.iter().map(plain).collect()
    }
}

/// Leaves out what is Kubernetes' or kindtest's own work, and makes a Secret's text readable.
fn essentials(object: &Value, has_written_status: bool) -> Value {
    let mut object = object.clone();
    let mut noise =
        ["resourceVersion", "generation", "managedFields"].map(|field| ("/metadata", field)).to_vec();
    noise.extend(
        ["deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation"]
            .map(|key| ("/metadata/annotations", key)),
    );
    noise.extend((object["kind"] == "Pod").then_some(("/spec", "nodeName")));
    noise.extend((!Kind::of(&object).is_extension() && !has_written_status).then_some(("", "status")));
    for (parent, field) in noise {
        object.pointer_mut(parent).and_then(Value::as_object_mut).map(|it| it.remove(field));
    }
    if object["kind"] == "Namespace" {
        for parent in ["/metadata/labels", "/metadata/annotations"] {
            if let Some(fields) = object.pointer_mut(parent).and_then(Value::as_object_mut) {
                fields.retain(|key, _| !key.starts_with("kindtest/"));
            }
        }
    }
    if object["kind"] == "Secret"
        && let Some(data) = object.get_mut("data").and_then(Value::as_object_mut)
    {
        for value in data.values_mut() {
            if let Ok(Ok(text)) = BASE64_STANDARD.decode(value.text()).map(String::from_utf8) {
                *value = text.into();
            }
        }
    }
    object
}

fn generalise(value: &mut Value, general: &impl Fn(&str) -> String, generation: u64) {
    match value {
        Value::String(text) => *text = general(text),
        Value::Array(items) => {
            for item in items.iter_mut() {
                generalise(item, general, generation);
            }
        }
        Value::Object(fields) => {
            let field = |(key, mut field): (String, Value)| {
                // A fault may cost a generation. What matters is whether the latest has been observed.
                if key == "observedGeneration" {
                    field =
                        if field.count() >= generation { "<the latest>" } else { "<an earlier one>" }.into();
                }
                generalise(&mut field, general, generation);
                // Finalizers and the names of children come in the order of their making.
                if let Some(items) = field
                    .as_array_mut()
                    .filter(|it| it.iter().all(Value::is_string) && key != "command" && key != "args")
                {
                    items.sort_by(|one, other| one.text().cmp(other.text()));
                }
                (general(&key), field)
            };
            *fields = std::mem::take(fields).into_iter().map(field).collect();
        }
        _ => {}
    }
}

/// Takes out the object of that identity which is nearest to the shape.
fn take_nearest(objects: &mut Vec<Plain>, identity: &Identity, shape: &Shape) -> Option<Plain> {
    let alike = objects.iter().enumerate().filter(|(_, it)| it.identity == *identity);
    let (index, _) = alike.min_by_key(|(_, it)| shape.departures(&it.content).len())?;
    Some(objects.remove(index))
}

impl Baseline {
    pub fn of(first: &EndState, second: &EndState) -> Self {
        let names = &first.names() & &second.names();
        let mut written = first.written.clone();
        written.inside.retain(|resource, _| second.written.inside.contains_key(resource));
        let [ones, mut others] = [first, second].map(|it| it.plain(&names, &written.statuses));
        let (mut objects, mut unsteady, mut by_nature) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for Plain { identity, label, content } in ones {
            let Some(other) = take_nearest(&mut others, &identity, &Shape::of_both(&content, &content))
            else {
                unsteady.insert(identity.0);
                continue;
            };
            let (shape, name) = (
                Shape::of_both(&content, &other.content),
                identity.1.as_deref().unwrap_or("with generated names"),
            );
            by_nature.extend(
                shape
                    .loose_paths("")
                    .iter()
                    .map(|path| text::line(&format!("{path} of {} {name}", identity.0))),
            );
            objects.push(Expected { identity, label, shape });
        }
        unsteady.extend(others.into_iter().map(|it| it.identity.0));
        objects.retain(|it| it.identity.1.is_some() || !unsteady.contains(&it.identity.0));

        let count = |what: &String| {
            let [one, other] = [first, second].map(|it| it.counts.get(what).copied().unwrap_or(0));
            (what.clone(), (one == other).then_some(one))
        };
        let counts: BTreeMap<_, _> = first.counts.keys().chain(second.counts.keys()).map(count).collect();
        by_nature.extend(unsteady.iter().map(|resource| format!("the number of {resource}")));
        by_nature.extend(
            counts
                .iter()
                .filter(|it| it.1.is_none())
                .map(|(what, _)| format!("the number of times to {what}")),
        );
        let denials = &first.denials | &second.denials;
        Self {
            names,
            objects,
            unsteady,
            counts,
            denials,
            written,
            by_nature: by_nature.into_iter().collect(),
        }
    }

    /// A line for each create or delete that has come more often than in the clean rounds, and for each right that
    /// only this round has lacked. No more time can mend those.
    pub fn excesses(&self, end: &EndState, exempt: &[Exemption]) -> Vec<String> {
        let mut lines = self.miscounts(end, exempt, |clean, seen| seen > clean);
        let denials =
            end.denials.difference(&self.denials).filter(|it| !is_exempt(exempt, resource_of(it), ""));
        lines.extend(denials.map(|right| format!("{right}: denied, and not tried in the clean round")));
        lines
    }

    pub fn shortfalls(&self, end: &EndState, exempt: &[Exemption]) -> Vec<String> {
        self.miscounts(end, exempt, |clean, seen| seen < clean)
    }

    fn miscounts(
        &self,
        end: &EndState,
        exempt: &[Exemption],
        is_wrong: fn(usize, usize) -> bool,
    ) -> Vec<String> {
        let line = |what: &String| {
            let (clean, seen) = (
                self.counts.get(what).copied().unwrap_or(Some(0))?,
                end.counts.get(what).copied().unwrap_or(0),
            );
            (is_wrong(clean, seen) && !is_exempt(exempt, resource_of(what), ""))
                .then(|| format!("{what}: {seen}, and {clean} in the clean round"))
        };
        self.counts
            .keys()
            .chain(end.counts.keys())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter_map(line)
            .collect()
    }

    /// A line for each object and field that differs.
    pub fn differences(&self, end: &EndState, exempt: &[Exemption]) -> Vec<String> {
        let (mut seen, mut lines) = (end.plain(&self.names, &self.written.statuses), Vec::new());
        seen.retain(|it| !is_exempt(exempt, &it.identity.0, ""));
        for Expected { identity, label, shape } in
            self.objects.iter().filter(|it| !is_exempt(exempt, &it.identity.0, ""))
        {
            let Some(object) = take_nearest(&mut seen, identity, shape) else {
                lines.push(format!("{label} of the clean round is missing"));
                continue;
            };
            let departures = shape
                .departures(&object.content)
                .into_iter()
                .filter(|it| !is_exempt(exempt, &identity.0, &it.path));
            lines.extend(departures.map(|it| describe(&object, &it)));
        }
        let further = seen.iter().filter(|it| !self.unsteady.contains(&it.identity.0));
        lines.extend(further.map(|it| format!("{} has no match in the clean round", it.label)));
        lines
    }
}

/// `pods`, of `create pods/eviction`.
fn resource_of(request: &str) -> &str {
    request.split([' ', '/']).nth(1).unwrap_or_default()
}

fn is_exempt(exempt: &[Exemption], resource: &str, path: &str) -> bool {
    let covers = |it: &Exemption| {
        it.path.is_empty()
            || path.strip_prefix(&it.path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    exempt.iter().any(|it| it.resource == resource && covers(it))
}

fn describe(object: &Plain, Departure { path, expected, seen }: &Departure) -> String {
    let show = |value: &Value| match value {
        Value::Null => "nothing".to_owned(),
        _ if object.identity.0 == "secrets" => "a value".to_owned(),
        _ => text::quoted(&value.to_string()),
    };
    format!(
        "{}: {}: {}, and {} in the clean round",
        object.label,
        text::line(path),
        show(seen),
        show(expected)
    )
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    /// In the text, `#` stands for the round's number, and `UID` for an identifier that ends with the next digit.
    fn end(round: u8, objects: &str) -> EndState {
        let text = objects
            .replace('#', &round.to_string())
            .replace("UID", &format!("0000000{round}-0000-0000-0000-00000000000"));
        let list = crate::manifest::plain_yaml("", &format!("items: [{text}]")).unwrap();
        let entry = |it: &Value| {
            let mut object = it.clone();
            object["apiVersion"] = "example.com/v1".into();
            object["kind"] = it["kind"].as_str().unwrap_or("Thing").into();
            ("things".to_owned(), object)
        };
        let objects = list["items"].items().iter().map(entry).collect();
        EndState {
            namespace: format!("round-{round}"),
            objects,
            counts: BTreeMap::new(),
            denials: BTreeSet::new(),
            written: Written::default(),
        }
    }

    const PARENT: &str = "{metadata: {name: a, uid: UID1}, child: b-#}";
    const CHILD: &str = "{metadata: {name: b-#}, owner: UID1, host: a.round-#}";

    #[rstest]
    #[case::generated_names(&format!("{PARENT}, {CHILD}"), &format!("{CHILD}, {PARENT}"), "")]
    #[case::one_more(&format!("{PARENT}, {CHILD}"), &format!("{PARENT}, {CHILD}, {{metadata: {{name: b-9}}}}"), "thing b-9 has no match")]
    #[case::one_less(&format!("{PARENT}, {CHILD}"), "{metadata: {name: a, uid: UID1}, child: <generated>}", "thing b-1 of the clean round is missing")]
    #[case::a_dangling_name(&format!("{PARENT}, {CHILD}"), &format!("{}, {CHILD}", PARENT.replace('#', "9")), r#"child: "b-9""#)]
    #[case::an_earlier_owner(&format!("{PARENT}, {CHILD}"), &format!("{PARENT}, {}", CHILD.replace("UID1", "UID2")), "owner: ")]
    #[case::a_time("{at: '2026-01-01T00:00:00Z'}", "{at: '2027-01-01T00:00:01.5Z'}", "")]
    #[case::learned("{token: t#, size: 1}", "{token: other, size: 1}", "")]
    #[case::beside_what_is_learned(
        "{token: t#, size: 1}",
        "{token: t#, size: 2}",
        "size: 2, and 1 in the clean round"
    )]
    #[case::learned_but_absent("{token: t#}", "{}", "token: nothing")]
    #[case::learned_keys("{data: {k#: 1, fixed: 1}}", "{data: {k#: 2, fixed: 1}}", "")]
    #[case::a_further_field("{data: {a: 1}}", "{data: {a: 1, b: 2}}", "data.b: 2, and nothing")]
    #[case::conditions_in_any_order(
        "{c: [{type: A}, {type: B}], f: [x, z]}",
        "{c: [{type: B}, {type: A}], f: [z, x]}",
        ""
    )]
    #[case::a_later_generation(
        "{metadata: {generation: 1}, observedGeneration: 1}",
        "{metadata: {generation: 2}, observedGeneration: 2}",
        ""
    )]
    #[case::a_stale_status(
        "{metadata: {generation: 1}, observedGeneration: 1}",
        "{metadata: {generation: 2}, observedGeneration: 1}",
        "an earlier one"
    )]
    #[case::init_containers(
        "{initContainers: [{name: a}, {name: b}]}",
        "{initContainers: [{name: b}, {name: a}]}",
        "initContainers.0.name"
    )]
    #[case::arguments("{args: [a, b]}", "{args: [b, a]}", "args.0")]
    #[case::beside_learned_keys("{data: {k#: 1}}", "{data: {k#: 1, scratch: 1}}", "scratch")]
    #[case::without_a_learned_key("{data: {k#: 1, a: 1}}", "{data: {a: 1}}", "1 with generated keys")]
    #[case::a_revision(
        "{metadata: {annotations: {deployment.kubernetes.io/revision: '3'}}}",
        "{metadata: {annotations: {deployment.kubernetes.io/revision: '2'}}}",
        ""
    )]
    #[case::marks_of_kindtest(
        "{kind: Namespace, metadata: {name: round-#, annotations: {kindtest/test: clean}}}",
        "{kind: Namespace, metadata: {name: round-#, annotations: {kindtest/test: crash}}}",
        ""
    )]
    #[case::exempt("{tries: {count: 1}}", "{tries: {count: 2}}", "")]
    #[case::not_exempt("{triesLeft: 1}", "{triesLeft: 2}", "triesLeft: 2")]
    fn a_round_is_compared(#[case] clean: &str, #[case] faulty: &str, #[case] difference: &str) {
        let exempt = [Exemption { resource: "things".to_owned(), path: "tries".to_owned() }];
        let lines =
            Baseline::of(&end(1, clean), &end(2, clean)).differences(&end(3, faulty), &exempt).join("\n");
        assert!(lines.contains(difference) && lines.is_empty() == difference.is_empty(), "{lines}");
    }

    #[rstest]
    #[case("db.round-3.svc", 0)]
    #[case("db.default.svc", 1)]
    fn a_secrets_text_is_compared_without_the_namespace(#[case] host: &str, #[case] differences: usize) {
        let with = |round, host: &str| {
            end(round, &format!("{{kind: Secret, data: {{host: '{}'}}}}", BASE64_STANDARD.encode(host)))
        };
        let baseline = Baseline::of(&with(1, "db.round-1.svc"), &with(2, "db.round-2.svc"));
        assert_eq!(baseline.differences(&with(3, host), &[]).len(), differences);
    }

    #[test]
    fn a_right_that_only_a_fault_needs_is_named() {
        let denied = |rights: &[&str]| EndState {
            denials: rights.iter().map(ToString::to_string).collect(),
            ..end(1, "")
        };
        let baseline = Baseline::of(&denied(&["get nodes"]), &denied(&[]));
        let exempt = [Exemption { resource: "events".to_owned(), path: String::new() }];
        let lines = baseline.excesses(&denied(&["get nodes", "delete pods", "create events"]), &exempt);
        assert_eq!(lines, ["delete pods: denied, and not tried in the clean round"]);
    }

    #[test]
    fn only_counts_on_which_the_clean_rounds_agree_are_compared() {
        let counted = |counts: &[(&str, usize)]| EndState {
            counts: counts.iter().map(|(what, count)| ((*what).to_owned(), *count)).collect(),
            ..end(1, "")
        };
        let baseline = Baseline::of(
            &counted(&[("create a", 1), ("create b", 1)]),
            &counted(&[("create a", 1), ("create b", 2)]),
        );
        let faulty = counted(&[("create b", 9), ("delete a", 1)]);
        assert_eq!(baseline.excesses(&faulty, &[]), ["delete a: 1, and 0 in the clean round"]);
        assert_eq!(baseline.shortfalls(&faulty, &[]), ["create a: 0, and 1 in the clean round"]);
    }
}
