//! The manifest reader, without a cluster.

use kindtest::prelude::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rstest::rstest;
use serde_json::Value;

const MAP: &str =
    "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    grüß\n    dich\n";

fn read(bytes: impl AsRef<[u8]>) -> kindtest::Result<Value> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("m.yaml"), bytes)?;
    Ok(json!(Manifest::file(folder.path().join("m.yaml"))?.objects()?))
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[rstest]
#[case::bom(format!("\u{feff}{MAP}").into())]
#[case::crlf(MAP.replace('\n', "\r\n").into())]
#[case::powershell(utf16(&format!("\u{feff}{}", MAP.replace('\n', "\r\n")), u16::to_le_bytes))]
#[case::big_endian(utf16(&format!("\u{feff}{MAP}"), u16::to_be_bytes))]
#[case::empty_documents(format!("---\n# only this\n---\n{MAP}...\n---\n").into())]
#[case::joined_with_cat(format!("---\n\u{feff}{MAP}").into())]
#[case::json(br#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"data":{"text":"gr\u00fc\u00df\ndich\n"}}"#.into())]
#[case::list(format!("apiVersion: v1\nkind: List\nitems:\n- {}", MAP.replace('\n', "\n  ")).into())]
fn a_file_as_people_save_it_reads_like_a_clean_one(#[case] bytes: Vec<u8>) {
    assert_eq!(read(bytes).unwrap(), read(MAP).unwrap());
}

fn laughs() -> String {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    format!("a0: &a0 lol\n{}", (1..30).map(level).collect::<String>())
}

#[rstest]
#[case::syntax(format!("{MAP}---\na: b: c").into(), "m.yaml:10, document 2")]
#[case::no_kind("apiVersion: v1".into(), "m.yaml:1, document 1: kind is missing")]
#[case::no_name("{apiVersion: v1, kind: Pod, metadata: {}}".into(), "metadata.name is missing")]
#[case::numeric_label(MAP.replace("name: a", "name: a\n  labels: {v: 1.0}").into(), "metadata.labels.v is not a string")]
#[case::in_a_list("{apiVersion: v1, kind: List, items: [3]}".into(), "document 1, item 1: expected an object")]
#[case::template("name: {{ .Values.name }}".into(), "a template that was not rendered")]
#[case::no_break_space(MAP.replacen(' ', "\u{a0}", 1).into(), "document 1: mapping values are not allowed in this context; line 1 has a no-break")]
#[case::empty("# nothing".into(), "there is no object in it")]
#[case::latin1(b"a: b\nc: gr\xfc".into(), "m.yaml:2: not valid UTF-8")]
#[case::half_a_utf16_unit(b"\xff\xfea\0:".into(), "m.yaml:1: not valid UTF-16")]
#[case::utf16_without_a_bom(utf16(MAP, u16::to_le_bytes), "UTF-16 without a byte order mark")]
#[case::big_endian_without_a_bom(utf16(MAP, u16::to_be_bytes), "UTF-16 without a byte order mark")]
#[case::utf32(format!("\u{feff}{MAP}").chars().flat_map(|character| u32::from(character).to_le_bytes()).collect(), "UTF-32")]
#[case::too_large(vec![b' '; (32 << 20) + 1], "larger than 32 MiB")]
#[case::deep_flow("[".repeat(100_000).into(), "more than 100 levels")]
#[case::deep_blocks("- ".repeat(101).into(), "more than 100 levels")]
#[case::deep_json(format!("{}1{}", r#"{"a":"#.repeat(101), "}".repeat(101)).into(), "more than 100 levels")]
#[case::runaway_aliases(laughs().into(), "aliases expand")]
#[case::an_alias_in_itself("&a [*a]".into(), "refers to itself")]
fn bad_input_is_named(#[case] bytes: Vec<u8>, #[case] message: &str) {
    let error = read(bytes).unwrap_err();
    assert!(error.kind() == ErrorKind::Manifest && error.to_string().contains(message), "{error}");
}

#[test]
fn a_folder_is_its_manifests_by_name() -> kindtest::Result {
    let folder = tempfile::tempdir()?;
    for (file, name) in [("2.yml", "second"), ("1.YAML", "first"), ("notes.txt", "no"), ("._1.yaml", "no")] {
        std::fs::write(folder.path().join(file), MAP.replace("name: a", &format!("name: {name}")))?;
    }
    let names: Vec<_> =
        Manifest::file(folder.path())?.objects()?.into_iter().filter_map(|it| it.metadata.name).collect();
    assert_eq!(names, ["first", "second"]);
    Ok(())
}

#[test]
fn a_whole_number_in_json_loses_its_point() {
    let json = r#"{"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "x": [2.0, 2.5]}"#;
    assert_eq!(read(json).unwrap()[0]["x"].to_string(), "[2,2.5]");
}

#[test]
fn a_command_that_fails_shows_what_it_said() {
    let error = Manifest::command(["sh", "-c", "echo no chart >&2; exit 4"]).unwrap_err().to_string();
    assert!(
        error.contains("`sh -c 'echo no chart >&2; exit 4'` failed") && error.contains("| no chart"),
        "{error}"
    );
}

#[test]
fn only_the_variables_that_are_passed_are_replaced() -> kindtest::Result {
    let manifest = Manifest::text(format!("{MAP}x: [${{N}}, '${{N}}', a${{N}}, '${{HOME}} $N']")).var("N", 3);
    assert_eq!(manifest.objects()?[0].data["x"], json!([3, "3", "a3", "${HOME} $N"]));
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_variables_value_stays_text(value in r#"(\PC|[\n:'"{}#&*]|\$\{W\}){0,20}"#) {
        for text in [format!("{MAP}x: \"${{V}}\""), r#"{"apiVersion":"v1","kind":"A","metadata":{"name":"a"},"x":"${V}"}"#.to_owned()] {
            let objects = Manifest::text(text).var("V", &value).var("W", "other").objects().unwrap();
            prop_assert_eq!(&objects[0].data["x"], &json!(value));
        }
    }

    #[test]
    fn damage_gives_objects_or_an_error_that_names_the_place(at in 0..MAP.len(), noise in r"[-?:\[\]{}&*!|>'#%@, \n\ta1]{1,6}") {
        let (before, after) = MAP.split_at(MAP.floor_char_boundary(at));
        if let Err(error) = Manifest::text(format!("{before}{noise}{after}")).objects() {
            prop_assert!(error.to_string().starts_with("<text>:"), "{}", error);
        }
    }
}

#[rstest]
#[case::size(format!("{MAP}\n#{}", "x".repeat(12 << 20)), "with the files before it")]
#[case::aliases(format!("{MAP}\nx: &x {}\ny: [{}]", "x".repeat(1 << 20), ["*x"; 12].join(",")), "aliases expand")]
fn a_limit_is_for_all_files_together(#[case] text: String, #[case] message: &str) {
    let copies =
        |count| std::iter::repeat_n(Manifest::text(&text), count).fold(Manifest::default(), Manifest::and);
    copies(1).objects().unwrap();
    let error = copies(3).objects().unwrap_err();
    assert!(error.to_string().contains(message), "{error}");
}
