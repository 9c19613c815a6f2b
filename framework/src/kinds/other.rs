//! Any kind that is not in the table. It gets no rule that was meant for another.

use std::fmt::Write;

use serde_json::Value;

use super::Rules;
use crate::timeline::{Fields, Object, Record};

pub(super) struct Other;

impl Rules for Other {
    fn summary(&self, record: &Record) -> Vec<String> {
        let status = &record.latest["status"];
        match status["conditions"].items() {
            [] if status.is_null() => vec!["no status".to_owned()],
            [] => vec![format!("status {status}")],
            conditions => conditions.iter().map(|condition| describe(record, condition)).collect(),
        }
    }
}

fn describe(record: &Record, condition: &Value) -> String {
    let mut text = format!("{}={}", condition["type"].text(), condition["status"].text());
    let why: Vec<_> = ["reason", "message"].iter().filter_map(|field| condition[field].as_str()).collect();
    if !why.is_empty() {
        let _ = write!(text, " ({})", why.join(": "));
    }
    let observed =
        condition["observedGeneration"].as_u64().or(record.latest["status"]["observedGeneration"].as_u64());
    if let Some(observed) = observed.filter(|observed| *observed < record.generation()) {
        let _ = write!(text, " for generation {observed} of {}", record.generation());
    }
    text
}
