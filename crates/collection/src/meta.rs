//! The state and its queries.

use std::sync::Arc;

use segmeta_model::{
    Channel, CollectionId, DatabaseId, DatabaseInfo, DecodeError, MsgPosition, PartitionId, keys,
};
use segmeta_store::{
    Change, CowMap, CowMultiMap, Edit, Gauges, MetaStore, Record, Result, Scope, Table,
};

use crate::history::{self, History};
use crate::schema::{Databases, Key, Value};
use crate::{Collection, CollectionEditor, DEFAULT_DATABASE, partitions};

/// All databases and collections. Queries return them in no particular order.
///
/// Names find only what is live, since a name is free again once its owner is being dropped. Other
/// queries find collections in any state.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CollectionMeta {
    databases: Table<Databases>,
    /// Every id that has a key, with or without a record.
    stored: CowMap<CollectionId, Arc<Collection>>,
    lookups: CowMultiMap<Lookup, CollectionId>,
    pub(crate) history: History,
}

/// What the change feed says about this domain.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CollectionChange {
    /// A database changed.
    Database(Change<Arc<DatabaseInfo>>),
    /// A collection changed, in its record, its schema or its partitions.
    Collection(Change<Arc<Collection>>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Lookup {
    Live,
    Name(String),
    NameIn(DatabaseId, String),
    Database(DatabaseId),
    Channel(Channel),
}

impl CollectionMeta {
    /// The collection with this id.
    pub fn get(&self, id: CollectionId) -> Option<&Collection> {
        self.stored(id).filter(|collection| collection.has_record())
    }

    /// The collection with this id, or an error that names it.
    pub fn require(&self, id: CollectionId) -> Result<&Collection> {
        self.get(id).ok_or_else(|| record(id).not_found())
    }

    /// Every collection.
    pub fn iter(&self) -> impl Iterator<Item = &Collection> {
        self.stored.values().map(|stored| &**stored).filter(|stored| stored.has_record())
    }

    /// The collections in state `Created`.
    pub fn live(&self) -> impl Iterator<Item = &Collection> {
        self.find(Lookup::Live)
    }

    /// The live collection with this name in the database of that name.
    pub fn by_name(&self, database: &str, name: &str) -> Option<&Collection> {
        self.by_name_in(self.database_id(database)?, name)
    }

    /// The live collections with this name, whatever their database.
    pub fn by_name_in_any_database<'a>(
        &'a self,
        name: &str,
    ) -> impl Iterator<Item = &'a Collection> + use<'a> {
        self.find(Lookup::Name(name.into()))
    }

    /// The collections of a database.
    pub fn by_database(&self, database: DatabaseId) -> impl Iterator<Item = &Collection> {
        self.find(Lookup::Database(database))
    }

    /// The collection that a virtual channel belongs to.
    pub fn by_channel(&self, channel: &Channel) -> Option<&Collection> {
        self.find_one(Lookup::Channel(channel.clone()))
    }

    /// Where a virtual channel's collection begins in it.
    pub fn start_position(&self, channel: &Channel) -> Option<MsgPosition> {
        self.by_channel(channel)?.start_position(channel)
    }

    /// Whether the collection exists in state `Created`.
    pub fn is_live(&self, id: CollectionId) -> bool {
        self.get(id).is_some_and(Collection::is_live)
    }

    /// Whether the collection and its partition both exist in state `Created`.
    /// [`PartitionId::ALL`] is live as long as the collection is.
    pub fn is_partition_live(&self, collection: CollectionId, partition: PartitionId) -> bool {
        self.get(collection).filter(|collection| collection.is_live()).is_some_and(|collection| {
            partition == PartitionId::ALL
                || collection.partition(partition).is_some_and(partitions::is_live)
        })
    }

    /// The ids that have child keys or tombstones but no record. This looks at every collection.
    /// [`CollectionEditor::remove`] deletes such keys.
    pub fn remnants(&self) -> impl Iterator<Item = CollectionId> {
        self.stored.iter().filter(|(_, stored)| !stored.has_record()).map(|(id, _)| *id)
    }

    /// The record of a database.
    pub fn database(&self, id: DatabaseId) -> Option<&DatabaseInfo> {
        self.databases.get(&id)
    }

    /// Every database that has a record.
    pub fn databases(&self) -> impl Iterator<Item = &DatabaseInfo> {
        self.databases.iter()
    }

    /// The name of a database. The default one needs no record.
    pub fn database_name(&self, id: DatabaseId) -> Option<&str> {
        let stored = self.database(id).map(|database| database.name.as_str());
        stored.or((id == DatabaseId::DEFAULT).then_some(DEFAULT_DATABASE))
    }

    /// The id of the live database with this name. The default one needs no record.
    pub fn database_id(&self, name: &str) -> Option<DatabaseId> {
        let stored = self.databases.find(name.into()).map(|database| database.id).max();
        stored.or((name == DEFAULT_DATABASE).then_some(DatabaseId::DEFAULT))
    }

    pub(crate) fn by_name_in(&self, database: DatabaseId, name: &str) -> Option<&Collection> {
        self.find_one(Lookup::NameIn(database, name.into()))
    }

    pub(crate) fn stored(&self, id: CollectionId) -> Option<&Collection> {
        self.stored.get(&id).map(|stored| &**stored)
    }

    pub(crate) fn has_tombstone(&self, key: &str) -> bool {
        Key::parse(key).is_some_and(|(id, key)| {
            self.stored(id).is_some_and(|stored| stored.has_tombstone(key))
        })
    }

    fn find(&self, lookup: Lookup) -> impl Iterator<Item = &Collection> {
        self.lookups.get(&lookup).filter_map(|id| self.get(*id))
    }

    /// Should a damaged store hold several, the answer still must not depend on key order.
    fn find_one(&self, lookup: Lookup) -> Option<&Collection> {
        self.find(lookup).max_by_key(|collection| (collection.is_live(), collection.id()))
    }

    fn lookups_of(&self, id: CollectionId) -> Vec<Lookup> {
        let Some(collection) = self.get(id) else { return Vec::new() };
        let (database, name) = (collection.database_id(), collection.name());
        let mut lookups = vec![Lookup::Database(database)];
        lookups.extend(collection.channels().iter().cloned().map(Lookup::Channel));
        if collection.is_live() {
            let names = [Lookup::Name(name.into()), Lookup::NameIn(database, name.into())];
            lookups.extend(names.into_iter().chain([Lookup::Live]));
        }
        lookups
    }

    fn set(&mut self, id: CollectionId, key: Key, value: Option<Value>) {
        let old_lookups = key.is_record().then(|| self.lookups_of(id));
        self.stored.modify(id, |stored| {
            let is_put = value.is_some();
            Arc::make_mut(stored).apply(key, value);
            is_put || stored.keys().next().is_some()
        });
        if let Some(old) = old_lookups {
            let new = self.lookups_of(id);
            self.lookups.relink(&id, &old, &new);
        }
    }
}

