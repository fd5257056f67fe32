//! Opens what `--store` names.

mod place;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use segmeta_backup::{Archive, find_roots};
use segmeta_collection::{Collection, CollectionMeta};
use segmeta_coordinator::{Config, Meta, MetaSnapshot, Occupants};
use segmeta_kv::{KeyRange, Kv, KvError, Revision};
use segmeta_kv_etcd::EtcdKv;
use segmeta_kv_rocksdb::RocksKv;
use segmeta_model::CollectionId;
use segmeta_store::{Builder, Root, Store};

use crate::args::Options;
use crate::output::{note, spinner};
pub(crate) use place::Place;

/// Every root has keys under one of these, and a prefix or a child of a root has none.
const SIGNS_OF_A_ROOT: [&str; 3] = ["kv/", "meta/", "segmeta/"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    /// Also makes a directory that is not there.
    Create,
}

/// A root path in an open backend.
pub(crate) struct Source {
    pub(crate) place: Place,
    pub(crate) kv: Arc<dyn Kv>,
    pub(crate) root: String,
    pub(crate) config: Config,
    on_damage: OnDamage,
}

/// What a load does about keys that it cannot decode.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OnDamage {
    Fail,
    Warn,
    LeaveOut,
}

impl Source {
    pub(crate) async fn read_only(options: &Options) -> Result<Self> {
        Self::open(options, Access::Read).await
    }

    /// For a command that shows what it can of a damaged store, and says that it is not all.
    pub(crate) async fn for_viewing(options: &Options) -> Result<Self> {
        Ok(Self { on_damage: OnDamage::Warn, ..Self::read_only(options).await? })
    }

    /// For a command that only reads unless it is told to `--run`.
    pub(crate) async fn writable_if(run: bool, options: &Options) -> Result<Self> {
        if !run {
            return Self::read_only(options).await;
        }
        let source = Self::open(options, Access::Write).await?;
        source.require_root().await?;
        // Taking ownership decides; this only refuses before a long load and a printed plan.
        if let (Place::Etcd(_), Some(owner)) = (&source.place, source.owner().await?) {
            bail!("the root {:?} is in use by {owner}; stop it before --run", source.root);
        }
        Ok(source)
    }

    pub(crate) async fn open(options: &Options, access: Access) -> Result<Self> {
        let root = Root::new(&options.root_path)?.path().to_owned();
        let place = Place::of(options)?;
        let kv: Arc<dyn Kv> = match (&place, access) {
            (Place::Etcd(config), _) => Arc::new(EtcdKv::connect(*config.clone()).await?),
            (Place::Directory(path), Access::Read) => Arc::new(RocksKv::open_read_only(path)?),
            (Place::Directory(path), Access::Write) => {
                // Opening for writing would make a store of a mistyped path.
                RocksKv::open_read_only(path)?;
                Arc::new(RocksKv::open(path)?)
            }
            (Place::Directory(path), Access::Create) => Arc::new(RocksKv::open(path)?),
            (Place::File(path), Access::Read) => {
                let _progress = spinner("Reading");
                Arc::new(Archive::open(path).await?)
            }
            (Place::File(path), _) => bail!(
                "{} is a file, which can only be read; restore it into a directory or etcd first",
                path.display()
            ),
        };
        Ok(Self { place, kv, root, config: Config::default(), on_damage: OnDamage::Fail })
    }

    /// Makes loads leave out what they cannot decode.
    pub(crate) fn tolerant(self) -> Self {
        Self { on_damage: OnDamage::LeaveOut, ..self }
    }

    /// Loads everything, and writes nothing.
    pub(crate) async fn load(&self) -> Result<Meta> {
        let _progress = spinner("Loading");
        let store = self.configured(Meta::builder()).open_read_only(self.kv.clone()).await?;
        self.unless_wrong_root(store).await
    }

    /// Loads everything as the root's owner.
    pub(crate) async fn own(&self) -> Result<Meta> {
        let _progress = spinner("Loading");
        let store = self.configured(Meta::builder()).open(self.kv.clone()).await?;
        Ok(Meta::new(store, self.config.clone())?)
    }

    pub(crate) async fn follow(&self) -> Result<Meta> {
        let _progress = spinner("Loading");
        self.unless_wrong_root(self.configured(Meta::builder()).follow(self.kv.clone()).await?)
            .await
    }

