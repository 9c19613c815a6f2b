//! The values of a test's Secrets, so that none of its messages repeats one.
//!
//! Text is made safe in many places, so the Secrets are not passed to each. They are current on a
//! thread while it works for that test.

use regex::Regex;
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::{Arc, Mutex, Weak};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::base::sync::locked;

const HIDDEN: &str = "[secret]";
/// Hiding shorter values, such as `admin` or `1`, would garble ordinary words.
const SHORTEST: usize = 6;

#[derive(Default)]
pub(crate) struct Secrets {
    values: Mutex<HashSet<String>>,
    /// Such as `statefulset postgres-ha`, which stays readable though a password is part of it.
    names: Mutex<HashSet<String>>,
    /// Such as `postgres`. Hiding a value that is also a name would give it away, and garble every message.
    plain_names: Mutex<HashSet<String>>,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Secrets>>> = const { RefCell::new(None) };
    /// Those of the namespaces that a test made on this thread, for the errors that it makes itself.
    static OF_THIS_TEST: RefCell<Vec<Weak<Secrets>>> = const { RefCell::new(Vec::new()) };
}

impl Secrets {
    /// Those that are current, or else new ones.
    pub fn current() -> Arc<Self> {
        current().unwrap_or_default()
    }

    /// Makes them current while `work` runs.
    pub fn within<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Arc<Secrets>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let _restore = Restore(CURRENT.replace(Some(self.clone())));
        work()
    }

    /// Makes them current whenever the future runs, on whichever thread.
    pub fn over<F: Future>(self: &Arc<Self>, future: F) -> impl Future<Output = F::Output> + use<F> {
        let (secrets, mut future) = (self.clone(), Box::pin(future));
        std::future::poll_fn(move |task| secrets.within(|| future.as_mut().poll(task)))
    }

    /// Applies them on this thread too, whenever no others are current.
    pub fn belong_to_this_thread(self: &Arc<Self>) {
        OF_THIS_TEST.with_borrow_mut(|all| {
            all.retain(|secrets| secrets.strong_count() > 0);
            all.push(Arc::downgrade(self));
        });
    }

    /// Hides from now on what the other does.
    pub fn learn_from(&self, other: &Self) {
        let values = locked(&other.values).clone();
        locked(&self.values).extend(values);
    }

    fn find_in(&self, text: &str, spares_names: bool) -> Vec<Range<usize>> {
        let places = |part: &String| -> Vec<_> {
            text.match_indices(part.as_str()).map(|(at, _)| at..at + part.len()).collect()
        };
        let mut found: Vec<_> =
            locked(&self.values).difference(&locked(&self.plain_names)).flat_map(places).collect();
        if spares_names && !found.is_empty() {
            let names: Vec<_> = locked(&self.names).iter().flat_map(places).collect();
            found
                .retain(|value| !names.iter().any(|name| name.start <= value.start && value.end <= name.end));
        }
        found
    }
}

fn current() -> Option<Arc<Secrets>> {
    CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
}

/// Takes the body of a Secret, or of a patch to one.
pub(crate) fn learn(secret: &Value) {
    // Helm keeps each release in a Secret: one huge value, which nothing prints.
    let Some(secrets) = current().filter(|_| secret["type"] != "helm.sh/release.v1") else { return };
    let values = |field: &str| secret[field].as_object().into_iter().flatten().filter_map(|it| it.1.as_str());
    let mut forms = Vec::new();
    for encoded in values("data") {
        forms.extend(
            BASE64_STANDARD.decode(encoded).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
        );
        forms.push(encoded.to_owned());
    }
    for plain in values("stringData") {
        forms.extend([BASE64_STANDARD.encode(plain), plain.to_owned()]);
    }
    let within: Vec<_> = forms.iter().flat_map(|form| password_spellings(form)).collect();
    forms.extend(within);
    // Messages are built a line at a time, and may quote a value as JSON does.
    let lines = forms.iter().flat_map(|form| form.lines()).map(str::trim);
    let spellings = |line: &str| {
        let json = Value::from(line).to_string();
        [line.to_owned(), json[1..json.len() - 1].to_owned()]
    };
    locked(&secrets.values).extend(lines.filter(|line| line.len() >= SHORTEST).flat_map(spellings));
}

