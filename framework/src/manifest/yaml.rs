//! YAML events to JSON values, within limits.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle, Tag};

use super::source::MOST_BYTES;
use super::variables::Variables;
use super::{invalid, scalar};
use crate::Result;

pub(super) const MOST_LEVELS: usize = 100;
pub(super) const TOO_DEEP: &str = "nested more than 100 levels deep";
/// What a node costs beside its text, so that many small ones count as much as they weigh.
const NODE_BYTES: usize = 64;

pub(crate) struct Parsed {
    pub line: usize,
    pub value: Value,
    /// Why the value may hold less than its author meant. kubectl takes it all the same.
    pub loss: Option<String>,
}

#[derive(Clone)]
struct Node {
    value: Value,
    bytes: usize,
    levels: usize,
    is_merge_key: bool,
}

struct Open {
    node: Node,
    anchor: usize,
    key: Option<Node>,
    is_in_braces: bool,
    /// The keys that were written in it, rather than merged into it.
    written: HashSet<String>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    copied_bytes: usize,
    root: Option<Value>,
    loss: Option<String>,
}

/// One value for each document, empty ones too. `copied_bytes` counts what the aliases of the whole input expand to.
pub(super) fn parse(
    name: &str,
    text: &str,
    variables: &Variables<'_>,
    copied_bytes: &mut usize,
) -> Result<Vec<Parsed>> {
    let text = variables.mark(text);
    let text = quote_lone_dashes(&text);
    let (mut builder, mut documents, mut first_line) =
        (Builder { copied_bytes: *copied_bytes, ..Builder::default() }, Vec::new(), None);
    for event in Parser::new_from_str(&text) {
        let number = documents.len() + 1;
        let refuse = |line: usize, why: &str| invalid(format!("{name}:{line}, document {number}: {why}"));
        let (event, span) = event.map_err(|error| match error.info() {
            why if why.contains("recursion") || why.contains("nesting") => {
                refuse(error.marker().line(), TOO_DEEP)
            }
            // It looks like a space, and comes with text copied from a web page.
            why => match text.lines().take(error.marker().line()).position(|line| line.contains('\u{a0}')) {
                Some(index) => {
                    refuse(error.marker().line(), &format!("{why}; line {} has a no-break space", index + 1))
                }
                None => refuse(error.marker().line(), &why),
            },
        })?;
        if event.is_node() {
            first_line.get_or_insert(span.start.line());
        }
        let is_end = matches!(event, Event::DocumentEnd);
        if matches!(event, Event::Scalar(..)) && span.is_empty() {
            builder.note_absent_value();
        }
        builder.take(event, variables).map_err(|why| refuse(span.start.line(), why))?;
        if let Some(value) = builder.root.take_if(|_| is_end) {
            documents.push(Parsed { line: first_line.take().unwrap_or(1), value, loss: builder.loss.take() });
            builder.anchors.clear();
        }
    }
    *copied_bytes = builder.copied_bytes;
    Ok(documents)
}

/// kubectl takes `[cat, -]`, which YAML 1.2 forbids.
fn quote_lone_dashes(text: &str) -> Cow<'_, str> {
    let mut text = Cow::from(text);
    // Each costs a pass over the text.
    for _ in 0..(MOST_BYTES / text.len().max(1)).min(1000) {
        if !text.contains("-]") && !text.contains("-,") && !text.contains("-}") {
            break;
        }
        let error = Parser::new_from_str(&text).find_map(Result::err);
        let at = error
            .filter(|error| error.info().contains("cannot start with '-'"))
            .and_then(|error| error.marker().byte_offset());
        let Some(at) = at.filter(|at| text.as_bytes().get(*at) == Some(&b'-')) else { break };
        text.to_mut().replace_range(at..=at, "'-'");
    }
    text
}