/// Names a collection in an error.
pub(crate) fn record(id: CollectionId) -> Record {
    Record::new("collection", id)
}

/// The part of a change that readers can see: keys without a record are not served.
fn served(change: Change<&Arc<Collection>>) -> Option<Change<Arc<Collection>>> {
    let (before, after) = match change {
        Change::Added(after) => (None, Some(after)),
        Change::Updated { before, after } => (Some(before), Some(after)),
        Change::Removed(before) => (Some(before), None),
    };
    match [before, after].map(|side| side.filter(|stored| stored.has_record()).cloned()) {
        [Some(before), Some(after)] => Some(Change::Updated { before, after }),
        [before, after] => before.map(Change::Removed).or(after.map(Change::Added)),
    }
}

impl MetaStore for CollectionMeta {
    const NAME: &str = "collection";
    type Editor<'a> = CollectionEditor<'a>;
    type Change = CollectionChange;
    type Memory = ();

    fn prefixes(scope: Scope) -> Vec<String> {
        // A record's key ends with its collection, so no prefix picks out one.
        let whole = [keys::DATABASE, keys::COLLECTION, keys::LEGACY_COLLECTION].map(String::from);
        let children = [keys::FIELD, keys::STRUCT_ARRAY_FIELD, keys::FUNCTION, keys::PARTITION];
        let plain = whole.into_iter().chain(children.map(|prefix| scope.within(prefix)));
        plain.flat_map(|prefix| [history::mirror(&prefix), prefix]).collect()
    }

    fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError> {
        if self.history.apply(key, value.is_some()) {
            return Ok(());
        }
        let live_value = value.filter(|value| *value != keys::TOMBSTONE);
        if key.starts_with(keys::DATABASE) {
            return self.databases.apply(key, live_value).map(drop);
        }
        match Key::parse(key) {
            Some((id, key)) => {
                self.set(id, key, value.map(|bytes| key.decode(id, bytes)).transpose()?);
                Ok(())
            }
            None if live_value.is_none() => Ok(()),
            None => Err(DecodeError::new("the key does not end in the ids of its family")),
        }
    }

    fn editor(edit: Edit<'_, Self>) -> CollectionEditor<'_> {
        CollectionEditor(edit)
    }

    fn changes_since(&self, earlier: &Self) -> Vec<CollectionChange> {
        let databases = self.databases.changes_since(&earlier.databases).into_iter();
        let collections = self.stored.changes_since(&earlier.stored, |_, change| served(change));
        let collections = collections.into_iter().flatten().map(CollectionChange::Collection);
        databases.map(CollectionChange::Database).chain(collections).collect()
    }

    fn concerns(id: CollectionId, key: &str, _: &[u8]) -> bool {
        let plain = history::plain_key(key);
        Key::parse(plain.as_deref().unwrap_or(key)).is_none_or(|(owner, _)| owner == id)
    }

    fn collection_names(&self, id: CollectionId) -> Option<(&str, &str)> {
        let collection = self.get(id)?;
        Some((self.database_name(collection.database_id()).unwrap_or_default(), collection.name()))
    }

    fn report(&self, gauges: &mut Gauges<'_>) {
        let live = self.lookups.count(&Lookup::Live);
        gauges.add("milvus_datacoord_collection_num", &[], live as f64);
    }
}

impl AsRef<Table<Databases>> for CollectionMeta {
    fn as_ref(&self) -> &Table<Databases> {
        &self.databases
    }
}
