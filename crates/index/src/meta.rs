//! The state, and how it follows the store.

use std::sync::Arc;

use segmeta_model::{DecodeError, FieldIndex, SegmentIndex, keys};
use segmeta_store::{
    Change, Edit, Gauges, Loader, MetaStore, Reject, Schema, Scope, Table, TableLoader,
};

use crate::IndexEditor;
use crate::schema::{Builds, Definitions};
use crate::totals::Totals;

/// All index definitions and builds. Queries return them in no particular order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IndexMeta {
    pub(crate) definitions: Table<Definitions>,
    pub(crate) builds: Table<Builds>,
    pub(crate) totals: Totals,
}

/// What the change feed says about indexes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IndexChange {
    /// A definition changed.
    Definition(Change<Arc<FieldIndex>>),
    /// A build changed.
    Build(Change<Arc<SegmentIndex>>),
}

impl MetaStore for IndexMeta {
    const NAME: &str = "index";
    type Editor<'a> = IndexEditor<'a>;
    type Change = IndexChange;
    type Memory = ();

    fn prefixes(scope: Scope) -> Vec<String> {
        vec![scope.within(keys::INDEX), scope.within(keys::BUILD)]
    }

    fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), DecodeError> {
        let Some(path) = key.strip_prefix(keys::BUILD) else {
            return self.definitions.apply(key, value).map(drop);
        };
        if let Some(old) = self.builds.apply(key, value)? {
            self.totals.subtract(&old);
        }
        if value.is_some()
            && let Some(new) = Builds::id_in(path).and_then(|id| self.builds.get(&id))
        {
            self.totals.add(new);
        }
        Ok(())
    }

    fn editor(edit: Edit<'_, Self>) -> IndexEditor<'_> {
        IndexEditor(edit)
    }

    fn changes_since(&self, earlier: &Self) -> Vec<IndexChange> {
        let definitions = self.definitions.changes_since(&earlier.definitions).into_iter();
        let builds = self.builds.changes_since(&earlier.builds).into_iter();
        definitions.map(IndexChange::Definition).chain(builds.map(IndexChange::Build)).collect()
    }

    fn loader() -> Box<dyn Loader<Self>> {
        Box::new(IndexLoader::default())
    }

    fn report(&self, gauges: &mut Gauges<'_>) {
        self.totals.report(gauges);
    }
}

#[derive(Default)]
struct IndexLoader {
    definitions: TableLoader<Definitions>,
    builds: TableLoader<Builds>,
}

impl Loader<IndexMeta> for IndexLoader {
    fn add(&self, entries: &[(&str, &[u8])], reject: Reject<'_>) {
        if entries.first().is_some_and(|(key, _)| key.starts_with(keys::BUILD)) {
            self.builds.add(entries, reject);
        } else {
            self.definitions.add(entries, reject);
        }
    }

    fn finish(self: Box<Self>, _: Reject<'_>) -> IndexMeta {
        let builds = self.builds.finish();
        let mut totals = Totals::default();
        builds.iter().for_each(|build| totals.add(build));
        IndexMeta { definitions: self.definitions.finish(), builds, totals }
    }
}

impl AsRef<Table<Definitions>> for IndexMeta {
    fn as_ref(&self) -> &Table<Definitions> {
        &self.definitions
    }
}

impl AsRef<Table<Builds>> for IndexMeta {
    fn as_ref(&self) -> &Table<Builds> {
        &self.builds
    }
}
