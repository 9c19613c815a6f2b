//! The labels by which kindtest knows its namespaces, and those that the user adds.

use serde_json::Value;

use crate::base::names::{MANAGED, ROUND};
use crate::base::settings::{Pairs, Settings};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Debug, Default)]
pub(super) struct Metadata {
    pub labels: Pairs,
    pub annotations: Pairs,
    /// It gets the label of a round that none has.
    pub is_hidden_from_rounds: bool,
}

impl Metadata {
    /// Adds what the variables give, and refuses the keys that sweeping relies on.
    pub fn over(self, settings: &Settings) -> Result<Self> {
        let over = |own: Pairs, all: &Pairs| all.clone().into_iter().chain(own).collect::<Pairs>();
        let labels = over(self.labels, &settings.namespace_labels);
        let annotations = over(self.annotations, &settings.namespace_annotations);
        let is_ours = |key: &&String| key.starts_with("kindtest/") || *key == MANAGED.0;
        if let Some(key) = labels.keys().chain(annotations.keys()).find(is_ours) {
            return Err(Error::new(ErrorKind::Usage, format!("kindtest sets {key} on a namespace itself"))
                .advise("choose another key"));
        }
        Ok(Self { labels, annotations, ..self })
    }

    pub fn add_to(&self, metadata: &mut Value) {
        let own = serde_json::json!({"labels": self.labels, "annotations": self.annotations});
        json_patch::merge(metadata, &own);
        if self.is_hidden_from_rounds {
            metadata["labels"][ROUND] = "0".into();
        }
    }
}
