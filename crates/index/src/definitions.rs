//! Queries about definitions.

use segmeta_model::{CollectionId, FieldId, FieldIndex, IndexId};
use segmeta_store::Result;

use crate::IndexMeta;
use crate::schema::DefinitionLookup;

/// Definitions.
impl IndexMeta {
    /// The definition with this id, live or not.
    pub fn definition(&self, id: IndexId) -> Option<&FieldIndex> {
        self.definitions.get(&id)
    }

    /// The definition with this id, live or not, or an error that names it.
    pub fn require_definition(&self, id: IndexId) -> Result<&FieldIndex> {
        self.definitions.require(&id)
    }

    /// Every definition, live or not.
    pub fn definitions(&self) -> impl Iterator<Item = &FieldIndex> {
        self.definitions.iter()
    }

    /// Whether this is a live definition of the collection.
    pub fn is_definition_live(&self, collection: CollectionId, id: IndexId) -> bool {
        self.definition(id)
            .is_some_and(|found| !found.deleted && found.index_info.collection_id == collection)
    }

    /// The live definitions of a collection.
    pub fn live_definitions(&self, collection: CollectionId) -> impl Iterator<Item = &FieldIndex> {
        self.definitions.find(DefinitionLookup::Live(collection))
    }

    /// The live definition of a collection that has this name. Of twins, which racing requests to
    /// Milvus can leave, it is the one with the lowest id.
    pub fn definition_by_name(&self, collection: CollectionId, name: &str) -> Option<&FieldIndex> {
        self.live_definitions(collection)
            .filter(|found| found.index_info.index_name == name)
            .min_by_key(|found| found.index_info.index_id)
    }

    /// The live definitions of a field: one at most, or one for each path into a JSON field.
    pub fn definitions_by_field(
        &self,
        collection: CollectionId,
        field: FieldId,
    ) -> impl Iterator<Item = &FieldIndex> {
        self.live_definitions(collection).filter(move |found| found.index_info.field_id == field)
    }

    /// The definitions of a collection that were dropped and wait to be collected.
    pub fn dropped_definitions(
        &self,
        collection: CollectionId,
    ) -> impl Iterator<Item = &FieldIndex> {
        self.definitions.find(DefinitionLookup::Dropped(collection))
    }

    /// The [`dropped_definitions`](Self::dropped_definitions) of all collections.
    pub fn all_dropped_definitions(&self) -> impl Iterator<Item = &FieldIndex> {
        self.definitions.find(DefinitionLookup::AnyDropped)
    }

    /// Whether each of `vector_fields` has a live `DISKANN` index. True if there are none.
    pub fn are_all_on_disk(&self, collection: CollectionId, vector_fields: &[FieldId]) -> bool {
        vector_fields.iter().all(|&field| {
            self.definitions_by_field(collection, field)
                .any(|found| found.index_info.index_type() == Some("DISKANN"))
        })
    }
}