    /// Loads only the collection with this name or id.
    pub(crate) async fn load_collection(&self, name: &str) -> Result<(MetaSnapshot, CollectionId)> {
        let _progress = spinner("Loading");
        let id = match name.trim().parse() {
            Ok(id) => id,
            Err(_) => self.find_collection(name.trim()).await?,
        };
        let store = self.configured(Meta::builder()).open_collection(self.kv.clone(), id).await?;
        let meta = self.unless_wrong_root(store).await?.snapshot();
        // The records of a collection can outlive it.
        let is_known = meta.collections.get(id).is_some()
            || meta.segments.by_collection(id).next().is_some()
            || meta.indexes.definitions().any(|index| index.index_info.collection_id == id)
            || meta.indexes.builds_by_collection(id).next().is_some()
            || meta.compactions.by_collection(id).next().is_some()
            || meta.analyze_tasks.by_collection(id).next().is_some()
            || meta.stats_tasks.by_collection(id).next().is_some()
            || meta.partition_stats.by_collection(id).next().is_some()
            || meta.channels.names().filter_map(|name| name.parts()).any(|(_, owner)| owner == id);
        ensure!(is_known, "there is no collection {id}; `segmeta show collections` lists them");
        Ok((meta, id))
    }

    async fn find_collection(&self, wanted: &str) -> Result<CollectionId> {
        // Another collection's damaged record is no reason to fail here.
        let builder = self.configured(Store::builder().with::<CollectionMeta>()).tolerant();
        let snapshot = builder.open_read_only(self.kv.clone()).await?.snapshot();
        let collections = snapshot.get::<CollectionMeta>()?;
        let names = |collection: &Collection| {
            let database = collections.database_name(collection.database_id()).unwrap_or_default();
            [collection.name().to_owned(), format!("{database}.{}", collection.name())]
        };
        let mut found: Vec<_> = (collections.iter())
            .filter(|collection| names(collection).iter().any(|name| same_letters(name, wanted)))
            .collect();
        let rank = |collection: &Collection| {
            (names(collection).iter().any(|name| name == wanted), collection.is_live())
        };
        let best = found.iter().map(|collection| rank(collection)).max();
        found.retain(|collection| Some(rank(collection)) == best);
        found.sort_by_key(|collection| collection.id());
        match found[..] {
            [only] => Ok(only.id()),
            [] => {
                self.require_root().await?;
                bail!("there is no collection {wanted:?}; `segmeta show collections` lists them")
            }
            _ => {
                let choices: Vec<_> =
                    found.iter().map(|it| format!("{} ({})", names(it)[1], it.id())).collect();
                bail!("{wanted:?} could be {}; give one of those", choices.join(" or "))
            }
        }
    }

    /// Fails if nothing is stored under the root, and names the roots that exist.
    pub(crate) async fn require_root(&self) -> Result<()> {
        for sign in SIGNS_OF_A_ROOT {
            if self.has_keys(&format!("{}/{sign}", self.root)).await? {
                return Ok(());
            }
        }
        let others = match find_roots(&*self.kv).await {
            Ok(roots) if roots.is_empty() => "the store has no other root".into(),
            Ok(roots) => format!("set --root-path to one of: {}", roots.join(", ")),
            Err(error) => format!("the other roots cannot be listed: {error}"),
        };
        bail!("nothing is stored under the root path {:?}; {others}", self.root)
    }

    /// Whether any key of the backend begins with `prefix`.
    async fn has_keys(&self, prefix: &str) -> Result<bool, KvError> {
        let mut pages = self.kv.scan(vec![KeyRange::prefix(prefix)]).await?;
        while let Some(page) = pages.try_next().await? {
            if page.iter().len() > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The backend's revision, which moves with every write.
    pub(crate) async fn revision(&self) -> Result<Option<Revision>, KvError> {
        let mut pages = self.kv.scan(vec![KeyRange::key(self.root.as_str())]).await?;
        Ok(pages.try_next().await?.map(|page| page.revision()))
    }

    /// Who is writing to the root, if anybody.
    pub(crate) async fn owner(&self) -> Result<Option<String>> {
        let occupants = Occupants::read(&*self.kv, &self.root).await?;
        let milvus = (!occupants.milvus.is_empty())
            .then(|| format!("Milvus, with {} sessions", occupants.milvus.len()));
        let owner = milvus.or(occupants.owner.map(|owner| format!("segmeta, {owner}")));
        Ok(match &self.place {
            Place::Etcd(_) => owner,
            Place::Directory(path) => place::lock_holder(path),
            Place::File(_) => owner.map(|owner| format!("{owner}, when the file was made")),
        })
    }

    fn configured(&self, builder: Builder) -> Builder {
        let builder = builder.root(&self.root);
        if self.on_damage == OnDamage::Fail { builder } else { builder.tolerant() }
    }

    async fn unless_wrong_root(&self, store: Store) -> Result<Meta> {
        let meta = Meta::new(store, self.config.clone())?;
        let snapshot = meta.snapshot();
        if snapshot.segments.is_empty() && snapshot.collections.iter().next().is_none() {
            self.require_root().await?;
        }
        let damaged = snapshot.store.undecodable().count();
        if damaged > 0 && self.on_damage == OnDamage::Warn {
            note(format_args!(
                "warning: this is incomplete. Keys that cannot be decoded: {damaged}. \
                 `segmeta check` lists them."
            ));
        }
        Ok(meta)
    }
}

/// Whether two names differ in letter case at most.
pub(crate) fn same_letters(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}