impl Builder {
    fn take(&mut self, event: Event<'_>, variables: &Variables<'_>) -> Result<(), &'static str> {
        match event {
            Event::MappingStart(style, anchor, _) => self.start(Map::new().into(), style, anchor),
            Event::SequenceStart(style, anchor, _) => self.start(Value::Array(Vec::new()), style, anchor),
            Event::MappingEnd | Event::SequenceEnd => {
                self.open.pop().map_or(Ok(()), |done| self.add(done.node, done.anchor))
            }
            Event::Scalar(raw, style, anchor, tag) => {
                let text = variables.fill(&raw);
                let plain = style == ScalarStyle::Plain;
                let value = scalar(&text, plain, tag.as_deref())?;
                let is_merge_key = plain && raw == "<<";
                self.add(Node { value, bytes: text.len() + NODE_BYTES, levels: 0, is_merge_key }, anchor)
            }
            Event::Alias(anchor) => {
                let bytes = self.anchors.get(&anchor).ok_or("an alias refers to itself or to nothing")?.bytes;
                self.copy(bytes)?;
                self.add(self.anchors[&anchor].clone(), 0)
            }
            Event::UnresolvedAlias(_) => Err("an alias refers to nothing"),
            _ => Ok(()),
        }
    }

    fn note_absent_value(&mut self) {
        if let Some(Open { key: Some(key), is_in_braces: true, .. }) = self.open.last() {
            let advice = "put a space after each colon, quote text that has a comma, or write null";
            self.loss
                .get_or_insert_with(|| format!("{} is read as a key with no value; {advice}", key.value));
        }
    }

    fn copy(&mut self, bytes: usize) -> Result<(), &'static str> {
        self.copied_bytes += bytes;
        if self.copied_bytes > MOST_BYTES { Err("its aliases expand to more than 32 MiB") } else { Ok(()) }
    }

    fn start(&mut self, value: Value, style: StructureStyle, anchor: usize) -> Result<(), &'static str> {
        let node = Node { value, bytes: NODE_BYTES, levels: 1, is_merge_key: false };
        let is_in_braces = style == StructureStyle::Flow;
        self.open.push(Open { node, anchor, key: None, is_in_braces, written: HashSet::new() });
        if self.open.len() > MOST_LEVELS { Err(TOO_DEEP) } else { Ok(()) }
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<(), &'static str> {
        if self.open.len() + node.levels > MOST_LEVELS {
            return Err(TOO_DEEP);
        }
        if anchor != 0 {
            self.copy(node.bytes)?;
            self.anchors.insert(anchor, node.clone());
        }
        let Some(parent) = self.open.last_mut() else {
            self.root = Some(node.value);
            return Ok(());
        };
        parent.node.bytes += node.bytes;
        parent.node.levels = parent.node.levels.max(node.levels + 1);
        match (&mut parent.node.value, parent.key.take()) {
            (Value::Array(items), _) => items.push(node.value),
            (Value::Object(fields), Some(key)) if key.is_merge_key => merge(fields, node.value)?,
            (Value::Object(fields), Some(key)) => {
                let key = key_text(key.value)?;
                if !parent.written.insert(key.clone()) {
                    self.loss.get_or_insert_with(|| {
                        format!("the key {key:?} is written twice, and only the last counts")
                    });
                }
                fields.insert(key, node.value);
            }
            _ => parent.key = Some(node),
        }
        Ok(())
    }
}

fn scalar(text: &str, plain: bool, tag: Option<&Tag>) -> Result<Value, &'static str> {
    let Some(tag) = tag else { return if plain { scalar::resolve(text) } else { Ok(text.into()) } };
    match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
        Some("int" | "float" | "bool" | "null") => scalar::resolve(text),
        Some("binary") => {
            let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
            Ok(String::from_utf8_lossy(&bytes.map_err(|_| "a !!binary value is not base64")?).into())
        }
        _ => Ok(text.into()),
    }
}

fn key_text(key: Value) -> Result<String, &'static str> {
    match key {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(key.to_string()),
        Value::Object(_) => Err("a mapping is used as a key; is this a template that was not rendered?"),
        _ => Err("a key is empty or a list"),
    }
}

/// As in kubectl, a merge overrides the keys written above it, and the first mapping of a list wins.
fn merge(fields: &mut Map<String, Value>, merged: Value) -> Result<(), &'static str> {
    let mappings = if let Value::Array(items) = merged { items } else { vec![merged] };
    for mapping in mappings.into_iter().rev() {
        let Value::Object(entries) = mapping else {
            return Err("`<<` takes a mapping or a list of mappings");
        };
        fields.extend(entries);
    }
    Ok(())
}
