//! A keyed table with secondary indexes: one record under each key of a family.

use std::collections::hash_map::Entry;
use std::fmt::{self, Debug};
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use segmeta_model::{DecodeError, Stored};

use crate::{Change, CowMap, CowMultiMap, Edit, MetaStore, Order, Record, Reject, Result};

/// Describes a [`Table`]. A *path* is the part of a key after [`PREFIX`](Self::PREFIX).
pub trait Schema: 'static {
    /// The record.
    type Row: Stored + Clone + Eq + Debug + Send + Sync;
    /// What identifies one.
    type Id: Clone + Eq + Hash + Debug + ToString + Send + Sync;
    /// What rows can be looked up by; an enum gives several indexes.
    type Lookup: Clone + Eq + Hash + Send + Sync;

    /// What errors call a row.
    const KIND: &str;
    /// The prefix of the family, ending in `/`.
    const PREFIX: &str;
    /// When puts are applied within an oversized commit.
    const ORDER: Order = Order::Record;

    /// The id of `row`.
    fn id(row: &Self::Row) -> Self::Id;

    /// Where `row` is stored.
    fn path(row: &Self::Row) -> String;

    /// The id that `path` names.
    fn id_in(path: &str) -> Option<Self::Id>;

    /// Everything that `row` is found under.
    fn lookups(row: &Self::Row) -> Vec<Self::Lookup>;

    /// Whether `row` may lie under `path`, although [`path`](Self::path) gives another.
    fn tolerates(_path: &str, _row: &Self::Row) -> bool {
        false
    }

    /// Names a row in an error.
    fn record(id: &Self::Id) -> Record {
        Record::new(Self::KIND, id.to_string())
    }
}

/// The rows of one key family, by id and by each of their lookups.
///
/// A domain that implements `AsRef<Table<S>>` can edit it with [`Edit::insert_row`],
/// [`Edit::update_row`] and [`Edit::remove_row`].
pub struct Table<S: Schema> {
    rows: CowMap<S::Id, Arc<S::Row>>,
    lookups: CowMultiMap<S::Lookup, S::Id>,
    /// The paths that the schema only tolerates.
    odd_paths: CowMap<S::Id, String>,
}

impl<S: Schema> Table<S> {
    /// The row with this id.
    pub fn get(&self, id: &S::Id) -> Option<&S::Row> {
        self.rows.get(id).map(|row| &**row)
    }

    /// The row with this id, or an error that names it.
    pub fn require(&self, id: &S::Id) -> Result<&S::Row> {
        self.get(id).ok_or_else(|| S::record(id).not_found())
    }

    /// Every row.
    pub fn iter(&self) -> impl Iterator<Item = &S::Row> {
        self.rows.values().map(|row| &**row)
    }

    /// The rows found under `lookup`.
    pub fn find(&self, lookup: S::Lookup) -> impl Iterator<Item = &S::Row> {
        self.lookups.get(&lookup).filter_map(|id| self.get(id))
    }

    /// How many rows are found under `lookup`.
    pub fn count(&self, lookup: S::Lookup) -> usize {
        self.lookups.count(&lookup)
    }

    /// Implements [`MetaStore::apply`] for a key of this family. Returns the row that was there.
    pub fn apply(
        &mut self,
        key: &str,
        value: Option<&[u8]>,
    ) -> Result<Option<Arc<S::Row>>, DecodeError> {
        let path = path_in::<S>(key)?;
        let Some(value) = value else {
            let id = S::id_in(path).filter(|id| self.path_of(id).as_deref() == Some(path));
            return Ok(id.and_then(|id| self.set(id, None, None)));
        };
        let (row, odd_path) = decode::<S>(path, value)?;
        let id = S::id(&row);
        match self.path_of(&id) {
            Some(other) if other != path => Err(stored_twice::<S>(&id, &other)),
            _ => Ok(self.set(id, Some(Arc::new(row)), odd_path)),
        }
    }

    /// Implements [`MetaStore::changes_since`].
    pub fn changes_since(&self, earlier: &Self) -> Vec<Change<Arc<S::Row>>> {
        self.rows.changes_since(&earlier.rows, |_, change| change.cloned())
    }

    fn path_of(&self, id: &S::Id) -> Option<String> {
        self.odd_paths.get(id).cloned().or_else(|| self.get(id).map(S::path))
    }

    fn set(
        &mut self,
        id: S::Id,
        row: Option<Arc<S::Row>>,
        odd_path: Option<String>,
    ) -> Option<Arc<S::Row>> {
        let lookups = |row: Option<&S::Row>| row.map(S::lookups).unwrap_or_default();
        let new_lookups = lookups(row.as_deref());
        let old = self.rows.set(id.clone(), row);
        self.lookups.relink(&id, &lookups(old.as_deref()), &new_lookups);
        self.odd_paths.set(id, odd_path);
        old
    }
}

fn path_in<S: Schema>(key: &str) -> Result<&str, DecodeError> {
    key.strip_prefix(S::PREFIX)
        .ok_or_else(|| DecodeError::new(format_args!("not under {}", S::PREFIX)))
}

/// The row, and its path if that is not the usual one.
fn decode<S: Schema>(path: &str, value: &[u8]) -> Result<(S::Row, Option<String>), DecodeError> {
    let row = S::Row::decode(value)?;
    match S::path(&row) {
        usual if usual == path => Ok((row, None)),
        _ if S::tolerates(path, &row) => Ok((row, Some(path.to_owned()))),
        usual => Err(DecodeError::new(format_args!(
            "the value belongs under {}{}",
            S::PREFIX,
            usual.escape_debug()
        ))),
    }
}

