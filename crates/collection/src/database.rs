//! How databases are stored and indexed.

use segmeta_model::{DatabaseId, DatabaseInfo, DatabaseState, keys};
use segmeta_store::{Order, Schema};

/// The name of [`DatabaseId::DEFAULT`], which exists even without a record.
pub const DEFAULT_DATABASE: &str = "default";

/// The table of databases. Live ones are indexed by name.
#[derive(Debug)]
pub struct Databases;

impl Schema for Databases {
    type Row = DatabaseInfo;
    type Id = DatabaseId;
    type Lookup = String;

    const KIND: &str = "database";
    const PREFIX: &str = keys::DATABASE;
    const ORDER: Order = Order::Dependency;

    fn id(database: &DatabaseInfo) -> DatabaseId {
        database.id
    }

    fn path(database: &DatabaseInfo) -> String {
        database.id.to_string()
    }

    fn id_in(path: &str) -> Option<DatabaseId> {
        path.parse().ok()
    }

    fn lookups(database: &DatabaseInfo) -> Vec<String> {
        is_live(database).then(|| database.name.clone()).into_iter().collect()
    }
}

/// A record that leaves its state out is in use too.
pub(crate) fn is_live(database: &DatabaseInfo) -> bool {
    matches!(database.state, DatabaseState::Created | DatabaseState::Unknown)
}