/// The places of the passwords in URLs, and of the values of settings that are named like a credential.
fn passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let url = r"://[^/@:\s]*:(?<password>[^/@\s]+)@|\w:(?<dsn>[^:@\s]+)@(?:tcp|unix)\(|(?m:^[^:\s]+:(?:\d+|\*):[^:\s]+:[^:\s]+:(?<pgpass>\S+)$)";
        let key =
            r"(?<key>[\w.-]*(?:pass|password|passwd|pwd|token|secret|(?:api|secret|access|private)[_-]?key))";
        let setting =
            format!(r#"(?:{key}["']?\s*[=:]|requirepass\s|masterauth\s)\s*["']?(?<value>[^\s"',;&]+)"#);
        Regex::new(&format!("(?i){url}|{setting}")).ok()
    });
    // Building the pattern takes a while, and most tests have no use for it.
    let lower = text.to_lowercase();
    let may_have_one =
        ["@", "pass", "pwd", "token", "secret", "key", "auth"].iter().any(|sign| lower.contains(sign))
            || text.matches(':').count() > 3;
    let pattern = if may_have_one { PATTERN.as_ref() } else { None };
    pattern.into_iter().flat_map(|pattern| pattern.captures_iter(text)).filter_map(|found| {
        let key = found.name("key").map(|key| key.as_str().to_lowercase()).unwrap_or_default();
        let value = ["password", "dsn", "pgpass", "value"].iter().find_map(|group| found.name(group))?;
        let names_a_secret =
            key.ends_with("secret") && ["existing", "tls", "pull"].iter().any(|sign| key.contains(sign));
        let is_no_value =
            matches!(value.as_str(), "true" | "false") || value.as_str().starts_with(['$', '/', '{']);
        (!names_a_secret && !is_no_value).then(|| value.range())
    })
}

/// Each as it is written, as a URL means it, and without the marks at its ends, which a parser's error leaves out.
fn password_spellings(text: &str) -> impl Iterator<Item = String> {
    passwords(text).map(|place| &text[place]).flat_map(|password| {
        let decoded = percent_encoding::percent_decode_str(password).decode_utf8_lossy();
        [password, &decoded, password.trim_matches(|mark: char| mark.is_ascii_punctuation())]
            .map(str::to_owned)
    })
}

/// Takes any object, and learns the passwords in the arguments and variables of its containers.
pub(crate) fn learn_from_containers(object: &Value) {
    let spec = &object["spec"];
    let pods = [spec, &spec["template"]["spec"], &spec["jobTemplate"]["spec"]["template"]["spec"]];
    let items = |list: &'_ Value| list.as_array().cloned().unwrap_or_default();
    for container in
        pods.iter().flat_map(|pod| [items(&pod["containers"]), items(&pod["initContainers"])]).flatten()
    {
        for word in [items(&container["command"]), items(&container["args"])].concat() {
            learn_from_argument(word.as_str().unwrap_or_default());
        }
        for variable in items(&container["env"]) {
            if let Some((name, value)) = variable["name"].as_str().zip(variable["value"].as_str()) {
                learn_from_argument(&format!("{name}={value}"));
            }
        }
    }
}

/// Takes a word of a command line, `NAME=VALUE` for a variable, or a file of values.
pub(crate) fn learn_from_argument(word: &str) {
    if let Some(secrets) = current() {
        locked(&secrets.values).extend(password_spellings(word).filter(|value| value.len() >= SHORTEST));
    }
}

/// A word of a command line, also where no test knows its secrets yet.
pub(super) fn without_passwords(word: &str) -> String {
    let mut hidden = word.to_owned();
    for place in passwords(word).collect::<Vec<_>>().into_iter().rev() {
        hidden.replace_range(place, HIDDEN);
    }
    hidden
}

