//! The updates.

use std::collections::HashSet;
use std::ops::Deref;

use segmeta_model::{
    CollectionId, CollectionInfo, CollectionState, DatabaseId, DatabaseInfo, DatabaseState,
    KeyValuePair, PartitionId, PartitionInfo, PartitionState, Stored,
};
use segmeta_store::{Edit, Order, Record, Result, Schema};

use crate::meta::record;
use crate::schema::{Databases, Key, is_database_live, split_children};
use crate::{
    Collection, CollectionMeta, DEFAULT_DATABASE, DEFAULT_PARTITION, NewCollection, history,
    partitions, rules,
};

/// Updates databases and collections inside a commit. It dereferences to the state as changed so
/// far. A call that fails has changed nothing.
pub struct CollectionEditor<'a>(pub(crate) Edit<'a, CollectionMeta>);

impl CollectionEditor<'_> {
    /// Stores a new database. Adding it again changes nothing.
    pub fn add_database(&mut self, id: DatabaseId, name: &str) -> Result<()> {
        add_database(&mut self.0, id, name)
    }

    /// Stores a new, live collection, and the default database's record if it needs that. Adding
    /// it again changes nothing, even once it is being dropped.
    ///
    /// Its name must be free among its database's live collections, and its channels among all.
    pub fn add(&mut self, new: NewCollection) -> Result<()> {
        let new = new.completed()?;
        let (id, database) = (new.id, new.database);
        match self.get(id) {
            Some(stored) if new.created(stored) => return Ok(()),
            Some(_) => return Err(record(id).conflict("its id is in use for something else")),
            None => self.check_room_for(&new)?,
        }
        let (info, children) = new.into_stored(self.0.now().timestamp());
        self.0.all_or_nothing(|edit| {
            if edit.database(database).is_none() {
                add_database(edit, database, DEFAULT_DATABASE)?;
            }
            replace_children(edit, id, children)?;
            let key = Key::Record(Some(database)).text(id);
            history::write(edit, Order::Record, key, Some(info.encode()))
        })
    }

    /// Adds a live partition to a live collection. Adding it again changes nothing, even once it is
    /// being dropped.
    pub fn add_partition(
        &mut self,
        collection: CollectionId,
        id: PartitionId,
        name: &str,
    ) -> Result<()> {
        let subject = partition_record(id);
        rules::partition(id, name).map_err(|reason| subject.clone().invalid(reason))?;
        match self.require(collection)?.partition(id) {
            Some(stored) if stored.partition_name == name => return Ok(()),
            Some(_) => return Err(subject.conflict("its id is in use for something else")),
            None => {}
        }
        if let Some(other) = self.require_live(collection)?.partition_by_name(name) {
            return Err(subject.conflict(format!("partition {} has its name", other.partition_id)));
        }
        let partition = PartitionInfo {
            partition_id: id,
            partition_name: name.into(),
            partition_created_timestamp: self.0.now().timestamp(),
            collection_id: collection,
            ..PartitionInfo::default()
        };
        self.write_partition(Order::Record, collection, partition)
    }

    /// Sets these properties of a live collection, and keeps its others.
    pub fn set_properties(
        &mut self,
        id: CollectionId,
        properties: impl IntoIterator<Item = KeyValuePair>,
    ) -> Result<()> {
        let given: Vec<_> = properties.into_iter().collect();
        rules::properties(&given).map_err(|reason| record(id).invalid(reason))?;
        self.change_properties(id, |properties| {
            for new in given {
                match properties.iter_mut().find(|old| old.key == new.key) {
                    Some(old) => old.value = new.value,
                    None => properties.push(new),
                }
            }
        })
    }

    /// Takes these properties from a live collection, if it has them.
    pub fn remove_properties(&mut self, id: CollectionId, keys: &[&str]) -> Result<()> {
        self.change_properties(id, |properties| {
            properties.retain(|pair| !keys.contains(&pair.key.as_str()));
        })
    }

    /// Puts a collection in state `Dropping`. That frees its name, but not its channels.
    pub fn drop_collection(&mut self, id: CollectionId) -> Result<()> {
        let (stored, state) = (self.require(id)?, CollectionState::Dropping);
        match stored.state() {
            CollectionState::Dropping | CollectionState::Dropped => Ok(()),
            CollectionState::Created | CollectionState::Creating => {
                let info = CollectionInfo { state, ..stored.record().clone() };
                rewrite_record(&mut self.0, Order::Retirement, &info)
            }
            unknown => Err(record(id).illegal(unknown, state)),
        }
    }

    /// Puts a partition in state `Dropping`, which frees its name. The default partition only goes
    /// with its collection.
    pub fn drop_partition(&mut self, collection: CollectionId, id: PartitionId) -> Result<()> {
        let (subject, state) = (partition_record(id), PartitionState::Dropping);
        let Some(stored) = self.require(collection)?.partition(id) else {
            return Err(subject.not_found());
        };
        match stored.state {
            PartitionState::Dropping | PartitionState::Dropped => Ok(()),
            _ if stored.partition_name == DEFAULT_PARTITION => {
                Err(subject.invalid("the default partition cannot be dropped"))
            }
            PartitionState::Created | PartitionState::Creating => {
                let partition = PartitionInfo { state, ..stored.clone() };
                self.write_partition(Order::Retirement, collection, partition)
            }
            unknown => Err(subject.illegal(unknown, state)),
        }
    }

    /// Deletes every key of a collection, tombstones and remnants included, if there are any. A
    /// live collection must be dropped first.
    pub fn remove(&mut self, id: CollectionId) -> Result<()> {
        if self.is_live(id) {
            return Err(record(id).illegal(CollectionState::Created, "removed"));
        }
        let keys = stored_keys(self, id);
        self.0.all_or_nothing(|edit| {
            keys.into_iter().try_for_each(|key| {
                let order = if key.is_record() { Order::Removal } else { Order::Cleanup };
                history::write(edit, order, key.text(id), None)
            })
        })
    }

    /// Deletes a partition's key or tombstone, if there is one. A live partition must be dropped
    /// first.
    pub fn remove_partition(&mut self, collection: CollectionId, id: PartitionId) -> Result<()> {
        let Some(stored) = self.stored(collection) else { return Ok(()) };
        match stored.partition(id) {
            Some(partition) if partitions::is_live(partition) => {
                Err(partition_record(id).illegal(partition.state, "removed"))
            }
            None if !stored.has_tombstone(Key::Partition(id)) => Ok(()),
            _ => history::write(
                &mut self.0,
                Order::Cleanup,
                Key::Partition(id).text(collection),
                None,
            ),
        }
    }

    fn require_live(&self, id: CollectionId) -> Result<&Collection> {
        match self.require(id)? {
            collection if collection.is_live() => Ok(collection),
            other => Err(record(id).conflict(format!("it is in state {}", other.state()))),
        }
    }

    fn check_room_for(&self, new: &NewCollection) -> Result<()> {
        let database = Databases::record(&new.database);
        match self.database(new.database) {
            None if new.database != DatabaseId::DEFAULT => return Err(database.not_found()),
            Some(stored) if !is_database_live(stored) => {
                return Err(database.conflict(format!("it is in state {}", stored.state)));
            }
            _ => {}
        }
        let taken = |other: &Collection, what: &str| {
            Err(record(new.id).conflict(format!("collection {} has its {what}", other.id())))
        };
        if let Some(other) = self.by_name_in(new.database, &new.schema.name) {
            return taken(other, "name");
        }
        new.channels.iter().try_for_each(|channel| match self.by_channel(channel) {
            Some(other) => taken(other, &format!("channel {channel}")),
            None => Ok(()),
        })
    }

    fn change_properties(
        &mut self,
        id: CollectionId,
        change: impl FnOnce(&mut Vec<KeyValuePair>),
    ) -> Result<()> {
        let stored = self.require_live(id)?;
        let mut info = stored.record().clone();
        change(&mut info.properties);
        if info.properties == stored.properties() {
            return Ok(());
        }
        info.update_timestamp = info.update_timestamp.max(self.0.now().timestamp());
        rewrite_record(&mut self.0, Order::Record, &info)
    }

    fn write_partition(
        &mut self,
        order: Order,
        collection: CollectionId,
        partition: PartitionInfo,
    ) -> Result<()> {
        let key = Key::Partition(partition.partition_id).text(collection);
        self.0.all_or_nothing(|edit| {
            leave_inline_form(edit, collection)?;
            history::write(edit, order, key, Some(partition.encode()))
        })
    }
}

