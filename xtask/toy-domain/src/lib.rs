//! Labels on segments: a domain as a user would write one, from public APIs only.
//!
//! ```
//! use segmeta_kv::MemoryKv;
//! use segmeta_model::{CollectionId, SegmentId};
//! use segmeta_store::MetaStore;
//! use toy_domain::{Label, LabelMeta};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> segmeta_store::Result<()> {
//! let labels = LabelMeta::open(MemoryKv::new()).await?;
//! let label = Label { collection: CollectionId(1), segment: SegmentId(7), text: "cold".into() };
//! labels.commit(|tx| tx.set(&label)).await?;
//! assert_eq!(labels.snapshot().by_text("cold").next(), Some(&label));
//! # Ok(())
//! # }
//! ```

use std::sync::Arc;

use segmeta_model::{CollectionId, DecodeError, SegmentId, Stored, keys};
use segmeta_store::{Change, Edit, Gauges, MetaStore, Result, Schema, Scope, Table};

/// What somebody has noted about a segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// The segment's collection.
    pub collection: CollectionId,
    /// The segment.
    pub segment: SegmentId,
    /// The note.
    pub text: String,
}

impl Stored for Label {
    fn encode(&self) -> Vec<u8> {
        serde_json::json!([self.collection.0, self.segment.0, self.text]).to_string().into()
    }

    fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let (collection, segment, text) =
            serde_json::from_slice(bytes).map_err(DecodeError::new)?;
        Ok(Self { collection: CollectionId(collection), segment: SegmentId(segment), text })
    }
}

/// The table of labels, under `toy/labels/{collection}/{segment}`.
#[derive(Debug)]
pub struct Labels;

impl Schema for Labels {
    type Row = Label;
    type Id = SegmentId;
    type Lookup = String;

    const KIND: &str = "label";
    const PREFIX: &str = "toy/labels/";

    fn id(label: &Label) -> SegmentId {
        label.segment
    }

    fn path(label: &Label) -> String {
        format!("{}/{}", label.collection, label.segment)
    }

    fn id_in(path: &str) -> Option<SegmentId> {
        keys::ids(path).map(|[_, segment]| SegmentId(segment))
    }

    fn lookups(label: &Label) -> Vec<String> {
        vec![label.text.clone()]
    }
}

/// All labels.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LabelMeta(Table<Labels>);

impl LabelMeta {
    /// The labels with this text.
    pub fn by_text(&self, text: &str) -> impl Iterator<Item = &Label> {
        self.0.find(text.to_owned())
    }
}

impl AsRef<Table<Labels>> for LabelMeta {
    fn as_ref(&self) -> &Table<Labels> {
        &self.0
    }
}

impl MetaStore for LabelMeta {
    const NAME: &str = "label";
    type Editor<'a> = LabelEditor<'a>;
    type Change = Change<Arc<Label>>;
    /// How many labels this owner has stored.
    type Memory = usize;

    fn prefixes(scope: Scope) -> Vec<String> {
        vec![scope.within(Labels::PREFIX)]
    }

    fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError> {
        self.0.apply(key, value).map(drop)
    }

    fn editor(edit: Edit<'_, Self>) -> LabelEditor<'_> {
        LabelEditor(edit)
    }

    fn changes_since(&self, earlier: &Self) -> Vec<Self::Change> {
        self.0.changes_since(&earlier.0)
    }

    fn report(&self, gauges: &mut Gauges<'_>) {
        self.0.iter().for_each(|label| gauges.add("toy_labels", &[("text", &label.text)], 1.0));
    }
}

/// Updates labels inside a commit.
pub struct LabelEditor<'a>(Edit<'a, LabelMeta>);

impl LabelEditor<'_> {
    /// Gives a segment this label, in place of any other.
    pub fn set(&mut self, label: &Label) -> Result<()> {
        if self.0.as_ref().get(&label.segment) == Some(label) {
            return Ok(());
        }
        self.0.all_or_nothing(|edit| {
            edit.when_durable(|stored| *stored += 1);
            edit.remove_row(&label.segment)?;
            edit.insert_row(label, |_| false)
        })
    }

    /// Takes a segment's label off, if it has one.
    pub fn remove(&mut self, segment: SegmentId) -> Result<()> {
        self.0.remove_row(&segment)
    }
}