fn stored_twice<S: Schema>(id: &S::Id, other: &str) -> DecodeError {
    DecodeError::new(format_args!(
        "{} is also stored under {}{}",
        S::record(id),
        S::PREFIX,
        other.escape_debug()
    ))
}

impl<S: Schema> Clone for Table<S> {
    fn clone(&self) -> Self {
        Self {
            rows: self.rows.clone(),
            lookups: self.lookups.clone(),
            odd_paths: self.odd_paths.clone(),
        }
    }
}

impl<S: Schema> Default for Table<S> {
    fn default() -> Self {
        Self {
            rows: CowMap::default(),
            lookups: CowMultiMap::default(),
            odd_paths: CowMap::default(),
        }
    }
}

impl<S: Schema> PartialEq for Table<S> {
    fn eq(&self, other: &Self) -> bool {
        self.rows == other.rows && self.lookups == other.lookups
    }
}

impl<S: Schema> Debug for Table<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rows.fmt(formatter)
    }
}

/// Builds a large [`Table`] in bulk, for use in a [`Loader`](crate::Loader).
pub struct TableLoader<S: Schema>(Mutex<Loaded<S>>);

struct Loaded<S: Schema> {
    rows: HashMap<S::Id, Arc<S::Row>>,
    odd_paths: CowMap<S::Id, String>,
}

impl<S: Schema> TableLoader<S> {
    /// Takes in keys of the table, as [`Loader::add`](crate::Loader::add) does.
    pub fn add(&self, entries: &[(&str, &[u8])], reject: Reject<'_>) {
        let decoded = Vec::from_iter(entries.iter().map(|(key, value)| {
            let (row, odd_path) = decode::<S>(path_in::<S>(key)?, value)?;
            Ok((S::id(&row), Arc::new(row), odd_path))
        }));
        let Loaded { rows, odd_paths } = &mut *self.0.lock();
        for ((key, _), decoded) in entries.iter().zip(decoded) {
            let Ok((id, row, odd_path)) = decoded.map_err(|reason| reject(key, reason)) else {
                continue;
            };
            let place = rows.entry(id.clone());
            if let Entry::Occupied(rival) = &place {
                let rival = odd_paths.get(&id).cloned().unwrap_or_else(|| S::path(rival.get()));
                let path = &key[S::PREFIX.len()..];
                let (kept, left_out) = (path.min(&rival), path.max(&rival));
                reject(&[S::PREFIX, left_out].concat(), stored_twice::<S>(&id, kept));
                if kept != path {
                    continue;
                }
            }
            place.insert_entry(row);
            odd_paths.set(id, odd_path);
        }
    }

    /// The table, with its indexes.
    pub fn finish(self) -> Table<S> {
        let Loaded { rows, odd_paths } = self.0.into_inner();
        let rows: CowMap<_, _> = rows.into_iter().collect();
        let lookups = rows
            .iter()
            .flat_map(|(id, row)| S::lookups(row).into_iter().map(|lookup| (lookup, id.clone())));
        Table { lookups: lookups.collect(), rows, odd_paths }
    }
}

impl<S: Schema> Default for TableLoader<S> {
    fn default() -> Self {
        Self(Mutex::new(Loaded { rows: HashMap::default(), odd_paths: CowMap::default() }))
    }
}

impl<D: MetaStore> Edit<'_, D> {
    /// Stores a new row. If its id is taken by a row that `is_repeat` accepts, nothing changes;
    /// by any other, that is a conflict.
    pub fn insert_row<S: Schema>(
        &mut self,
        row: &S::Row,
        is_repeat: impl FnOnce(&S::Row) -> bool,
    ) -> Result<()>
    where
        D: AsRef<Table<S>>,
    {
        let id = S::id(row);
        match self.as_ref().get(&id).map(is_repeat) {
            None => self.write(S::ORDER, [S::PREFIX, &S::path(row)].concat(), Some(row.encode())),
            Some(true) => Ok(()),
            Some(false) => Err(S::record(&id).conflict("its id is in use for something else")),
        }
    }

    /// Runs `change` on a copy of a row, and stores the copy if it differs.
    pub fn update_row<S: Schema, T>(
        &mut self,
        id: &S::Id,
        change: impl FnOnce(&mut S::Row) -> Result<T>,
    ) -> Result<T>
    where
        D: AsRef<Table<S>>,
    {
        let table: &Table<S> = self.as_ref();
        let old = table.require(id)?;
        let mut row = old.clone();
        let output = change(&mut row)?;
        if row != *old {
            let path = S::path(old);
            if S::path(&row) != path {
                return Err(S::record(id).invalid("the fields in its key cannot change"));
            }
            let key = [S::PREFIX, table.odd_paths.get(id).unwrap_or(&path)].concat();
            self.write(S::ORDER, key, Some(row.encode()))?;
        }
        Ok(output)
    }

    /// Deletes a row, if it exists.
    pub fn remove_row<S: Schema>(&mut self, id: &S::Id) -> Result<()>
    where
        D: AsRef<Table<S>>,
    {
        match self.as_ref().path_of(id) {
            Some(path) => self.delete([S::PREFIX, &path].concat()),
            None => Ok(()),
        }
    }
}