/// Takes any object. Its name, and those of its containers and their images, are no secret.
pub(crate) fn spare_names_of(object: &Value) {
    let spec = &object["spec"];
    let containers = [spec, &spec["template"]["spec"]]
        .into_iter()
        .filter_map(|pod| pod["containers"].as_array())
        .flatten();
    let of_containers = containers.flat_map(|container| {
        let image =
            container["image"].as_str().and_then(|image| image.rsplit('/').next()?.split([':', '@']).next());
        [container["name"].as_str(), image]
    });
    of_containers.chain([object["metadata"]["name"].as_str()]).flatten().for_each(spare_name);
}

pub(crate) fn spare_name(name: &str) {
    if let Some(secrets) = current() {
        locked(&secrets.plain_names).insert(name.to_owned());
    }
}

pub(super) fn spare(name: &str) {
    if let Some(secrets) = current() {
        locked(&secrets.names).insert(name.to_owned());
    }
}

pub(crate) fn hide(text: &str) -> Cow<'_, str> {
    replace(text, false)
}

pub(super) fn hide_except_names(text: &str) -> Cow<'_, str> {
    replace(text, true)
}

fn replace(text: &str, spares_names: bool) -> Cow<'_, str> {
    let of_this_test =
        || OF_THIS_TEST.try_with(|all| all.borrow().iter().filter_map(Weak::upgrade).collect());
    let all: Vec<_> = current().map_or_else(|| of_this_test().unwrap_or_default(), |secrets| vec![secrets]);
    let mut places: Vec<_> = all.iter().flat_map(|secrets| secrets.find_in(text, spares_names)).collect();
    if places.is_empty() {
        return text.into();
    }
    places.sort_by_key(|place| place.start);
    let (mut hidden, mut copied) = (String::new(), 0);
    for place in places {
        // Values that overlap are hidden as one.
        if place.start >= copied {
            hidden.extend([&text[copied..place.start], HIDDEN]);
        }
        copied = copied.max(place.end);
    }
    (hidden + &text[copied..]).into()
}

/// An object as it may be written to a report.
pub(crate) fn redacted(object: &Value) -> Value {
    let mut redacted = object.clone();
    if object["apiVersion"] == "v1" && object["kind"] == "Secret" {
        for field in ["/data", "/stringData", "/metadata/annotations"] {
            let values = redacted.pointer_mut(field).and_then(Value::as_object_mut);
            values.into_iter().flatten().for_each(|(_, value)| *value = HIDDEN.into());
        }
    }
    hide_within(&mut redacted);
    if let Some(name) = redacted.pointer_mut("/metadata/name") {
        name.clone_from(&object["metadata"]["name"]);
    }
    redacted
}