impl Deref for CollectionEditor<'_> {
    type Target = CollectionMeta;

    fn deref(&self) -> &CollectionMeta {
        &self.0
    }
}

fn partition_record(id: PartitionId) -> Record {
    Record::new("partition", id)
}

fn stored_keys(meta: &CollectionMeta, id: CollectionId) -> Vec<Key> {
    meta.stored(id).into_iter().flat_map(Collection::keys).collect()
}

fn add_database(edit: &mut Edit<'_, CollectionMeta>, id: DatabaseId, name: &str) -> Result<()> {
    let subject = Databases::record(&id);
    rules::name(name).map_err(|reason| subject.clone().invalid(reason))?;
    if id.0 <= 0 || (id == DatabaseId::DEFAULT) != (name == DEFAULT_DATABASE) {
        return Err(subject.invalid("its id must be positive, and 1 only for `default`"));
    }
    if let Some(other) = edit.database_id(name).filter(|other| *other != id) {
        return Err(subject.conflict(format!("database {other} has its name")));
    }
    let database = DatabaseInfo {
        id,
        name: name.into(),
        state: DatabaseState::Created,
        created_time: edit.now(),
        ..DatabaseInfo::default()
    };
    match edit.database(id) {
        Some(stored) if stored.name == name => Ok(()),
        Some(_) => Err(subject.conflict("its id is in use for something else")),
        None => {
            let key = [Databases::PREFIX, &Databases::path(&database)].concat();
            history::write(edit, Databases::ORDER, key, Some(database.encode()))
        }
    }
}