fn hide_within(value: &mut Value) {
    match value {
        Value::String(text) => *text = hide(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(hide_within),
        Value::Object(fields) => {
            let hide_field = |(key, mut field): (String, Value)| {
                hide_within(&mut field);
                (hide(&key).into_owned(), field)
            };
            *fields = std::mem::take(fields).into_iter().map(hide_field).collect();
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Error;
    use crate::base::text;

    fn knowing(values: &Value) -> Arc<Secrets> {
        let secrets = Arc::<Secrets>::default();
        secrets.within(|| learn(&json!({"stringData": values})));
        secrets
    }

    #[rstest::rstest]
    #[case::plain("is hunter2", "is [secret]")]
    #[case::in_base64("aHVudGVyMg==", "[secret]")]
    #[case::overlapping("hunter2-and-more!", "[secret]!")]
    #[case::as_json(r#"{"a":"quo\"ted"}"#, r#"{"a":"[secret]"}"#)]
    #[case::coloured("hun\x1b[1mter2", "[secret]")]
    #[case::one_line_of_several("second line", "[secret]")]
    #[case::too_short("admin", "admin")]
    fn a_value_is_hidden(#[case] line: &str, #[case] shown: &str) {
        let values = json!({"a": "hunter2", "b": "ter2-and-more", "c": "quo\"ted", "d": "admin", "e": "a\nsecond line"});
        assert_eq!(knowing(&values).within(|| text::line(line)), shown);
    }

    #[test]
    fn a_name_is_spared_only_where_kindtest_prints_it() {
        knowing(&json!({"HOST": "shop-redis"})).within(|| {
            let line = format!("{}: cannot reach shop-redis", text::name("pod", "shop-redis-0"));
            assert_eq!(text::line(&line), "pod shop-redis-0: cannot reach [secret]");
            assert_eq!(text::quoted(&line), "pod [secret]-0: cannot reach [secret]");
        });
    }

    #[test]
    fn one_tests_secrets_do_not_change_anothers_text() {
        let ours = knowing(&json!({"a": "hunter2"}));
        ours.belong_to_this_thread();
        assert_eq!(Error::other("hunter2").headline(), "[secret]");
        assert_eq!(Arc::<Secrets>::default().within(|| text::line("hunter2")), "hunter2");
        assert_eq!(std::thread::spawn(|| text::line("hunter2")).join().unwrap(), "hunter2");
    }

    #[test]
    fn a_source_that_quotes_a_value_is_left_out() {
        let source =
            |text: &str| std::error::Error::source(&Error::from(std::io::Error::other(text))).is_some();
        assert_eq!(
            knowing(&json!({"a": "hunter2"})).within(|| ["hunter2", "other"].map(source)),
            [false, true]
        );
    }

    #[rstest::rstest]
    #[case::in_a_url("postgres://app:tr0ub4dor@db/shop")]
    #[case::in_yaml("db:\n  user: app\n  password: \"tr0ub4dor\"")]
    #[case::percent_encoded("postgres://app:tr0%75b4dor@db/shop")]
    #[case::in_a_dsn("app:tr0ub4dor@tcp(db:3306)/shop")]
    #[case::in_pgpass("db:5432:shop:app:tr0ub4dor")]
    #[case::in_ini("[client]\npassword = tr0ub4dor")]
    #[case::in_json(r#"{"apiKey":"tr0ub4dor","user":"app"}"#)]
    #[case::in_a_connection_string("Server=db;Pwd=tr0ub4dor;User=app")]
    fn a_password_within_a_value_is_hidden(#[case] value: &str) {
        assert_eq!(knowing(&json!({"a": value})).within(|| text::line("app: tr0ub4dor")), "app: [secret]");
    }

    #[rstest::rstest]
    #[case("db.password=abc,image=app", "db.password=[secret],image=app")]
    #[case("GITHUB_TOKEN=abc", "GITHUB_TOKEN=[secret]")]
    #[case("https://me:abc@example.com", "https://me:[secret]@example.com")]
    #[case("existingSecret=db-login", "existingSecret=db-login")]
    #[case("usePassword=true", "usePassword=true")]
    fn a_command_line_is_shown_without_passwords(#[case] word: &str, #[case] shown: &str) {
        assert_eq!(without_passwords(word), shown);
    }

    #[test]
    fn a_value_that_is_a_plain_name_too_is_not_hidden() {
        knowing(&json!({"user": "postgres", "password": "hunter2"})).within(|| {
            spare_names_of(&json!({"spec": {"containers": [{"image": "library/postgres:15"}]}}));
            assert_eq!(text::line("postgres://postgres:hunter2@db"), "postgres://postgres:[secret]@db");
        });
    }

    #[test]
    fn a_password_in_a_containers_spec_is_hidden() {
        let variables =
            json!([{"name": "DB_PASSWORD", "value": "second1"}, {"name": "HOST", "value": "database"}]);
        Arc::<Secrets>::default().within(|| {
            learn_from_containers(
                &json!({"spec": {"containers": [{"args": ["--password=first11"], "env": variables}]}}),
            );
            assert_eq!(text::line("first11 second1 database"), "[secret] [secret] database");
        });
    }
}