/// Stores `info` under the key that its collection's record was read from.
fn rewrite_record(
    edit: &mut Edit<'_, CollectionMeta>,
    order: Order,
    info: &CollectionInfo,
) -> Result<()> {
    let key = edit.require(info.id)?.record_key().text(info.id);
    history::write(edit, order, key, Some(info.encode()))
}

/// Makes `children` a collection's only child keys, so that no remnant joins its schema.
fn replace_children(
    edit: &mut Edit<'_, CollectionMeta>,
    id: CollectionId,
    children: Vec<(Key, Vec<u8>)>,
) -> Result<()> {
    let wanted: HashSet<Key> = children.iter().map(|(key, _)| *key).collect();
    let stale = stored_keys(edit, id).into_iter();
    let deletes = stale.filter(|key| !key.is_record() && !wanted.contains(key));
    let mut writes: Vec<_> = deletes.map(|key| (key, None)).collect();
    for (key, value) in children {
        if edit.stored(id).and_then(|stored| stored.child(key)).as_ref() != Some(&value) {
            writes.push((key, Some(value)));
        }
    }
    writes
        .into_iter()
        .try_for_each(|(key, value)| history::write(edit, Order::Dependency, key.text(id), value))
}

/// Gives the fields and partitions in a record of Milvus 2.1 keys of their own, because that form
/// has no place for a partition's state.
fn leave_inline_form(edit: &mut Edit<'_, CollectionMeta>, id: CollectionId) -> Result<()> {
    let stored = edit.require(id)?;
    if !stored.is_inline() {
        return Ok(());
    }
    let mut info = CollectionInfo {
        partition_ids: Vec::new(),
        partition_names: Vec::new(),
        partition_created_timestamps: Vec::new(),
        ..stored.record().clone()
    };
    let children = split_children(&mut info.schema, stored.partitions());
    replace_children(edit, id, children)?;
    rewrite_record(edit, Order::Record, &info)
}
